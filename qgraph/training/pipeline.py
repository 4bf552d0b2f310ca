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
from qgraph.io import storage
from qgraph.io.readers.assemble import with_literals_embedded
from qgraph.kg.graph import KnowledgeGraph
from qgraph.kg.holdout import HELD_OUT
from qgraph.kg.index import FactIndex
from qgraph.model import Model
from qgraph.nn.messages import MESSAGES
from qgraph.nn.predictor import LinkPredictor
from qgraph.tensors import no_autograd, resolve_device
from qgraph.training import checks, trials
from qgraph.training.budget import Budget
from qgraph.training.calibrator import Fitted, fit_across_folds, fit_calibrator, is_small
from qgraph.training.messages import fit_message
from qgraph.training.predictor import Trainer, checkpoint_path, resumed
from qgraph.training.settings import Settings
from qgraph.weights import Weights

log = logging.getLogger(__name__)

DEFAULT_MESSAGES = ("composed", "matrix")
_MOST_HELD_OUT = 50_000


def with_validation(kg: KnowledgeGraph, seed: int = 0) -> KnowledgeGraph:
    """Hold out validation facts if ``kg`` has none. They still count as recorded in ``ask``."""
    if len(kg.valid):
        return kg
    return kg.hold_out("valid", min(max(round(HELD_OUT * len(kg.train)), 1), _MOST_HELD_OUT), seed)


@no_autograd
def train(
    kg: Any,
    *,
    out: str | Path | None = None,
    overwrite: bool = False,
    device: str | torch.device = "auto",
    messages: Sequence[str] = (),
    linked: bool = True,
    progress: bool = True,
    **settings: Any,
) -> Model:
    """Train a model from facts alone. Test facts are never read.

    Args:
        kg: A graph, or anything that :meth:`KnowledgeGraph.load` takes.
        out: A folder for the model. It gets a checkpoint after each epoch, from which the same
            call resumes after an interruption.
        overwrite: Whether a finished model in ``out`` may be replaced.
        device: ``auto``, ``cpu``, ``cuda`` or ``cuda:N``.
        messages: Message functions to fit beside ``composed`` and ``matrix``.
        linked: Whether the calibrator may look at which pairs are already linked.
        progress: Whether to show progress on standard error.
        settings: Any of the fields of :class:`~qgraph.training.settings.Settings`.

    Returns:
        The model. ``model.settings["comparison"]`` has its MRR on held-out facts.

    Raises:
        DataError: The facts cannot be read.
        ModelError: ``out`` holds a model or cannot be written to, or training diverges.

    Example:
        >>> model = train([("otter", "eats", "trout"), ("heron", "eats", "trout")], dim=4, epochs=1)
        >>> model
        Model(complex, dim 4, 3 entities, 1 relations)
    """
    for name in settings:
        choose("setting", name, {field.name: None for field in fields(Settings)})
    for name in messages:
        choose("message function", name, MESSAGES)
    asked, device, start = Settings(**settings), resolve_device(device), time.perf_counter()
    folder = Path(out).expanduser() if out is not None else None
    if not len((kg := KnowledgeGraph.load(kg)).train) and kg.values:  # nothing else to learn from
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
    model = complete(kg, predictor, asdict(chosen) | outcome, messages, linked, index)
    model.settings["seconds"] |= seconds
    if folder and checkpoint and distributed.rank() == 0:
        model.save(folder, overwrite=overwrite)
        checkpoint.unlink(missing_ok=True)
    return model


@no_autograd
def complete(
    kg: KnowledgeGraph,
    predictor: nn.Module,
    settings: dict[str, Any] | None = None,
    messages: Sequence[str] = (),
    linked: bool = True,
    index: FactIndex | None = None,
) -> Model:
    """Make a model of a ``predictor`` that has seen ``kg``'s training facts and no others."""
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
    calibrator, prior, comparison = _fitted(predictor, kg, index, linked, settings)
    seconds["calibrator"] = time.perf_counter() - start
    weights = Weights(predictor, functions, calibrator, prior)
    distributed.share(*weights.parameters())
    return Model(kg, weights, settings | {"seconds": seconds, "comparison": comparison})


def _fitted(
    predictor: nn.Module,
    kg: KnowledgeGraph,
    index: FactIndex,
    linked: bool,
    settings: dict[str, Any],
) -> Fitted:
    """A predictor that a user has brought always has a part in the scores. Ours has to earn it."""
    ours = "epochs_run" in settings
    fit = fit_across_folds if ours and is_small(kg) else fit_calibrator
    fitted = fit(predictor, kg, index, linked, settings.get("seed", 0))
    checks.report(fitted.comparison)
    return fitted


def calibrate(model: Model, linked: bool | None) -> Model:
    """See :meth:`Model.calibrate`."""
    graph, old = model.graph, model.weights
    if model.settings.get("transferred") and old.calibrator.scores is None:
        return model.transfer(graph)
    linked = model.linked if linked is None else linked
    index = graph.index().to(model.device)
    calibrator, prior, comparison = _fitted(old.predictor, graph, index, linked, model.settings)
    calibrator.predicts = old.calibrator.predicts.clone()
    weights = copy.deepcopy(old)
    weights.calibrator, weights.prior = calibrator, prior
    return Model(graph, weights, model.settings | {"comparison": comparison})
