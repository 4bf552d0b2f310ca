"""Rows over all entities, computed on demand and kept within a memory bound."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import torch
from torch import Tensor

from qgraph.limits import check_deadline
from qgraph.tensors import block_rows, large_empty

_MB = 512


class Tile(NamedTuple):
    """Some ``rows`` and ``columns`` of a matrix of keys, and their ``slots`` in ``table``."""

    rows: slice
    columns: slice
    table: Tensor
    slots: Tensor


class RowCache:
    """Maps integer keys to rows ``[width]``, in at most ``megabytes`` (but at least one row).

    It is a ring: new rows lie together, where one product can write them, and replace the oldest.
    Queries arrive sorted by relation, so those are rarely wanted again.

    Threads share it, and none waits for another's rows: the lock covers only the bookkeeping.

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
        on_cpu = max(min(2**25 // width, 512), 1)
        self.batch = on_cpu if like.is_cpu else block_rows(width, like.device)
        self.slots: dict[int, int] = {}
        self.keys: dict[int, int] = {}  # This gives each slot's key.
        self.next = self.computed = 0
        self.held: dict[object, set[int]] = {}  # Each reader holds the slots that it uses.
        self.lock = threading.Lock()

    @contextmanager
    def fetch(self, keys: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        """A table, and where each of ``keys`` lies in it for now. They must fit together."""
        wanted, reader = keys.flatten().tolist(), object()
        distinct = sorted(set(wanted))
        try:
            with self.lock:
                if (free := self._make_room(distinct)) is None:
                    table, found = large_empty(self.rows, len(distinct), self.width), {}
                    free = range(len(distinct))
                else:
                    table = self.rows
                    found = {key: self.slots[key] for key in distinct if key in self.slots}
                    self.held[reader] = {*found.values(), *free}
            missing = [key for key in distinct if key not in found]
            self._compute(missing, table, free)
            found.update(zip(missing, free, strict=True))
            yield table, keys.new_tensor([found[key] for key in wanted]).view(keys.shape)
        finally:
            with self.lock:
                self.held.pop(reader, None)

    def _compute(self, keys: list[int], table: Tensor, slots: range) -> None:
        """Write the rows of ``keys`` to those ``slots``. Others see a row only once it is whole."""
        parts = -(-len(keys) // self.batch)
        for part in range(parts):
            check_deadline()
            some = slice(part * len(keys) // parts, (part + 1) * len(keys) // parts)
            self.fill(torch.tensor(keys[some], device=table.device), table[slots.start :][some])
            with self.lock:
                self.computed += len(keys[some])
                if table is self.rows:
                    # Wherever Ctrl-C falls, no key may keep a slot that could be filled unnoticed.
                    self.keys.update(zip(slots[some], keys[some], strict=True))
                    self.slots.update(zip(keys[some], slots[some], strict=True))

    def _make_room(self, keys: list[int]) -> range | None:
        """Free a slot for each of ``keys`` that has none then, unless readers are in the way."""
        while True:
            missing = sum(key not in self.slots for key in keys)
            start = self.next if self.next + missing <= self.capacity else 0
            free = range(start, start + missing)
            if not all(slots.isdisjoint(free) for slots in self.held.values()):
                return None
            self.next = start
            if not (taken := [slot for slot in free if slot in self.keys]):
                break
            for slot in taken:
                self.slots.pop(self.keys[slot], None)
                del self.keys[slot]
        if free.stop > len(self.rows):
            usual = _MB * 2**20 // (self.width * self.rows.element_size())
            size = max(4 * free.stop, min(max(64 * free.stop, usual // 16), usual))
            rows = large_empty(self.rows, min(size, self.capacity), self.width)
            used = max(self.keys, default=-1) + 1
            rows[:used] = self.rows[:used]
            self.rows = rows
        self.next = free.stop
        return free

    def tiles(self, keys: Tensor) -> Iterator[Tile]:
        """Cover ``keys`` ``[n, k]`` with tiles that fit, each valid until the next."""
        height = min(keys.shape[0], self.capacity)
        span = self.capacity // height
        for top in range(0, keys.shape[0], height):
            for left in range(0, keys.shape[1], span):
                rows, columns = slice(top, top + height), slice(left, left + span)
                with self.fetch(keys[rows, columns]) as (table, slots):
                    yield Tile(rows, columns, table, slots)

    def gather(self, keys: Tensor, out: Tensor) -> Tensor:
        """Copy the rows of ``keys`` ``[n]`` to ``out`` ``[n, width]``."""
        for tile in self.tiles(keys[:, None]):
            torch.index_select(tile.table, 0, tile.slots[:, 0], out=out[tile.rows])
        return out
