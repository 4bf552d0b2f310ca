"""The recorded edges by entity, and the look-ups that compiled loops make in them."""

from typing import NamedTuple

import numpy as np
from numpy import ndarray

from qgraph.compiled import host, kernel
from qgraph.kg.index import FactIndex


class Adjacency(NamedTuple):
    """A *pair* is an entity with one of its *roles*: a relation that it is a head of.

    Attributes:
        first: ``[entities + 1]``, where each entity's pairs lie, in the order of their roles.
        role, start, size: ``[pairs]``. The last two say where the pair's edges lie.
        tails: ``[edges]``, as in the index, and so sorted within a pair.
        in_degree: ``[edges]``, how many edges of its relation end at each edge's tail.
        degree: ``[entities]``.
    """

    first: ndarray
    role: ndarray
    start: ndarray
    size: ndarray
    tails: ndarray
    in_degree: ndarray
    degree: ndarray

    @classmethod
    def of(cls, index: FactIndex) -> "Adjacency":
        pairs, edges = np.empty((3, len(index.pairs)), "i4"), np.empty((2, len(index.tails)), "i4")
        first, counters = (np.zeros(index.num_entities + 2, "i4") for _ in range(2))
        graph = cls._make([first, *pairs, *edges, host(index.degree)])
        arrays = map(host, (index.pairs, index.pair_ptr, index.relation_ptr, index.tails))
        _fill(graph, counters, *arrays)
        return graph._replace(first=first[:-1])


@kernel
def _fill(
    graph: Adjacency,
    count: ndarray,
    pairs: ndarray,
    pair_ptr: ndarray,
    relation_ptr: ndarray,
    tails: ndarray,
) -> None:
    """A counting sort of the index's pairs by head."""
    first, role, start, size, short, in_degree, degree = graph
    entities = len(degree)
    for relation in range(len(relation_ptr) - 1):
        for pair in range(relation_ptr[relation], relation_ptr[relation + 1]):
            first[pairs[pair] - relation * entities + 2] += 1
    for entity in range(entities):
        first[entity + 2] += first[entity + 1]
    for relation in range(len(relation_ptr) - 1):
        for pair in range(relation_ptr[relation], relation_ptr[relation + 1]):
            head = pairs[pair] - relation * entities
            at = first[head + 1]
            first[head + 1] += 1
            role[at], start[at] = relation, pair_ptr[pair]
            size[at] = pair_ptr[pair + 1] - pair_ptr[pair]
        low, high = pair_ptr[relation_ptr[relation]], pair_ptr[relation_ptr[relation + 1]]
        for edge in range(low, high):
            count[tails[edge]] += 1
        for edge in range(low, high):
            short[edge], in_degree[edge] = tails[edge], count[tails[edge]]
        for edge in range(low, high):
            count[tails[edge]] = 0


@kernel
def locate(ordered: ndarray, start: int, size: int, wanted: int) -> int:
    """Where ``wanted`` is among the ``size`` values of ``ordered`` from ``start`` on, or -1."""
    at = np.int64(start)
    while size > 1:
        half = size >> 1
        at += half * (ordered[np.uint64(at + half)] <= wanted)
        size -= half
    return at if size > 0 and ordered[np.uint64(at)] == wanted else -1


@kernel
def count_hidden(hidden: ndarray, head: int, relation: int, tail: int) -> int:
    """How many of the edges ``hidden`` ``[m, 3]`` match. A ``tail`` of -1 matches any."""
    count = 0
    for at in range(len(hidden)):
        if hidden[at, 0] == head and hidden[at, 1] == relation:
            count += tail < 0 or hidden[at, 2] == tail
    return count


@kernel
def count_edges(
    graph: Adjacency, heads: ndarray, relations: ndarray, hidden: ndarray, counts: ndarray
) -> None:
    """Write each head's edges of its relation, but for ``hidden`` ``[n, m, 3]``, to ``counts``."""
    first, role, _, size, _, _, _ = graph
    for row in range(len(heads)):
        head, relation = np.uint32(heads[row]), relations[row]
        pair = locate(role, first[head], first[head + 1] - first[head], relation)
        counts[row] = size[pair] if pair >= 0 else 0
        if hidden.shape[1]:
            counts[row] -= count_hidden(hidden[row], head, relation, -1)
