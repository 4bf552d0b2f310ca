"""Whether a model or a network may be evaluated on a graph, and what a report says of a model."""

import logging
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from qgraph import distributed
from qgraph.errors import ModelError
from qgraph.kg.graph import KnowledgeGraph
from qgraph.kg.index import FactIndex, encode
from qgraph.nn.lessons import Lesson, by_fingerprint, lessons_of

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
        text = "{:,} entities and {:,} relations"
        sizes = [text.format(len(v.entities), len(v.relations)) for v in (ours, theirs)]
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
    _refuse("the model", overlap(learned, facts, model.graph), split)
    # The model's own graph has just been checked, and it overrules what was assumed before.
    known = (lesson for lesson in lessons_of(model.predictor) if not lesson.assumed)
    elsewhere = [lesson for lesson in known if lesson.facts is not model.graph.train]
    check_lessons(elsewhere, model.graph, facts, split, "the model's predictor")


def check_lessons(
    lessons: list[Lesson], kg: KnowledgeGraph, facts: Tensor, split: str, name: str
) -> None:
    """Refuse ``name`` if its ``lessons`` hold any of ``facts`` ``[n, 3]``, in the ids of ``kg``.

    What was learned under other names cannot be compared with them.
    """
    if lessons and (learned := by_fingerprint(lessons).get(kg.vocabulary.fingerprint)) is not None:
        _refuse(name, overlap(learned, facts, kg), split)


def count_recorded(index: FactIndex, kg: KnowledgeGraph, split: str) -> int:
    """How many of the facts of ``split`` are in ``index``, if that has the sizes of ``kg``."""
    names = kg.vocabulary
    if (index.num_entities, index.num_relations) != (names.num_entities, names.num_relations):
        return 0
    return int(index.contains(getattr(kg, split).to(index.device)).sum())


def _refuse(name: str, leaked: int, split: str) -> None:
    if leaked:
        raise ModelError(
            f"{name} has learned from {leaked:,} of the {split} facts, so its figures would "
            "mean nothing: train it on the benchmark's own folder"
        )


def overlap(first: Tensor, second: Tensor, kg: KnowledgeGraph) -> int:
    size = kg.vocabulary.num_entities
    return int(torch.isin(encode(second, size), encode(first, size), assume_unique=True).sum())
