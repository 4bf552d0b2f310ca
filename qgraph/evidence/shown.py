"""The one score that is shown for an edge, from whichever end it was asked.

The walks of rules have a budget, so the row of an edge's head and that of its tail may disagree.
Rows stay as they are. Only the few edges that a person gets to see are scored from both ends.
"""

import torch
from torch import Tensor

from qgraph.evidence.edges import LearnedEdges, log_odds
from qgraph.evidence.reasons import strongest_clues
from qgraph.evidence.source import Clue
from qgraph.kg.index import decode, encode, with_inverses
from qgraph.tensors import block_rows

_LEAST_SHARED, _ROW_SHARE = 64, 256  # a whole row pays from so many edges on, plus 1 / this of it
_CPU_EDGES = 512  # whose vectors fit its cache
_ROUNDING = 1.001  # two scores within this factor count as the same


def _turned(edges: Tensor, chosen: Tensor) -> Tensor:
    """``edges`` ``[n, 3]``, with those in the mask ``chosen`` ``[n]`` from their other end."""
    return torch.where(chosen[:, None], with_inverses(edges)[len(edges) :], edges)


def as_recorded(edges: Tensor) -> Tensor:
    """``edges`` ``[n, 3]`` in the direction in which facts are recorded."""
    return _turned(edges, edges[:, 1] % 2 == 1)


def score_edges(rows: LearnedEdges, edges: Tensor, num_entities: int) -> Tensor:
    """``[n]``: the scores of ``edges`` ``[n, 3]``, with one row for each head and relation."""
    keys, order = (edges[:, 1] * num_entities + edges[:, 0]).sort()
    pairs, row, counts = keys.unique_consecutive(return_inverse=True, return_counts=True)
    size, scores = (
        block_rows(num_entities, edges.device),
        torch.empty(len(edges), device=edges.device),
    )
    out, first = scores.new_empty(min(size, len(pairs)), num_entities), 0
    for start in range(0, len(pairs), size):
        block = pairs[start : start + size]
        rows(block % num_entities, block // num_entities, out[: len(block)])
        own = slice(first, first := first + int(counts[start : start + size].sum()))
        scores[order[own]] = out[row[own] - start, edges[order[own], 2]]
    return scores


class ShownEdges:
    """Scores an edge by the mean of its two ``rows``, so that it and its inverse score alike."""

    def __init__(self, rows: LearnedEdges) -> None:
        self.rows, self.calibrator, self.given = rows, rows.calibrator, rows.given
        self.index = rows.given.facts.index

    def __call__(self, edges: Tensor) -> Tensor:
        """``[n]`` for ``edges`` ``[n, 3]``: 1 if recorded, and 0 if either end rules it out."""
        from_head, from_tail = self._both_ends(edges)
        # The higher of the two would rank about as well, but it makes high scores too high.
        scores = (from_head + from_tail) / 2
        return scores.masked_fill_(torch.minimum(from_head, from_tail) == 0, 0)

    def clues(self, edges: Tensor) -> list[list[Clue]]:
        """The clues of ``edges`` ``[n, 3]``, as seen from the end that gives the higher score."""
        facts = as_recorded(edges)
        from_head, from_tail = self._both_ends(facts)
        stronger = _turned(facts, from_tail > _ROUNDING * from_head)
        found = strongest_clues(self.calibrator, self.given, stronger)
        turned = (stronger[:, 1] != edges[:, 1]).tolist()
        return [
            list(map(_backwards, clues)) if turn else clues
            for clues, turn in zip(found, turned, strict=True)
        ]

    def _both_ends(self, edges: Tensor) -> tuple[Tensor, ...]:
        """The scores ``[n]`` of ``edges`` ``[n, 3]`` in their heads' rows, and in their tails'."""
        width = self.index.num_entities
        keys, place = encode(with_inverses(edges), width).unique(return_inverse=True)
        return self._in_rows(decode(keys, width))[place].view(2, len(edges)).unbind()

    def _in_rows(self, edges: Tensor) -> Tensor:
        """``[n]`` for the sorted ``edges`` ``[n, 3]``, from whole rows where that is cheaper."""
        width = self.index.num_entities
        if not self.calibrator.symmetric or not len(edges):  # even one edge then takes a row
            return score_edges(self.rows, edges, width)
        keys = edges[:, 1] * width + edges[:, 0]
        _, row, sizes = keys.unique_consecutive(return_inverse=True, return_counts=True)
        crowded = (sizes > _LEAST_SHARED + width // _ROW_SHARE)[row]
        if not crowded.any():
            return self._listed(edges)
        scores = torch.empty(len(edges), device=edges.device)
        scores[crowded] = score_edges(self.rows, edges[crowded], width)
        if not crowded.all():
            scores[~crowded] = self._listed(edges[~crowded])
        return scores

    def _listed(self, edges: Tensor) -> Tensor:
        """``[n]`` without whole rows. Only the heads of ``edges`` ``[n, 3]`` can rule them out."""
        calibrator, (heads, relations, _) = self.calibrator, edges.T.contiguous()
        pieces = edges.split(_CPU_EDGES if edges.is_cpu else len(edges))
        logits = torch.cat([log_odds(calibrator, self.given, piece) for piece in pieces])
        scores = self.rows.scores(logits)
        wrong_kind = calibrator.ruled_out(calibrator.entities(self.given, heads, relations))
        scores.masked_fill_(wrong_kind | ~calibrator.predicts[relations], 0)
        return scores.masked_fill_(self.index.contains(edges), 1)


def _backwards(clue: Clue) -> Clue:
    """The same clue for the inverse edge."""
    steps = ((tail, relation ^ 1, head) for head, relation, tail in reversed(clue.path))
    return clue._replace(path=tuple(steps))
