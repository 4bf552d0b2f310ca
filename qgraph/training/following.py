"""Weights for a graph that has changed, or for other entities, without training again."""

import copy
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from qgraph.errors import DataError, ModelError
from qgraph.evidence.calibrator import Calibrator
from qgraph.evidence.facts import Facts
from qgraph.evidence.source import Given
from qgraph.io.readers import read_change
from qgraph.kg import holdout
from qgraph.kg.graph import KnowledgeGraph
from qgraph.kg.index import FactIndex, decode, encode
from qgraph.kg.matching import Known, extended, translate
from qgraph.kg.vocabulary import Vocabulary
from qgraph.nn.predictor import LinkPredictor
from qgraph.snapshot import Snapshot
from qgraph.training.calibrator import adapt, fit_calibrator, tune
from qgraph.training.tempering import temper
from qgraph.training.vectors import solve_vectors
from qgraph.weights import Weights

LEAST_FACTS = 10
"""A relation that came after training is predicted once it has so many facts."""

STALE = 0.5
"""A vector is solved again once its changes since the last time come to this share of its facts."""

SHAKEN, LARGE = 0.1, 200
"""An update is large if so many of its facts are of relations that it changes by this share."""

SWEEPING = 0.2
"""From this share of changed facts on, tuning meets enough solved vectors to learn their ways."""


def _padded(values: Tensor, rows: int) -> Tensor:
    return pad(values, (0, 0) * (values.dim() - 1) + (0, rows - len(values)))


def _tallies(facts: Tensor, names: Vocabulary) -> tuple[Tensor, Tensor]:
    """How many of ``facts`` each entity ``[entities]`` and each relation ``[relations]`` has."""
    relations = (facts[:, 1] // 2).bincount(minlength=len(names.relations)).repeat_interleave(2)
    return facts[:, ::2].flatten().bincount(minlength=names.num_entities), relations


def given_to(snapshot: Snapshot, predictor: nn.Module, graph: KnowledgeGraph) -> Given:
    """What sources are fitted to: the training facts of ``graph``, as the ``snapshot``'s were."""
    seed, linked = snapshot.settings.get("seed", 0), snapshot.weights.calibrator.linked
    facts = Facts(graph.index().to(snapshot.device))
    return Given(predictor, facts, None, graph.vocabulary, seed, linked)


def updated(calibrator: Calibrator, given: Given, new: Tensor, shaken: Tensor) -> Calibrator:
    """A copy with the same weights, over what :meth:`Source.updated` gives."""
    pairs = ((source, source.updated(given, new, shaken)) for source in calibrator)
    return calibrator.over([copy.deepcopy(a) if a is b else b for a, b in pairs], len(new))


def _tables(weights: Weights, purpose: str) -> LinkPredictor:
    """The predictor, provided that its scores follow from its vectors alone."""
    if type(weights.predictor) is not LinkPredictor:
        name = type(weights.predictor).__name__
        raise ModelError(f"{purpose} needs new vectors, which cannot be solved for your own {name}")
    return weights.predictor


def _moved(changes: Tensor, sizes: Tensor) -> Tensor:
    """``[relations]``: those whose ``changes`` are a fair share of their ``sizes``."""
    return (changes > 0) & (changes >= SHAKEN * sizes)


def _total(counts: Tensor, relations: Tensor) -> int:
    """The facts in ``counts`` ``[relations]`` within a mask. Inverses count the same facts."""
    return int(counts[relations].sum()) // 2


def _with_validation(graph: KnowledgeGraph, changed: Tensor, share: float) -> KnowledgeGraph:
    """Hold out a ``share`` of the training facts that are among those ``changed`` ``[n, 3]``."""
    entities = graph.vocabulary.num_entities
    added = torch.isin(encode(graph.train, entities), encode(changed, entities))
    place = holdout.shuffle(graph.train, entities, seed=0)
    free = added & holdout.spare(graph.train, place, entities)
    held = holdout.earliest(free, place, round(share * int(added.sum())))
    valid = torch.cat([graph.valid, graph.train[held]])
    return replace(graph, train=graph.train[~held], valid=valid)


def follow(
    snapshot: Snapshot, graph: KnowledgeGraph, changed: Tensor
) -> tuple[KnowledgeGraph, Weights]:
    """The weights for ``graph``, which differs from the model's by the facts ``changed``.

    Where a relation has grown by much, the old validation facts no longer stand for it, and would
    teach the calibrator that its new entities have no missing facts. So some of the added facts
    become validation facts in the graph that is returned. After a large update they tune the
    calibrator at once, since it may have brought entities unlike any before, such as hubs.
    """
    names, old, device = graph.vocabulary, snapshot.weights, snapshot.device
    seed, share = snapshot.settings.get("seed", 0), snapshot.missing / (1 + snapshot.missing)
    changed_share = len(changed) / max(len(snapshot.graph.train), 1)
    degrees, sizes = _tallies(graph.facts("valid").to(device), names)
    of_entity, now = _tallies(changed.to(device), names)
    of_entity += _padded(old.entity_changes, len(degrees))
    of_relation = now + _padded(old.relation_changes, len(sizes))
    shaken = _moved(now, sizes)
    shaken &= _total(now, shaken) >= LARGE
    if len(graph.valid) and share * _total(now, _moved(of_relation, sizes)) >= 1:
        graph = _with_validation(graph, changed, share)
    predicted, enough = _padded(old.calibrator.predicts, len(sizes)), sizes >= LEAST_FACTS
    entities = (of_entity > 0) & (of_entity >= STALE * degrees)
    relations = (of_relation > 0) & (of_relation >= STALE * sizes) | (enough & ~predicted)

    predictor, given = old.predictor, given_to(snapshot, old.predictor, graph)
    index = given.facts.index
    before = snapshot.graph.vocabulary
    grew = len(degrees) != before.num_entities or len(sizes) != before.num_relations
    if grew or type(predictor) is LinkPredictor:
        tables = _tables(old, "a new entity or relation")
        vectors = _padded(tables.entities, len(degrees)), _padded(tables.relations, len(sizes))
        predictor = LinkPredictor(tables.scorer, *vectors)
        solve_vectors(predictor, index, entities, relations, snapshot.settings, epochs=3)
        if changed_share < SWEEPING:
            temper(predictor, index, entities, seed)
    given = given._replace(predictor=predictor)
    calibrator = updated(old.calibrator, given, relations, shaken)
    if len(graph.valid) and shaken.any():
        tune(calibrator, given, graph.valid, changed_share, seed)
    calibrator.predicts = enough | predicted & ~(relations & (sizes == 0))
    weights = Weights(predictor, copy.deepcopy(old.messages), calibrator, copy.deepcopy(old.prior))
    weights.entity_changes = of_entity * ~entities
    weights.relation_changes = of_relation * ~relations
    return graph, weights


def refitted(snapshot: Snapshot) -> tuple[Calibrator, Calibrator]:
    """The calibrator and its prior. A model of format 1 has to fit them first."""
    graph, weights = snapshot.graph, snapshot.weights
    if weights.prior is not None:
        return weights.calibrator, weights.prior
    return fit_calibrator(given_to(snapshot, weights.predictor, graph), graph)[:2]


def unlearned(
    tables: LinkPredictor, calibrator: Calibrator, facts: Tensor, settings: dict[str, Any]
) -> tuple[LinkPredictor, Calibrator]:
    """A predictor whose entities know only ``facts`` ``[n, 3]``, and the calibrator for it."""
    device, sizes = tables.entities.device, (len(tables.entities), len(tables.relations))
    index = FactIndex(facts, *sizes).to(device)
    predictor = LinkPredictor(tables.scorer, tables.entities.clone(), tables.relations.clone())
    no_relations = torch.zeros_like(calibrator.predicts)
    solve_vectors(predictor, index, index.degree >= 0, no_relations, settings)
    others = (source for source in calibrator if source is not calibrator.scores)
    assert calibrator.scores
    scores = calibrator.scores.fit(Given(predictor, Facts(index)))
    return predictor, calibrator.over([*others, scores], sizes[1])


def transfer(snapshot: Snapshot, source: Any, options: dict[str, Any]) -> Snapshot:
    """See :meth:`Model.transfer`."""
    kg = read_change(source, Known(snapshot.graph), **options)
    old, device = snapshot.weights, snapshot.device
    tables, ours = _tables(old, "a transfer"), snapshot.graph.vocabulary
    facts = kg.facts("valid")
    relations = extended(ours.relations, kg.vocabulary.relations, facts[:, 1] // 2)
    if len(relations) - len(ours.relations) == len(facts[:, 1].unique()):
        raise DataError(
            "the facts have none of the model's relations, so there is nothing to transfer: "
            "train a model on them"
        )
    names = replace(kg.vocabulary, relations=relations)
    facts = translate(facts, kg.vocabulary, names)
    facts = decode(encode(facts, names.num_entities).unique(), names.num_entities)
    graph = replace(kg, vocabulary=names, train=facts, valid=facts[:0], test=facts[:0])

    predicted = _padded(old.calibrator.predicts, names.num_relations)
    some = torch.arange(names.num_entities, device=device) % len(tables.entities)
    vectors = tables.entities[some]  # These only give the new vectors their scale.
    predictor = LinkPredictor(tables.scorer, vectors, _padded(tables.relations, len(predicted)))
    given = given_to(snapshot, predictor, graph)
    index = given.facts.index
    solve_vectors(predictor, index, index.degree >= 0, ~predicted, snapshot.settings)

    parent, prior = refitted(snapshot)
    missing = snapshot.missing
    calibrator = adapt(parent, prior, given, facts, missing)
    calibrator.predicts = predicted | (_tallies(facts, names)[1].to(device) >= LEAST_FACTS)
    weights = Weights(predictor, copy.deepcopy(old.messages), calibrator, copy.deepcopy(prior))
    dropped = ("validation_mrr", "comparison", "since_training", "update", "seconds")
    settings = {key: value for key, value in snapshot.settings.items() if key not in dropped}
    return Snapshot.of(graph, weights, settings | {"transferred": True, "missing": missing})
