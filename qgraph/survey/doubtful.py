"""How well the rest of the graph supports each recorded fact.

Each is scored with itself and its mirrors hidden. The model's embedding has memorised it, so the
facts are judged in folds, each with vectors that were solved from the others.
"""

from collections.abc import Iterator

import torch
from torch import Tensor, nn

from qgraph.evidence.calibrator import Calibrator
from qgraph.evidence.edges import LearnedEdges, log_odds
from qgraph.evidence.exclusions import Conflict
from qgraph.evidence.facts import Facts, Hidden
from qgraph.evidence.source import Given
from qgraph.kg.holdout import shuffle
from qgraph.kg.inverses import inverse_of
from qgraph.tensors import block_rows, spans

_BLOCK = 4096
_RIVAL = 0.01  # Another tail needs more than this score to be worth naming instead.


def folds(facts: int) -> int:
    """More folds leave more to learn from, and each costs a short training."""
    return 10 if facts <= 50_000 else 5


def without_embedding(calibrator: Calibrator, prior: Calibrator) -> Calibrator:
    """The ``prior``'s weights over the ``calibrator``'s rules and statistics."""
    if calibrator.scores is None:
        return calibrator
    sources = (source for source in calibrator if source is not calibrator.scores)
    plain = prior.over(sources, len(calibrator.predicts))
    plain.predicts = calibrator.predicts
    return plain


class Judge:
    """Judges the ``facts`` ``[n, 3]`` that are ``recorded``.

    ``missing`` is the share of facts that the ``calibrator``, which uses no embedding, takes to be
    missing.
    """

    def __init__(
        self, calibrator: Calibrator, facts: Tensor, recorded: Facts, missing: float
    ) -> None:
        self.calibrator, self.facts, self.missing = calibrator, facts, missing
        self.index = index = recorded.index
        self.given = Given(nn.Module(), recorded)
        self.rows = LearnedEdges(calibrator, self.given)
        self.group = shuffle(facts, self.index.num_entities, seed=0)
        self.groups, self.members = self.group.sort()
        self.sizes = index.edge_ptr.diff()
        single = index.pairs[index.pair_ptr.diff() == 1] // index.num_entities
        # Entities without an edge of a relation share the part of those with one (Good-Turing).
        lacking = index.num_entities - index.relation_ptr.diff() + 1
        self.unseen = ((single.bincount(minlength=len(lacking)) + 1) / lacking).clamp_(max=1)

    def hiding(self, places: Tensor) -> Iterator[tuple[Tensor, Given]]:
        """The facts at ``places`` in blocks ``[m, 3]``, each without itself or its mirrors."""
        for block in places.split(_BLOCK) if len(places) else ():
            start, stop = (torch.searchsorted(self.groups, self.group[block] + i) for i in (0, 1))
            row, at = spans(start, stop - start)
            hidden = self.facts.new_full((len(block), int((stop - start).max()), 3), -1)
            hidden[row, at - start[row]] = self.facts[self.members[at]]
            given = self.given._replace(hidden=Hidden.of(hidden.to(self.index.device)))
            yield self.facts[block].to(self.index.device), given

    def support(self, calibrator: Calibrator, edges: Tensor, given: Given) -> Tensor:
        """``[n]``: the chance that each of the hidden ``edges`` ``[n, 3]`` is a fact rather than a
        chance pairing of its relation's heads and tails, where both are as likely beforehand.

        One that cannot be judged, being all that is known of an entity or relation, gets a half.
        """
        heads, relations, tails = edges.T.contiguous()
        sizes = self.sizes[relations]
        chance, judged = self.missing * sizes, (sizes > 1) & self.calibrator.predicts[relations]
        for entities, way in ((heads, relations), (tails, inverse_of(relations))):
            count = given.edges(entities, way)
            chance *= torch.where(count > 0, count, self.unseen[way]) / sizes
            judged &= given.degree(entities) > 0
        ratio = log_odds(calibrator, given, edges) - chance.log()
        return torch.where(judged, ratio.sigmoid(), 0.5)

    def conflicts(self, edges: Tensor, given: Given) -> list[Conflict | None]:
        """For each of the hidden ``edges`` ``[n, 3]``, another fact that excludes it, if any."""
        exclusions = self.calibrator.exclusions
        return exclusions.conflicts(given, edges) if exclusions else [None] * len(edges)

    def rivals(self, edges: Tensor, given: Given) -> tuple[Tensor, Tensor]:
        """The same edges with their likeliest unrecorded tails, and those scores ``[n]``.

        A score is 0 unless it is over twice that of the edge itself.
        """
        rivals, scores = edges.clone(), self.rows.scores(log_odds(self.calibrator, given, edges))
        size = block_rows(self.index.num_entities, edges.device)
        for start in range(0, len(edges), size):
            heads, relations, _ = edges[rows := slice(start, start + size)].T.contiguous()
            out = scores.new_empty(len(heads), self.index.num_entities)
            self.rows(heads, relations, out, given.rows(rows).hidden)
            best, rivals[rows, 2] = out.frac_().max(1)
            scores[rows] = best * (best > (2 * scores[rows]).clamp(min=_RIVAL))
        return rivals, scores
