"""Adding facts to a model, and removing them."""

import logging
from typing import Any

from qgraph.kg.matching import Known
from qgraph.snapshot import Snapshot
from qgraph.training import dropping, offers
from qgraph.training.changing import change
from qgraph.training.following import follow, given_to, updated

log = logging.getLogger(__name__)

WORN = 0.25
"""Training again pays once the changes come to this share of the facts that were trained on."""

_FIRST = "added", "removed", "already_recorded", "not_recorded", "new_entities", "new_relations"
"""The summary begins with these and ``train_again``, as a program may read its CSV by position."""


def update(snapshot: Snapshot, add: Any, remove: Any, options: dict[str, Any]) -> Snapshot:
    """See :meth:`Model.update`."""
    known = Known(snapshot.graph)
    wanted = offers.to_add(add, snapshot.graph, known, options)
    unwanted = offers.to_remove(remove, snapshot.graph, known, options)
    graph, changed, counts = change(snapshot.graph, wanted, unwanted)
    graph, weights = follow(snapshot, graph, changed)
    counts["removed_entities"] = 0
    if counts["removed"] and (gone := dropping.stranded(graph, changed)).any():
        graph = dropping.drop_from_graph(graph, gone)
        dropping.drop_from_weights(weights, gone)
        if weights.calibrator.added:  # Their tables may have a row for each entity.
            given = given_to(snapshot, weights.predictor, graph)
            predicts = weights.calibrator.predicts
            none = predicts & False
            weights.calibrator = updated(weights.calibrator, given, none, none)
            weights.calibrator.predicts = predicts
        counts["removed_entities"] = int(gone.sum())
    counts["skipped"] = wanted.skipped + unwanted.skipped
    return Snapshot.of(graph, weights, snapshot.settings | _notes(snapshot, counts))


def _notes(snapshot: Snapshot, counts: dict[str, int]) -> dict[str, Any]:
    """The settings that tell of this update and of all since training, with their warnings."""
    facts = len(snapshot.graph.train) + len(snapshot.graph.valid)
    since = snapshot.settings.get("since_training", {"facts": facts, "added": 0, "removed": 0})
    since = since | {key: since[key] + counts[key] for key in ("added", "removed")}
    changes = since["added"] + since["removed"]
    if counts["not_recorded"]:
        log.warning("%d of the facts to remove were not recorded", counts["not_recorded"])
    if worn := changes >= WORN * since["facts"]:
        message = "%s facts have changed since training on %s: training again would pay"
        log.warning(message, f"{changes:,}", f"{since['facts']:,}")
    summary = dict.fromkeys(_FIRST) | {"train_again": worn} | counts
    return {"since_training": since, "update": summary}
