"""Several processes, as ``torchrun`` starts them. With one process, all of this does nothing."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor

from qgraph.errors import QGraphError

_LONGEST_DOWNLOAD = timedelta(hours=24)
_FEW = 4  # Up to so many processes, sending everything to everyone is the quickest way to add up.


def rank() -> int:
    return dist.get_rank() if dist.is_available() and dist.is_initialized() else 0


def world_size() -> int:
    return dist.get_world_size() if dist.is_available() and dist.is_initialized() else 1


def own_device(device: str) -> str:
    """This process's GPU, counted from the one that ``device`` names, or else ``device``."""
    if device == "auto" and torch.cuda.is_available():
        device = "cuda"
    kind, _, first = device.partition(":")
    if kind != "cuda" or not (first or "0").isdecimal():
        return device
    start, processes = int(first or 0), int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    if start + processes > torch.cuda.device_count():
        raise QGraphError(
            f"{processes} processes need a GPU each from cuda:{start} on, "
            f"and this machine has {torch.cuda.device_count()}"
        )
    return f"cuda:{start + int(os.environ.get('LOCAL_RANK', 0))}"


@contextmanager
def joined(device: str) -> Iterator[str]:
    """Join the group that ``torchrun`` describes, if any. Gives this process's own device."""
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield device
        return
    if (device := own_device(device)).startswith("cuda"):
        torch.cuda.set_device(device)
    dist.init_process_group("nccl" if device.startswith("cuda") else "gloo")
    try:
        yield device
    finally:
        dist.destroy_process_group()


def add_up(*tensors: Tensor) -> None:
    """Replace each tensor with its sum over all processes."""
    if world_size() > 1:
        for tensor in tensors:
            dist.all_reduce(tensor)


def share(*tensors: Tensor) -> None:
    """Give every process the first one's values."""
    if world_size() > 1:
        for tensor in tensors:
            dist.broadcast(tensor, 0)


def agreed(value: float, device: torch.device) -> float:
    """The first process's ``value``, such as a reading of its clock."""
    if world_size() == 1:
        return value
    share(sent := torch.tensor([value], dtype=torch.float64, device=device))
    return float(sent)


def own_part(count: int) -> slice:
    """This process's share of ``count`` items. The shares cover them with no repeats."""
    return slice(count * rank() // world_size(), count * (rank() + 1) // world_size())


@contextmanager
def first_goes_first() -> Iterator[None]:
    """Let each machine's first process download or unpack before the others look.

    They wait in a group of their own, since NCCL gives up after ten minutes.
    """
    if world_size() == 1:
        yield
        return
    patient: Any = dist.new_group(backend="gloo", timeout=_LONGEST_DOWNLOAD)
    if waits := os.environ.get("LOCAL_RANK", "0") != "0":
        dist.barrier(patient)
    yield
    if not waits:
        dist.barrier(patient)


class Shard(NamedTuple):
    """One of ``size`` processes that share a job. It owns every ``size``-th id from ``rank`` on."""

    rank: int
    size: int

    @classmethod
    def current(cls) -> Shard:
        return cls(rank(), world_size())

    @property
    def ids(self) -> slice:
        return slice(self.rank, None, self.size)

    def owned(self, ids: Tensor) -> Tensor | slice:
        """The positions of its own among ``ids`` ``[n]``."""
        return (ids % self.size == self.rank).nonzero()[:, 0] if self.size > 1 else slice(None)

    @contextmanager
    def adding_up(self, *tensors: Tensor) -> Iterator[None]:
        """While the block runs, replace each of the contiguous ``tensors`` with its sum."""
        if self.size == 1:
            yield
            return
        parts, few = [tensor.view(-1) for tensor in tensors], self.size <= _FEW
        sent = torch.cat(parts * (self.size if few else 1))
        if few:
            work = dist.all_to_all_single(received := torch.empty_like(sent), sent, async_op=True)
        else:
            work = dist.all_reduce(received := sent, async_op=True)
        yield
        assert work
        work.wait()
        sizes = [len(part) for part in parts]
        for part, terms in zip(parts, received.view(-1, sum(sizes)).split(sizes, 1), strict=True):
            torch.sum(terms, 0, out=part)

    def add_up(self, *tensors: Tensor) -> None:
        """Replace each of the contiguous ``tensors`` with its sum, and wait for that."""
        with self.adding_up(*tensors):
            pass

    def total(self, value: Tensor) -> Tensor:
        """The sum of ``value`` over all."""
        self.add_up(value := value.clone())
        return value

    def own_rows(self, table: Tensor, ids: Tensor) -> Tensor:
        """The rows ``ids`` ``[n]`` of ``table``, with zeros for those that others own."""
        rows = table.index_select(0, ids)
        return rows.mul_((ids % self.size == self.rank)[:, None]) if self.size > 1 else rows

    def synchronise(self, table: Tensor) -> None:
        """Bring all rows of ``table`` up to date from their owners."""
        for owner in range(self.size if self.size > 1 else 0):
            for rows in table[owner :: self.size].split(2**16):
                dist.broadcast(sent := rows.contiguous(), owner)
                rows.copy_(sent)

    @contextmanager
    def softmax_(self, scores: Tensor, total: Tensor) -> Iterator[None]:
        """While the block runs, turn its columns ``scores`` ``[n, m]`` into its part of the softmax
        over everyone's, times ``total`` ``[n]``.
        """
        best = scores.amax(1) if self.size > 1 and scores.shape[1] else None
        torch.softmax(scores, 1, out=scores)  # type: ignore[call-overload]
        masses = total.new_zeros(self.size, len(total))
        if self.size > 1:
            masses[self.rank] = -torch.inf if best is None else best - scores.amax(1).float().log()
        with self.adding_up(masses):
            yield
        scores.mul_((total * masses.softmax(0)[self.rank])[:, None])


ALONE = Shard(0, 1)
"""Does all the work itself, whatever processes there are."""
