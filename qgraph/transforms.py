"""PyG transforms for a query or a batch of queries."""

from collections.abc import Sequence

import numpy as np
import torch
from torch_geometric.data import Data
from torch_geometric.transforms import BaseTransform

from qgraph.kg.inverses import inverted_if
from qgraph.query.batch import QueryBatch, as_graph, to_groups
from qgraph.query.direction import orient
from qgraph.query.group import Group
from qgraph.query.layout import EDGE, NODE
from qgraph.query.normal import conjunctions
from qgraph.tensors import offsets

__all__ = ["Conjunctions", "TowardsAnswer"]


class TowardsAnswer(BaseTransform):
    """Turn each edge towards the answer, and add ``node_level``.

    An edge that is turned gets the inverse relation, ``edge_type ^ 1``, so the query means what
    it meant. ``node_level`` ``[nodes]`` is the length of the longest path that leads to a node:
    0 at an anchor, and highest at the answer. A network that updates the nodes level by level
    finds every source ready. Inequalities and loops count for no level.

    Args:
        data: The argument of a call: a query, a batch or a list of queries. It is left as it was.

    Returns:
        A new query or batch, with all the attributes of ``data``. A second call changes nothing.

    Raises:
        QueryError: If the graph is not a query.

    >>> from qgraph import Benchmark, QueryBatch
    >>> names = Benchmark.load("countries").kg
    >>> query = QueryBatch.from_queries("?x : borders(?x, ?y) and borders(Peru, ?y)", names)[0]
    >>> turned = TowardsAnswer()(query)
    >>> turned.edge_index.tolist(), turned.node_level.tolist()
    ([[1, 2], [0, 1]], [2, 1, 0])
    >>> turned.edge_type - query.edge_type
    tensor([1, 0])
    """

    def forward(self, data: Data) -> Data:
        data = as_graph(data)
        return turn(data, to_groups(data))


def turn(data: Data, groups: Sequence[Group]) -> Data:
    """:class:`TowardsAnswer` in place, for a caller who has the ``groups`` of ``data``."""
    sizes, device = data.sizes.cpu().numpy(), data.entity.device
    first = sizes.cumsum(0) - sizes
    turned, level = np.empty(len(data.edge_type), bool), np.empty(len(data.entity), np.int64)
    for group in groups:
        (turns, levels), starts = orient(group.shape), first[group.ids.numpy(), :, None]
        turned[starts[:, EDGE] + np.arange(len(turns))] = turns
        level[starts[:, NODE] + np.arange(len(levels))] = levels
    if turned.any():
        mask = torch.from_numpy(turned).to(device)
        data.edge_index = data.edge_index.flip(0).where(mask, data.edge_index)
        data.edge_type = inverted_if(data.edge_type, mask & (data.edge_type >= 0))
    data.node_level = torch.from_numpy(level).to(device)
    return data


class Conjunctions(BaseTransform):
    """Replace each query by the conjunctions of its disjunctive normal form.

    Most query embeddings answer a union so: each conjunction alone, and then the best score.
    Negations move down to the atoms, except for one that binds a variable, which stays whole.

    Args:
        data: The argument of a call: a query, a batch or a list of queries. It is left as it was.

    Returns:
        A new :class:`~qgraph.QueryBatch`. Its ``origin`` ``[conjunctions]``, which is sorted, holds
        the position of each one's query. Answers and attributes of your own are not copied.

    Raises:
        QueryError: If a query has over 256 conjunctions, or one that lacks the answer variable.

    >>> batch = QueryBatch.from_benchmark("countries", patterns=["2i", "up"], limit=1)
    >>> split = Conjunctions()(batch)
    >>> split.origin, split.sizes[:, 1]
    (tensor([0, 1, 1]), tensor([2, 2, 2]))
    """

    def forward(self, data: Data) -> QueryBatch:
        data = as_graph(data)
        groups, counts = to_groups(data), torch.zeros(len(data.sizes), dtype=torch.long)
        for group in groups:
            counts[group.ids] = len(conjunctions(group.shape))
        first, parts = offsets(counts), []
        for group in groups:
            for nth, part in enumerate(conjunctions(group.shape)):
                nodes, edges = torch.tensor(part.entities), torch.tensor(part.relations)
                entities = group.entities[:, nodes].masked_fill(nodes < 0, -1)
                relations = group.relations[:, edges // 2].masked_fill(edges < 0, -1)
                parts.append(Group(part.shape, entities, relations, first[group.ids] + nth))
        batch = QueryBatch.from_groups(parts)
        batch.origin = torch.repeat_interleave(counts)
        batch.vocabulary = data.vocabulary.cpu()[batch.origin]
        return batch.to(data.entity.device)
