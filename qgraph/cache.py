"""Rows over all entities, computed on demand and kept within a memory bound."""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from qgraph.tensors import block_rows, large_empty

_MB = 512


class RowCache:
    """Maps integer keys to rows ``[width]``, in at most ``megabytes`` (but at least one row).

    It is a ring: new rows lie together, where one product can write them, and replace the oldest.
    Queries arrive sorted by relation, so those are rarely wanted again.

    Attributes:
        rows: ``[at most capacity, width]``. It grows as it is needed.
        computed: How many rows have been computed so far.
    """

    def __init__(
        self,
        fill: Callable[[Tensor, Tensor], object],
        like: Tensor,
        width: int,
        megabytes: float | None = None,
    ) -> None:
        """``fill(keys, out)`` writes the rows ``[n, width]`` of ``keys`` ``[n]``.

        The default bound is 512 MB, or on a GPU a sixteenth of its memory.
        """
        if megabytes is None:
            gpu = torch.cuda.get_device_properties(like.device) if like.is_cuda else None
            megabytes = gpu.total_memory / 2**24 if gpu else _MB
        self.fill, self.width = fill, width
        self.capacity = max(int(min(megabytes, 2**30) * 2**20) // (width * like.element_size()), 1)
        self.rows = like.new_empty(0, width)
        self.batch = (
            max(min(2**25 // width, 512), 1) if like.is_cpu else block_rows(width, like.device)
        )
        self.slots: dict[int, int] = {}
        self.keys: dict[int, int] = {}  # by slot
        self.next = self.computed = 0

    def fetch(self, keys: Tensor) -> Tensor:
        """Where in ``rows`` each of ``keys`` lies until the next call. They must fit together."""
        wanted = keys.flatten().tolist()
        missing = self._make_room(sorted(set(wanted)))
        parts = -(-len(missing) // self.batch)
        for part in range(parts):
            new = missing[part * len(missing) // parts : (part + 1) * len(missing) // parts]
            slots = range(self.next, self.next + len(new))
            self.fill(keys.new_tensor(new), self.rows[slots.start : slots.stop])
            # Wherever Ctrl-C falls, no key may keep a slot that could be filled again unnoticed.
            self.keys.update(zip(slots, new, strict=True))
            self.slots.update(zip(new, slots, strict=True))
            self.next = slots.stop
        self.computed += len(missing)
        return keys.new_tensor([self.slots[key] for key in wanted]).view(keys.shape)

    def _make_room(self, keys: list[int]) -> list[int]:
        """Free a slot from ``next`` on for each of ``keys`` that has none then, and give those."""
        while True:
            missing = [key for key in keys if key not in self.slots]
            if self.next + len(missing) > self.capacity:
                self.next = 0
            stop = self.next + len(missing)
            if not (taken := [slot for slot in range(self.next, stop) if slot in self.keys]):
                break
            for slot in taken:
                self.slots.pop(self.keys[slot], None)
                del self.keys[slot]
        if stop > len(self.rows):
            usual = _MB * 2**20 // (self.width * self.rows.element_size())
            size = min(max(4 * stop, min(max(64 * stop, usual // 16), usual)), self.capacity)
            rows = large_empty(self.rows, size, self.width)
            used = max(self.keys, default=-1) + 1
            rows[:used] = self.rows[:used]
            self.rows = rows
        return missing

    def tiles(self, keys: Tensor) -> Iterator[tuple[slice, slice, Tensor]]:
        """Cover ``keys`` ``[n, k]`` with tiles that fit: (their rows, their columns, slots)."""
        height = min(keys.shape[0], self.capacity)
        span = self.capacity // height
        for top in range(0, keys.shape[0], height):
            for left in range(0, keys.shape[1], span):
                tile = slice(top, top + height), slice(left, left + span)
                yield *tile, self.fetch(keys[tile])

    def gather(self, keys: Tensor, out: Tensor) -> Tensor:
        """Copy the rows of ``keys`` ``[n]`` to ``out`` ``[n, width]``."""
        for rows, _, slots in self.tiles(keys[:, None]):
            torch.index_select(self.rows, 0, slots[:, 0], out=out[rows])
        return out
