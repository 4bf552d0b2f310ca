"""LMPNN: logical message passing over a frozen link predictor."""

import copy

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize
from torch_geometric.nn import MessagePassing

from qgraph import ModelError, QueryBatch
from qgraph.kg.inverses import inverse_of
from qgraph.nn import LinkPredictor, QueryEncoder, negated_messages


class LMPNNConv(MessagePassing):
    """``MLP(eps * x + Σ sign * compose(neighbour, relation))``. It starts near the identity."""

    def __init__(self, predictor: LinkPredictor, hidden: int, eps: float) -> None:
        super().__init__(aggr="sum")
        self.predictor, self.eps, dim = predictor, eps, predictor.dim
        first, second = nn.Linear(dim, hidden), nn.Linear(hidden, dim)
        self.mlp = nn.Sequential(first, nn.ReLU(), second)
        with torch.no_grad():
            for parameter in (first.bias, second.weight, second.bias):
                parameter.zero_()
            # Both signs pass through the ReLU, since relu(x) - relu(-x) = x.
            both = torch.cat([torch.eye(dim), -torch.eye(dim)])[:hidden]
            first.weight[: 2 * dim], second.weight[:, : 2 * dim] = both, both.T

    def forward(
        self, x: tuple[Tensor, Tensor], edge_index: Tensor, edge_type: Tensor, sign: Tensor
    ) -> Tensor:
        """New vectors ``[targets, dim]``, given the sources' and the targets' in ``x``."""
        heard = self.propagate(edge_index, x=x, edge_type=edge_type, sign=sign)
        return self.mlp(self.eps * x[1] + heard)

    def message(self, x_j: Tensor, edge_type: Tensor, sign: Tensor) -> Tensor:  # type: ignore[override]
        relation = self.predictor.relations.index_select(0, edge_type)
        return self.predictor.scorer.compose(x_j, relation) * sign[:, None]


class LMPNN(QueryEncoder):
    r"""From "Logical Message Passing Networks with One-hop Inference on Atomic Formulas"
    (Wang, Song, Wong and See 2023, https://arxiv.org/abs/2301.08859).

    An atom sends each of its ends the predictor's guess for that end, with a minus sign if it is
    negated. One layer is applied as many times as the query is deep:

    .. math::
        z_v \leftarrow \mathrm{MLP}\Big(\epsilon z_v + \sum_{r(u, v)} \pm\, z_u \circ r\Big)

    An entity's score is its cosine with the answer's vector. Only the MLP and the two starting
    vectors of variables are learned. A message against an edge uses the inverse relation's own
    vector, which every qgraph predictor has, where the paper solves for the head.

    Args:
        predictor: A trained predictor, such as ``model.predictor``. A frozen copy is kept.
        hidden: The width of the MLP.
        eps: The weight of a node's own vector.
        temperature: What the cosine is divided by.

    >>> from qgraph.nn import SCORERS
    >>> predictor = LinkPredictor(SCORERS["complex"](), torch.randn(908, 8), torch.randn(12, 8))
    >>> LMPNN(predictor, hidden=32)(QueryBatch.from_benchmark("countries", limit=1)).shape
    torch.Size([14, 908])
    """

    learning_rate = 0.002

    def __init__(
        self,
        predictor: LinkPredictor,
        hidden: int = 1024,
        eps: float = 0.1,
        temperature: float = 0.05,
    ) -> None:
        super().__init__()
        if not isinstance(predictor, LinkPredictor):
            raise ModelError(f"LMPNN needs tables of vectors, not a {type(predictor).__name__}")
        self.hidden, self.eps, self.temperature = hidden, eps, temperature
        self.conv = LMPNNConv(copy.deepcopy(predictor).requires_grad_(False), hidden, eps)
        # Inner variables start from the first row, and the answer from the second.
        self.variables = nn.Parameter(torch.zeros(2, predictor.dim))
        self.to(predictor.entities.device)

    @property
    def predictor(self) -> LinkPredictor:
        """The frozen copy of the predictor."""
        return self.conv.predictor

    def encode(self, batch: QueryBatch) -> Tensor:
        return self.embed(batch, 1 - 2 * negated_messages(batch).long())[batch.ptr[:-1]]

    def embed(self, batch: QueryBatch, sign: Tensor) -> Tensor:
        """Each node's last vector that counts, ``[nodes, dim]``, given ``sign`` ``[edges]``."""
        anchors = self.predictor.entities[batch.entity]
        x = anchors.where(batch.entity[:, None] >= 0, self.variables[batch.node_kind - 1])
        source, target = torch.cat([batch.edge_index, batch.edge_index.flip(0)], 1)
        edge_type, sign = torch.cat([batch.edge_type, inverse_of(batch.edge_type)]), sign.repeat(2)
        depth = batch.node_level[batch.ptr[:-1]].clamp(min=1)[batch.batch]
        # With k steps to go after this one, only nodes within k edges of the answer still count.
        near = [batch.node_kind == 2]
        while (depth > len(near)).any():
            near.append(near[-1].index_fill(0, source[near[-1][target]], True))
        for to_go in reversed(range(len(near))):
            active = near[to_go] & (depth > to_go)
            nodes, edges = active.nonzero()[:, 0], active[target]
            edge_index = torch.stack([source[edges], active.cumsum(0)[target[edges]] - 1])
            pair = x, x.index_select(0, nodes)
            x = x.index_copy(0, nodes, self.conv(pair, edge_index, edge_type[edges], sign[edges]))
        return x

    def score(self, queries: Tensor, candidates: Tensor | slice) -> Tensor:
        entities = self.predictor.entities[candidates]
        scores = normalize(queries) / self.temperature @ entities.T
        return scores.div_(entities.norm(dim=1).clamp(min=1e-12))
