"""Recorded facts, sorted for the look-ups that search, training and calibration make."""

import copy
from functools import cached_property

import torch
from torch import Tensor

from qgraph.kg.inverses import inverse_of
from qgraph.kg.sets import Sets
from qgraph.tensors import find, offsets, spans


def encode(facts: Tensor, num_entities: int) -> Tensor:
    """One integer ``[n]`` for each of ``facts`` ``[n, 3]``, ordered by relation, head and tail."""
    return _key(facts[:, 0], facts[:, 1], facts[:, 2], num_entities)


def _key(heads: Tensor, relations: Tensor, tails: Tensor, num_entities: int) -> Tensor:
    return torch.add(heads, relations, alpha=num_entities).mul_(num_entities).add_(tails)


def decode(keys: Tensor, num_entities: int) -> Tensor:
    """The facts ``[n, 3]`` that :func:`encode` turned into ``keys`` ``[n]``."""
    pairs = keys // num_entities
    return torch.stack([pairs % num_entities, pairs // num_entities, keys % num_entities], 1)


def with_inverses(facts: Tensor) -> Tensor:
    """``facts`` ``[n, 3]`` followed by their inverses: ``[2n, 3]``."""
    return torch.cat([facts, torch.stack([facts[:, 2], inverse_of(facts[:, 1]), facts[:, 0]], 1)])


class FactIndex:
    """The edges of a graph in both directions, sorted by relation, head and tail.

    A *pair* is a relation and a head with at least one edge, keyed ``relation * entities + head``.

    Attributes:
        pairs: ``[pairs]``, the sorted keys.
        pair_ptr: ``[pairs + 1]``, where each pair's edges lie.
        relation_ptr: ``[relations + 1]``, where each relation's pairs lie.
        edge_ptr: ``[relations + 1]``, where each relation's edges lie.
        heads, tails: ``[edges]``.
        degree: ``[entities]``, the number of edges that leave each entity.
    """

    def __init__(self, facts: Tensor, num_entities: int, num_relations: int) -> None:
        """Index distinct ``facts`` ``[n, 3]``, given without their inverses."""
        self.num_entities, self.num_relations = num_entities, num_relations
        inverses = _key(facts[:, 2], inverse_of(facts[:, 1]), facts[:, 0], num_entities)
        keys = torch.cat([encode(facts, num_entities), inverses])
        keys.numpy().sort()  # NumPy sorts in place, and several times faster than torch.
        pair_of_edge = keys // num_entities
        self.tails = keys.sub_(pair_of_edge, alpha=num_entities)
        self.pairs, counts = pair_of_edge.unique_consecutive(return_counts=True)
        self.heads = pair_of_edge.remainder_(num_entities)
        self.pair_ptr = offsets(counts)
        first_keys = torch.arange(num_relations + 1) * num_entities
        self.relation_ptr = torch.searchsorted(self.pairs, first_keys)
        self.edge_ptr = self.pair_ptr[self.relation_ptr]
        self.degree = torch.bincount(self.heads, minlength=num_entities)

    @property
    def device(self) -> torch.device:
        return self.pairs.device

    def to(self, device: torch.device) -> FactIndex:
        """The same index on ``device``."""
        if device == self.device:
            return self
        moved = copy.copy(self)
        vars(moved).update({k: v.to(device) for k, v in vars(self).items() if torch.is_tensor(v)})
        return moved

    def edges_from(self, heads: Tensor, relations: Tensor) -> tuple[Tensor, Tensor]:
        """Where the edges of ``heads`` and ``relations`` (both ``[n]``) lie, as (start, size)."""
        pair, found = find(self.pairs, relations * self.num_entities + heads)
        start = self.pair_ptr[pair]
        return start, self.pair_ptr[pair + found] - start

    def neighbours(self, heads: Tensor, relations: Tensor) -> tuple[Tensor, Tensor]:
        """For ``heads`` and ``relations`` ``[n]``, each edge's (position in them, tail)."""
        owner, edge = spans(*self.edges_from(heads, relations))
        return owner, self.tails.index_select(0, edge)

    @cached_property
    def tails_by_degree(self) -> Tensor:
        """``[edges]``: ``tails`` with those of each pair in order of falling degree."""
        pair = torch.repeat_interleave(self.pair_ptr.diff()).mul_(int(self.degree.max()) + 1)
        return self.tails[pair.sub_(self.degree[self.tails]).argsort(stable=True)]

    def contains(self, facts: Tensor) -> Tensor:
        """``[n]``: whether each of ``facts`` ``[n, 3]`` is an edge."""
        width = self.num_entities
        pairs, row = (facts[:, 1] * width + facts[:, 0]).unique(return_inverse=True)
        edges = self.neighbours(pairs % width, pairs // width)
        return Sets.of(*edges, len(pairs), width, ordered=True).contains(row, facts[:, 2])

    def pairs_of(self, relations: Tensor) -> tuple[Tensor, Tensor]:
        """Where the pairs of ``relations`` ``[n]`` lie, as (start, size)."""
        start = self.relation_ptr[relations]
        return start, self.relation_ptr[relations + 1] - start

    def heads_of(self, relation: int) -> tuple[Tensor, Tensor]:
        """The heads ``[n]`` of a ``relation``, and where their edges lie ``[n + 1]``."""
        first, last = self.relation_ptr[relation : relation + 2].tolist()
        heads = self.pairs[first:last] - relation * self.num_entities
        return heads, self.pair_ptr[first : last + 1]

    @cached_property
    def pairs_by_head(self) -> Tensor:
        """``[pairs]``: positions in ``pairs``, ordered by head."""
        return (self.pairs % self.num_entities).argsort(stable=True)

    @cached_property
    def head_ptr(self) -> Tensor:
        """``[entities + 1]``: where each head lies in ``pairs_by_head``."""
        return offsets(torch.bincount(self.pairs % self.num_entities, minlength=self.num_entities))

    def pairs_from(self, heads: Tensor) -> tuple[Tensor, Tensor]:
        """For ``heads`` ``[n]``, each of their pairs as (position in them, position in pairs)."""
        start = self.head_ptr[heads]
        owner, at = spans(start, self.head_ptr[heads + 1] - start)
        return owner, self.pairs_by_head.index_select(0, at)
