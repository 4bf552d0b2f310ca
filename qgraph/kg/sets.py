"""Sets of entities, many at a time, held sparsely even when they are nearly everything."""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

import torch
from torch import Tensor

from qgraph.tensors import distinct, find


class Sets(NamedTuple):
    """One set for each of ``n`` rows.

    Attributes:
        keys: ``[listed]``, sorted and distinct, each ``row * width + entity``.
        flipped: ``[n]``. Where it is set, the row holds every entity *except* those listed.
        width: The number of entities.
    """

    keys: Tensor
    flipped: Tensor
    width: int

    @classmethod
    def of(cls, row: Tensor, entity: Tensor, rows: int, width: int, ordered: bool = False) -> Sets:
        """The sets with the members (``row``, ``entity``), both ``[m]``.

        ``ordered`` promises that these are sorted and distinct already.
        """
        keys = torch.add(entity, row, alpha=width)
        flipped = keys.new_zeros(rows, dtype=torch.bool)
        return cls(keys if ordered else distinct(keys), flipped, width)

    @classmethod
    def join(cls, parts: Sequence[Sets]) -> Sets:
        """Lay rows end to end."""
        if len(parts) == 1:
            return parts[0]
        width = parts[0].width
        starts = accumulate((part.rows * width for part in parts), initial=0)
        keys = [part.keys + start for part, start in zip(parts, starts, strict=False)]
        return cls(torch.cat(keys), torch.cat([part.flipped for part in parts]), width)

    @property
    def rows(self) -> int:
        return self.flipped.shape[0]

    def split(self, sizes: Sequence[int]) -> list[Sets]:
        """Undo :meth:`join`."""
        starts = list(accumulate(sizes, initial=0))
        cuts = torch.searchsorted(self.keys, self.keys.new_tensor(starts) * self.width).tolist()
        return [
            Sets(self.keys[a:b] - first * self.width, self.flipped[first:last], self.width)
            for (a, b), (first, last) in zip(pairwise(cuts), pairwise(starts), strict=True)
        ]

    def complement(self) -> Sets:
        return Sets(self.keys, ~self.flipped, self.width)

    def listed(self) -> tuple[Tensor, Tensor]:
        """The keys as (row, entity), both ``[listed]``."""
        row = self.keys // self.width
        return row, torch.sub(self.keys, row, alpha=self.width)

    def sizes(self) -> Tensor:
        """``[n]``: the number of members of each set."""
        counts = torch.bincount(self.keys // self.width, minlength=self.rows)
        return torch.where(self.flipped, self.width - counts, counts)

    def contains(self, row: Tensor, entity: Tensor) -> Tensor:
        """Whether each ``entity`` is in its ``row``. The two broadcast."""
        return find(self.keys, row * self.width + entity)[1] ^ self.flipped[row]

    def dense(self) -> Tensor:
        """``[n, width]``, Boolean."""
        listed = self.flipped.new_zeros(self.rows * self.width).index_fill_(0, self.keys, True)
        return listed.view(self.rows, self.width) ^ self.flipped[:, None]

    def members(self) -> tuple[Tensor, Tensor]:
        """Every member as (row, entity), both ``[members]``, in order."""
        row, entity = self.listed()
        if not self.flipped.any():
            return row, entity
        wide, inside = self.flipped.nonzero()[:, 0], self.flipped[row]
        full = self.flipped.new_ones(len(wide), self.width)
        full[torch.searchsorted(wide, row[inside]), entity[inside]] = False
        at, member = full.nonzero(as_tuple=True)
        keys = torch.cat([self.keys[~inside], wide[at] * self.width + member]).sort().values
        return Sets(keys, self.flipped, self.width).listed()

    def within(self, others: Sets) -> Sets:
        """Row by row, the members that ``others`` has too. No row of the result is flipped."""
        row, entity = self.members()
        kept = others.contains(row, entity)
        return Sets.of(row[kept], entity[kept], self.rows, self.width, ordered=True)

    def without(self, others: Sets) -> Sets:
        """Row by row, the members that ``others`` lacks. No row of the result is flipped."""
        return self.within(others.complement())

    def union(self, owner: Tensor, rows: int) -> Sets:
        """``rows`` sets, each the union of those that ``owner`` ``[n]`` assigns to it."""
        row, entity = self.listed()
        keys, place = (owner[row] * self.width + entity).unique(return_inverse=True)
        # A union with flipped parts lacks what all of those list and no plain part does.
        needed = owner.new_zeros(rows).index_add_(0, owner, self.flipped.long())
        votes = torch.where(self.flipped, 1, self.rows + 1)[row]
        tally = torch.zeros_like(keys).index_add_(0, place, votes)
        wanted = needed[keys // self.width]
        return Sets(keys[(wanted == 0) | (tally == wanted)], needed > 0, self.width)
