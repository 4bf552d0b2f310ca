"""Adding facts to a model, and removing them."""

import logging
from typing import Any

from qgraph.kg.matching import Known
from qgraph.model import Model
from qgraph.training import dropping, offers
from qgraph.training.changing import change
from qgraph.training.following import follow

log = logging.getLogger(__name__)

WORN = 0.25
"""Training again pays once the changes come to this share of the facts that were trained on."""

_FIRST = "added", "removed", "already_recorded", "not_recorded", "new_entities", "new_relations"
"""The summary begins with these and ``train_again``, as a program may read its CSV by position."""


def update(model: Model, add: Any, remove: Any, options: dict[str, Any]) -> Model:
    """See :meth:`Model.update`."""
    known = Known(model.graph)
    wanted = offers.to_add(add, model.graph, known, options)
    unwanted = offers.to_remove(remove, model.graph, known, options)
    graph, changed, counts = change(model.graph, wanted, unwanted)
    graph, weights = follow(model, graph, changed)
    counts["removed_entities"] = 0
    if counts["removed"] and (gone := dropping.stranded(graph, changed)).any():
        graph = dropping.drop_from_graph(graph, gone)
        dropping.drop_from_weights(weights, gone)
        counts["removed_entities"] = int(gone.sum())
    counts["skipped"] = wanted.skipped + unwanted.skipped
    return Model(graph, weights, model.settings | _notes(model, counts))


def _notes(model: Model, counts: dict[str, int]) -> dict[str, Any]:
    """The settings that tell of this update and of all since training, with their warnings."""
    fresh = {"facts": len(model.graph.train) + len(model.graph.valid), "added": 0, "removed": 0}
    since = model.settings.get("since_training", fresh)
    since = since | {key: since[key] + counts[key] for key in ("added", "removed")}
    changes = since["added"] + since["removed"]
    if counts["not_recorded"]:
        log.warning("%d of the facts to remove were not recorded", counts["not_recorded"])
    if worn := changes >= WORN * since["facts"]:
        message = "%s facts have changed since training on %s: training again would pay"
        log.warning(message, f"{changes:,}", f"{since['facts']:,}")
    summary = dict.fromkeys(_FIRST) | {"train_again": worn} | counts
    return {"since_training": since, "update": summary}
