"""Predicted edges for tables of bindings, within a budget of rows of scores."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from qgraph.cache import RowCache
from qgraph.joins.tables import group_ids, largest
from qgraph.kg.edges import EdgeLookup, spread
from qgraph.kg.inverses import inverse_of
from qgraph.limits import check_deadline

_PROBES = 16  # So many rows from the other end tell which entities are likely to lack an edge.
_SAMPLE = 4096
_SCORES_PER_BLOCK = 2**22


class Requests(NamedTuple):
    """Each field is ``[n]``: the edges from ``source`` by ``relation`` are worth ``priority``."""

    source: np.ndarray
    relation: np.ndarray
    priority: np.ndarray


class PredictedEdges:
    """Reads ``cache``, whose row for a source and a relation holds the scores of all targets.

    Args:
        budget: How many rows each atom may compute. One that this search has computed is free.

    Attributes:
        missed: The highest priority of anything that a budget has cut.
    """

    def __init__(self, cache: RowCache, edges: EdgeLookup, relations: int, budget: int) -> None:
        self.cache, self.edges, self.width = cache, edges, cache.width
        self.relations, self.budget, self.missed = relations, budget, 0.0
        self.computed, self.spent = np.empty(0, np.int64), Counter[int]()
        self.priors: dict[int, np.ndarray] = {}

    def miss(self, priorities: np.ndarray) -> None:
        self.missed = max(self.missed, float(priorities.max(initial=0)))

    def blocks(self, keys: np.ndarray) -> Iterator[tuple[slice, Tensor]]:
        """The rows ``[n, entities]`` of ``keys`` a few at a time, with 0 at recorded edges."""
        size, like = max(min(_SCORES_PER_BLOCK // self.width, 256), 1), self.cache.rows
        for start in range(0, len(keys), size):
            check_deadline()
            some = keys[start : start + size]
            ids = torch.from_numpy(some).to(like.device)
            rows = self.cache.gather(ids, like.new_empty(len(some), self.width))
            row, edge = spread(*self.edges.find(some % self.width, some // self.width))
            tail = self.edges.tails[edge]
            rows[row[tail < self.width], tail[tail < self.width]] = 0
            yield slice(start, start + size), rows

    def likelihood(self, keys: np.ndarray) -> np.ndarray:
        """``[n]``: a guess at the best score in each row, up to a factor."""
        sources, relations = keys % self.width, keys // self.width
        degree = self.edges.find(sources, relations)[1]
        if (relations != relations[0]).any():
            return np.sqrt(degree) + 0.01
        if (relation := int(relations[0])) not in self.priors:
            tails = self.edges.sources(inverse_of(relation))
            tails = tails[tails < self.width]
            sizes = self.edges.find(tails, np.full(len(tails), inverse_of(relation)))[1]
            # Evenly spaced marks among the edges draw a tail as often as it has edges.
            marks = np.linspace(0, sizes.sum(), _PROBES if len(tails) else 0)
            drawn = np.unique(tails[sizes.cumsum().searchsorted(marks)])
            total = np.full(self.width, 1e-30)
            for _, rows in self.blocks(inverse_of(relation) * self.width + drawn):
                total += rows.sqrt().sum(0).cpu().numpy()
            self.priors[relation] = total / total.max()
        return self.priors[relation][sources] * (1 + degree) ** 0.25 * self.edges.degrees[sources]

    def is_cheaper_backwards(self, atom: int, sources: np.ndarray, targets: np.ndarray) -> bool:
        """Whether ``sources`` ``[n]`` need too many rows, and ``targets`` ``[n]`` far fewer."""
        if len(sources) <= (left := self.budget - self.spent[atom]):
            return False
        forwards, backwards = (group_ids([ends], len(ends))[1] for ends in (sources, targets))
        return forwards > max(left, 2 * backwards)

    def choose(self, atom: int, wanted: Requests, share: float) -> tuple[np.ndarray, ...]:
        """The keys ``[m]`` that ``atom`` can afford with a ``share`` of what it has left.

        Also gives which of ``wanted`` they serve, and the place of each one's key.
        """
        source, relation, priority = wanted
        possible = (source >= 0) & (source < self.width) & (relation < self.relations)
        served = (possible & (priority > 0)).nonzero()[0]
        keys = relation[served] * self.width + source[served]
        label, count = group_ids([keys], len(keys))
        best, first = largest(label, count, priority[served])
        keys, chosen = keys[first], np.ones(count, bool)
        uncomputed = (~np.isin(keys, self.computed, assume_unique=True)).nonzero()[0]
        left = self.budget - self.spent[atom]
        if len(uncomputed) > left * share and self.width > self.budget or len(uncomputed) > left:
            uses = np.bincount(label, priority[served], count) / best
            merit = (best * uses**0.25)[uncomputed] * self.likelihood(keys[uncomputed]) ** 0.5
            chosen[uncomputed[(-merit).argsort(kind="stable")[int(left * share) :]]] = False
            self.miss(best[~chosen])
        self.spent[atom] += int(chosen[uncomputed].sum())
        self.computed = np.union1d(self.computed, keys[chosen])
        kept = chosen[label]
        return keys[chosen], served[kept], (chosen.cumsum() - 1)[label[kept]]

    def at(self, atom: int, wanted: Requests, targets: np.ndarray, share: float) -> np.ndarray:
        """``[n]``: the score of the edge to each of ``targets`` ``[n]``, or 0 if passed over."""
        priority = wanted.priority * ((targets >= 0) & (targets < self.width))
        keys, served, place = self.choose(atom, wanted._replace(priority=priority), share)
        order, scores = place.argsort(kind="stable"), np.zeros(len(targets))
        served, place = served[order], place[order]
        for some, rows in self.blocks(keys):
            here = slice(*place.searchsorted([some.start, some.stop]))
            asked = served[here]
            scores[asked] = rows[place[here] - some.start, targets[asked]].cpu().numpy()
        return scores

    def best(
        self, atom: int, wanted: Requests, limit: int, threshold: float, share: float
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The best edges by priority × score, up to about ``limit``: the row, target and score.

        Each row's strongest edges are read above a cutoff that rises whenever there are too many.
        """
        keys, served, place = self.choose(atom, wanted, share)
        priority = largest(place, len(keys), wanted.priority[served])[0]
        at, scores, cutoff = np.zeros(0, np.int64), np.zeros(0), threshold
        for some, block in self.blocks(keys):
            rows = block.cpu().numpy()
            weighted = (rows * (priority[some, None] / priority.max()).astype(rows.dtype)).ravel()
            stride = max(len(weighted) // _SAMPLE // 16, 1) | 1
            if len(sample := weighted[::stride]) > (room := limit // stride + 1):
                cutoff = max(cutoff, float(np.partition(sample, -room)[-room]) * priority.max())
            found = (weighted > cutoff / priority.max() if cutoff else rows.ravel()).nonzero()[0]
            if max(self.missed, threshold) < cutoff and len(found) < np.count_nonzero(rows):
                self.missed = cutoff
            at = np.append(at, found + some.start * self.width)
            scores = np.append(scores, rows.ravel()[found])
            if len(at) > 2 * limit:
                worth = scores * priority[at // self.width]
                cutoff = np.partition(worth, -limit)[-limit]
                self.missed = max(self.missed, cutoff)
                at, scores = at[worth > cutoff], scores[worth > cutoff]
        owners, targets = np.divmod(at, self.width)
        sizes = np.bincount(owners, minlength=len(keys))
        starts, counts = (sizes.cumsum() - sizes)[place], sizes[place]
        if counts.sum() > limit and len(served) > len(keys):  # Several rows repeat the same edges.
            order, readers = np.lexsort((-scores, owners)), wanted.priority[served]
            targets, scores = targets[order], scores[order]
            taken = strongest(owners, scores, place, readers, limit, threshold)
            lost = (readers * scores.take(starts + taken, mode="clip"))[taken < counts]
            self.miss(lost[lost > threshold])
            counts = taken
        row, at = spread(starts, counts)
        return served[row], targets[at], scores[at]


def strongest(
    owners: np.ndarray,
    scores: np.ndarray,
    wanted: np.ndarray,
    priority: np.ndarray,
    limit: int,
    threshold: float,
) -> np.ndarray:
    """``[n]``: how many entries of its list each binding keeps, for about ``limit`` in all.

    ``scores`` ``[m]`` holds the lists end to end, each falling, and ``owners`` ``[m]`` says which
    list an entry is in. Binding ``i`` is extended by the list ``wanted[i]``. The entries with the
    highest ``priority[i]`` × score are kept, and none below ``threshold``.

    >>> lists, scores = np.array([0, 0, 1, 1]), np.array([0.9, 0.1, 0.8, 0.7])
    >>> strongest(lists, scores, np.array([0, 1, 1]), np.array([1, 1, 0.1]), 3, 0).tolist()
    [1, 2, 0]
    """
    # The lists form one sorted array, so that one binary search counts the scores above a cutoff.
    line = owners * 1000 - np.log2(np.maximum(scores, 1e-200))
    heights, starts = np.log2(priority), line.searchsorted(np.arange(wanted.max() + 1) * 1000 - 1)

    def above(cutoff: float, rows: slice) -> np.ndarray:
        depth = np.clip(heights[rows] - cutoff, -1, 600)
        return line.searchsorted(wanted[rows] * 1000 + depth, "right") - starts[wanted[rows]]

    sample = slice(None, None, max(len(wanted) // _SAMPLE, 1))
    low, high = np.log2(threshold) if threshold else -2000.0, -1e-9
    if above(low, sample).sum() * sample.step > limit:
        for _ in range(24):
            middle = (low + high) / 2
            fits = above(middle, sample).sum() * sample.step <= limit
            low, high = (low, middle) if fits else (middle, high)
        low = high
    return above(low, slice(None))
