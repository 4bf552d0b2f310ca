"""A model as a manifest and tensors, and back from every format that has been released."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from qgraph import __version__
from qgraph.errors import ModelError
from qgraph.evidence.calibrator import Calibrator, by_name, source_named
from qgraph.evidence.embedding import Softmax
from qgraph.evidence.links import Links
from qgraph.evidence.roles import Roles
from qgraph.kg.graph import KnowledgeGraph
from qgraph.kg.values import Values
from qgraph.kg.vocabulary import Names, Vocabulary
from qgraph.nn.messages import MESSAGES, MessageFunction
from qgraph.nn.predictor import LinkPredictor
from qgraph.nn.scorers import SCORERS
from qgraph.weights import Weights

Tensors = dict[str, Tensor]

_EARLIER_HIDDEN = 32, 24  # Formats 1 and 2 had so many hidden units.
_EARLIER_PRIOR = "roles", "popularity", "links", "paths"  # Formats 2 and 3 had these sources.
_NONE_UNSEEN = -30.0  # This log must be finite for a calibrator to be tuned from it.


def scorer_name(predictor: object) -> str | None:
    """The name in ``SCORERS`` from which ``predictor`` can be built again, if there is one."""
    kind = type(predictor.scorer) if type(predictor) is LinkPredictor else None
    return next((name for name, scorer in SCORERS.items() if scorer is kind), None)


def take_apart(
    graph: KnowledgeGraph, weights: Weights, settings: Mapping[str, Any]
) -> tuple[dict[str, Any], Tensors]:
    """What :func:`qgraph.io.storage.save` takes."""
    if (scorer := scorer_name(weights.predictor)) is None:
        raise ModelError(
            f"a folder holds no code, so this {type(weights.predictor).__name__} would not come "
            "back whole: only a LinkPredictor with a scorer from SCORERS is saved. Keep its "
            "state_dict and call Model.from_predictor again, or pickle the model"
        )
    names = graph.vocabulary
    manifest = {
        "written_by": __version__,
        "settings": settings,
        "scorer": scorer,
        "scorer_options": vars(weights.tables("saving").scorer),
        "messages": list(weights.messages),
        "sources": list(weights.calibrator.sources),
        "prior_sources": list(weights.prior.sources) if weights.prior else [],
        "features": _features(weights),
        "hidden": weights.calibrator.hidden,
        "entities": {"names": names.entities.names, "labels": names.entities.labels},
        "relations": {"names": names.relations.names, "labels": names.relations.labels},
    }
    tensors = weights.state_dict() | {"train": graph.train.int(), "valid": graph.valid.int()}
    if graph.values:
        manifest["values"] = graph.values.roles
        tensors["values"] = torch.frombuffer(bytearray(graph.values.to_bytes()), dtype=torch.uint8)
    return manifest, tensors


def _features(weights: Weights) -> dict[str, list[str]]:
    """The names of the columns of each matrix that reads features."""
    parts = {"calibrator": weights.calibrator, "prior": weights.prior}
    return {
        f"{name}.{k}": v for name, part in parts.items() if part for k, v in part.columns().items()
    }


def _under(prefix: str, tensors: Tensors) -> Tensors:
    return {k.removeprefix(prefix): v for k, v in tensors.items() if k.startswith(prefix)}


def _from_format_1(manifest: dict[str, Any], tensors: Tensors, relations: int) -> None:
    """Its calibrator is today's over the softmax, roles and links, with some weights at 0."""
    old = _under("calibrator.", tensors)
    for name in old:
        del tensors[f"calibrator.{name}"]
    rules = {"keys": old.pop("rule_keys"), "confidence": old.pop("rule_confidence")}
    rules |= {"width": torch.tensor(relations), "additive": torch.tensor(True)}
    links = Links(**rules) if manifest["linked"] else Links()
    calibrator = Calibrator([Roles(), Softmax(), links], relations, _EARLIER_HIDDEN)
    renamed = [(k.replace("link_term", "pair_terms.links"), v) for k, v in old.items()]
    calibrator.inherit(renamed, {})
    weights = Weights(torch.nn.Module(), {}, calibrator)
    tensors |= weights.state_dict()
    manifest["sources"] = list(calibrator.sources)


def _from_format_2(manifest: dict[str, Any], tensors: Tensors) -> None:
    """Its source of scores has another name today."""
    manifest["sources"] = [{"embedding": "probed"}.get(name, name) for name in manifest["sources"]]
    for name in _under(old := "calibrator.sources.embedding.", tensors):
        tensors[f"calibrator.sources.probed.{name}"] = tensors.pop(old + name)


def _from_format_3(tensors: Tensors) -> None:
    """Up to it, calibrators took no fact to be unseen, so their scores have no ceiling."""
    for name in ("calibrator", "prior"):
        if f"{name}.shared" in tensors:
            tensors[f"{name}.unseen"] = torch.tensor(_NONE_UNSEEN)


def put_together(manifest: dict[str, Any], tensors: Tensors) -> tuple[KnowledgeGraph, Weights]:
    """From what :func:`qgraph.io.storage.load` gives."""
    if "train" not in tensors:
        raise ModelError(
            "the folder holds a network and no Model: open it with qgraph.networks.load"
        )
    entities = Names("entity", **manifest["entities"])
    names = Vocabulary(entities, Names("relation", **manifest["relations"]))
    graph = KnowledgeGraph(names, tensors.pop("train").long(), tensors.pop("valid").long())
    if "values" in manifest:
        packed = tensors.pop("values").numpy().tobytes()
        graph = replace(graph, values=Values(packed, manifest["values"]))
    if manifest["qgraph_format"] == 1:
        _from_format_1(manifest, tensors, names.num_relations)
    if manifest["qgraph_format"] == 2:
        _from_format_2(manifest, tensors)
    if manifest["qgraph_format"] <= 3:
        _from_format_3(tensors)
    if (name := manifest["scorer"]) not in SCORERS:
        raise ModelError(f"the model needs the scorer {name!r}: add it to SCORERS first")
    scorer = SCORERS[name](**manifest["scorer_options"])
    dim = tensors["predictor.entities"].shape[1]
    tables = (torch.empty(rows, dim) for rows in (names.num_entities, names.num_relations))
    own = _under("calibrator.sources.", tensors)
    sources = (source_named(name)(**_under(f"{name}.", own)) for name in manifest["sources"])
    hidden, prior = tuple(manifest.get("hidden", _EARLIER_HIDDEN)), tensors.get("prior.predicts")
    prior_sources = manifest.get("prior_sources", _EARLIER_PRIOR)
    weights = Weights(
        LinkPredictor(scorer, *tables),
        {name: MessageFunction(MESSAGES[name], dim) for name in manifest["messages"]},
        Calibrator(sources, names.num_relations, hidden),
        None if prior is None else Calibrator.blank(prior_sources, len(prior), hidden),
    )
    weights.entity_changes = tensors["entity_changes"]
    weights.relation_changes = tensors["relation_changes"]
    for key, wanted in _features(weights).items():
        saved = manifest.get("features", {}).get(key, wanted)
        if changed := min(set(saved) ^ set(wanted), default=None):
            raise ModelError(f"the feature {changed!r} has come or gone since the model was saved")
        tensors[key] = by_name(tensors[key], saved, wanted)
    weights.load_state_dict(tensors, assign=True)
    return graph, weights.requires_grad_(False)
