"""Var2Vec (Wang, Chen and Cuenca Grau 2023): one pass of messages gives each variable a vector."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass
from typing import TYPE_CHECKING

import torch
from torch import Tensor
from torch_geometric.nn import MessagePassing

from qgraph.errors import ModelError, choose
from qgraph.kg.index import FactIndex
from qgraph.methods.messages import MESSAGES, MessageFunction
from qgraph.methods.vectors import VectorMethod
from qgraph.predictors import LinkPredictor
from qgraph.query.direction import require_directions
from qgraph.query.family import Family
from qgraph.query.shape import ANSWER

if TYPE_CHECKING:
    from qgraph.model import Model


class Var2VecConv(MessagePassing):
    """Gives each variable the mean of the messages on the edges that enter it (Eq. 3)."""

    def __init__(self, predictor: LinkPredictor, function: MessageFunction) -> None:
        super().__init__(aggr="mean")
        self.predictor, self.function = predictor, function

    def forward(self, x: Tensor, edge_index: Tensor, edge_type: Tensor, size: int) -> Tensor:
        """Vectors ``[size, dim]`` for the variables of one level.

        ``edge_index`` ``[2, edges]`` points from rows of ``x`` ``[nodes, dim]`` to those
        variables, and ``edge_type`` ``[edges]`` holds the relations.
        """
        return self.propagate(edge_index, x=(x, None), edge_type=edge_type, size=(len(x), size))

    def message(self, x_j: Tensor, edge_type: Tensor) -> Tensor:  # type: ignore[override]
        return self.function(self.predictor, x_j, edge_type)


@dataclass(eq=False)
class Var2Vec(VectorMethod):
    """``message`` names one of the model's message functions."""

    name = "var2vec"
    message: str = "composed"

    def __post_init__(self, model: Model, index: FactIndex) -> None:
        super().__post_init__(model, index)
        choose("message function", self.message, MESSAGES)
        if self.message not in model.messages:
            raise ModelError(
                f"the model has no message function {self.message!r}: train it with "
                f"--message {self.message}, or use {' or '.join(model.messages)}"
            )
        self.layer = Var2VecConv(self.predictor, model.messages[self.message])

    def embed(self, families: list[Family], x: Tensor) -> None:
        levels = defaultdict(list)
        for family in families:
            for edge, way in enumerate(require_directions(family.shape, self.name)):
                if way.target != ANSWER:
                    ends = family.entities[:, way.source], family.entities[:, way.target]
                    relation = family.relations[:, edge] ^ way.inverse
                    levels[way.level].append(torch.stack([*ends, relation]))
        for level in sorted(levels):
            source, target, relation = torch.cat(levels[level], 1)
            variables, place = target.unique(return_inverse=True)
            x[variables] = self.layer(x, torch.stack([source, place]), relation, len(variables))
