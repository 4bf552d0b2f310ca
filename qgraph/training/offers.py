"""What a source says, in the names of the model that it is to change."""

import logging
import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor

from qgraph.errors import DataError
from qgraph.io.readers import read_change
from qgraph.io.readers.reviews import REJECTED_ROWS
from qgraph.kg import blanks
from qgraph.kg.blanks import Statement, blanks_of, is_blank
from qgraph.kg.graph import KnowledgeGraph
from qgraph.kg.matching import Known, Spellings
from qgraph.kg.values import EMBEDDED, KIND, Values
from qgraph.kg.vocabulary import Names

log = logging.getLogger(__name__)

_PLAIN_IRI = re.compile(r"urn:|\w+://")  # In a table, "Re:Zero" is more likely a title.
_LOSSES = "rows", "valid", "test", "statements"  # The keys of skipped facts begin with these.


@dataclass(frozen=True)
class Offer:
    """Facts and values by name. A literal is a value here, even if an entity stands for it.

    Attributes:
        entities, relations: The source's names, with the labels that RDF would not give them.
        iris: The names that are labelled as in RDF.
        embeds: Whether the source was read with the ``literals`` option.
        skipped: How many of the source's facts are left out.
        unknown: How many more statements it has, about blank nodes that the model lacks.
    """

    facts: list[Statement] = field(default_factory=list)
    values: list[Any] = field(default_factory=list)
    kinds: list[Any] = field(default_factory=list)
    entities: Names = field(default_factory=lambda: Names("entity", []))
    relations: Names = field(default_factory=lambda: Names("relation", []))
    iris: frozenset[str] = frozenset()
    embeds: bool = False
    skipped: int = 0
    unknown: int = 0


def to_add(source: Any, graph: KnowledgeGraph, known: Known, options: dict[str, Any]) -> Offer:
    """What ``source`` would add to ``graph``. The blank nodes of RDF are new nodes."""
    if _is_nothing(source):
        return Offer()
    kg = read_change(source, known, **options)
    offer = _offer(kg, graph, known, "added")
    if not _from_rdf(kg) or not (theirs := _blank_nodes(kg)):
        return offer
    taken = {*graph.vocabulary.entities.names, *graph.values.table["head"].unique().to_pylist()}
    return _respelt(offer, blanks.fresh_names(theirs, taken), {})


def to_remove(source: Any, graph: KnowledgeGraph, known: Known, options: dict[str, Any]) -> Offer:
    """What ``source`` would take from ``graph``. Blank nodes of RDF go by their descriptions."""
    if _is_nothing(source):
        return Offer()
    kg = read_change(source, known, **options)
    if kg.skipped.get(REJECTED_ROWS):
        raise DataError(
            "the facts to remove are a review sheet, so either its accepted or its rejected rows "
            "may be meant: give just the rows to remove, without the column of decisions"
        )
    offer = _offer(kg, graph, known, "removed")
    if not _from_rdf(kg) or not _blank_nodes(kg):
        return offer
    statements, orders = offer.facts + offer.values, (offer.entities.ids, known.entities.own.ids)
    found, unknown = blanks.find_recorded(statements, _about_blank_nodes(graph), orders)
    facts, values = _divided(found + [s for s in statements if not blanks_of(s)])
    return replace(offer, facts=facts, values=values, unknown=unknown)


def _is_nothing(source: Any) -> bool:
    return source is None or (isinstance(source, list | tuple | set) and not source)


def _is_rdf(kg: KnowledgeGraph) -> bool:
    """Any table may name a blank node, but only RDF has literals, or IRIs for its relations."""
    return bool(kg.values.relations) or kg.vocabulary.relations.is_rdf


def _from_rdf(kg: KnowledgeGraph) -> bool:
    return not kg.columns and _is_rdf(kg)


def _blank_nodes(kg: KnowledgeGraph) -> list[str]:
    literals = embedded_literals(kg.values)
    names = dict.fromkeys([*kg.vocabulary.entities.names, *kg.values.subjects()])
    return [name for name in names if is_blank(name) and name not in literals]


def embedded_literals(values: Values) -> dict[str, Statement]:
    """The text, datatype and language of each entity that stands for a literal."""
    return {row[0]: row[2:] for row in values.rows(EMBEDDED)} if EMBEDDED in values.roles else {}


def _spelt(kg: KnowledgeGraph, facts: Tensor) -> list[Statement]:
    """``facts`` ``[n, 3]`` by name. One whose tail stands for a literal becomes a value."""
    entities, relations = kg.vocabulary.entities.names, kg.vocabulary.relations.names
    rows = zip(*facts.T.tolist(), strict=True)
    spelt: list[Statement] = [(entities[h], relations[r // 2], entities[t]) for h, r, t in rows]
    if literals := embedded_literals(kg.values):
        return [fact[:2] + literals.get(fact[2], fact[2:]) for fact in spelt]
    return spelt


def _divided(statements: list[Statement]) -> tuple[list[Statement], list[Statement]]:
    """The facts and the values."""
    return [s for s in statements if len(s) == 3], [s for s in statements if len(s) > 3]


def _about_blank_nodes(graph: KnowledgeGraph) -> list[Statement]:
    facts, names = graph.facts("valid").cpu(), graph.vocabulary.entities.names
    blank = torch.tensor(list(map(is_blank, names)))
    rows = graph.values.about(list(filter(is_blank, graph.values.subjects())))
    relations = set(graph.values.relations)
    values: list[Statement] = [row for row in rows if row[1] in relations]
    return _spelt(graph, facts[blank[facts[:, ::2]].any(1)]) + values


def _offer(kg: KnowledgeGraph, graph: KnowledgeGraph, known: Known, fate: str) -> Offer:
    """All of ``kg`` but its test facts. The user is told what is not to be added or removed."""
    facts, values = _divided(_spelt(kg, kg.facts("valid")))
    values += kg.values.rows(*kg.values.relations) if kg.values.relations else []
    entities, relations = kg.vocabulary.entities, kg.vocabulary.relations
    skipped = _report_skipped(kg, fate)
    offer = Offer(facts, values, kg.values.rows(KIND), entities, relations, skipped=skipped)
    if not _from_rdf(kg):
        our_names = _names(entities, known.entities), _names(relations, known.relations)
        offer = _respelt(offer, *our_names)
        return replace(offer, iris=_iris(offer, graph))
    resources = {end for fact in facts for end in fact[::2]} | {row[0] for row in values}
    if twins := resources.intersection(embedded_literals(graph.values)):
        raise DataError(
            f"{min(twins)!r} is a resource, and the model has an entity of that name that stands "
            "for a literal: train a model on all the files together, which keeps the two apart"
        )
    return replace(
        offer,
        entities=_without_rdf_labels(entities, kg.values),
        relations=_without_rdf_labels(relations, kg.values),
        iris=frozenset([*resources, *(statement[1] for statement in facts + values)]),
        embeds=EMBEDDED in kg.values.roles,
    )


def _report_skipped(kg: KnowledgeGraph, fate: str) -> int:
    """Warn of the facts in the source that take no part, and count them."""
    losses = {why: count for why, count in kg.skipped.items() if why.startswith(_LOSSES)}
    tests = len(kg.test) + sum(losses.pop(why) for why in list(losses) if why.startswith("test"))
    if tests:
        losses["test facts, which a model never records"] = tests
    for why, count in losses.items():
        log.warning("not %s: %s %s", fate, f"{count:,}", why)
    return sum(losses.values())


def _names(theirs: Names, ours: Spellings) -> dict[str, str]:
    """Our name for each of theirs that is one of our labels, unless it has a label of its own."""
    found = {text: ours.name(text) for text in theirs.names if text not in theirs.labels}
    return {text: name for text, name in found.items() if name != text}


def _iris(table: Offer, graph: KnowledgeGraph) -> frozenset[str]:
    """The new names in a ``table`` that are resources of an RDF ``graph``."""
    if not _is_rdf(graph):
        return frozenset()
    new = [name for name in table.entities.names if name not in graph.vocabulary.entities.ids]
    plain = filter(_PLAIN_IRI.match, new + table.relations.names)
    described = (row[0] for row in graph.values.about(new) if row[1] in graph.values.relations)
    return frozenset([*plain, *described, *graph.values.relations])


def _without_rdf_labels(names: Names, values: Values) -> Names:
    own = values.labels(names.labels.keys())
    given = {name: label for name, label in names.labels.items() if label != own.get(name)}
    return Names(names.kind, names.names, given)


def _respelt(offer: Offer, entities: dict[str, str], relations: dict[str, str]) -> Offer:
    """``offer`` with other names for some of its ``entities`` and ``relations``."""
    if not entities and not relations:
        return offer

    def statements(some: Iterable[Statement]) -> list[Statement]:
        renamed = (blanks.renamed(statement, entities) for statement in some)
        return [(head, relations.get(way, way), *rest) for head, way, *rest in renamed]

    def listed(names: Names, other: dict[str, str]) -> Names:
        labels = {other.get(name, name): label for name, label in names.labels.items()}
        distinct = dict.fromkeys(other.get(name, name) for name in names.names)
        return Names(names.kind, list(distinct), labels)

    return replace(
        offer,
        facts=statements(offer.facts),
        values=statements(offer.values),
        kinds=statements(offer.kinds),
        entities=listed(offer.entities, entities),
        relations=listed(offer.relations, relations),
        iris=frozenset(entities.get(name, name) for name in offer.iris),
    )
