"""Adding facts to a model, and removing them."""

import logging
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from qgraph.errors import DataError
from qgraph.kg.graph import KnowledgeGraph
from qgraph.kg.index import decode, encode
from qgraph.kg.matching import extended, translate
from qgraph.kg.vocabulary import Vocabulary
from qgraph.model import Model
from qgraph.tensors import find
from qgraph.training.following import follow

log = logging.getLogger(__name__)

WORN = 0.25
"""Training again pays once the changes come to this share of the facts that were trained on."""


def _read(source: Any, options: dict[str, Any]) -> KnowledgeGraph | None:
    if source is None or (isinstance(source, list | tuple | set) and not source):
        return None
    return KnowledgeGraph.load(source, **options)


def _keys(kg: KnowledgeGraph | None, names: Vocabulary) -> tuple[Tensor, int]:
    """The distinct facts of ``kg`` that ``names`` can spell, encoded, and how many it cannot."""
    if kg is None:
        return torch.empty(0, dtype=torch.long), 0
    facts = translate(kg.facts("valid"), kg.vocabulary, names)
    spelt = (facts >= 0).all(1)
    return encode(facts[spelt], names.num_entities).unique(), int((~spelt).sum())


def _change(
    graph: KnowledgeGraph, add: KnowledgeGraph | None, remove: KnowledgeGraph | None
) -> tuple[KnowledgeGraph, Tensor, dict[str, int]]:
    """The graph afterwards, the facts ``[n, 3]`` that came or went, and the counts of each kind."""
    names = before = graph.vocabulary
    if add is not None:
        facts, theirs = add.facts("valid"), add.vocabulary
        entities = extended(names.entities, theirs.entities, facts[:, ::2])
        relations = extended(names.relations, theirs.relations, facts[:, 1] // 2)
        names = replace(names, entities=entities, relations=relations)
    (offered, _), (unwanted, unknown) = _keys(add, names), _keys(remove, names)
    if both := int(torch.isin(offered, unwanted).sum()):
        raise DataError(f"{both:,} facts are both to be added and to be removed")
    keys = encode(graph.facts("valid"), names.num_entities)
    there, gone = (find(some, keys)[1] for some in (offered, unwanted))
    added = decode(offered[~torch.isin(offered, keys[there])], names.num_entities)
    train, valid = (~gone).split([len(graph.train), len(graph.valid)])
    after = replace(
        graph,
        vocabulary=names,
        train=torch.cat([graph.train[train], added]),
        valid=graph.valid[valid],
        values=graph.values.changed(*(kg.values if kg else None for kg in (add, remove))),
    )
    if not len(after.train):
        raise DataError("that would remove all the facts that the model has learned from")
    counts = {
        "added": len(added),
        "removed": int(gone.sum()),
        "already_recorded": int(there.sum()),
        "not_recorded": len(unwanted) + unknown - int(gone.sum()),
        "new_entities": names.num_entities - before.num_entities,
        "new_relations": len(names.relations) - len(before.relations),
    }
    return after, torch.cat([added, decode(keys[gone], names.num_entities)]), counts


def update(model: Model, add: Any, remove: Any, options: dict[str, Any]) -> Model:
    """See :meth:`Model.update`."""
    graph, changed, counts = _change(model.graph, _read(add, options), _read(remove, options))
    weights = follow(model, graph, changed)
    fresh = {"facts": len(model.graph.train) + len(model.graph.valid), "added": 0, "removed": 0}
    since = model.settings.get("since_training", fresh)
    since = since | {key: since[key] + counts[key] for key in ("added", "removed")}
    changes = since["added"] + since["removed"]
    if counts["not_recorded"]:
        log.warning("%d of the facts to remove were not recorded", counts["not_recorded"])
    if worn := changes >= WORN * since["facts"]:
        message = "%s facts have changed since training on %s: training again would pay"
        log.warning(message, f"{changes:,}", f"{since['facts']:,}")
    notes = {"since_training": since, "update": counts | {"train_again": worn}}
    return Model(graph, weights, model.settings | notes)
