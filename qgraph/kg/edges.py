"""An index of facts as NumPy arrays, whose small calls cost less than torch's."""

import numpy as np

from qgraph.kg.index import FactIndex


def spread(start: np.ndarray, size: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For ranges given by ``start`` and ``size`` ``[n]``, each member's (range, position)."""
    owner = np.repeat(np.arange(len(size)), size)
    return owner, np.arange(len(owner)) + (start - size.cumsum() + size)[owner]


def among(ordered: np.ndarray, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where each of ``keys`` ``[n]`` belongs in ``ordered`` ``[m]``, and whether it is there."""
    place = ordered.searchsorted(keys)
    if not len(ordered):
        return place, np.zeros(len(keys), bool)
    return place, ordered.take(place, mode="clip") == keys


class EdgeLookup:
    """Any id may be looked up. One that the index lacks has no edges."""

    def __init__(self, index: FactIndex) -> None:
        self.width = index.num_entities
        self.pairs, self.pair_ptr = index.pairs.numpy(), index.pair_ptr.numpy()
        self.heads, self.tails = index.heads.numpy(), index.tails.numpy()
        self.relation_ptr, self.size = index.relation_ptr.numpy(), len(self.tails)
        self.degrees = index.degree.numpy()
        self._statistics: dict[int, tuple[int, int, float]] = {}

    def of(self, relation: int) -> slice:
        """Where a relation's edges lie."""
        return slice(*self.pair_ptr[self.relation_ptr[relation : relation + 2]].tolist())

    def sources(self, relation: int) -> np.ndarray:
        """``[n]``: the heads of a relation, in order."""
        first, last = self.relation_ptr[relation : relation + 2]
        return self.pairs[first:last] - relation * self.width

    def statistics(self, relation: int) -> tuple[int, int, float]:
        """A relation's numbers of heads and of edges, and the edges a join expects at one head."""
        if relation not in self._statistics:
            first, last = self.relation_ptr[relation : relation + 2]
            sizes = np.diff(self.pair_ptr[first : last + 1]).astype(float)
            spread = (sizes @ sizes / max(len(sizes), 1)) ** 0.5
            self._statistics[relation] = len(sizes), int(sizes.sum()), spread
        return self._statistics[relation]

    def find(self, heads: np.ndarray, relations: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Where the edges of ``heads`` and ``relations`` ``[n]`` lie, as (start, size)."""
        pair, found = among(self.pairs, relations * self.width + heads)
        start = self.pair_ptr[pair]
        found &= (heads >= 0) & (heads < self.width)
        return start, self.pair_ptr[pair + found] - start

    def degree(self, head: int, relation: int) -> int:
        return int(self.find(np.array([head]), np.array([relation]))[1][0])

    def contains(self, heads: np.ndarray, relations: np.ndarray, tails: np.ndarray) -> np.ndarray:
        """``[n]``: whether each is an edge, by a binary search within its head's tails."""
        low, size = self.find(heads, relations)
        rows = size.nonzero()[0]
        low, size, wanted = low[rows], size[rows], tails[rows]
        for _ in range(int(size.max(initial=1) - 1).bit_length()):
            half = size >> 1
            low += half * (self.tails[low + half] <= wanted)
            size -= half
        found = np.zeros(len(heads), bool)
        found[rows] = self.tails[low] == wanted
        return found
