"""Scores that anyone could count without a model."""

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from qgraph.compiled import ids, kernel
from qgraph.evidence.adjacency import Adjacency
from qgraph.evidence.facts import Facts
from qgraph.kg.inverses import inverse_of


def popularity(facts: Facts, heads: Tensor, relations: Tensor, out: Tensor) -> None:
    """Write to ``out`` ``[n, entities]`` how many edges of each row's relation end at a tail."""
    distinct, sizes = relations.unique_consecutive(return_counts=True)
    for relation, rows in zip(distinct.tolist(), out.split(sizes.tolist()), strict=True):
        tails, bounds = facts.index.heads_of(inverse_of(relation))
        rows.zero_()[:, tails] = bounds.diff().to(rows.dtype)


def shared_neighbours(facts: Facts, heads: Tensor, relations: Tensor, out: Tensor) -> None:
    """Write to ``out`` how many entities any relations link to both a row's head and a tail."""
    counts, seen = np.zeros(out.shape, np.float32), np.full((2, out.shape[1]), -1)
    _count_shared(facts.adjacency, ids(heads, facts.index.num_entities), seen, counts)
    out.copy_(torch.from_numpy(counts))


@kernel
def _count_shared(graph: Adjacency, heads: ndarray, seen: ndarray, counts: ndarray) -> None:
    """``seen`` ``[2, entities]`` has the last row and the last middle that met each entity."""
    first, _, start, size, tails = graph[:5]
    visit = 0
    for row, head in enumerate(heads):
        for pair in range(first[head], first[head + 1]):
            for middle in tails[start[pair] : start[pair] + size[pair]]:
                if seen[0, middle] == row or middle == head:
                    continue
                seen[0, middle], visit = row, visit + 1
                for onward in range(first[middle], first[middle + 1]):
                    for tail in tails[start[onward] : start[onward] + size[onward]]:
                        counts[row, tail] += (seen[1, tail] != visit) & (tail != middle)
                        seen[1, tail] = visit
        counts[row, head] = 0
