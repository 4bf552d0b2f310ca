"""The recorded facts as methods see them, and those that a row is to be scored without."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from qgraph.evidence.adjacency import Adjacency
from qgraph.kg.graph import KnowledgeGraph
from qgraph.kg.index import FactIndex
from qgraph.kg.inverses import inverse_of
from qgraph.tensors import offsets, spans

_COUNTERS = 2**22  # This bounds the table of counts that is filled at a time.


class RoleSets(NamedTuple):
    """The distinct sets of relations that entities are heads of, on the host.

    Attributes:
        of_entity: ``[entities]``, each entity's set.
        start, size: ``[sets]``, where each set lies in ``roles``.
    """

    of_entity: Tensor
    start: Tensor
    size: Tensor
    roles: Tensor


class Hidden(NamedTuple):
    """Edges that each row lacks, in both directions. Each field is ``[rows, m]``, padded by -1."""

    heads: Tensor
    relations: Tensor
    tails: Tensor

    @classmethod
    def of(cls, facts: Tensor) -> Hidden:
        """From ``facts`` ``[rows, k, 3]``, which are distinct within a row or else padding."""
        heads, relations, tails = facts.unbind(2)
        both = (heads, tails), (relations, inverse_of(relations).clamp(min=-1)), (tails, heads)
        return cls(*(torch.cat(pair, 1) for pair in both))

    def take(self, rows: Tensor | slice) -> Hidden:
        return Hidden(*(field[rows] for field in self))


class Facts:
    """An index, and what is derived from it on demand. It is cheap to rebuild and never saved.

    Attributes:
        has_held_out: Whether it has the facts that were held out to fit the calibrator.
    """

    def __init__(self, index: FactIndex, has_held_out: bool = False) -> None:
        self.index, self.has_held_out = index, has_held_out

    @classmethod
    def of(cls, graph: KnowledgeGraph, through: str, device: torch.device) -> Facts:
        """The facts of a ``graph``, up to and with the split ``through``."""
        return cls(graph.index(through).to(device), through != "train" or not len(graph.valid))

    @cached_property
    def adjacency(self) -> Adjacency:
        return Adjacency.of(self.index)

    @cached_property
    def role_sets(self) -> RoleSets:
        first, role = self.adjacency.first, self.adjacency.role
        members, of_entity = self._alike(np.zeros_like(self.adjacency.degree))
        start, size = (torch.from_numpy(x[members]).long() for x in (first, np.diff(first)))
        roles = torch.from_numpy(role)[spans(start, size)[1]].long()
        return RoleSets(torch.from_numpy(of_entity), offsets(size)[:-1], size, roles)

    @cached_property
    def profiles(self) -> tuple[Tensor, Tensor]:
        """A *profile* is a set of roles and a degree. Gives an entity ``[profiles]`` of each, and
        each entity's profile ``[entities]``.
        """
        (members, of_entity), device = self._alike(self.adjacency.degree), self.index.device
        return torch.from_numpy(members).to(device), torch.from_numpy(of_entity).to(device)

    def _alike(self, marks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Group entities by roles and ``marks``: a member of each group, and each one's group."""
        first, role = self.adjacency.first, self.adjacency.role
        # A sum of random 64-bit codes stands for a set of roles.
        codes = np.random.default_rng(0).integers(2**64, size=self.index.num_relations, dtype="u8")
        sums = np.diff(np.concatenate([codes[:1] * 0, codes[role].cumsum()])[first])
        _, members, group = np.unique(sums + marks.astype("u8"), True, True)
        order = members.argsort()  # A loop over them then reads memory in order.
        return members[order], order.argsort()[group]

    @cached_property
    def shared_roles(self) -> tuple[Tensor, Tensor]:
        """Sorted keys ``relation * relations + other``, and how many entities are heads of both."""
        sets, width = self.role_sets, self.index.num_relations
        roles, order = sets.roles.sort(stable=True)
        owner, members = torch.repeat_interleave(sets.size)[order], sets.of_entity.bincount()
        together, keys, counts = max(_COUNTERS // 16 // width, 1), [], []
        firsts = range(0, width, together)
        cuts = torch.searchsorted(roles, roles.new_tensor(firsts[1:])).tolist()
        for first, role, one in zip(
            firsts, roles.tensor_split(cuts), owner.tensor_split(cuts), strict=True
        ):
            at, other = spans(sets.start[one], sets.size[one])
            found = ((role - first) * width)[at] + sets.roles[other]
            table = found.new_zeros(together * width).index_add_(0, found, members[one][at])
            used = table.nonzero()[:, 0]
            keys.append(used + first * width)
            counts.append(table[used].float())
        return torch.cat(keys).to(self.index.device), torch.cat(counts).to(self.index.device)

    @cached_property
    def shared_pairs(self) -> tuple[Tensor, Tensor]:
        """Sorted keys ``relation * relations + other``, and how many pairs both link.

        Pairs with a single link are left out.
        """
        index = self.index
        ends, order = (index.heads * index.num_entities + index.tails).sort()
        relation = torch.repeat_interleave(index.edge_ptr.diff())[order]
        _, pair, size = ends.unique_consecutive(return_inverse=True, return_counts=True)
        start, size = offsets(size)[pair], size[pair]
        several = (size > 1).nonzero()[:, 0]
        keys, counts = relation[:0], relation[:0].float()
        for edges in several.split(max(2**24 // int(size.max()), 1)):
            owner, other = spans(start[edges], size[edges])
            found = relation[other] * index.num_relations + relation[edges[owner]]
            keys, place = torch.cat([keys, found]).unique(return_inverse=True)
            votes = torch.cat([counts, counts.new_ones(len(found))])
            counts = counts.new_zeros(len(keys)).index_add_(0, place, votes)
        return keys, counts
