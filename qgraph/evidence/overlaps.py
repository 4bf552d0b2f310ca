"""How much two relations would overlap if nothing kept them apart."""

import numpy as np
import torch
from numpy import ndarray

from qgraph.compiled import host, kernel
from qgraph.evidence.adjacency import Adjacency, find_pair, inverse_role
from qgraph.evidence.facts import Facts
from qgraph.kg.inverses import inverse_of
from qgraph.tensors import Table

_SAMPLED = 1000  # The ends of so many edges of a relation stand for those of all.


def expected_heads(facts: Facts, least: float) -> Table:
    """How many entities would be heads of both relations, where that is at ``least`` so many.

    Keys are ``relation * relations + other``. Where the two are the same, the value is how many
    heads would have a second tail.
    """
    index, found = facts.index, []
    width, sizes = index.num_relations, host(index.relation_ptr.diff())
    table = _rows(facts.shared_roles, width, least)
    for relation in np.flatnonzero(sizes >= least).tolist():
        expected = sizes * (sizes[relation] / index.num_entities)
        _through_a_third(*table, sizes, relation, expected)
        expected[relation] /= 2  # Two draws from one relation have no order.
        found.append(_entries(relation * width, expected, least))
    return _joined(found, index.device)


def expected_pairs(facts: Facts, least: float) -> Table:
    """How many pairs both relations would link, where that is at ``least`` so many.

    Keys are ``other * relations + relation``, and the pairs are those of ``other``.
    """
    index, graph, found = facts.index, facts.adjacency, []
    width, bounds = index.num_relations, host(index.edge_ptr)
    sizes, heads = np.diff(bounds), host(index.heads)
    table, inverses = _rows(facts.shared_pairs, width, least), inverse_of(np.arange(width))
    for other in (2 * np.flatnonzero(sizes[::2] >= least)).tolist():
        stride = -(-sizes[other] // _SAMPLED)
        edges, expected = np.arange(bounds[other], bounds[other + 1], stride), np.zeros(width)
        _by_degrees(graph, sizes, heads[edges], graph.tails[edges], expected)
        expected *= sizes[other] / len(edges)
        _through_a_third(*table, sizes, other, expected)
        expected[other] = 0
        found.append(_entries(other * width, expected, least))
        found.append(_entries(inverse_of(other) * width, expected[inverses], least))
    return _joined(found, index.device)


def _rows(table: Table, width: int, least: float) -> tuple[ndarray, ndarray, ndarray]:
    """Where each row of a square ``table`` starts, and its columns and counts of ``least`` up."""
    keys, counts = (host(x[table[1] >= least]) for x in table)
    return np.searchsorted(keys, np.arange(width + 1) * width), keys % width, counts.astype(float)


def _entries(first: int, row: ndarray, least: float) -> tuple[ndarray, ndarray]:
    columns = np.flatnonzero(row >= least)
    return first + columns, row[columns]


def _joined(rows: list[tuple[ndarray, ndarray]], device: torch.device) -> Table:
    keys = np.concatenate([np.empty(0, np.int64), *(keys for keys, _ in rows)])
    values = np.concatenate([np.empty(0), *(values for _, values in rows)])
    return torch.from_numpy(keys).to(device), torch.from_numpy(values).float().to(device)


@kernel
def _through_a_third(
    start: ndarray,
    columns: ndarray,
    counts: ndarray,
    sizes: ndarray,
    relation: int,
    expected: ndarray,
) -> None:
    """Raise ``expected`` ``[relations]`` to the overlap that chance gives within a third relation.

    Sons and daughters may be few among all entities, yet each is half of those with a father.
    """
    for at in range(start[relation], start[relation + 1]):
        third = columns[at]
        if third == relation:
            continue
        share = counts[at] / sizes[third]
        for beside in range(start[third], start[third + 1]):
            other = columns[beside]
            if other != third:
                expected[other] = max(expected[other], share * counts[beside])


@kernel
def _by_degrees(
    graph: Adjacency, sizes: ndarray, heads: ndarray, tails: ndarray, expected: ndarray
) -> None:
    """Add to ``expected`` ``[relations]`` each one's chance of linking ``heads`` to ``tails``,
    were its edges shuffled so that every entity kept its number of them.
    """
    first, role, _, size, _, _, _, marks, shift = graph
    for edge in range(len(heads)):
        for leaving in range(first[heads[edge]], first[heads[edge] + 1]):
            relation = role[leaving]
            entering = find_pair(marks, shift, first, role, tails[edge], inverse_role(relation))
            if entering >= 0:
                mean = np.float64(size[leaving]) * size[entering] / sizes[relation]
                expected[relation] += 1 - np.exp(-mean)
