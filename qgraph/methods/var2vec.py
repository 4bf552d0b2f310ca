"""The ``var2vec`` method: :class:`qgraph.nn.Var2VecConv`, with the logic run in place."""

from dataclasses import dataclass

import torch
from torch import Tensor

from qgraph.engine.family import Family
from qgraph.errors import ModelError, choose
from qgraph.methods.vectors import VectorMethod
from qgraph.nn.messages import MESSAGES
from qgraph.nn.var2vec import Var2VecConv
from qgraph.query.batch import QueryBatch
from qgraph.query.group import Group
from qgraph.transforms import turn

GROUNDED = "grounded"


@dataclass(eq=False)
class Var2VecMethod(VectorMethod):
    """Var2Vec (Wang, Chen and Cuenca Grau 2023), as :class:`qgraph.nn.Var2Vec` describes it.

    Args:
        message: One of the model's functions. ``matrix`` is the paper's. ``grounded`` is ours, and
            moves the ``composed`` message towards an anchor's recorded tails.
    """

    name = "var2vec"
    message: str = GROUNDED

    def prepare(self) -> None:
        super().prepare()
        grounded = self.message == GROUNDED
        choose("message function", self.message, {GROUNDED: None, **MESSAGES})
        fitted = "composed" if grounded else self.message
        if fitted not in self.weights.messages:
            raise ModelError(
                f"the model has no message function {fitted!r}: train it with "
                f"--message {fitted}, or use {' or '.join(self.weights.messages)}"
            )
        message = self.weights.messages[fitted]
        self.layer = Var2VecConv(self.predictor, message, self.index if grounded else None)

    def vectors(self, families: list[Family]) -> tuple[list[Family], Tensor]:
        sizes, device = [family.size for family in families], self.index.device
        groups = [
            Group(family.shape, family.entities.cpu(), family.relations.cpu(), ids)
            for family, ids in zip(families, torch.arange(sum(sizes)).split(sizes), strict=True)
        ]
        batch = turn(QueryBatch.from_groups(groups), groups).to(device)
        numbered = [
            f._replace(entities=first[:, None] + torch.arange(f.entities.shape[1], device=device))
            for f, first in zip(families, batch.ptr[:-1].split(sizes), strict=True)
        ]
        return numbered, self.layer.embed(batch)
