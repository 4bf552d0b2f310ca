"""A graph's facts, values and labels after an update. Old names keep their ids."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from qgraph.errors import DataError
from qgraph.io.readers.rdf import embed
from qgraph.kg.blanks import Statement
from qgraph.kg.graph import KnowledgeGraph
from qgraph.kg.index import decode, encode
from qgraph.kg.values import EMBEDDED, FORMER, KIND, LABEL, RDFS_LABEL, Row, Values
from qgraph.kg.vocabulary import Names, Vocabulary
from qgraph.tensors import find
from qgraph.training.offers import Offer, embedded_literals


class Change(NamedTuple):
    """The ``graph`` afterwards, the ``facts`` ``[n, 3]`` that came or went, and the ``counts``."""

    graph: KnowledgeGraph
    facts: Tensor
    counts: dict[str, int]


def change(graph: KnowledgeGraph, add: Offer, remove: Offer) -> Change:
    """Add one offer and take the other away."""
    if both := len(set(remove.values).intersection(add.values)):
        raise DataError(f"{both:,} values are both to be added and to be removed")
    old, before = graph.values, graph.vocabulary
    recorded = set(old.about({row[0] for row in add.values + remove.values}))
    offered, lost = set(add.values), recorded.intersection(remove.values)
    as_facts, gained = _embedded(offered - recorded, graph, add)
    unwanted, absent = _with_entities(set(remove.values) - lost, old)
    to_add, to_remove = add.facts + as_facts, remove.facts + unwanted

    ends = {end for fact in to_add for end in fact[::2]}
    entities = _new(before.entities, add.entities, ends)
    relations = _new(before.relations, add.relations, {fact[1] for fact in to_add})
    former = [row for row in old.about(entities) if row[1] == FORMER]
    kinds = [row for row in add.kinds if row[0] in ends or row[0] in before.entities.ids]
    kinds += [(name, KIND, text, "", "") for name, _, text, what, _ in former if what == KIND]
    values = old.changed([*gained, *kinds], [*lost, *former])

    renamed = {row[0] for row in (*gained, *lost) if row[1] == RDFS_LABEL}
    labeller = _Labeller(old, values, renamed, add.iris)
    restored = {name: text for name, _, text, what, _ in former if what == LABEL}
    names = Vocabulary(
        labeller.extended(before.entities, entities, restored | add.entities.labels),
        labeller.extended(before.relations, relations, add.relations.labels),
    )
    graph = replace(graph, vocabulary=names, values=values)
    after, facts, counts = _change_facts(graph, to_add, to_remove)
    counts["already_recorded"] += len(offered & recorded)
    counts["not_recorded"] += len(absent) + remove.unknown
    counts |= {"new_entities": len(entities), "new_relations": len(relations)}
    counts["values_added"] = sum(row[1] != EMBEDDED for row in gained)
    counts["values_removed"] = len(lost)
    return Change(after, facts, counts)


def _with_entities(rows: set[Row], values: Values) -> tuple[list[Statement], list[Row]]:
    """As facts, the ``rows`` whose literals are entities already; and the other rows."""
    facts, others = list[Statement](), list[Row]()
    literals = set(embedded_literals(values).values()) if rows else set()
    for row in rows:
        if row[2:] in literals and row[1] != RDFS_LABEL:
            facts.append(row[:3])
        else:
            others.append(row)
    return facts, others


def _embedded(
    rows: set[Row], graph: KnowledgeGraph, add: Offer
) -> tuple[list[Statement], list[Row]]:
    """New values as facts and as rows. A model that has embedded its literals goes on doing so."""
    facts, others = _with_entities(rows, graph.values)
    if not others or not (add.embeds or EMBEDDED in graph.values.roles):
        return facts, others
    taken = {*graph.vocabulary.entities.names, *graph.values.subjects(), *add.iris}
    more, others = embed(others, taken)
    return facts + more, others


def _new(ours: Names, theirs: Names, used: set[str]) -> list[str]:
    """The ``used`` names that we lack, in their order."""
    lacking = sorted(name for name in used if name not in ours.ids)
    return sorted(lacking, key=lambda name: theirs.ids.get(name, len(theirs)))


class _Labeller(NamedTuple):
    """Labels follow the values from ``before`` to ``after``, unless they were given otherwise.

    Attributes:
        renamed: The resources whose ``rdfs:label`` values have changed.
        iris: The new names that RDF labels.
    """

    before: Values
    after: Values
    renamed: set[str]
    iris: frozenset[str]

    def extended(self, ours: Names, new: list[str], given: dict[str, str]) -> Names:
        """``ours`` and then ``new``, with the present labels and the newly ``given`` ones."""
        renamed = [name for name in self.renamed if name in ours.ids]
        if not new and not renamed and given.items() <= ours.labels.items():
            return ours
        labels, earlier = dict(ours.labels), self.before.labels(renamed)
        following = [name for name in renamed if labels.get(name) in (None, earlier.get(name))]
        for name in following:
            labels.pop(name, None)
        labels |= self.after.labels([*following, *self.iris.intersection(new)])
        return Names(ours.kind, ours.names + new, labels | given)


def _keys(facts: list[Statement], names: Vocabulary) -> tuple[Tensor, int]:
    """The distinct ``facts`` that ``names`` can spell, encoded, and how many they cannot."""
    entities, relations = names.entities.ids, names.relations.ids
    heads, kinds, tails = (
        np.array([known.get(fact[i], -1) for fact in facts], np.int64)
        for i, known in enumerate((entities, relations, entities))
    )
    ids = torch.from_numpy(np.stack([heads, 2 * kinds, tails], 1))
    spelt = (ids >= 0).all(1)
    return encode(ids[spelt], names.num_entities).unique(), int((~spelt).sum())


def _change_facts(graph: KnowledgeGraph, add: list[Statement], remove: list[Statement]) -> Change:
    names = graph.vocabulary
    (offered, _), (unwanted, unknown) = _keys(add, names), _keys(remove, names)
    if both := int(torch.isin(offered, unwanted).sum()):
        raise DataError(f"{both:,} facts are both to be added and to be removed")
    keys = encode(graph.facts("valid"), names.num_entities)
    there, gone = (find(some, keys)[1] for some in (offered, unwanted))
    added = decode(offered[~torch.isin(offered, keys[there])], names.num_entities)
    in_train, in_valid = (~gone).split([len(graph.train), len(graph.valid)])
    train, valid = torch.cat([graph.train[in_train], added]), graph.valid[in_valid]
    if not len(train):  # The user never chose which facts were set aside, so those take over.
        train, valid = valid, train
    if not len(train):
        raise DataError("that would remove all the facts that the model has learned from")
    counts = {
        "added": len(added),
        "removed": int(gone.sum()),
        "already_recorded": int(there.sum()),
        "not_recorded": len(unwanted) + unknown - int(gone.sum()),
    }
    changed = torch.cat([added, decode(keys[gone], names.num_entities)])
    return Change(replace(graph, train=train, valid=valid), changed, counts)
