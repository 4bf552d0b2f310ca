"""How well an entity suits a relation, judged by the relations that it has already."""

import numpy as np
from numpy import ndarray
from torch import Tensor
from torch.nn.functional import pad

from qgraph.compiled import kernel
from qgraph.errors import ModelError
from qgraph.evidence.adjacency import Adjacency, count_hidden
from qgraph.evidence.source import Given, RelationSource, Source, renewed
from qgraph.tensors import Sparse, add_tables, merge_tables

_TABLES = "keys", "counts", "heads", "share"
MEAN_FIT, BEST_FIT, EDGES, NO_EDGE, DEGREE, ROLES, WRONG_KIND = range(7)
_SCALE = np.array([1 / 4, 1 / 4, 1, 1, 1 / 2, 1, 1], "f4")[:, None]
_SHIFT = np.array([1, 1, 0, 0, -1, -1, 0], "f4")[:, None]


class Roles(RelationSource):
    """An entity's *roles* are the relations that it is a head of.

    It suits a relation if entities that share its roles are often heads of that one too. Without
    tables of its own, the source counts them in the facts that it is given.

    An entity is of the *wrong kind* if each of its roles comes with that relation less than a tenth
    as often as chance would have it, among enough entities to tell.

    Attributes:
        keys, counts: As :attr:`Facts.shared_roles` gives them.
        heads, share: ``[relations]``, how many entities have each role, and what share of all.
    """

    name = "roles"
    entity_features = ("mean fit", "best fit", "edges", "no edge", "degree", "roles", "wrong kind")
    by_profile = True
    keys: Tensor
    counts: Tensor
    heads: Tensor
    share: Tensor

    @classmethod
    def fit(cls, given: Given) -> Roles:
        index = given.facts.index
        (keys, counts), heads = given.facts.shared_roles, index.relation_ptr.diff().float()
        return cls(keys=keys, counts=counts, heads=heads, share=heads / index.num_entities)

    def merged(self, fresh: Roles, new: Tensor) -> Source:
        keys, counts = merge_tables(self.table, len(self.heads), fresh.table, new)
        heads, share = renewed(self.heads, fresh.heads, new), renewed(self.share, fresh.share, new)
        return Roles(keys=keys, counts=counts, heads=heads, share=share)

    def transferred(self, given: Given, share: Tensor) -> Source:
        fresh, earlier = self.fit(given), len(self.heads)
        keys, counts = add_tables(self.table, earlier, fresh.table, len(fresh.heads))
        heads = fresh.heads + pad(self.heads, (0, len(fresh.heads) - earlier))
        entities = sum(roles.heads.sum() / roles.share.sum() for roles in (fresh, self))
        return Roles(keys=keys, counts=counts, heads=heads, share=heads / entities)

    @property
    def table(self) -> Sparse:
        return self.keys, self.counts

    def entities(self, given: Given, entities: Tensor, relations: Tensor) -> Tensor:
        tables = (self if self._buffers else self.fit(given)).on_host
        rows, width = given.on_host(entities, relations), given.facts.index.num_relations
        keys, *lengths = (len(tables[name]) for name in _TABLES)
        if lengths != [keys, width, width]:
            raise ModelError("the tables of roles do not fit the relations")
        features, room = np.empty((len(_SCALE), len(entities)), "f4"), np.empty((2, width), "f4")
        _describe(given.facts.adjacency, *(tables[name] for name in _TABLES), *rows, room, features)
        for some in (features[:NO_EDGE], features[DEGREE:WRONG_KIND]):
            np.log(some, out=some)
        features *= _SCALE
        features += _SHIFT
        return given.tensor(features).T


@kernel
def _describe(
    graph: Adjacency,
    keys: ndarray,
    counts: ndarray,
    heads: ndarray,
    share: ndarray,
    entities: ndarray,
    relations: ndarray,
    hidden: ndarray,
    room: ndarray,
    features: ndarray,
) -> None:
    """Each role of an entity votes with the share of its heads that have the relation.

    Writes the ``features`` ``[7, n]`` before their logarithms and scales.
    """
    first, role, sizes, width = graph.first, graph.role, graph.size, len(heads)
    votes, usual = room[0], room[1].view(np.int32)
    bits = votes.view(np.int32)  # The bits have the same order, and are quicker to compare.
    relation = -1
    for row in range(len(entities)):
        if relations[row] != relation:
            relation = relations[row]
            at = int(np.searchsorted(keys, relation * width))
            for other in range(width):
                both = np.float32(0)
                if at < len(keys) and keys[at] == relation * width + other:
                    both, at = counts[at], at + 1
                votes[other] = both / (heads[other] + 1) * (other != relation)
                usual[other] = (both + 0.2) / (heads[other] * share[relation] + 0.2) >= 0.1
        entity, total, best = entities[row], np.float32(0), np.int32(0)
        roles = fitting = count = 0
        degree = graph.degree[entity]
        for pair in range(np.uint32(first[entity]), np.uint32(first[entity + 1])):
            own, size = np.uint32(role[pair]), 0
            if hidden.shape[1] or own == relation:
                lost = count_hidden(hidden[row], entity, own, -1)
                size, degree = sizes[pair] - lost, degree - lost
                if not size:
                    continue
                count += size * (own == relation)
            total, best = total + votes[own], max(best, bits[own])
            roles, fitting = roles + 1, fitting + usual[own]
        features[MEAN_FIT, row] = total / max(roles, 1) + 1e-4
        features[BEST_FIT, row] = np.int32(best).view(np.float32) + 1e-4
        features[EDGES, row], features[NO_EDGE, row] = count + 1, count == 0
        features[DEGREE, row], features[ROLES, row] = degree + 1, roles + 1
        features[WRONG_KIND, row] = (roles > 0) & (fitting == 0) & (count == 0)
