"""The link predictor's scores, in the two forms that the calibrator can read."""

import math
from abc import ABC, abstractmethod
from typing import ClassVar

import torch
from torch import Tensor, nn

from qgraph.evidence.source import Given, RelationSource, Source
from qgraph.kg.index import FactIndex
from qgraph.kg.inverses import inverse_of
from qgraph.nn.predictor import LinkPredictor, predict
from qgraph.tensors import block_rows

_EXCLUDED = -1e4
_SAMPLED_TAILS = 16


class Scores(RelationSource, ABC):
    """The predictor's scores. It has seen every training fact, so folds have to do without them."""

    row_features: ClassVar[tuple[str, ...]] = ()

    def updated(self, given: Given, new: Tensor, shaken: Tensor) -> Source:
        return super().updated(given, new, new)  # Only new vectors need a new scale.

    @abstractmethod
    def rows(self, given: Given, heads: Tensor, relations: Tensor, out: Tensor) -> Tensor:
        """Write the scores to ``out`` ``[n, entities]``, and give ``[n, row_features]``."""

    def edges(self, given: Given, edges: Tensor) -> tuple[Tensor, Tensor]:
        """The scores ``[n]`` of ``edges`` ``[n, 3]``, and the features of their rows."""
        index, scores, features = given.facts.index, [], []
        for block in edges.split(block_rows(index.num_entities, index.device)):
            out = torch.empty(len(block), index.num_entities, device=index.device)
            features.append(self.rows(given, block[:, 0], block[:, 1], out))
            scores.append(out.gather(1, block[:, 2:])[:, 0])
        return torch.cat(scores), torch.cat(features)


class Softmax(Scores):
    """The log-softmax over the tails that are not recorded. It needs nothing but rows of scores."""

    name = "softmax"
    row_features = (
        *("tails", "no tail", "one tail", "head's degree"),
        *("total", "peak", "recorded odds", "mean recorded odds"),
    )

    def rows(self, given: Given, heads: Tensor, relations: Tensor, out: Tensor) -> Tensor:
        index = given.facts.index
        row, tail = index.neighbours(heads, relations)
        recorded = row * index.num_entities + tail
        flat = predict(given.predictor, heads, relations, out).view(-1)
        known = flat.index_select(0, recorded)
        flat.index_fill_(0, recorded, _EXCLUDED)
        best = out.amax(1)
        peak = torch.log_softmax(out, 1, out=out).amax(1)  # type: ignore[call-overload]
        mass = best - peak
        count = torch.bincount(row, minlength=len(out)).float()
        odds = torch.zeros_like(mass).index_add_(0, row, (known - mass[row]).clamp_(max=20).exp_())
        features = [
            count.log1p(),
            count == 0,
            count == 1,
            index.degree[heads].float().log1p() / 2 - 1,
            ((mass - math.log(index.num_entities)) / 4).clamp_(-5, 5),
            peak / 3 + 1,
            odds.log1p() / 2,
            ((odds + 1e-6) / count.clamp(min=1)).log() * (count > 0) / 4,
        ]
        return torch.stack(features, 1)


class Embedding(Scores):
    """The mean of the scores of ``r(h, t)`` and of its inverse, which is alike from either end.

    Attributes:
        scale, shift: ``[relations]``. They bring recorded facts to about 0 and random ones to
            about -10, whatever loss the predictor was trained with.
    """

    name = "embedding"
    scale: Tensor
    shift: Tensor

    @staticmethod
    def suits(predictor: nn.Module) -> bool:
        """Whether ``predictor`` can score a row from its far end."""
        plain = type(predictor) is LinkPredictor
        return plain and predictor.scorer.invert(predictor.relations) is not None  # type: ignore

    @classmethod
    def fit(cls, given: Given) -> Embedding:
        index, predictor = given.facts.index, _tables(given)
        heads, tails = _spread_edges(index)
        each = torch.arange(len(heads), device=index.device)
        query = predictor.query(heads, each // _SAMPLED_TAILS)
        true, false = (
            predictor.scorer.match_pairs(query, predictor.entities[ids])
            for ids in (tails, each * 7919 % index.num_entities)
        )
        scale = 10 / torch.maximum((true - false).mean(), false.std()).clamp(min=1e-9)
        level = true.view(-1, 2 * _SAMPLED_TAILS).mean(1).repeat_interleave(2)
        return cls(scale=torch.ones_like(level) * scale, shift=-level * scale)

    def rows(self, given: Given, heads: Tensor, relations: Tensor, out: Tensor) -> Tensor:
        predictor = _tables(given)
        scorer, table = predictor.scorer, predictor.entities
        forward = predictor.query(heads, relations)
        backward = _reverse(predictor, heads, inverse_of(relations))
        if scorer.linear:
            query = forward.lerp_(backward, 0.5).mul_(self.scale[relations, None])
            scorer.match(query, table, out).add_(self.shift[relations, None])
        else:
            scorer.match(forward, table, out).lerp_(scorer.match(backward, table), 0.5)
            self._rescale(out, relations[:, None])
        return out.new_empty(len(out), 0)

    def edges(self, given: Given, edges: Tensor) -> tuple[Tensor, Tensor]:
        predictor, (heads, relations, tails) = _tables(given), edges.T.contiguous()
        match, table = predictor.scorer.match_pairs, predictor.entities
        forward = match(predictor.query(heads, relations), table[tails])
        backward = match(predictor.query(tails, inverse_of(relations)), table[heads])
        scores = self._rescale(forward.lerp_(backward, 0.5), relations)
        return scores, scores.new_empty(len(edges), 0)

    def _rescale(self, scores: Tensor, relations: Tensor | int) -> Tensor:
        return torch.addcmul(self.shift[relations], scores, self.scale[relations], out=scores)


class ProbedEmbedding(Embedding):
    """The embedding of a model of format 2, where an entity's vector also gives it features.

    Attributes:
        queries: ``[relations, _SAMPLED_TAILS, dim]``, which match a head as it scores a few of the
            relation's recorded tails.
    """

    name = "probed"
    entity_features = ("mean score", "best score", "norm")
    queries: Tensor

    @classmethod
    def fit(cls, given: Given) -> Embedding:
        tails = _spread_edges(given.facts.index)[1]
        relations = torch.arange(len(tails), device=tails.device) // _SAMPLED_TAILS
        queries = _reverse(_tables(given), tails, relations).unflatten(0, (-1, _SAMPLED_TAILS))
        return cls(queries=queries, **dict(Embedding.fit(given).named_buffers()))

    def _features(self, predictor: LinkPredictor, vectors: Tensor, relation: int) -> Tensor:
        out = vectors.new_empty(self.queries.shape[1], len(vectors))
        raw = predictor.scorer.match(self.queries[relation], vectors, out)
        scores = self._rescale(raw, relation)
        norm = torch.linalg.vector_norm(vectors, dim=1).add_(0.1).log_()
        return torch.stack([scores.mean(0) / 4 + 1, scores.logsumexp(0) / 4, norm - 1]).T

    def entities(self, given: Given, entities: Tensor, relations: Tensor) -> Tensor:
        predictor = _tables(given)
        distinct, counts = relations.unique_consecutive(return_counts=True)
        runs = zip(distinct.tolist(), entities.split(counts.tolist()), strict=True)
        return torch.cat([self._features(predictor, predictor.entities[run], r) for r, run in runs])


def _spread_edges(index: FactIndex) -> tuple[Tensor, Tensor]:
    """The heads and tails ``[relations * _SAMPLED_TAILS]`` of evenly spaced edges of each."""
    steps = (torch.arange(_SAMPLED_TAILS, device=index.device) + 0.5) / _SAMPLED_TAILS
    edges = index.edge_ptr[:-1, None] + (steps * index.edge_ptr.diff()[:, None]).long()
    edges = edges.flatten().clamp_(max=len(index.tails) - 1)
    return index.heads[edges], index.tails[edges]


def _tables(given: Given) -> LinkPredictor:
    assert isinstance(given.predictor, LinkPredictor)
    return given.predictor


def _reverse(predictor: LinkPredictor, tails: Tensor, relations: Tensor) -> Tensor:
    """Vectors ``[n, dim]`` that match each entity as it scores ``tails`` by ``relations``."""
    inverse = predictor.scorer.invert(predictor.relations.index_select(0, relations))
    assert inverse is not None
    return predictor.scorer.compose(predictor.entities.index_select(0, tails), inverse)
