"""Choosing the weights of the loss by short runs of a small model, on validation facts."""

import logging
from dataclasses import replace
from typing import Any

from qgraph.kg.graph import KnowledgeGraph
from qgraph.kg.index import FactIndex
from qgraph.training.predictor import Trainer
from qgraph.training.settings import Settings, is_dense

log = logging.getLogger(__name__)

_DIM = 128
_LEAST_FACTS = 200  # With fewer validation facts, trials would choose by chance.
_GAIN = 1.005  # A trial must beat the best MRR so far by this factor.

Moves = dict[str, tuple[float, ...]]
"""For some settings, the factors to try."""


def small(settings: Settings) -> Settings:
    """A trial of ``settings``."""
    assert settings.epochs
    return replace(settings, dim=min(settings.dim, _DIM), epochs=max(settings.epochs // 2, 2))


def moves(kg: KnowledgeGraph, asked: Settings) -> Moves:
    """What is worth trying, of the settings that were left open.

    If a small model gains from more N3, so does a large one. The converse does not hold. With no
    budget, only a large model of a sparse graph gets trials, which add little to its time.
    """
    found: Moves = {}
    if asked.minutes:
        found = {"n3": (2, 1 / 2) if asked.dim <= 2 * _DIM else (2,), "relation_loss": (4, 1 / 4)}
    elif asked.dim >= 4 * _DIM and not is_dense(kg):
        found = {"n3": (2,)}
    enough = len(kg.valid) >= _LEAST_FACTS
    return {name: some for name, some in found.items() if enough and getattr(asked, name) is None}


def tried(
    kg: KnowledgeGraph, index: FactIndex, usual: Settings, some: Moves, runs: int, progress: bool
) -> Settings:
    """Move each of ``some`` settings for as long as that pays, in at most so many ``runs``."""
    if not some or runs < 2:
        return usual

    def mrr(settings: Settings) -> float:
        found = Trainer(kg, index, settings, None).run(progress)[1]["validation_mrr"]
        log.info("N3 %g, relation loss %g: MRR %.3f", settings.n3, settings.relation_loss, found)
        return found

    best, runs = small(usual), runs - 1
    score = mrr(best)
    for name, factors in some.items():
        start = best
        for factor in factors:
            while runs and (value := getattr(best, name) * factor or 0.25 * (factor > 1)):
                change: dict[str, Any] = {name: value}
                runs, found = runs - 1, mrr(other := replace(best, **change))
                if found < _GAIN * score:
                    break
                best, score = other, found
            if best != start:
                break
    return replace(usual, n3=best.n3, relation_loss=best.relation_loss)
