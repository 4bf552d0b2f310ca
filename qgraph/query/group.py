"""Queries gathered by shape, which needs no PyG."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from qgraph.errors import QueryError
from qgraph.kg.vocabulary import Vocabulary
from qgraph.query.shape import EdgeKind, Encoded, NodeKind, Shape


class Group(NamedTuple):
    """``n`` queries of one shape.

    Attributes:
        entities: ``[n, nodes]``, -1 at a variable.
        relations: ``[n, edges]``.
        ids: ``[n]``, each query's position in its batch.
    """

    shape: Shape
    entities: Tensor
    relations: Tensor
    ids: Tensor

    @classmethod
    def gather(cls, queries: Sequence[Encoded], ids: Sequence[int]) -> Group:
        """The group of ``queries``, which have one shape."""
        entities = torch.tensor([query.entities for query in queries])
        relations = torch.tensor([query.relations for query in queries])
        return cls(queries[0].shape, entities, relations, torch.tensor(ids))

    def check(self, vocabulary: Vocabulary) -> None:
        """Refuse ids that ``vocabulary`` does not have."""
        anchors = [n for n, kind in enumerate(self.shape.node_kind) if kind == NodeKind.ANCHOR]
        atoms = [e for e, kind in enumerate(self.shape.edge_kind) if kind != EdgeKind.DIFFERENT]
        for what, ids, count in (
            ("an entity", self.entities.numpy()[:, anchors], vocabulary.num_entities),
            ("a relation", self.relations.numpy()[:, atoms], vocabulary.num_relations),
        ):
            if ((ids < 0) | (ids >= count)).any():
                raise QueryError(f"a query has {what} id outside 0..{count - 1}")

    @property
    def size(self) -> int:
        return self.ids.shape[0]

    def take(self, rows: Tensor | slice) -> Group:
        """Some of the queries."""
        return Group(self.shape, self.entities[rows], self.relations[rows], self.ids[rows])


def merge(groups: Sequence[Group]) -> list[Group]:
    """One group for each shape. The queries keep their ids."""
    alike = defaultdict(list)
    for group in groups:
        alike[group.shape].append(group[1:])
    return [Group(s, *map(torch.cat, zip(*parts, strict=True))) for s, parts in alike.items()]
