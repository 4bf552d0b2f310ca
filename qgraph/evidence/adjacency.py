"""The recorded edges by entity, and the look-ups that compiled loops make in them."""

from typing import NamedTuple

import numpy as np
from numpy import ndarray

from qgraph.compiled import host, ids, kernel
from qgraph.kg.index import FactIndex

_WORDS = 16  # An entity's marks take at most so many words.


class Adjacency(NamedTuple):
    """A *pair* is an entity with one of its *roles*: a relation that it is a head of.

    Attributes:
        first: ``[entities + 1]``, where each entity's pairs lie, in the order of their roles.
        role, start, size: ``[pairs]``. The last two say where the pair's edges lie.
        tails: ``[edges]``, as in the index, and so sorted within a pair.
        in_degree: ``[edges]``, how many edges of its relation end at each edge's tail.
        degree: ``[entities]``.
        marks: ``[entities, words, 2]``. Each word has a bit for 32 values of ``role >> shift``, and
            then the first pair with one of those. They spare :func:`find_pair` a search.
    """

    first: ndarray
    role: ndarray
    start: ndarray
    size: ndarray
    tails: ndarray
    in_degree: ndarray
    degree: ndarray
    marks: ndarray
    shift: int

    @classmethod
    def of(cls, index: FactIndex) -> Adjacency:
        pairs, edges = np.empty((3, len(index.pairs)), "i4"), np.empty((2, len(index.tails)), "i4")
        first, counters = (np.zeros(index.num_entities + 2, "i4") for _ in range(2))
        shift = ((last := index.num_relations - 1) // (32 * _WORDS)).bit_length()
        marks = np.zeros((index.num_entities, (last >> shift) // 32 + 1, 2), np.uint32)
        graph = cls._make([first, *pairs, *edges, host(index.degree), marks, shift])
        keys = ids(index.pairs, index.num_entities * index.num_relations)
        bounds = host(index.pair_ptr), host(index.relation_ptr)
        _fill(graph, counters, keys, *bounds, ids(index.tails, index.num_entities))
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
    first, role, start, size, short, in_degree, degree, marks, shift = graph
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
            word = marks[head, relation >> shift >> 5]
            if not word[0]:
                word[1] = at
            word[0] |= 1 << (relation >> shift & 31)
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
def inverse_role(role: int) -> int:
    """:func:`~qgraph.kg.inverses.inverse_of` for compiled loops."""
    return role ^ 1


@kernel
def find_pair(
    marks: ndarray, shift: int, first: ndarray, role: ndarray, entity: int, relation: int
) -> int:
    """The pair of ``entity`` and ``relation`` in the fields of an :class:`Adjacency`, or -1."""
    row, word, bit = np.uint32(entity), np.uint32(relation >> shift >> 5), relation >> shift & 31
    bits = np.int64(marks[row, word, 0])
    if not bits >> bit & 1:
        return -1
    bits &= (1 << bit) - 1  # The next three lines count these bits.
    bits -= bits >> 1 & 0x55555555
    bits = (bits & 0x33333333) + (bits >> 2 & 0x33333333)
    pair = marks[row, word, 1] + ((bits + (bits >> 4) & 0x0F0F0F0F) * 0x01010101 >> 24 & 0xFF)
    if not shift:
        return pair
    while pair + 1 < first[row + 1] and role[pair] < relation:
        pair += 1
    return pair if role[pair] == relation else -1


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
    first, role, _, size, _, _, _, marks, shift = graph
    for row in range(len(heads)):
        head, relation = heads[row], relations[row]
        pair = find_pair(marks, shift, first, role, head, relation)
        counts[row] = size[pair] if pair >= 0 else 0
        if hidden.shape[1]:
            counts[row] -= count_hidden(hidden[row], head, relation, -1)
