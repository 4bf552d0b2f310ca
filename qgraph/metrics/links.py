"""Link prediction: the filtered rank of each held-out fact, in both directions."""

from collections.abc import Callable, Iterator
from functools import partial

import torch
from torch import Tensor

from qgraph import distributed
from qgraph.evidence.calibrator import Calibrator
from qgraph.evidence.edges import LearnedEdges
from qgraph.evidence.source import Given
from qgraph.kg.index import FactIndex, encode, with_inverses
from qgraph.kg.sets import Sets
from qgraph.metrics.baselines import popularity
from qgraph.metrics.ranks import METRICS, Ranker, measures
from qgraph.nn.predictor import predict
from qgraph.tensors import block_rows

LinkScorer = Callable[[Tensor, Tensor, Tensor], object]
"""``f(heads, relations, out)`` writes the rows ``[n, entities]``, which may lie apart."""

SCORES = {"ask": "ask's scores", "raw": "raw embedding", "popularity": "popularity"}
"""The title of each of :func:`link_scorers`."""


def link_scorers(calibrator: Calibrator, given: Given) -> dict[str, LinkScorer]:
    """The scores that ``ask`` shows, the predictor's ``raw`` ones, and ``popularity``.

    The last is a baseline: how many recorded edges of the relation end at a tail.
    """
    edges = LearnedEdges(calibrator, given)

    def ask(heads: Tensor, relations: Tensor, out: Tensor) -> None:
        edges(heads, relations, rows := out.contiguous())
        out.copy_(rows)

    raw = partial(predict, given.predictor)
    return {"ask": ask, "raw": raw, "popularity": partial(popularity, given.facts)}


class LinkRanker:
    """Held-out ``facts`` ``[n, 3]``, ranked with themselves and the ``known`` ones filtered out.

    All the facts of a (head, relation) pair share one row of scores. ``limit`` takes a fixed sample
    of that many pairs.
    """

    def __init__(self, known: FactIndex, facts: Tensor, limit: int | None = None) -> None:
        held = FactIndex(facts, known.num_entities, known.num_relations).to(known.device)
        order = torch.randperm(len(held.pairs), generator=torch.Generator().manual_seed(0))
        pairs = held.pairs[order[:limit].sort().values.to(known.device)]
        self.entities, self.num_relations = known.num_entities, known.num_relations
        self.facts = facts
        self.heads, self.relations = pairs % self.entities, pairs // self.entities
        # The product is up to a tenth faster where each row starts on a cache line.
        self.width = width = -(-self.entities // 16) * 16
        easy, hard = (
            Sets.of(*index.neighbours(self.heads, self.relations), len(pairs), width, ordered=True)
            for index in (known, held)
        )
        self.ranker = Ranker(easy, hard, pairs.device, self.entities)

    def _ranks(self, scorer: LinkScorer) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
        """This process's blocks of pairs ``[n]``, with each of their edges' row and rank."""
        ids = torch.arange(len(self.heads), device=self.heads.device)
        size = min(2 * block_rows(self.width, ids.device), len(ids))
        out = torch.empty(size, self.width, device=ids.device)
        own = ids[distributed.own_part(len(ids))]
        for block in own.split(size) if len(own) else ():
            scores = out[: len(block)]
            scorer(self.heads[block], self.relations[block], scores[:, : self.entities])
            yield block, *self.ranker.ranks(block, scores)

    def _by_pair(self, scorer: LinkScorer) -> Tensor:
        """``[pairs, len(METRICS) + 1]``: the sums of :func:`measures` over each pair's facts."""
        sums = self.heads.new_zeros(len(self.heads), len(METRICS) + 1, dtype=torch.float64)
        for block, row, rank in self._ranks(scorer):
            sums.index_add_(0, block[row], measures(rank))
        distributed.add_up(sums)
        return sums

    def by_fact(self, scorer: LinkScorer) -> Tensor:
        """``[facts]``: the mean of each one's two reciprocal ranks. There must be no ``limit``."""
        edges = encode(with_inverses(self.facts), self.entities)
        reciprocal = torch.zeros(len(edges), device=self.heads.device)
        for block, _, rank in self._ranks(scorer):
            reciprocal[self.ranker.places(block)] = 1 / rank
        distributed.add_up(reciprocal)
        return reciprocal.cpu()[edges.argsort().argsort()].view(2, -1).mean(0)

    def mrr(self, scorer: LinkScorer) -> float:
        """The MRR over facts."""
        total = self._by_pair(scorer).sum(0)
        return float(total[0] / total[-1])

    def mrr_by_pair(self, scorer: LinkScorer) -> float:
        """The MRR with equal weight for each pair, as a benchmark's one-hop queries have it."""
        sums = self._by_pair(scorer)
        return float((sums[:, 0] / sums[:, -1]).mean())

    def by_relation(self, scorer: LinkScorer) -> Tensor:
        """``[relations, len(METRICS) + 1]``: the sums for each relation and each inverse."""
        sums = self._by_pair(scorer)
        total = sums.new_zeros(self.num_relations, sums.shape[1])
        return total.index_add_(0, self.relations, sums).cpu()
