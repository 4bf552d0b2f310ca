"""Whether a model may be evaluated on a graph, and what a report says about the model."""

import logging
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from qgraph import distributed
from qgraph.errors import ModelError
from qgraph.kg.graph import KnowledgeGraph
from qgraph.kg.index import encode

if TYPE_CHECKING:
    from qgraph.model import Model

log = logging.getLogger(__name__)


def describe(model: Model) -> dict[str, Any]:
    return {
        "scorer": model.scorer,
        "dim": getattr(model.predictor, "dim", None),
        "device": str(model.device),
        "processes": distributed.world_size(),
    }


def check_fit(model: Model, kg: KnowledgeGraph, split: str) -> None:
    """Refuse a model with other names than ``kg``, or one that has seen the facts of ``split``."""
    ours, theirs = model.vocabulary, kg.vocabulary
    if ours.fingerprint != theirs.fingerprint:
        sizes = [
            f"{len(v.entities):,} entities and {len(v.relations):,} relations"
            for v in (ours, theirs)
        ]
        cause = "other names or another order" if sizes[0] == sizes[1] else sizes[1]
        raise ModelError(
            f"the model was trained on another vocabulary: it has {sizes[0]}, "
            f"and the data has {cause}"
        )
    check_unseen(model, getattr(kg, split, kg.train[:0]), split)


def check_unseen(model: Model, facts: Tensor, split: str) -> None:
    """Refuse a model that has learned from any of the ``facts`` ``[n, 3]`` of ``split``."""
    if removed := model.settings.get("since_training", {}).get("removed"):
        log.warning("the embeddings may remember the %d facts that were removed", removed)
    learned = model.graph.facts("valid" if split == "test" else "train")
    if leaked := overlap(learned, facts, model.graph):
        raise ModelError(
            f"the model has learned from {leaked:,} of the {split} facts, so its figures would "
            "mean nothing: train it on the benchmark's own folder"
        )


def overlap(first: Tensor, second: Tensor, kg: KnowledgeGraph) -> int:
    size = kg.vocabulary.num_entities
    return int(torch.isin(encode(second, size), encode(first, size), assume_unique=True).sum())
