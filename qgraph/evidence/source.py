"""What every source of evidence offers: named features, and reasons."""

from functools import cached_property
from typing import ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from qgraph.compiled import host, ids
from qgraph.errors import ModelError
from qgraph.evidence.adjacency import count_edges
from qgraph.evidence.facts import Facts
from qgraph.evidence.hidden import Hidden
from qgraph.tensors import find

Fact = tuple[int, int, int]
"""A head, a relation or an inverse, and a tail."""


class Given(NamedTuple):
    """What a source looks at. With ``hidden``, each row that is asked for lacks some facts."""

    predictor: nn.Module
    facts: Facts
    hidden: Hidden | None = None

    def rows(self, chosen: Tensor | slice) -> Given:
        """The same for the ``chosen`` rows alone."""
        return self if self.hidden is None else self._replace(hidden=self.hidden.take(chosen))

    def on_host(self, entities: Tensor, relations: Tensor) -> tuple[np.ndarray, ...]:
        """For a kernel: ``entities`` and ``relations``, both ``[n]``, and their hidden edges."""
        index, hidden = self.facts.index, np.empty((len(entities), 0, 3), np.int64)
        if self.hidden:
            hidden = host(torch.stack(self.hidden, 2))
        if not len(entities) == len(relations) == len(hidden):
            raise ModelError("each row needs an entity, a relation and its own hidden edges")
        return ids(entities, index.num_entities), ids(relations, index.num_relations), hidden

    def tensor(self, values: np.ndarray) -> Tensor:
        """What a compiled loop gave, on the device."""
        return torch.from_numpy(values).to(self.facts.index.device)

    def edges(self, entities: Tensor, relations: Tensor) -> Tensor:
        """``[n]``: how many edges each row's entity has of its relation."""
        counts = np.empty(len(entities), np.float32)
        count_edges(self.facts.adjacency, *self.on_host(entities, relations), counts)
        return self.tensor(counts)

    def degree(self, entities: Tensor) -> Tensor:
        """``[n]``: how many it has of all relations."""
        count = self.facts.index.degree[entities]
        return count - (self.hidden.heads == entities[:, None]).sum(1) if self.hidden else count


class Pairs(NamedTuple):
    """Evidence about some of the edges in ``n`` rows. Edges of one group share their features.

    Attributes:
        row, features: ``[groups]`` and ``[groups, features]``.
        position: ``[edges]``, each edge's place in the flattened rows.
        group: ``[edges]``, or None where each edge is a group of its own.
    """

    row: Tensor
    features: Tensor
    position: Tensor
    group: Tensor | None = None

    def at(self, position: Tensor) -> Pairs:
        """The evidence about the edges at the sorted ``position`` ``[m]``, as rows of one tail."""
        edge, there = find(position, self.position)
        kept = there.nonzero()[:, 0]
        features = self.features[kept if self.group is None else self.group[kept]]
        return Pairs(edge[kept], features, edge[kept])


class Clue(NamedTuple):
    """A rule that fires for an edge, in ids.

    Attributes:
        edge: The edge's place among those that were asked about.
        path: The recorded edges from its head to its tail.
    """

    edge: int
    confidence: float
    path: tuple[Fact, ...]


class Reasons(NamedTuple):
    """``clues``, and as ``features`` ``[clues, pair_features]`` what each would give by itself."""

    clues: list[Clue]
    features: Tensor


class Source(nn.Module):
    """A kind of evidence. Its buffers are statistics of the facts that it was fitted to.

    They stay as they are when facts change, so that a change acts only near where it was made.
    A source names its features, and implements the method for each kind that it has.
    """

    name: ClassVar[str]
    entity_features: ClassVar[tuple[str, ...]] = ()
    pair_features: ClassVar[tuple[str, ...]] = ()
    by_profile: ClassVar[bool] = False
    """Whether entities with no edge of a relation differ only by their roles and their degree."""
    rising: ClassVar[bool] = False
    """Whether the features of a pair can only speak for it. Such a source has no groups."""
    learned: ClassVar[bool] = True
    """Whether a network reads the features of a pair. If not, the source gives the term."""

    def __init__(self, **tables: Tensor) -> None:
        super().__init__()
        for name, table in tables.items():
            self.register_buffer(name, table)

    @cached_property
    def on_host(self) -> dict[str, np.ndarray]:
        """Its tables by name, for compiled loops."""
        return {name: host(table) for name, table in self.named_buffers()}

    @classmethod
    def fit(cls, given: Given) -> Source:
        """The source for the facts that are ``given``."""
        return cls()

    def grown(self, fresh: Source, new: Tensor) -> Source:
        """This source, with what ``fresh`` knows of the relations in the mask ``new``."""
        tables = {}
        for name, table in fresh.named_buffers():
            old = getattr(self, name)
            kept = (~new[: len(old)]).nonzero()[:, 0]
            tables[name] = table.index_copy(0, kept, old[kept])
        return type(self)(**tables)

    def pooled(self, other: Source, share: Tensor) -> Source:
        """This source, with what ``other`` knows of the same relations in another graph.

        ``share`` ``[relations]`` is the part of each one's facts that lies in that graph.
        """
        return self

    def entities(self, given: Given, entities: Tensor, relations: Tensor) -> Tensor:
        """``[n, entity_features]`` of ``entities`` as heads of ``relations``, both ``[n]``."""
        raise NotImplementedError

    def all_entities(self, given: Given, relation: int) -> Tensor:
        """The same for every entity as a head of one relation."""
        index = given.facts.index
        entities = torch.arange(index.num_entities, device=index.device)
        return self.entities(given, entities, torch.full_like(entities, relation))

    def pairs(self, given: Given, heads: Tensor, relations: Tensor) -> Pairs:
        """The edges from ``heads`` by ``relations``, both ``[n]``, that it knows something of."""
        raise NotImplementedError

    def listed(self, given: Given, edges: Tensor) -> Pairs:
        """The same for ``edges`` ``[n, 3]`` alone, as rows of one tail."""
        heads, relations, tails = edges.T.contiguous()
        first = torch.arange(len(edges), device=edges.device) * given.facts.index.num_entities
        return self.pairs(given, heads, relations).at(first + tails)

    def term(self, features: Tensor) -> Tensor:
        """``[n]``: log-odds for pairs with ``features`` ``[n, pair_features]``, if not learned."""
        raise NotImplementedError

    def rules(self) -> tuple[Tensor, Tensor, Tensor]:
        """Its rules' relations ``[n]``, steps ``[n, steps]`` padded with -1, and confidences."""
        return torch.empty(0, dtype=torch.long), torch.empty(0, 1, dtype=torch.long), torch.empty(0)

    def reasons(self, given: Given, edges: Tensor) -> Reasons:
        """The rules that fire for ``edges`` ``[n, 3]``."""
        raise NotImplementedError
