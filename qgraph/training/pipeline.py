"""From facts to a model: the link predictor, then the message functions and the calibrator."""

import copy
import logging
import time
from collections.abc import Sequence
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

import torch
from torch import nn

from qgraph import distributed
from qgraph.errors import ModelError, choose
from qgraph.evidence.calibrator import COUNTED
from qgraph.evidence.embedding import Scores
from qgraph.evidence.facts import Facts
from qgraph.evidence.source import Given, Source
from qgraph.io import storage
from qgraph.io.readers.assemble import with_literals_embedded
from qgraph.kg.graph import KnowledgeGraph
from qgraph.kg.holdout import HELD_OUT
from qgraph.kg.index import FactIndex
from qgraph.nn.messages import MESSAGES
from qgraph.nn.predictor import LinkPredictor
from qgraph.snapshot import Snapshot
from qgraph.tensors import no_autograd, resolve_device
from qgraph.training import checks, trials
from qgraph.training.budget import Budget
from qgraph.training.calibrator import Fitted, fit_across_folds, fit_calibrator, is_small
from qgraph.training.following import given_to, transfer
from qgraph.training.messages import fit_message
from qgraph.training.predictor import Trainer, checkpoint_path, resumed
from qgraph.training.settings import Settings
from qgraph.weights import Weights

log = logging.getLogger(__name__)

DEFAULT_MESSAGES = ("composed", "matrix")
_MOST_HELD_OUT = 50_000

type Sources = Sequence[type[Source]]


def _check(sources: Sources) -> None:
    for kind in sources if isinstance(sources, Sequence) else [None]:
        named = isinstance(kind, type) and issubclass(kind, Source) and "name" in vars(kind)
        if not named or kind in COUNTED or issubclass(kind, Scores):  # type: ignore[arg-type]
            wanted = "a list of your own subclasses of Source, each with a name"
            raise ModelError(f"sources must be {wanted}, not {sources!r}")


def with_validation(kg: KnowledgeGraph, seed: int = 0) -> KnowledgeGraph:
    """Hold out validation facts if ``kg`` has none. They still count as recorded in ``ask``."""
    if len(kg.valid):
        return kg
    return kg.hold_out("valid", min(max(round(HELD_OUT * len(kg.train)), 1), _MOST_HELD_OUT), seed)


def train(
    kg: Any,
    folder: Path | None,
    overwrite: bool,
    device: str | torch.device,
    messages: Sequence[str],
    progress: bool,
    settings: dict[str, Any],
    linked: bool,
    sources: Sources,
) -> tuple[Snapshot, Path | None]:
    """See :func:`qgraph.train`. Also gives the checkpoint, to delete once the model is saved."""
    for name in settings:
        choose("setting", name, {field.name: None for field in fields(Settings)})
    for name in messages:
        choose("message function", name, MESSAGES)
    _check(sources)
    asked, device, start = Settings(**settings), resolve_device(device), time.perf_counter()
    kg = KnowledgeGraph.load(kg)
    if not len(kg.train) and kg.values:  # There is nothing but literals to learn from.
        kg = with_literals_embedded(kg)
    kg = with_validation(kg, asked.seed)
    index = kg.index()
    chosen = asked.completed(kg, index, device)
    if folder:
        storage.prepare(folder, overwrite)
    index = index.to(device)
    checkpoint, deadline = checkpoint_path(kg, chosen, folder) if folder else None, None
    if chosen.minutes:
        deadline = (budget := Budget(kg, index, chosen, start)).deadline
        chosen = resumed(chosen, checkpoint, device) or budget.plan(asked, progress)
    elif some := trials.moves(kg, asked):
        earlier = resumed(chosen, checkpoint, device)
        chosen = earlier or trials.tried(kg, index, chosen, some, 2, progress)
    predictor, outcome = Trainer(kg, index, chosen, checkpoint).run(progress, deadline)
    seconds = {"predictor": time.perf_counter() - start}
    snapshot = complete(kg, predictor, asdict(chosen) | outcome, messages, linked, sources, index)
    snapshot.settings["seconds"] |= seconds
    return snapshot, checkpoint


@no_autograd
def complete(
    kg: KnowledgeGraph,
    predictor: nn.Module,
    settings: dict[str, Any] | None = None,
    messages: Sequence[str] = (),
    linked: bool = True,
    sources: Sources = (),
    index: FactIndex | None = None,
) -> Snapshot:
    """Make a snapshot of a ``predictor`` that has seen ``kg``'s training facts and no others."""
    settings, names = settings or {}, kg.vocabulary
    device = resolve_device(next((x.device for x in predictor.state_dict().values()), "cpu"))
    index, seed = index or kg.index().to(device), settings.get("seed", 0)
    functions, seconds = {}, {}
    if isinstance(predictor, LinkPredictor):
        sizes = len(predictor.entities), len(predictor.relations)
        if sizes != (names.num_entities, names.num_relations):
            raise ModelError("the predictor's tables do not have the sizes of the vocabulary")
        for name in dict.fromkeys([*DEFAULT_MESSAGES, *messages]):
            start = time.perf_counter()
            design = choose("message function", name, MESSAGES)
            functions[name] = fit_message(predictor, index, design, seed)
            seconds[name] = time.perf_counter() - start
    start = time.perf_counter()
    given = Given(predictor, Facts(index), None, names, seed, linked)
    calibrator, prior, comparison = _fitted(given, kg, sources, settings)
    seconds["calibrator"] = time.perf_counter() - start
    weights = Weights(predictor, functions, calibrator, prior)
    distributed.share(*weights.parameters())
    return Snapshot.of(kg, weights, settings | {"seconds": seconds, "comparison": comparison})


def _fitted(given: Given, kg: KnowledgeGraph, sources: Sources, settings: dict[str, Any]) -> Fitted:
    """A predictor that a user has brought always has a part in the scores. Ours has to earn it."""
    _check(sources)
    ours = "epochs_run" in settings
    fit = fit_across_folds if ours and is_small(kg) else fit_calibrator
    fitted = fit(given, kg, list(dict.fromkeys(sources)))
    checks.report(fitted.comparison)
    return fitted


def calibrate(snapshot: Snapshot, linked: bool | None, sources: Sources | None) -> Snapshot:
    """See :meth:`Model.calibrate`."""
    graph, old = snapshot.graph, snapshot.weights
    if snapshot.settings.get("transferred") and old.calibrator.scores is None:
        if sources is not None:
            raise ModelError("a transferred model keeps its sources: train one to choose others")
        return transfer(snapshot, graph, {})
    given = given_to(snapshot, old.predictor, graph)
    given = given if linked is None else given._replace(linked=linked)
    added = old.calibrator.added if sources is None else sources
    calibrator, prior, comparison = _fitted(given, graph, added, snapshot.settings)
    calibrator.predicts = old.calibrator.predicts.clone()
    weights = copy.deepcopy(old)
    weights.calibrator, weights.prior = calibrator, prior
    return Snapshot.of(graph, weights, snapshot.settings | {"comparison": comparison})
