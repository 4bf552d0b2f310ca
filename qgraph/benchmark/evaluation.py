"""Evaluating a model on a benchmark's queries, or on held-out facts."""

from __future__ import annotations

import time
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from qgraph import distributed, methods
from qgraph.benchmark.answers import EARLIER
from qgraph.benchmark.download import EMBEDDED
from qgraph.benchmark.folder import Benchmark, QuerySet
from qgraph.benchmark.links import LinkRanker
from qgraph.benchmark.metrics import METRICS, Ranker
from qgraph.benchmark.report import LinkReport, Report
from qgraph.errors import DataError, ModelError, choose
from qgraph.kg.graph import KnowledgeGraph
from qgraph.kg.index import encode
from qgraph.progress import progress_bar

if TYPE_CHECKING:
    from qgraph.model import Model

RECORDED = {"train": "train", "train+valid": "valid"}


def evaluate(
    model: Model,
    data: str | Path | Benchmark | QuerySet = EMBEDDED,
    method: str = "var2vec",
    *,
    split: str = "test",
    patterns: str | Sequence[str] | None = None,
    limit: int | None = None,
    seed: int = 0,
    recorded: str = "train",
    progress: bool = False,
    **options: Any,
) -> Report:
    """Rank the hard answers of a benchmark's queries.

    Args:
        data: A benchmark, its name or folder, or queries already chosen from one.
        limit: Evaluate a sample, drawn with ``seed``, of this many queries a pattern.
        recorded: The facts that the method sees: ``train``, or ``train+valid`` for test queries.
        options: The method's options.
    """
    if not isinstance(data, QuerySet):
        benchmark = data if isinstance(data, Benchmark) else Benchmark.load(data)
        check_fit(model, benchmark.kg, split)
        data = benchmark.queries(split, patterns, limit, seed)
    else:
        check_fit(model, data.stage.kg, data.stage.split)
    kg, split = data.stage.kg, data.stage.split
    through = choose("set of recorded facts", recorded, RECORDED)
    if through == split:
        raise ModelError("validation facts cannot count as recorded for validation queries")
    ranker = Ranker(data.easy, data.hard, model.device)
    methods.check(method, options)  # this imports its code, which is not part of the work

    start = time.perf_counter()
    answerer = methods.build(method, model, kg.index(through).to(model.device), **options)
    own = [family.take(distributed.own_part(family.size)) for family in data.families]
    values = torch.zeros(len(data), len(METRICS), dtype=torch.float64, device=model.device)
    count = sum(family.size for family in own)
    with torch.no_grad(), progress_bar(method, count, "query", progress) as bar:
        for ids, scores in answerer.stream(own, ranking=True):
            values[ids] = ranker.metrics(ids, scores)
            bar.update(len(ids))
    distributed.add_up(values)
    results = {
        name: {"queries": len(rows), **dict(zip(METRICS, rows.mean(0).tolist(), strict=True))}
        for name, rows in zip(data.counts, values.split(list(data.counts.values())), strict=True)
    }
    seconds = time.perf_counter() - start

    settings = {
        "data": data.benchmark.path.name,
        "split": split,
        "origin": data.origin,
        "recorded": recorded,
        "limit": data.limit,
        "seed": data.seed,
        **_setting(model),
        "options": answerer.settings,
    }
    seen = split == "valid" and answerer.settings.get("calibration") == "learned"
    if seen and _overlap(model.graph.valid, kg.valid, kg):
        settings["caveat"] = "the calibrator learned from the facts behind these queries' answers"
    return Report(method, results, seconds, settings)


@torch.no_grad()
def evaluate_links(model: Model, data: Any = EMBEDDED, *, split: str = "test") -> LinkReport:
    """Rank the tail and the head of each fact of ``split`` by the predictor's raw scores.

    The facts of that split and of those before it are filtered out.

    Args:
        data: A graph with splits, or anything that :meth:`KnowledgeGraph.load` takes.
    """
    kg = KnowledgeGraph.load(data)
    facts = held_out(kg, split)
    check_fit(model, kg, split)
    start = time.perf_counter()
    sides = LinkRanker(kg.index(EARLIER[split]).to(model.device), facts).metrics(model.predictor)
    seconds = time.perf_counter() - start
    return LinkReport(len(facts), sides, seconds, {"split": split, **_setting(model)})


def held_out(kg: KnowledgeGraph, split: str) -> Tensor:
    """The facts ``[n, 3]`` of ``valid`` or ``test``, provided that there are any."""
    choose("split", split, EARLIER)
    if not len(facts := getattr(kg, split)):
        raise DataError(
            f"the data has no {split} facts: give a folder of splits, which 'qgraph sample' makes"
        )
    return facts


def _setting(model: Model) -> dict[str, Any]:
    return {
        "scorer": model.scorer,
        "dim": model.predictor.dim,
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
    learned = model.graph.facts("valid" if split == "test" else "train")
    if leaked := _overlap(learned, getattr(kg, split, learned[:0]), kg):
        raise ModelError(
            f"the model has learned from {leaked:,} of the {split} facts, so its figures would "
            "mean nothing: train it on the benchmark's own folder"
        )


def _overlap(first: Tensor, second: Tensor, kg: KnowledgeGraph) -> int:
    size = kg.vocabulary.num_entities
    return int(torch.isin(encode(second, size), encode(first, size), assume_unique=True).sum())
