"""Facts of one graph in the ids of another, matched by name."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache

import torch
from torch import Tensor

from qgraph.errors import DataError, QueryError
from qgraph.kg.graph import KnowledgeGraph
from qgraph.kg.values import FORMER, LABEL
from qgraph.kg.vocabulary import Names, Vocabulary


def _position(names: Names, text: str, labelled: bool) -> int:
    """The id of a name or label, or -1. ``labelled`` text has its own label, so it is a name."""
    if text in names.ids or labelled or not (found := names.candidates(text)):
        return names.ids.get(text, -1)
    if text.isdecimal() and found[0].isdecimal():
        return -1  # Where names are numbers, this is a new name and not a title such as 1984.
    try:
        return names.find(text)
    except QueryError as error:
        raise DataError(str(error)) from None


def positions(theirs: Names, ours: Names) -> Tensor:
    """``[len(theirs)]``: where each of their names lies among ours, or -1."""
    found = [_position(ours, name, name in theirs.labels) for name in theirs.names]
    return torch.tensor(found, dtype=torch.long)


def translate(facts: Tensor, theirs: Vocabulary, ours: Vocabulary) -> Tensor:
    """``facts`` ``[n, 3]`` in our ids. An id is negative where we lack the name."""
    entities = positions(theirs.entities, ours.entities)
    relations = 2 * positions(theirs.relations, ours.relations)
    heads, kinds, tails = facts.T
    return torch.stack([entities[heads], relations[kinds // 2], entities[tails]], 1)


def extended(ours: Names, theirs: Names, used: Tensor) -> Names:
    """Our names, then those of theirs at the positions ``used`` ``[n]`` that we lack."""
    used = used.unique()
    new = [theirs.names[i] for i in used[positions(theirs, ours)[used] < 0].tolist()]
    if not new and theirs.labels.keys() <= ours.labels.keys():
        return ours
    return Names(ours.kind, ours.names + new, theirs.labels | ours.labels)


class Spellings:
    """The names with ids, and after them ``others``, which are only made when those fail."""

    def __init__(self, own: Names, *others: Callable[[], Names]) -> None:
        self.own, self._others = own, [cache(make) for make in others]

    def _in_turn(self) -> Iterator[Names]:
        yield self.own
        yield from (make() for make in self._others)

    def __contains__(self, text: str) -> bool:
        return any(names.has(text) for names in self._in_turn())

    def name(self, text: str) -> str:
        """The name that ``text`` stands for, as in a query. An unknown one stands for itself."""
        for names in self._in_turn():
            if (position := _position(names, text, False)) >= 0:
                return names.names[position]
        return text


class Known:
    """All names that a graph answers to: also those with only values, and its former entities."""

    def __init__(self, graph: KnowledgeGraph) -> None:
        entities, relations = graph.vocabulary.entities, graph.vocabulary.relations
        values = graph.values

        def valued(own: Names, names: Sequence[str]) -> Names:
            others = [name for name in names if name not in own.ids]
            return Names(own.kind, others, values.labels(others))

        def former() -> Names:
            labels = {row[0]: row[2] for row in values.rows(FORMER) if row[3] == LABEL}
            return Names(entities.kind, list(labels), labels)

        self.entities = Spellings(entities, lambda: valued(entities, values.subjects()), former)
        self.relations = Spellings(relations, lambda: valued(relations, values.relations))

    def has_part_of(self, fact: Sequence[str]) -> bool:
        """Whether the head, the relation or the tail of ``fact`` is known as such."""
        head, relation, tail = fact
        return relation in self.relations or head in self.entities or tail in self.entities
