"""BetaE: a query as a vector of Beta distributions."""

import torch
from torch import Tensor, nn
from torch_geometric.nn import MLP, MessagePassing
from torch_geometric.utils import scatter, softmax

from qgraph import QueryBatch
from qgraph.nn import QueryEncoder, levels, negated_messages

_GAIN = 10  # Adam moves an entity this much faster than the MLPs, since few batches have it.


def positive(x: Tensor) -> Tensor:
    """Parameters ``[n, 2 * dim]`` of Beta distributions, all α and then all β, from any numbers."""
    return (x + 1).clamp(min=0.05)


def log_beta(x: Tensor) -> Tensor:
    """``Σ log B(α, β)``, ``[n]``."""
    alpha, beta = x.chunk(2, 1)
    return x.lgamma().sum(1) - (alpha + beta).lgamma().sum(1)


class BetaEConv(MessagePassing):
    """Projects each source, negates it if need be, and joins the messages by attention.

    The projection starts as a translation, from which it learns far sooner than from noise.
    """

    def __init__(self, num_relations: int, dim: int, hidden: int) -> None:
        super().__init__(aggr=None)
        self.relations = nn.Embedding(num_relations, dim)
        nn.init.normal_(self.relations.weight, std=0.3)
        self.project = MLP([3 * dim, hidden, hidden, 2 * dim], norm=None)
        self.attend = MLP([2 * dim, 2 * dim, dim], norm=None)
        first, middle, last = self.project.lins
        with torch.no_grad():
            for parameter in (first.bias, middle.bias, last.bias, last.weight):
                parameter.zero_()
            shift = torch.cat([torch.eye(2 * dim), torch.randn(2 * dim, dim) / (3 * dim**0.5)], 1)
            # Both signs pass through the ReLU, since relu(x) - relu(-x) = x.
            both = torch.cat([shift, -shift])[:hidden]
            first.weight[: 4 * dim], last.weight[:, : 4 * dim] = both, both[:, : 2 * dim].T
            nn.init.eye_(middle.weight)

    def forward(
        self, x: Tensor, edge_index: Tensor, edge_type: Tensor, negated: Tensor, size: int
    ) -> Tensor:
        """Parameters ``[size, 2 * dim]`` for the targets, from ``x`` ``[nodes, 2 * dim]``."""
        return self.propagate(
            edge_index, x=(x, None), edge_type=edge_type, negated=negated, size=(len(x), size)
        )

    def message(self, x_j: Tensor, edge_type: Tensor, negated: Tensor) -> Tensor:  # type: ignore[override]
        projected = positive(self.project(torch.cat([x_j - 1, self.relations(edge_type)], 1)))
        return projected.reciprocal().where(negated[:, None], projected)

    def aggregate(self, inputs: Tensor, index: Tensor, dim_size: int) -> Tensor:  # type: ignore[override]
        weight = softmax(self.attend(inputs), index, num_nodes=dim_size)
        return scatter(inputs * weight.repeat(1, 2), index, 0, dim_size)


class BetaE(QueryEncoder):
    r"""From "Beta Embeddings for Multi-Hop Logical Reasoning in Knowledge Graphs"
    (Ren and Leskovec 2020, https://arxiv.org/abs/2010.11465).

    Entities and queries are ``dim`` Beta distributions :math:`S = (\alpha, \beta)`:

    .. math::
        P(S, r) = \mathrm{MLP}(S, r) \qquad N(S) = 1 / S \qquad
        I(S_1, \dots, S_n) = \sum_i \operatorname{softmax}_i(\mathrm{MLP}(S_i))\, S_i

    An entity's score is :math:`-\sum \mathrm{KL}(\text{entity} \,\|\, \text{query})`. That is
    linear in the query's parameters but for a constant, so all entities take one matrix product.

    Args:
        num_entities: The number of entities.
        num_relations: The number of relations, inverses included.
        dim: The number of distributions.
        hidden: The width of the projection's two hidden layers.
        temperature: What the divergence is divided by.

    >>> BetaE(908, 12, dim=4, hidden=16)(QueryBatch.from_benchmark("countries", limit=1)).shape
    torch.Size([14, 908])
    """

    learning_rate = 0.002

    def __init__(
        self,
        num_entities: int,
        num_relations: int,
        dim: int = 64,
        hidden: int = 256,
        temperature: float = 0.25,
    ) -> None:
        super().__init__()
        self.dim, self.hidden, self.temperature = dim, hidden, temperature
        self.entities = nn.Embedding(num_entities, 2 * dim)
        self.conv = BetaEConv(num_relations, dim, hidden)
        nn.init.uniform_(self.entities.weight, -0.1 / _GAIN, 0.1 / _GAIN)
        self.kept: tuple[Tensor, tuple[Tensor, Tensor]] | None = None

    def encode(self, batch: QueryBatch) -> Tensor:
        x = positive(_GAIN * self.entities(batch.entity.clamp(min=0)))
        negated = negated_messages(batch)
        for nodes, edges, edge_index in levels(batch):
            new = self.conv(x, edge_index, batch.edge_type[edges], negated[edges], len(nodes))
            x = x.index_copy(0, nodes, new)
        return x[batch.ptr[:-1]]

    def score(self, queries: Tensor, candidates: Tensor | slice) -> Tensor:
        logs, own = self.terms(self.entities.weight[candidates])
        scale = 1 / self.temperature
        scores = torch.addmm(own, queries, logs.T, beta=scale, alpha=scale)
        return scores.sub_(scale * log_beta(queries)[:, None])

    def terms(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """The entities' part in the divergence, ``[n, 2 * dim]`` and ``[n]``.

        It costs more than the product, so without gradients it is kept while ``rows`` stay equal.
        """
        keep = not torch.is_grad_enabled()
        if keep and self.kept and self.kept[0].type() == rows.type() and self.kept[0].equal(rows):
            return self.kept[1]
        x = positive(_GAIN * rows)
        logs = x.digamma() - torch.add(*x.chunk(2, 1)).digamma().repeat(1, 2)
        terms = logs, log_beta(x) - (x * logs).sum(1)
        self.kept = (rows.clone(), terms) if keep else None
        return terms
