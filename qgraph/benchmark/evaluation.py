"""Evaluating a model, or any callable, on a benchmark's queries."""

import time
from collections.abc import Callable, Iterator
from dataclasses import fields
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from qgraph import distributed, methods
from qgraph.benchmark.checks import check_fit, describe, overlap
from qgraph.benchmark.folder import Benchmark
from qgraph.benchmark.notation import Patterns
from qgraph.benchmark.queries import QuerySet
from qgraph.benchmark.report import Report
from qgraph.benchmark.results import Results
from qgraph.errors import ModelError, QGraphError, at_least, choose
from qgraph.evidence.facts import Facts
from qgraph.io.download import EMBEDDED
from qgraph.metrics.ranks import Ranker
from qgraph.model import Model
from qgraph.progress import progress_bar
from qgraph.query.group import merge

RECORDED = {"train": "train", "train+valid": "valid"}
_OUR_MESSAGES = ("grounded", "composed")

Blocks = Iterator[tuple[Tensor, Tensor]]


def evaluate(
    model: Model | Callable[[Any], Tensor],
    data: str | Path | Benchmark | QuerySet = EMBEDDED,
    method: str | None = None,
    *,
    split: str | None = None,
    patterns: Patterns = None,
    limit: int | None = None,
    seed: int = 0,
    recorded: str = "train",
    progress: bool = False,
    **options: Any,
) -> Report:
    """Rank the hard answers of a benchmark's queries, each among the entities that are no answer.

    Args:
        model: A :class:`Model`, or any callable from a :class:`QueryBatch` to scores
            ``[queries, entities]``, as a tensor or a NumPy array, higher for better. It runs
            without gradients, and its batches have no ``y`` or ``num_answers``. A module runs in
            eval mode, on its own device.
        data: A benchmark, its name or folder, or queries already chosen from one.
        method: How a ``Model`` answers. The default is ``var2vec``.
        split: ``test``, the default, or ``valid``. Chosen queries have their own.
        patterns: The patterns to evaluate, as a list or comma-separated. The default is all.
        limit: Evaluate a sample, drawn with ``seed``, of this many queries a pattern.
        recorded: The facts that the method sees: ``train``, or ``train+valid`` for test queries.
        progress: Show a progress bar.
        options: The method's options. For a callable they are ``batch_size``, the ``device`` of
            its batches, and a ``name`` in place of its own.

    Returns:
        A :class:`Report`, which prints as the papers' table.

    Raises:
        DataError: The benchmark cannot be read, or lacks one of the ``patterns``.
        ModelError: The model has other names, it or a part of the callable has learned from the
            evaluated facts, or the callable returns something other than scores.

    Example:
        >>> import qgraph
        >>> degree = qgraph.Benchmark.load("countries").kg.index().degree.float()
        >>> def by_degree(batch):
        ...     return degree.expand(len(batch), -1)
        >>> report = qgraph.evaluate(by_degree, "countries", patterns="1p,2p")
        >>> report.method, list(report.patterns), report.avg_e > 0.05
        ('by_degree', ['1p', '2p'], True)
    """
    if isinstance(model, Model):
        method = "var2vec" if method is None else method
        methods.check(method, options)  # This imports its code, which must not be timed.
        queries = _choose(data, split, patterns, limit, seed, [model])
        return _evaluate_method(model, queries, method, recorded, progress, options)
    from qgraph.benchmark.callables import Scoring  # It imports PyG, which a Model does not need.

    network = Scoring(model, options.get("device"))
    if method is not None or recorded != "train":
        raise QGraphError(f"method and recorded apply to a Model, and {network.name} is not one")
    for key in options:
        choose("option for a callable", key, dict.fromkeys(("batch_size", "device", "name")))
    at_least(1, batch_size=options.get("batch_size"))
    queries = _choose(data, split, patterns, limit, seed, network.models)
    kg, graphs = queries.stage.kg, [used.graph for used in network.models]
    if queries.split == "valid" and any(overlap(graph.valid, kg.valid, kg) for graph in graphs):
        raise ModelError(f"{network.name} records the validation facts: evaluate the Model itself")
    caveat = network.check_unseen(kg, queries.split)
    blocks = network.stream(queries, options.get("batch_size"))
    with network.evaluating():
        report = _rank(options.get("name", network.name), queries, network.device, blocks, progress)
    report.settings |= {"device": str(network.device), "processes": distributed.world_size()}
    if caveat:
        report.settings["caveat"] = caveat
    return report


def _choose(
    data: str | Path | Benchmark | QuerySet,
    split: str | None,
    patterns: Patterns,
    limit: int | None,
    seed: int,
    models: list[Model],
) -> QuerySet:
    """The queries to evaluate, provided that they are fair to put to the ``models``."""
    if isinstance(data, QuerySet) and split not in (None, data.split):
        raise QGraphError(f"these are {data.split} queries, so split cannot be {split!r}")
    if split is None:
        split = data.split if isinstance(data, QuerySet) else "test"
    benchmark = data.benchmark if isinstance(data, QuerySet) else Benchmark.load(data)
    for model in models:
        if split == "train":
            raise ModelError("a Model records the answers of training queries: use valid or test")
        check_fit(model, benchmark.kg, split)
    if isinstance(data, QuerySet):
        return data.select(patterns, limit, seed)
    return benchmark.queries(split, patterns, limit, seed)


def _evaluate_method(
    model: Model, queries: QuerySet, method: str, recorded: str, progress: bool, options: dict
) -> Report:
    kg, through = queries.stage.kg, choose("set of recorded facts", recorded, RECORDED)
    if through == queries.split:
        raise ModelError("validation facts cannot count as recorded for validation queries")
    used: dict[str, Any] = {}

    def blocks() -> Blocks:  # As a generator, it builds the method only once the clock runs.
        facts = Facts.of(kg, through, model.device)
        answerer = methods.build(method, model.weights, facts, **options)
        used.update(answerer.settings)
        own = [group.take(distributed.own_part(group.size)) for group in merge(queries.groups)]
        yield from answerer.stream(own, ranking=True)

    report = _rank(method, queries, model.device, blocks(), progress)
    defaults = {field.name: field.default for field in fields(methods.check(method, options))}
    changed = {k: v for k, v in options.items() if k in used and v != defaults[k]}
    report.settings |= {"recorded": recorded, **describe(model), "options": used}
    report.settings["changed"] = changed
    if used.get("message") in _OUR_MESSAGES:
        report.settings["variant"] = f"the {used['message']} message, not the paper's W"
    seen = queries.split == "valid" and used.get("calibration") == "learned"
    if seen and overlap(model.graph.valid, kg.valid, kg):
        caveat = "the calibrator learned from the facts behind these queries' answers"
        report.settings["caveat"] = caveat
    return report


def _rank(
    name: str, queries: QuerySet, device: torch.device, blocks: Blocks, progress: bool
) -> Report:
    """Rank the ``blocks`` of (query ids ``[n]``, scores ``[n, entities]``) of this process."""
    ranker = Ranker(queries.easy, queries.hard, device)
    start = time.perf_counter()
    rank = torch.zeros(int(queries.hard.sizes().sum()), dtype=torch.float64, device=device)
    count = len(queries) // distributed.world_size()
    with torch.no_grad(), progress_bar(name, count, "query", progress) as bar:
        for ids, scores in blocks:
            rank[ranker.places(ids)] = ranker.ranks(ids, scores)[1].double()
            bar.update(len(ids))
    distributed.add_up(rank)
    results = Results(queries, rank.cpu())
    drawn = {key: getattr(queries, key) for key in ("split", "origin", "limit", "seed", "negated")}
    settings = {"data": queries.benchmark.name, **drawn}
    return Report(name, results.by_pattern(), time.perf_counter() - start, settings, results)
