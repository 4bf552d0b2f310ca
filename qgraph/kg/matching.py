"""Facts of one graph in the ids of another, matched by name."""

import torch
from torch import Tensor

from qgraph.errors import DataError, QueryError
from qgraph.kg.vocabulary import Names, Vocabulary


def _position(names: Names, text: str, labelled: bool) -> int:
    """The id of a name or label, or -1. ``labelled`` text has its own label, so it is a name."""
    if text in names.ids or labelled or not (found := names.candidates(text)):
        return names.ids.get(text, -1)
    if text.isdecimal() and found[0].isdecimal():  # one more numeric name, and no title like 1984
        return -1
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
