"""One training loop for any network from a batch of queries to scores."""

import copy
import logging
import math
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from itertools import chain, repeat
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
from torch import nn
from torch.utils.data import DataLoader

from qgraph.benchmark import callables
from qgraph.benchmark.checks import check_fit
from qgraph.benchmark.evaluation import evaluate
from qgraph.benchmark.folder import Benchmark
from qgraph.benchmark.notation import Patterns
from qgraph.benchmark.queries import QuerySet
from qgraph.errors import DataError, ModelError, QGraphError, at_least
from qgraph.io import storage
from qgraph.io.download import EMBEDDED
from qgraph.model import Model
from qgraph.networks import saving
from qgraph.networks.kinds import Network, build, find_class, takes_predictor
from qgraph.networks.loss import SoftmaxLoss
from qgraph.nn.lessons import Lesson, note_training
from qgraph.progress import progress_bar
from qgraph.query.batch import QueryBatch
from qgraph.tensors import resolve_device

log = logging.getLogger(__name__)

_EPOCHS = 10
_CHECKS = 5
_WARM_UP = 0.02  # The learning rate rises over this share of the run.


@dataclass
class Run:
    """What :func:`train` did.

    Attributes:
        network: The trained network, in eval mode, with the weights that validated best.
        queries: The number of training queries.
        history: For each validation, the ``epochs`` and ``minutes`` so far, the mean ``loss``
            since the one before, and the mean ``mrr`` over the patterns, which is None where the
            data has no validation queries.

    Example:
        >>> run = train("gqe", options={"dim": 8}, patterns="1p", limit=50, valid_limit=1)
        >>> type(run.network).__name__, [entry["epochs"] for entry in run.history]
        ('GQE', [2.0, 4.0, 6.0, 8.0, 10.0])
    """

    network: nn.Module
    queries: int
    history: list[dict[str, Any]] = field(default_factory=list)


def train(
    network: Network,
    data: str | Path | Benchmark = EMBEDDED,
    *,
    model: Model | str | Path | None = None,
    options: Mapping[str, Any] | None = None,
    patterns: Patterns = None,
    limit: int | None = None,
    epochs: int | None = None,
    minutes: float | None = None,
    batch_size: int = 512,
    learning_rate: float | None = None,
    negatives: int = 2048,
    valid_limit: int = 200,
    out: str | Path | None = None,
    overwrite: bool = False,
    device: str | torch.device = "auto",
    seed: int = 0,
    progress: bool = True,
    clock: Callable[[], float] = time.monotonic,
) -> Run:
    """Train a network on a benchmark's training queries, and keep what validates best.

    Adam minimises the cross-entropy of an answer against the entities that are no answer. Its rate
    falls to 0 over the run, and the validation queries are ranked five times along the way.

    Args:
        network: A module from a batch to ``[queries, entities]``, which is trained in place. Or
            one to be made: ``gqe``, ``betae``, ``lmpnn``, ``fuzzy-lmpnn``, a class, or
            ``module:Class``. A class is given whichever of ``num_entities``, ``num_relations`` and
            ``predictor`` it takes.
        data: A benchmark, or its name or folder.
        model: The model, or its folder, whose ``predictor`` a class is given.
        options: The class's other arguments.
        patterns: The patterns to train on. The default is those of the training queries, less
            the ones with negation if the network has ``negation = False``.
        limit: The most training queries of each pattern.
        epochs: Stop after this many passes. With no ``minutes`` either, it is 10.
        minutes: Stop after this long, validation included and the loading of queries not.
        batch_size: Queries in a step.
        learning_rate: The highest rate. The default is the network's ``learning_rate``, or 0.01.
        negatives: The random entities in a step, if ``forward`` takes ``candidates``.
        valid_limit: The most validation queries of each pattern.
        out: A folder to :func:`save` the network in, at each validation that is the best so far.
        overwrite: Whether what was saved in ``out`` before may be replaced.
        device: ``auto``, ``cpu``, ``cuda`` or ``cuda:N``.
        seed: The seed of the sample, the order, and the weights of a network that is made here.
        progress: Show a progress bar.
        clock: The seconds that ``minutes`` counts. ``time.process_time`` gives CPU time.

    Returns:
        A :class:`Run`, with the ``network`` and the ``history`` of its validations.

    Raises:
        DataError: The benchmark cannot be read, or has no training query with an answer.
        ModelError: The network cannot be made or returns no scores, its loss is not finite,
            ``model`` does not fit the data, it or the network has learned from held-out facts, or
            ``out`` is taken.
        QueryError: The network refuses a training query.

    Example:
        >>> run = train("gqe", options={"dim": 16}, patterns="1p,2i", limit=300, valid_limit=5)
        >>> run.queries, run.history[-1]["loss"] < run.history[0]["loss"]
        (600, True)
    """
    at_least(1, epochs=epochs, batch_size=batch_size, negatives=negatives, valid_limit=valid_limit)
    for name, value in (("minutes", minutes), ("learning_rate", learning_rate)):
        if value is not None and not 0 < value < math.inf:
            raise QGraphError(f"{name} must be a number above 0, not {value}")
    benchmark, device = Benchmark.load(data), resolve_device(device)
    if out is not None:
        storage.prepare(Path(out).expanduser(), overwrite)
    with torch.random.fork_rng([device] if device.type == "cuda" else []):
        torch.manual_seed(seed)
        network = _make(network, benchmark, model, options).to(device)
        parameters = [parameter for parameter in network.parameters() if parameter.requires_grad]
        if not parameters:
            raise ModelError(f"{type(network).__name__} has no parameter to train")
        for split in ("valid", "test"):
            callables.Scoring(network).check_unseen(benchmark.kg, split)
        if out is not None:
            saving.describe(network, benchmark)
        queries = _training_queries(network, benchmark, patterns, limit, seed)
        valid = _validation_queries(network, benchmark, valid_limit)
        loss = SoftmaxLoss(network, queries, benchmark.kg.vocabulary.num_entities, negatives)
        rate = learning_rate or getattr(network, "learning_rate", 0.01)
        real = all(parameter.is_floating_point() for parameter in parameters)
        optimiser = torch.optim.Adam(parameters, rate, fused=real)
        rows: Any = range(len(queries))
        loader = DataLoader(rows, batch_size, shuffle=True, collate_fn=queries.select)
        steps = len(loader) * (epochs or (math.inf if minutes else _EPOCHS))
        run, losses, best = Run(network, len(queries)), [], None
        note_training(network, Lesson(benchmark.kg.vocabulary, benchmark.kg.train))
        start, done = clock(), 0.0
        with progress_bar(type(network).__name__, 100, "%", progress) as bar:
            for step, batch in enumerate(chain.from_iterable(repeat(loader)), 1):
                warm = min(1, max(done, 1 / min(steps, len(loader) + 1000)) / _WARM_UP)
                optimiser.param_groups[0]["lr"] = rate * warm * (1 - done)
                network.train()
                losses.append(_step(optimiser, loss(batch.to(device))))
                spent = (clock() - start) / 60
                before, done = done, min(max(step / steps, spent / (minutes or math.inf)), 1)
                bar.update(int(100 * done) - int(100 * before))
                if int(_CHECKS * done) > int(_CHECKS * before):
                    mrr = _validate(network, valid)
                    entry = {"epochs": step / len(loader), "minutes": spent, "loss": fmean(losses)}
                    if all(mrr is None or mrr >= earlier["mrr"] for earlier in run.history):
                        best = copy.deepcopy(network.state_dict())
                        if out is not None:
                            saving.save(network, out, benchmark, overwrite or bool(run.history))
                    run.history.append(entry | {"mrr": mrr})
                    _report(run.history[-1])
                    losses = []
                if done == 1:
                    break
    network.load_state_dict(best or {})
    network.eval()
    return run


def _make(
    network: Network, benchmark: Benchmark, model: Model | str | Path | None, options: Any
) -> nn.Module:
    if isinstance(network, nn.Module):
        if model is not None or options:
            raise QGraphError("model and options are for making a network, and this one is made")
        return network
    kind, names = find_class(network), benchmark.kg.vocabulary
    supplied = {"num_entities": names.num_entities, "num_relations": names.num_relations}
    if takes_predictor(kind) != (model is not None):
        need = "needs a" if model is None else "takes no"
        raise ModelError(f"{kind.__name__} {need} trained model's predictor (--model, or model=)")
    if model is not None:
        model = model if isinstance(model, Model) else Model.load(model, "cpu")
        for split in ("valid", "test"):
            check_fit(model, benchmark.kg, split)
        supplied["predictor"] = model.weights.tables(kind.__name__)  # type: ignore[assignment]
    return build(kind, supplied, options or {})


def answerable(network: nn.Module, queries: QuerySet) -> QuerySet:
    """``queries`` without the patterns with negation, if the network says that it has none."""
    if getattr(network, "negation", True):
        return queries
    kept = [name for name in queries.counts if name not in queries.negated]
    return queries.select(kept, None, queries.seed) if kept else queries


def _training_queries(
    network: nn.Module, benchmark: Benchmark, patterns: Patterns, limit: int | None, seed: int
) -> QueryBatch:
    chosen = benchmark.queries("train", patterns, limit, seed)
    batch = (chosen if patterns is not None else answerable(network, chosen)).batch
    if (answered := batch.num_answers > 0).all():
        return batch
    if not answered.any():
        raise DataError(f"no training query of {benchmark.name} has an answer")
    log.warning("left out %d training queries that have no answer", int((~answered).sum()))
    return batch.select(answered)


def _validation_queries(network: nn.Module, benchmark: Benchmark, limit: int) -> QuerySet | None:
    if benchmark.path.is_dir() and any(benchmark.path.glob("valid-queries.*")):
        return answerable(network, benchmark.queries("valid", limit=limit))
    log.warning("%s has no validation queries, so the last weights are kept", benchmark.name)
    return None


def _step(optimiser: torch.optim.Optimizer, loss: torch.Tensor) -> float:
    if not math.isfinite(value := loss.item()):
        raise ModelError(f"the loss became {value}: try a lower learning rate")
    loss.backward()
    optimiser.step()
    optimiser.zero_grad()
    return value


def _validate(network: nn.Module, queries: QuerySet | None) -> float | None:
    if queries is None:
        return None
    return fmean(row["mrr"] for row in evaluate(network, queries).patterns.values())


def _report(entry: Mapping[str, Any]) -> None:
    text = "epoch {epochs:.1f}, {minutes:.1f} min: loss {loss:.3f}".format(**entry)
    log.info(text if entry["mrr"] is None else f"{text}, validation MRR {100 * entry['mrr']:.1f}")
