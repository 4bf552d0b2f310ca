"""The calibrator: an edge's log-odds as a sum of terms, over a list of sources of evidence."""

from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple, Protocol

import torch
from torch import Tensor, nn

from qgraph.evidence.embedding import Embedding, ProbedEmbedding, Scores, Softmax
from qgraph.evidence.exclusions import UNIT, Exclusions
from qgraph.evidence.facts import Facts
from qgraph.evidence.links import Links
from qgraph.evidence.paths import Paths
from qgraph.evidence.popularity import Popularity
from qgraph.evidence.roles import Roles
from qgraph.evidence.source import Given, Pairs, Source
from qgraph.evidence.terms import Gain, Term

SOURCES: dict[str, type[Source]] = {
    source.name: source
    for source in (Roles, Popularity, Exclusions, Embedding, ProbedEmbedding, Softmax, Links, Paths)
}
"""In the order of their features. A calibrator has roles, and at most one source of scores."""

_CONTEXT = 5
_CPU_EDGES = 2**14  # whose hidden units fit its cache
_HIDDEN = 16, 16  # twice as many gain nothing on validation facts


class Tails(Protocol):
    """The term and the context of each row's tails, wherever those are kept."""

    def add_to(self, logits: Tensor) -> None:
        """Add the terms to ``logits`` ``[n, m]``."""

    def at(self, row: Tensor, position: Tensor) -> Tensor:
        """``[2, edges]`` at some ``position`` ``[edges]`` of the flattened rows."""


class Listed(NamedTuple):
    """:class:`Tails` for rows of one tail each: ``values`` is ``[2, n]``."""

    values: Tensor

    def add_to(self, logits: Tensor) -> None:
        logits.add_(self.values[0, :, None])

    def at(self, row: Tensor, position: Tensor) -> Tensor:
        return self.values.index_select(1, position)


class Calibrator(nn.Module):
    """``logit p(h, r, t) = slope · score + head(h, r) + tail(r, t) + Σ links + paths``.

    No network sees every edge of a row: those of the last two terms see the few that their source
    reaches. So a whole row costs a few passes over it, and nothing needs to be cut off.

    Unless its scores have features of the row, the formula is the same from either end of a fact.

    Attributes:
        sources: By name, as in ``SOURCES``.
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
        given = {source.name: source for source in sources}
        self.sources = nn.ModuleDict({name: given[name] for name in SOURCES if name in given})
        self.register_buffer("predicts", torch.ones(num_relations, dtype=torch.bool))
        self.entity_features = [name for source in self for name in source.entity_features]
        row_features = self.scores.row_features if self.scores else ()
        self.tail_term = Term(len(self.entity_features), 2, *sizes)
        self.row_term = None
        if row_features:
            self.row_term = Term(len(row_features) + len(self.entity_features), 2, *sizes)
        self.shared = nn.Parameter(torch.zeros(2))  # the log of the slope, and a shift
        self.relations = nn.Parameter(torch.zeros(num_relations, 2))
        self.unseen = nn.Parameter(torch.zeros(()))
        self.pair_terms = nn.ModuleDict()
        for source in self:
            if source.learned and (inputs := len(source.pair_features)):
                self.pair_terms[source.name] = (
                    Gain(inputs, _CONTEXT, num_relations, hidden[1])
                    if source.rising
                    else Term(inputs, 1, *sizes)
                )
        self.requires_grad_(False)

    @classmethod
    def blank(
        cls, names: Iterable[str], num_relations: int, hidden: tuple[int, int] = _HIDDEN
    ) -> Calibrator:
        """One over the sources with those ``names``, without the tables of a particular graph."""
        return cls([SOURCES[name]() for name in names], num_relations, hidden)

    def __iter__(self) -> Iterator[Source]:
        return iter(self.sources.values())  # type: ignore[arg-type]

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
        return {s.name: s.pairs(given, heads, relations) for s in self if s.pair_features}

    def ruled_out(self, features: Tensor) -> Tensor:
        """``[n]``: which entities, by their ``features``, are of the wrong kind or have no fact."""
        wrong, roles = (features[:, self.entity_features.index(n)] for n in ("wrong kind", "roles"))
        return (wrong > 0) | ((roles == -1) & self.symmetric)

    def _prior(self, features: Tensor) -> Tensor:
        """Count against an entity of another kind, even with too few held-out facts to learn."""
        fit, lacks = (features[:, self.entity_features.index(n)] for n in ("best fit", "no edge"))
        prior = 3 * fit.clamp(max=0) * lacks
        if "exclusions" in self.sources:
            prior = prior - UNIT * features[:, self.entity_features.index("excluded")]
        return prior

    def tail(self, features: Tensor, relations: Tensor) -> Tensor:
        """Term and context ``[2, n]`` of tails of ``relations`` ``[n or 1]``."""
        term, context = self.tail_term(features, relations)
        return torch.stack([term + self._prior(features), context])

    def head(self, row_features: Tensor, features: Tensor, relations: Tensor) -> Tensor:
        """``[4, n]``: the slope and shift of ``n`` rows, and their heads' term and context."""
        term, context = self.tail(features, relations ^ 1)
        slope, shift = (self.shared + self.relations.index_select(0, relations & ~1)).T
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

    def inherit(self, weights: Iterable[tuple[str, Tensor]]) -> Calibrator:
        """Take the named ``weights`` of one with fewer features or relations. The others get 0."""
        own = dict(self.named_parameters())
        for name, value in weights:
            own[name].data.zero_()[tuple(map(slice, value.shape))] = value
        return self

    def over(self, sources: Iterable[Source], num_relations: int) -> Calibrator:
        """One with these weights over other ``sources``, and for at least as many relations."""
        other = Calibrator(sources, num_relations, self.hidden).to(self.shared.device)
        return other.inherit(self.named_parameters())

    def pair_term(
        self, name: str, pairs: Pairs, score: Tensor, relations: Tensor, head: Tensor, tails: Tails
    ) -> Tensor:
        """``[edges]``: what the source ``name`` adds at ``pairs``. See ``forward``."""
        if name not in self.pair_terms:
            value = self.sources[name].term(pairs.features)  # type: ignore[operator]
            return value if pairs.group is None else value.index_select(0, pairs.group)
        network, relation = self.pair_terms[name], relations.index_select(0, pairs.row)
        vector = relation & ~1 if self.symmetric else relation
        if not isinstance(network, Gain):
            value = network(pairs.features, vector)[0]
            return value if pairs.group is None else value.index_select(0, pairs.group)
        near = torch.stack([x.index_select(0, pairs.row) for x in head[2:]])
        far, inverse = tails.at(pairs.row, pairs.position), (relation & 1).float()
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
