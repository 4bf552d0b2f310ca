"""The settings of the link predictor's training, and how the open ones follow from the data."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch

from qgraph.errors import QGraphError, at_least, choose
from qgraph.kg.graph import KnowledgeGraph
from qgraph.kg.index import FactIndex
from qgraph.nn.scorers import SCORERS

MAX_PARAMETERS = 2**35


class _Effort(NamedTuple):
    """The most that a default run takes on."""

    softmax_entities: int  # A graph with more entities gets sampled negatives.
    batch_size: int
    steps: int
    epochs: int


_EFFORTS = {"cpu": _Effort(3000, 512, 7500, 20), "cuda": _Effort(200_000, 1024, 15_000, 40)}


@dataclass(frozen=True)
class Settings:
    """None stands for a value that is chosen by the graph's size and the device.

    Attributes:
        dim: Real numbers in a vector.
        epochs: The most passes over the facts. The learning rate falls to a half across them.
        batch_size: Rows in a step. A row is a head and a relation with up to 8 of their tails.
        negatives: Entities drawn for the softmax of a step, beside the batch's own. 0 is all.
        n3: The weight of the N3 penalty.
        relation_loss: The weight of the loss for predicting the relation (Chen et al. 2021).
        patience: Stop after this many epochs without a better MRR on validation facts.
        minutes: A budget for the whole training, by which the values left open are chosen.
    """

    scorer: str = "complex"
    dim: int = 256
    epochs: int | None = None
    batch_size: int | None = None
    negatives: int | None = None
    learning_rate: float = 0.3
    n3: float | None = None
    relation_loss: float | None = None
    patience: int = 8
    seed: int = 0
    minutes: float | None = None

    def __post_init__(self) -> None:
        at_least(1, dim=self.dim, epochs=self.epochs, batch_size=self.batch_size)
        at_least(1, patience=self.patience)
        at_least(0, negatives=self.negatives, n3=self.n3, relation_loss=self.relation_loss)
        at_least(0, learning_rate=self.learning_rate, seed=self.seed)
        if self.minutes is not None and not 0 < self.minutes < math.inf:
            raise QGraphError(f"minutes must be a number above 0, not {self.minutes}")
        if self.seed >= 2**32:
            raise QGraphError(f"the seed must be below 2^32, not {self.seed}")
        components = choose("scorer", self.scorer, SCORERS).components
        if self.dim % components:
            raise QGraphError(
                f"{self.scorer} needs a dim that {components} divides, not {self.dim}"
            )

    def completed(self, kg: KnowledgeGraph, index: FactIndex, device: torch.device) -> Settings:
        """The same with every None filled in."""
        entities, rows = index.num_entities, len(index.pairs) + len(index.tails) // 16
        if (entities + index.num_relations + 3 * self.dim) * self.dim > MAX_PARAMETERS:
            raise QGraphError(f"dim {self.dim} needs more than {MAX_PARAMETERS:,} parameters")
        most = _EFFORTS.get(device.type, _EFFORTS["cpu"])
        batch_size = self.batch_size or min(max(rows // 32, 32), most.batch_size)
        negatives = 0 if entities <= most.softmax_entities else min(1000 + entities // 20, 4000)
        steps, n3, relation_loss = most.steps, 0.05, 0.25
        if _linked_share(kg, index) > 0.6:  # Most facts restate a linked pair, so memorising pays.
            steps, n3, relation_loss = 2 * most.steps, 0.01, 0.0
        elif is_dense(kg):  # Predicting the relation takes room, so its weight grows with dim.
            relation_loss = max(self.dim / 1000, 0.25)
        epochs = min(max(steps * batch_size // rows, 4), most.epochs)
        sizes = {"batch_size": batch_size, "negatives": negatives, "epochs": epochs}
        defaults = sizes | {"n3": n3, "relation_loss": relation_loss}
        return replace(self, **{k: v for k, v in defaults.items() if getattr(self, k) is None})  # type: ignore[arg-type]


def is_dense(kg: KnowledgeGraph) -> bool:
    return len(kg.train) > 10 * kg.vocabulary.num_entities


def _linked_share(kg: KnowledgeGraph, index: FactIndex) -> float:
    """The share of the validation facts whose two ends a training fact links already."""
    held = kg.valid[:, 0] * index.num_entities + kg.valid[:, 2]
    near = torch.isin(index.heads, kg.valid[:, 0])
    linked = torch.isin(held, index.heads[near] * index.num_entities + index.tails[near])
    return float(linked.sum()) / max(len(held), 1)
