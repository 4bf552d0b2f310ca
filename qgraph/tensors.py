"""Small tensor routines that several modules need."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from qgraph.errors import QGraphError

DEVICE_TYPES = ["cpu", "cuda"]
_TILE = 512


def no_autograd[F: Callable](function: F) -> F:
    """``torch.no_grad``, and outside inference mode, whose tensors cannot be kept and reused."""
    return torch.inference_mode(False)(torch.no_grad()(function))


def resolve_device(device: str | torch.device) -> torch.device:
    """Turn ``auto``, ``cpu``, ``cuda`` or ``cuda:1`` into a device that exists."""
    if device == "auto":
        device = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        if (kind := torch.device(device).type) not in DEVICE_TYPES:
            reason = f", and needs float64, which {kind} lacks" if kind == "mps" else ""
            raise QGraphError(
                f"cannot use the device {str(device)!r}: qgraph runs on cpu and cuda only{reason}"
            )
        return torch.zeros(1, device=device).device
    except (RuntimeError, AssertionError, ImportError) as error:
        cause = str(error).splitlines()[0]
        raise QGraphError(f"cannot use the device {str(device)!r}: {cause}") from error


def has_bfloat16(device: torch.device) -> bool:
    """Whether it multiplies in bfloat16 natively. Emulating that is far slower than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    native = any(map(torch.cpu.get_capabilities().get, ("avx512_bf16", "amx_bf16")))
    return native and torch.ops.mkldnn._is_mkldnn_bf16_supported()  # It heeds ONEDNN_MAX_CPU_ISA.


def dot_all(queries: Tensor, table: Tensor, out: Tensor) -> Tensor:
    """``queries @ table.T`` for ``[n, dim]`` and ``[m, dim]``, written to ``out`` ``[n, m]``.

    The table goes through in tiles that stay in the cache, which is up to 40% faster with MKL.
    """
    whole = len(table) // _TILE * _TILE
    tiles = table[:whole].unflatten(0, (whole // _TILE, _TILE))
    results = out[:, :whole].unflatten(1, tiles.shape[:2]).transpose(0, 1)
    torch.bmm(queries.expand(len(tiles), -1, -1), tiles.mT, out=results)
    torch.mm(queries, table[whole:].T, out=out[:, whole:])
    return out


def large_empty(like: Tensor, rows: int, width: int) -> Tensor:
    """``like.new_empty(rows, width)``. On the host NumPy asks for huge pages, which fault less."""
    if not like.is_cpu:
        return like.new_empty(rows, width)
    memory = torch.from_numpy(np.empty(rows * width * like.element_size() + 64, np.uint8))
    return memory[-memory.data_ptr() % 64 :][: len(memory) - 64].view(like.dtype).view(rows, width)


def block_rows(num_entities: int, device: torch.device) -> int:
    """How many rows of scores to work on at once: enough for an efficient product, and no more."""
    rows, scores = (512, 2**24) if device.type == "cpu" else (4096, 2**27)
    return max(min(rows, scores // num_entities), 8)


def working_rows(width: int, device: torch.device) -> Tensor:
    """A buffer ``[rows, width]`` for several passes in a row: on a CPU, one that fits its cache."""
    size = 2**21 if device.type == "cpu" else 2**26
    return torch.empty(max(size // width, 1), width, device=device)


def offsets(sizes: Tensor) -> Tensor:
    """The boundaries ``[n + 1]`` of consecutive groups with ``sizes`` ``[n]``."""
    return torch.cat([sizes.new_zeros(1), sizes.cumsum(0)])


def spans(start: Tensor, size: Tensor) -> tuple[Tensor, Tensor]:
    """List the ranges given by ``start`` and ``size``, both ``[n]``.

    Returns the range that each member belongs to and the member, both ``[size.sum()]``.

    >>> spans(torch.tensor([5, 0]), torch.tensor([2, 1]))
    (tensor([0, 0, 1]), tensor([5, 6, 0]))
    """
    owner = torch.repeat_interleave(size)
    members = (start + size - size.cumsum(0)).index_select(0, owner)
    return owner, members.add_(torch.arange(len(owner), device=start.device))


def distinct(keys: Tensor) -> Tensor:
    """``keys.unique()`` for ``[n]``, sooner: ``unique`` sorts with its indices in tow."""
    return keys.sort().values.unique_consecutive()


def find(ordered: Tensor, wanted: Tensor) -> tuple[Tensor, Tensor]:
    """Where each of ``wanted`` belongs in ``ordered`` ``[n]``, and whether it is there.

    >>> find(torch.tensor([2, 5]), torch.tensor([5, 3, 9]))
    (tensor([1, 1, 2]), tensor([ True, False, False]))
    """
    start = torch.searchsorted(ordered, wanted)
    if not len(ordered):
        return start, start.bool()
    return start, ordered.take(start.clamp(max=len(ordered) - 1)) == wanted


def largest(rows: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """The ``k`` largest values of ``rows`` ``[m, n]`` and their columns, both ``[m, min(k, n)]``.

    The result is ``topk``'s. On long rows it comes several times sooner, because only the
    ``k`` groups of columns with the largest maxima can hold the ``k`` largest values.
    """
    m, n = rows.shape
    depth = int((n / k) ** 0.5)
    if depth < 4:
        return rows.topk(min(k, n))
    width = n // depth
    groups = rows[:, : depth * width].unflatten(1, (depth, width)).amax(1).topk(k).indices
    grouped = groups[:, :, None] + torch.arange(0, depth * width, width, device=rows.device)
    rest = torch.arange(depth * width, n, device=rows.device).expand(m, -1)
    columns = torch.cat([grouped.flatten(1), rest], 1)
    values, best = rows.gather(1, columns).topk(k)
    return values, columns.gather(1, best)


Sparse = tuple[Tensor, Tensor]
"""A sparse square table: sorted keys ``row * width + column``, and values."""


def add_tables(first: Sparse, width: int, second: Sparse, size: int) -> Sparse:
    """The sum of a table of some ``width`` and one of a ``size`` that is no smaller."""
    keys = torch.cat([first[0] // width * size + first[0] % width, second[0]])
    keys, place = keys.unique(return_inverse=True)
    values = torch.cat([first[1], second[1]])
    return keys, values.new_zeros(len(keys), *values.shape[1:]).index_add_(0, place, values)


def look_up(table: Sparse, keys: Tensor) -> Tensor:
    """The values ``[n]`` of a ``table`` at ``keys`` ``[n]``, and 0 where it has none."""
    place, there = find(table[0], keys)
    return table[1].new_zeros(len(keys)).masked_scatter_(there, table[1][place[there]])


def merge_tables(old: Sparse, width: int, fresh: Sparse, new: Tensor) -> Sparse:
    """``old``, with the rows and columns that the mask ``new`` marks taken from ``fresh``."""
    size = len(new)
    kept = ~(new[old[0] // width] | new[old[0] % width])
    taken = new[fresh[0] // size] | new[fresh[0] % size]
    return add_tables((old[0][kept], old[1][kept]), width, (fresh[0][taken], fresh[1][taken]), size)


def rank_within(group: Tensor, score: Tensor) -> Tensor:
    """Each item's place ``[n]`` in its ``group`` by descending ``score``, both ``[n]``.

    >>> rank_within(torch.tensor([0, 1, 0]), torch.tensor([0.2, 0.1, 0.9]))
    tensor([1, 0, 0])
    """
    order = score.argsort(descending=True, stable=True)
    ordered, within = group[order].sort(stable=True)
    place = torch.arange(len(order), device=order.device) - torch.searchsorted(ordered, ordered)
    return torch.empty_like(place).index_put_((order[within],), place)


class Draws:
    """Seeded random numbers that are the same on every device."""

    def __init__(self, seed: int, device: torch.device) -> None:
        self.generator, self.device = torch.Generator().manual_seed(seed), device

    def uniform(self, count: int) -> Tensor:
        return torch.rand(count, generator=self.generator).to(self.device)

    def below(self, bounds: Tensor) -> Tensor:
        """A whole number below each of ``bounds`` ``[n]``."""
        return torch.randint(2**62, bounds.shape, generator=self.generator).to(self.device) % bounds

    def weighted(self, weights: Tensor, count: int) -> Tensor:
        """``count`` places in the whole numbers ``weights`` ``[n]``, in proportion to them."""
        drawn = self.below(weights.sum().expand(count))
        return torch.searchsorted(weights.cumsum(0), drawn, right=True)

    def spread(self, start: Tensor, size: Tensor, most: Tensor | int) -> tuple[Tensor, Tensor]:
        """As ``spans``, but at most ``most`` evenly spaced members of each range."""
        count = size.clamp(max=most)
        owner, nth = spans(count * 0, count)
        shift = self.below(size.clamp(min=1))[owner]
        return owner, start[owner] + (nth * size[owner] + shift) // count[owner]
