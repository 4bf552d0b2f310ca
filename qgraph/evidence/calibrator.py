"""The calibrator: an edge's log-odds as a sum of terms, over a list of sources of evidence."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from importlib.metadata import entry_points
from typing import NamedTuple

import torch
from torch import Tensor, nn

from qgraph.errors import ModelError
from qgraph.evidence.embedding import Embedding, ProbedEmbedding, Scores, Softmax
from qgraph.evidence.exclusions import UNIT, Exclusions
from qgraph.evidence.facts import Facts
from qgraph.evidence.links import Links
from qgraph.evidence.paths import Paths
from qgraph.evidence.popularity import Popularity
from qgraph.evidence.roles import Roles
from qgraph.evidence.source import SOURCES, DenseSource, Given, Pairs, Source
from qgraph.evidence.terms import Gain, Mlp, Slope
from qgraph.kg.inverses import inverse_of, is_inverse, uninverted

COUNTED: tuple[type[Source], ...] = Roles, Popularity, Exclusions, Links, Paths
"""The sources that every new calibrator has, beside the predictor's scores."""

_OURS = Roles, Popularity, Exclusions, Embedding, ProbedEmbedding, Softmax, Links, Paths
_CONTEXT = 5
_CPU_EDGES = 2**14  # The hidden units of so many edges fit a CPU's cache.
_HIDDEN = 16, 16  # Twice as many gain nothing on validation facts.


def source_named(name: str) -> type[Source]:
    """The class that a saved model names, which an installed package may also provide."""
    for point in () if name in SOURCES else entry_points(group="qgraph.sources", name=name):
        point.load()
    if name not in SOURCES:
        raise ModelError(f"the model needs the source {name!r}: import the file that defines it")
    return SOURCES[name]


class Listed(NamedTuple):
    """The term and the context ``[2, n]`` of the tails, in rows of one tail each."""

    values: Tensor

    def add_to(self, logits: Tensor) -> None:
        """Add the terms to ``logits`` ``[n, m]``."""
        logits.add_(self.values[0, :, None])

    def at(self, row: Tensor, position: Tensor) -> Tensor:
        """``[2, edges]`` at some ``position`` ``[edges]`` of the flattened rows."""
        return self.values.index_select(1, position)


class CachedTails(NamedTuple):
    """The same for whole rows, each at its ``slot`` in ``table`` ``[slots, 2, entities]``."""

    table: Tensor
    slot: Tensor

    def add_to(self, logits: Tensor) -> None:
        slots, counts = self.slot.unique_consecutive(return_counts=True)
        for slot, run in zip(slots.tolist(), logits.split(counts.tolist()), strict=True):
            run.add_(self.table[slot, 0])

    def at(self, row: Tensor, position: Tensor) -> Tensor:
        width = self.table.shape[2]
        first = (2 * self.slot.index_select(0, row) - row).mul_(width).add_(position)
        return self.table.take(torch.stack([first, first + width]))


type Tails = Listed | CachedTails


class Calibrator(nn.Module):
    """``logit p(h, r, t) = slope · score + head(h, r) + tail(r, t) + Σ pair terms``.

    No network sees every edge of a row: that of a pair term sees the few that its source
    reaches, and a dense source is only weighted. So a whole row costs a few passes over it.

    Unless its scores have features of the row, the formula is the same from either end of a fact.

    Attributes:
        sources: By name, ours first.
        hidden: The hidden units of a plain term, and of one that can only rise.
        predicts: ``[relations]``, false for a relation that has too few facts to be predicted.
        unseen: The log of how many facts the graph lacks altogether, for each that was held out.
    """

    predicts: Tensor

    def __init__(
        self, sources: Iterable[Source], num_relations: int, hidden: tuple[int, int] = _HIDDEN
    ) -> None:
        super().__init__()
        self.hidden, sizes = hidden, (num_relations, hidden[0])
        place = {kind: number for number, kind in enumerate(_OURS)}
        ordered = sorted(sources, key=lambda source: place.get(type(source), len(place)))
        self.sources = nn.ModuleDict({source.name: source for source in ordered})
        self.register_buffer("predicts", torch.ones(num_relations, dtype=torch.bool))
        row_features = self.scores.row_features if self.scores else ()
        self.tail_term = Mlp(len(self.entity_columns), 2, *sizes)
        self.row_term = None
        if row_features:
            self.row_term = Mlp(len(row_features) + len(self.entity_columns), 2, *sizes)
        self.shared = nn.Parameter(torch.zeros(2))  # It holds the log of the slope, and a shift.
        self.relations = nn.Parameter(torch.zeros(num_relations, 2))
        self.unseen = nn.Parameter(torch.zeros(()))
        self.pair_terms = nn.ModuleDict()
        for source in self:
            inputs = len(source.pair_features)
            if isinstance(source, DenseSource):
                self.pair_terms[source.name] = Slope(num_relations)
            elif source.learned and source.rising and inputs:
                self.pair_terms[source.name] = Gain(inputs, _CONTEXT, num_relations, hidden[1])
            elif source.learned and inputs:
                self.pair_terms[source.name] = Mlp(inputs, 1, *sizes)
        self.requires_grad_(False)

    @classmethod
    def blank(
        cls, names: Iterable[str], num_relations: int, hidden: tuple[int, int] = _HIDDEN
    ) -> Calibrator:
        """One over the sources with those ``names``, without the tables of a particular graph."""
        return cls([source_named(name)() for name in names], num_relations, hidden)

    def __iter__(self) -> Iterator[Source]:
        return iter(self.sources.values())  # type: ignore[arg-type]

    @cached_property
    def entity_columns(self) -> list[str]:
        """The columns of what :meth:`entities` gives, each as ``source: feature``."""
        return [f"{source.name}: {name}" for source in self for name in source.entity_features]

    def columns(self) -> dict[str, list[str]]:
        """The features that the columns of each matrix of weights stand for."""
        found = {"tail_term.first": self.entity_columns}
        if self.scores and self.row_term:
            found["row_term.first"] = [*self.scores.row_features, *self.entity_columns]
        for source in self:
            if isinstance(term := getattr(self.pair_terms, source.name, None), Mlp):
                matrix = "rising" if isinstance(term, Gain) else "first"
                found[f"pair_terms.{source.name}.{matrix}"] = list(source.pair_features)
        return found

    @property
    def added(self) -> list[type[Source]]:
        """The classes of the sources that a user has added."""
        return [type(source) for source in self if type(source) not in _OURS]

    @property
    def dense(self) -> list[DenseSource]:
        return [source for source in self if isinstance(source, DenseSource)]

    @property
    def scores(self) -> Scores | None:
        return next((source for source in self if isinstance(source, Scores)), None)

    @property
    def exclusions(self) -> Exclusions | None:
        return next((source for source in self if isinstance(source, Exclusions)), None)

    @property
    def linked(self) -> bool:
        """Whether it looks at which pairs are already linked."""
        return bool(self.sources["links"].linked)

    @property
    def symmetric(self) -> bool:
        return self.row_term is None

    def entities(self, given: Given, entities: Tensor, relations: Tensor) -> Tensor:
        """``[n, entity_features]`` of ``entities`` as heads of ``relations``, both ``[n]``."""
        parts = [s.entities(given, entities, relations).T for s in self if s.entity_features]
        return torch.cat(parts).T

    def pairs(self, given: Given, heads: Tensor, relations: Tensor) -> dict[str, Pairs]:
        """What each sparse source knows of the rows of ``heads`` and ``relations`` ``[n]``."""
        sparse = (s for s in self if s.pair_features and not isinstance(s, DenseSource))
        return {source.name: source.pairs(given, heads, relations) for source in sparse}

    def add_dense(self, given: Given, heads: Tensor, relations: Tensor, logits: Tensor) -> Tensor:
        """Add the terms of the dense sources to the same rows' ``logits`` ``[n, entities]``."""
        for source in self.dense:
            rows = source.rows(given, heads, relations)
            logits += self.pair_terms[source.name](rows, self._vector(relations)).T
        return logits

    def _vector(self, relations: Tensor) -> Tensor:
        """Whose vector a network takes. An inverse shares it, if the formula is symmetric."""
        return uninverted(relations) if self.symmetric else relations

    def _feature(self, features: Tensor, name: str) -> Tensor:
        return features[:, self.entity_columns.index(name)]

    def ruled_out(self, features: Tensor) -> Tensor:
        """``[n]``: which entities, by their ``features``, are of the wrong kind or have no fact."""
        wrong, roles = (self._feature(features, n) for n in ("roles: wrong kind", "roles: roles"))
        return (wrong > 0) | ((roles == -1) & self.symmetric)

    def _prior(self, features: Tensor) -> Tensor:
        """Count against an entity of another kind, even with too few held-out facts to learn."""
        fit, lacks = (self._feature(features, n) for n in ("roles: best fit", "roles: no edge"))
        prior = 3 * fit.clamp(max=0) * lacks
        if "exclusions" in self.sources:
            prior = prior - UNIT * self._feature(features, "exclusions: excluded")
        return prior

    def tail(self, features: Tensor, relations: Tensor) -> Tensor:
        """Term and context ``[2, n]`` of tails of ``relations`` ``[n or 1]``."""
        term, context = self.tail_term(features, relations)
        return torch.stack([term + self._prior(features), context])

    def head(self, row_features: Tensor, features: Tensor, relations: Tensor) -> Tensor:
        """``[4, n]``: the slope and shift of ``n`` rows, and their heads' term and context."""
        term, context = self.tail(features, inverse_of(relations))
        slope, shift = (self.shared + self.relations.index_select(0, uninverted(relations))).T
        if self.row_term is None:
            shift = shift + term
        else:
            own = self.row_term(torch.cat([row_features, features], 1), relations)
            slope, shift = slope + own[0], shift + own[1] + self._prior(features) - 1
        return torch.stack([(slope / 2).exp(), shift, term, context])

    def held_out(self, logits: Tensor) -> Tensor:
        """The log-odds that edges with some ``logits`` are among the held-out facts.

        However sure an edge is, it may be one of the ``unseen`` facts instead.
        """
        return -torch.logaddexp(-logits, self.unseen)

    def ceiling(self, facts: Facts) -> float:
        """The score of a sure edge, given the recorded ``facts``.

        Once the held-out facts are recorded, as many of the unseen ones take their place.
        """
        unseen = float(self.unseen.exp()) - facts.has_held_out
        return 1 / (1 + max(unseen, 0))

    def inherit(
        self, weights: Iterable[tuple[str, Tensor]], columns: Mapping[str, list[str]]
    ) -> Calibrator:
        """Take the named ``weights`` of one with other ``columns`` or with fewer relations.

        Each feature gets the weights that were learned under its name, and a new one gets 0.
        """
        own, wanted = dict(self.named_parameters()), self.columns()
        for name, value in weights:
            if name in columns:
                value = by_name(value, columns[name], wanted[name])
            own[name].data.zero_()[tuple(map(slice, value.shape))] = value
        return self

    def over(self, sources: Iterable[Source], num_relations: int) -> Calibrator:
        """One with these weights over other ``sources``, and for at least as many relations."""
        other = Calibrator(sources, num_relations, self.hidden).to(self.shared.device)
        return other.inherit(self.named_parameters(), self.columns())

    def pair_term(
        self, name: str, pairs: Pairs, score: Tensor, relations: Tensor, head: Tensor, tails: Tails
    ) -> Tensor:
        """``[edges]``: what the source ``name`` adds at ``pairs``. See ``forward``."""
        if name not in self.pair_terms:
            value = self.sources[name].term(pairs.features)  # type: ignore[operator]
            return value if pairs.group is None else value.index_select(0, pairs.group)
        network, relation = self.pair_terms[name], relations.index_select(0, pairs.row)
        vector = self._vector(relation)
        if not isinstance(network, Gain):
            value = network(pairs.features, vector)[0]
            return value if pairs.group is None else value.index_select(0, pairs.group)
        near = torch.stack([x.index_select(0, pairs.row) for x in head[2:]])
        far, inverse = tails.at(pairs.row, pairs.position), is_inverse(relation).float()
        ends = near.lerp(far, inverse), far.lerp(near, inverse)
        context = torch.cat([*ends, score.take(pairs.position)[None]]).clamp(-30, 30).div_(4)
        size = _CPU_EDGES if context.is_cpu else max(len(vector), 1)
        pieces = (x.split(size) for x in (pairs.features, context.T, vector))
        return torch.cat(list(map(network.gain, *pieces, strict=True)))

    def forward(
        self,
        score: Tensor,
        relations: Tensor,
        head: Tensor,
        tails: Tails,
        pairs: Mapping[str, Pairs],
    ) -> Tensor:
        """The log-odds ``[n, m]`` of ``m`` tails in each of ``n`` rows.

        Unless it is being fitted, they take the place of ``score`` ``[n, m]``. ``head`` is what
        :meth:`head` gives for ``relations`` ``[n]``.
        """
        terms = [self.pair_term(*source, score, relations, head, tails) for source in pairs.items()]
        out = None if self.shared.requires_grad else score
        logits = torch.addcmul(head[1, :, None], score, head[0, :, None], out=out)
        tails.add_to(logits)
        for found, term in zip(pairs.values(), terms, strict=True):
            logits.view(-1).index_add_(0, found.position, term)
        return logits


def by_name(matrix: Tensor, given: Sequence[str], wanted: Sequence[str]) -> Tensor:
    """A ``matrix`` whose columns have the ``given`` names, with the ``wanted`` columns instead."""
    columns, none = dict(zip(given, matrix.T, strict=True)), matrix.new_zeros(len(matrix))
    return torch.stack([columns.get(name, none) for name in wanted], 1)
