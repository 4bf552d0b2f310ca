"""The one score that is shown for an edge, from whichever end it was asked.

The walks of rules have a budget, so the row of an edge's head and that of its tail may disagree.
Rows stay as they are. Only the few edges that a person gets to see are scored from both ends.
"""

import torch
from torch import Tensor

from qgraph.evidence.edges import LearnedEdges, log_odds
from qgraph.evidence.paths import Paths
from qgraph.evidence.reasons import strongest_clues
from qgraph.evidence.source import Clue
from qgraph.kg.index import decode, encode, with_inverses
from qgraph.kg.inverses import inverse_of, is_inverse
from qgraph.tensors import block_rows

_LEAST_SHARED, _ROW_SHARE = 64, 256  # A whole row pays from 64 edges on, plus 1 / 256 of it.
_CPU_EDGES = 2048  # The vectors of so many edges fit a CPU's cache.
_ROUNDING = 1.001  # Two amounts of evidence within this factor count as the same.


def _inverses(edges: Tensor) -> Tensor:
    """``edges`` ``[n, 3]`` from their other end."""
    return with_inverses(edges)[len(edges) :]


def _turned(edges: Tensor, chosen: Tensor) -> Tensor:
    """``edges`` ``[n, 3]``, with those in the mask ``chosen`` ``[n]`` from their other end."""
    return torch.where(chosen[:, None], _inverses(edges), edges)


def as_recorded(edges: Tensor) -> Tensor:
    """``edges`` ``[n, 3]`` in the direction in which facts are recorded."""
    return _turned(edges, is_inverse(edges[:, 1]))


def score_edges(rows: LearnedEdges, edges: Tensor, num_entities: int) -> Tensor:
    """``[n]``: the scores of ``edges`` ``[n, 3]``, with one row for each head and relation."""
    keys, order = (edges[:, 1] * num_entities + edges[:, 0]).sort()
    pairs, row, counts = keys.unique_consecutive(return_inverse=True, return_counts=True)
    size = block_rows(num_entities, edges.device)
    scores = torch.empty(len(edges), device=edges.device)
    out, first = scores.new_empty(min(size, len(pairs)), num_entities), 0
    for start in range(0, len(pairs), size):
        block = pairs[start : start + size]
        rows(block % num_entities, block // num_entities, out[: len(block)])
        own = slice(first, first := first + int(counts[start : start + size].sum()))
        scores[order[own]] = out[row[own] - start, edges[order[own], 2]]
    return scores


class ShownEdges:
    """Scores an edge by the mean of its two ``rows``, so that it and its inverse score alike.

    Attributes:
        two_sided: Whether an edge's other end counts. It does not where the two cannot differ, or
            in a model of format 1, which shows the scores that it was saved with.
    """

    def __init__(self, rows: LearnedEdges) -> None:
        self.rows, self.calibrator, self.given = rows, rows.calibrator, rows.given
        self.index = rows.given.facts.index
        self.paths = next((source for source in self.calibrator if isinstance(source, Paths)), None)
        # Only a model of format 1 has no source of paths, whether or not it looks at links.
        alike = self.calibrator.symmetric and all(source.symmetric for source in self.calibrator)
        self.two_sided = self.paths is not None and (len(self.paths.relation) > 0 or not alike)

    def __call__(self, edges: Tensor, near: Tensor) -> Tensor:
        """``[n]`` for ``edges`` ``[n, 3]``, whose heads' rows give them ``near`` ``[n]``.

        Those must be above 0 and below 1. An edge that its tail's row rules out is shown with 0.
        """
        if not self.two_sided:
            return near
        far = self._in_rows(_inverses(edges))
        # The higher of the two would rank about as well, but it makes high scores too high.
        return ((near + far) / 2).masked_fill_(far == 0, 0)

    def score(self, edges: Tensor) -> Tensor:
        """``[n]`` for any ``edges`` ``[n, 3]``: 1 if recorded, and 0 if an end rules it out."""
        scores = self._in_rows(edges)
        if self.calibrator.symmetric:
            scores.masked_fill_(self._ruled_out(edges), 0)
            scores.masked_fill_(self.index.contains(edges), 1)
        predicted = (scores > 0) & (scores < 1)
        scores[predicted] = self(edges[predicted], scores[predicted])
        return scores

    def clues(self, edges: Tensor) -> list[list[Clue]]:
        """The clues of ``edges`` ``[n, 3]``, as seen from the end whose walks find more."""
        seen = self._better_ends(as_recorded(edges)) if self.two_sided else edges
        found = strongest_clues(self.calibrator, self.given, seen)
        for turned in (seen[:, 1] != edges[:, 1]).nonzero()[:, 0].tolist():
            found[turned] = list(map(_backwards, found[turned]))
        return found

    def _better_ends(self, facts: Tensor) -> Tensor:
        """``facts`` ``[n, 3]``, turned round where the walks from the tail find more evidence."""
        assert self.paths is not None
        found = self.paths.listed(self.given, with_inverses(facts))
        evidence = found.features.new_zeros(2 * len(facts))
        evidence[found.row] = found.features.sum(1)
        from_head, from_tail = evidence.chunk(2)
        return _turned(facts, from_tail > _ROUNDING * from_head)

    def _ruled_out(self, edges: Tensor) -> Tensor:
        """``[n]``: which of ``edges`` ``[n, 3]`` a symmetric calibrator's rows give 0."""
        entities, relations, _ = with_inverses(edges).T.contiguous()
        features = self.calibrator.entities(self.given, entities, relations)
        wrong_kind = self.calibrator.ruled_out(features).view(2, len(edges)).any(0)
        return wrong_kind | ~self.calibrator.predicts[edges[:, 1]]

    def _in_rows(self, edges: Tensor) -> Tensor:
        """``[n]``: what their heads' rows give ``edges`` ``[n, 3]``, unless recorded or ruled out.

        Whole rows are computed only where that is cheaper.
        """
        width = self.index.num_entities
        if not self.calibrator.symmetric or not len(edges):  # Even one edge takes a row.
            return score_edges(self.rows, edges, width)
        keys, place = encode(edges, width).unique(return_inverse=True)
        edges = decode(keys, width)  # Those of one row now lie together, and share its walk.
        _, row, sizes = (keys // width).unique_consecutive(return_inverse=True, return_counts=True)
        crowded = (sizes > _LEAST_SHARED + width // _ROW_SHARE)[row]
        if not crowded.any():
            return self._listed(edges)[place]
        scores = torch.empty(len(edges), device=edges.device)
        scores[crowded] = score_edges(self.rows, edges[crowded], width)
        if not crowded.all():
            scores[~crowded] = self._listed(edges[~crowded])
        return scores[place]

    def _listed(self, edges: Tensor) -> Tensor:
        """The same without whole rows."""
        pieces = edges.split(_CPU_EDGES if edges.is_cpu else len(edges))
        logits = [log_odds(self.calibrator, self.given, piece) for piece in pieces]
        return self.rows.scores(torch.cat(logits))


def _backwards(clue: Clue) -> Clue:
    """The same clue for the inverse edge."""
    steps = ((tail, inverse_of(relation), head) for head, relation, tail in reversed(clue.path))
    return clue._replace(path=tuple(steps))
