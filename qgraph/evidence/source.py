"""What every source of evidence offers: named features, and reasons."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from qgraph.compiled import host, ids
from qgraph.errors import ModelError
from qgraph.evidence.adjacency import count_edges
from qgraph.evidence.facts import Facts, Hidden
from qgraph.kg.vocabulary import Vocabulary
from qgraph.nn.predictor import write_rows
from qgraph.tensors import block_rows, find

Fact = tuple[int, int, int]
"""A head, a relation or an inverse, and a tail."""


class Given(NamedTuple):
    """What a source looks at. With ``hidden``, each row that is asked for lacks some facts.

    The last four fields are set only where a source is fitted, updated or transferred. ``linked``
    is as in :func:`qgraph.train`, and a ``small`` graph can afford a thorough fit.
    """

    predictor: nn.Module
    facts: Facts
    hidden: Hidden | None = None
    vocabulary: Vocabulary = Vocabulary.of([], [])
    seed: int = 0
    linked: bool = True
    small: bool = False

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

    def degree(self, entities: Tensor, rows: Tensor | slice = slice(None)) -> Tensor:
        """``[m]``: how many edges each of ``entities`` has in its row. ``rows`` is ``[m]`` too."""
        count, hidden = self.facts.index.degree[entities], self.rows(rows).hidden
        return count - (hidden.heads == entities[:, None]).sum(1) if hidden else count

    def neighbours(self, entities: Tensor, rows: Tensor | None = None) -> tuple[Tensor, ...]:
        """Their edges as (place in ``entities``, relation, tail), each ``[edges]``."""
        index = self.facts.index
        owner, pair = index.pairs_from(entities)
        relation = index.pairs[pair] // index.num_entities
        at, tail = index.neighbours(entities[owner], relation)
        owner, relation = owner[at], relation[at]
        if self.hidden is None:
            return owner, relation, tail
        hidden = torch.stack(self.hidden, 2)[owner if rows is None else rows[owner]]
        edges = torch.stack([entities[owner], relation, tail], 1)
        visible = (hidden != edges[:, None]).any(2).all(1)
        return owner[visible], relation[visible], tail[visible]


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

    @classmethod
    def of(cls, given: Given, row: Tensor, tail: Tensor, features: Tensor) -> Pairs:
        """From each edge's ``row`` and ``tail`` ``[edges]``. The ``features`` of repeats add up."""
        width = given.facts.index.num_entities
        position, edge = (row * width + tail).unique(return_inverse=True)
        sums = features.new_zeros(len(position), *features.shape[1:]).index_add_(0, edge, features)
        return cls(position // width, sums.float(), position)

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
        path: The recorded edges from its head to its tail, or else those that ``source`` cites.
        source: For evidence that is no rule, the source that can describe it.
    """

    edge: int
    confidence: float
    path: tuple[Fact, ...]
    source: Source | None = None


class Reasons(NamedTuple):
    """``clues``, and as ``features`` ``[clues, pair_features]`` what each would give by itself."""

    clues: list[Clue]
    features: Tensor


SOURCES: dict[str, type[Source]] = {}
"""Each class of source by its name. Defining one enters it here."""


class Source(nn.Module):
    """A kind of evidence. Its buffers are all that it has learned, and are saved with the model.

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
    symmetric: ClassVar[bool] = False
    """Whether an edge and its inverse are sure to have the same features of pairs."""

    def __init_subclass__(cls) -> None:
        if (name := vars(cls).get("name")) is None:
            return
        ours = name in SOURCES and SOURCES[name].__module__.startswith(__package__)
        if ours or not name.isidentifier() or hasattr(nn.ModuleDict(), name):
            raise ModelError(f"a source needs a name of its own, in one word, and not {name!r}")
        SOURCES[name] = cls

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

    def for_fold(self, given: Given) -> Source:
        """The source for the same entities, had only the ``given`` facts been recorded."""
        return self.fit(given)

    def updated(self, given: Given, new: Tensor, shaken: Tensor) -> Source:
        """The source after an update, in which entities may have come or gone.

        The masks ``[relations]`` have those that are ``new`` or mostly so, and those that a large
        update has ``shaken``.
        """
        return self.fit(given)

    def transferred(self, given: Given, share: Tensor) -> Source:
        """The source for other entities under the same relations.

        ``share`` ``[relations]`` is the part of each one's facts that lies in the earlier graph.
        """
        return self.fit(given)

    def start(self, term: Any) -> None:
        """Set the weights from which the network that reads its features of pairs is fitted."""

    def strength(self, features: Tensor) -> Tensor:
        """``[n]``: about how much pairs with ``features`` stand out, and so are worth sampling."""
        return features.mean(1).clamp(-5, 5)

    def entities(self, given: Given, entities: Tensor, relations: Tensor) -> Tensor:
        """``[n, entity_features]`` of ``entities`` as heads of ``relations``, both ``[n]``."""
        raise NotImplementedError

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
        """What speaks for ``edges`` ``[n, 3]``. By default :meth:`describe` puts it into words."""
        found = self.listed(given, edges).at(torch.arange(len(edges), device=edges.device))
        clues = []
        for row, edge in zip(found.row.tolist(), edges[found.row].tolist(), strict=True):
            facts = self.cite(given.rows(slice(row, row + 1)), *edge)
            clues.append(Clue(row, 0, tuple((int(h), int(r), int(t)) for h, r, t in facts), self))
        return Reasons(clues, found.features)

    def cite(self, given: Given, head: int, relation: int, tail: int) -> Sequence[Fact]:
        """The recorded edges that the reason for one edge is to show. ``given`` has one row."""
        return ()

    def describe(self, head: str, relation: str, tail: str) -> str:
        """The reason for an edge whose score this source has raised, given its labels."""
        return f"the source {self.name} speaks for it"


class DenseSource(Source):
    """One that scores every tail. The calibrator learns their weight in each relation."""

    pair_features = ("score",)

    def scores(self, given: Given, heads: Tensor, relations: Tensor) -> Tensor:
        """``[n, entities]`` for ``heads`` and ``relations``, both ``[n]``. 0 is no evidence."""
        raise NotImplementedError

    def rows(self, given: Given, heads: Tensor, relations: Tensor) -> Tensor:
        """The same, checked for their shape and for NaN."""
        out = torch.empty(len(heads), given.facts.index.num_entities, device=heads.device)
        return write_rows(self.scores(given, heads, relations), out, f"the source {self.name}")

    def listed(self, given: Given, edges: Tensor) -> Pairs:
        each, found = torch.arange(len(edges), device=edges.device), []
        for some in each.split(block_rows(given.facts.index.num_entities, edges.device)):
            heads, relations, tails = edges[some].T
            found.append(self.rows(given.rows(some), heads, relations).gather(1, tails[:, None]))
        return Pairs(each, torch.cat(found), each)


class RelationSource(Source):
    """One whose tables are statistics of relations.

    An update leaves those of the other relations as they are, so that it acts only near where it
    was made.
    """

    symmetric = True

    def updated(self, given: Given, new: Tensor, shaken: Tensor) -> Source:
        outdated = new | shaken
        return self.merged(self.fit(given), outdated) if outdated.any() and self._buffers else self

    def merged(self, fresh: Any, new: Tensor) -> Source:
        """This source, with what ``fresh`` knows of the relations in the mask ``new``."""
        tables = fresh.named_buffers()
        return type(self)(**{name: renewed(getattr(self, name), x, new) for name, x in tables})


def renewed(old: Tensor, fresh: Tensor, new: Tensor) -> Tensor:
    """A table with a row for each relation: ``fresh`` for those in the mask ``new``."""
    kept = (~new[: len(old)]).nonzero()[:, 0]
    return fresh.index_copy(0, kept, old[kept])
