"""One range of ids for everything that a variable can stand for, and the statements about them."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from decimal import Decimal
from functools import cached_property
from typing import Any

import numpy as np
import torch

from qgraph.kg import magnitudes
from qgraph.kg.edges import EdgeLookup
from qgraph.kg.graph import KnowledgeGraph
from qgraph.kg.index import FactIndex
from qgraph.kg.iris import ABSOLUTE, local_name
from qgraph.kg.magnitudes import Magnitude, Parsed, ValueSpace, read_name, to_single
from qgraph.kg.values import EMBEDDED, INTEGER, KIND, RDF, RDFS_LABEL, Literal, Values, best_labels
from qgraph.kg.vocabulary import Names

UNBOUND = -1
"""The term of a variable that has none."""

COUNTED = 2**31
"""The term of the result ``n`` of a count is ``COUNTED + n``."""

_TYPES = (RDF + "type", "rdf:type", "a", "type")
LiteralKey = tuple[str, str, str]
_LongNumbers = dict[float, dict[int, Decimal]]


class Terms:
    """Entities keep their ids. Then come other resources, kinds, literals, and relations.

    Relations keep their ids too, and those that have only literals follow. The last holds kinds.

    Args:
        graph: Its training and validation facts count as recorded.
        facts: An index of those.
    """

    def __init__(self, graph: KnowledgeGraph, facts: FactIndex) -> None:
        self.graph, self.vocabulary, self.values = graph, graph.vocabulary, graph.values
        self.facts, self.num_entities = facts.to(torch.device("cpu")), facts.num_entities
        self._scales: dict[bool, _Scale] = {}
        self.cache: dict[str, Any] = {}  # Others keep here what they derive from the terms.

    @cached_property
    def relations(self) -> Names:
        """The relations, with those that have only literals. The k-th has the id ``2k``."""
        return self._extended(self.vocabulary.relations, self._unlearned)

    @cached_property
    def valued(self) -> frozenset[int]:
        """The relations that have literals."""
        own = self.vocabulary.relations.ids
        both = [own[name] for name in self.values.relations if name in own]
        return frozenset(2 * k for k in (*both, *range(len(own), len(own) + len(self._unlearned))))

    @cached_property
    def _unlearned(self) -> list[str]:
        return [name for name in self.values.relations if name not in self.vocabulary.relations.ids]

    @cached_property
    def plain(self) -> Terms:
        """These terms without values and kinds, which take time to unpack."""
        return Terms(replace(self.graph, values=Values()), self.facts) if self.values else self

    @cached_property
    def is_rdf(self) -> bool:
        return bool(set(self.values.roles) - {KIND}) or self.vocabulary.entities.is_rdf

    @cached_property
    def has_embedded_literals(self) -> bool:
        """Whether some entities stand for literals."""
        return EMBEDDED in self.values.roles

    @cached_property
    def has_labels(self) -> bool:
        """Whether any term is shown as something other than its name."""
        return bool(self.resources.labels or self.relations.labels)

    @cached_property
    def _rows(self) -> list[tuple[str, str, str, str, str]]:
        return self.values.rows()

    def _extended(self, names: Names, more: list[str]) -> Names:
        if not more:
            return names
        labels = {name: local_name(name) for name in more if ABSOLUTE.match(name)} | self._labels
        return Names(names.kind, names.names + more, labels | names.labels)

    @cached_property
    def _labels(self) -> dict[str, str]:
        return best_labels(self.values.rows(RDFS_LABEL))

    @cached_property
    def resources(self) -> Names:
        """The entities, and then the subjects that have literals and no fact."""
        entities = self.vocabulary.entities
        heads = {row[0] for row in self._rows if row[1] not in (KIND, EMBEDDED)}
        return self._extended(entities, sorted(heads.difference(entities.ids)))

    @cached_property
    def kinds(self) -> Names:
        """The kinds that a labels file gave. Their ids follow the resources'."""
        found = sorted({row[2] for row in self._rows if row[1] == KIND})
        return Names("kind", found, {kind: local_name(kind) for kind in found})

    @cached_property
    def literals(self) -> dict[LiteralKey, int]:
        """The id of each text, datatype and language."""
        ids, first = self.vocabulary.entities.ids, len(self.resources) + len(self.kinds)
        embedded = {r[0]: r[2:] for r in self._rows if r[1] == EMBEDDED and r[0] in ids}
        found = {literal: ids[name] for name, literal in embedded.items()}
        others = {row[2:] for row in self._rows if row[1] not in (KIND, EMBEDDED)}.difference(found)
        return found | dict(zip(sorted(others), range(first, first + len(others)), strict=True))

    @cached_property
    def by_text(self) -> dict[str, list[int]]:
        """The literals with each text."""
        found = defaultdict(list)
        for (text, _, _), term in self.literals.items():
            found[text].append(term)
        return dict(found)

    @cached_property
    def _listed(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """:attr:`names`, :attr:`labels` and :attr:`relation_terms`."""
        names: list[str] = self.resources.names + self.kinds.names
        labels = [self.resources.labels.get(name, name) for name in names]
        for key, term in self.literals.items():
            names[term : term + 1] = [Literal(*key)]
            labels[term : term + 1] = [key[0]]
        terms = []
        for k, name in enumerate(self.relations.names):
            if self.is_rdf and name in self.resources.ids:
                terms.append(self.resources.ids[name])
            else:
                terms.append(len(names))
                names.append(name)
                labels.append(self.relations.label(k))
        return objects(names), objects(labels), np.array(terms, np.int64)

    @property
    def names(self) -> np.ndarray:
        """``[terms]`` strings. That of a literal is a :class:`Literal`."""
        return self._listed[0]

    @property
    def labels(self) -> np.ndarray:
        """``[terms]`` strings."""
        return self._listed[1]

    @property
    def relation_terms(self) -> np.ndarray:
        """``[relations]``: each as a term. In RDF, that may be an entity."""
        return self._listed[2]

    @property
    def kind_relation(self) -> int:
        return self.vocabulary.num_relations + 2 * len(self._unlearned)

    @cached_property
    def index(self) -> FactIndex:
        """The facts, the values and the kinds, in both directions."""
        if not self.values:
            return self.facts
        heads, relations, first = self.resources.ids, self.relations.ids, len(self.resources)
        rows = [
            (heads[row[0]], self.kind_relation, first + self.kinds.ids[row[2]])
            if row[1] == KIND
            else (heads[row[0]], 2 * relations[row[1]], self.literals[row[2:]])
            for row in self._rows
            if row[1] != EMBEDDED and row[0] in heads
        ]
        more = torch.from_numpy(np.array(rows, np.int64).reshape(-1, 3))
        statements = torch.cat([self.graph.facts("valid").cpu(), more])
        if (more[:, 2] < self.num_entities).any():  # An embedded literal may also be in a fact.
            statements = statements.unique(dim=0)
        return FactIndex(statements, len(self.names), self.kind_relation + 2)

    @cached_property
    def edges(self) -> EdgeLookup:
        return EdgeLookup(self.index)

    @cached_property
    def nodes(self) -> np.ndarray:
        """``[n]``: the resources and the literals, each of which a path of no steps can join."""
        first = len(self.resources)
        literals = [term for term in self.literals.values() if term >= first]
        return np.append(np.arange(first), np.array(literals, np.int64))

    @cached_property
    def memberships(self) -> np.ndarray:
        """``[n, 2]``: each term with each of its kinds, by ``rdf:type`` or from a labels file."""
        ids, edges = self.relations.ids, self.edges
        relations = [2 * ids[name] for name in _TYPES if name in ids]
        relations += [self.kind_relation] * bool(len(self.kinds))
        spans = [slice(0), *map(edges.of, relations)]
        return np.concatenate([np.stack([edges.heads[s], edges.tails[s]], 1) for s in spans])

    def scale(self, strict: bool) -> _Scale:
        if strict not in self._scales:
            self._scales[strict] = _Scale(self, strict)
        return self._scales[strict]


def objects(items: Sequence[Any]) -> np.ndarray:
    """``[n]`` Python objects, each as it is."""
    return np.fromiter(items, object, len(items))


class _Scale:
    """The values of a graph's terms.

    Attributes:
        table: ``[terms, 4]``, the family, key, rest and precision of each.
        named: ``[terms]``, as in a :class:`Magnitude`.
        long: By key, the terms whose numbers have more digits than that holds.
    """

    def __init__(self, terms: Terms, strict: bool) -> None:
        self.strict, self.table = strict, np.zeros((len(terms.names), 4), order="F")
        self.texts = sorted(terms.by_text)
        self.languages = sorted({language for _, _, language in terms.literals})
        self.long: _LongNumbers = {}
        self.named = np.zeros(len(self.table), bool)
        names = enumerate(terms.vocabulary.entities.names)
        numeric = ((term, read_name(name)) for term, name in names if name[:1] in "0123456789+-.")
        readings = {term: found for term, found in numeric if found}
        self.named[list(readings)] = True
        self.named[list(terms.literals.values())] = False
        readings |= {term: self.read(*key) for key, term in terms.literals.items()}
        self.long = self.enter(self.table, readings)

    def read(self, text: str, datatype: str, language: str) -> Parsed:
        found = magnitudes.read_literal(text, datatype, self.strict)
        if found.family != ValueSpace.TEXT:
            return found
        tagged = ValueSpace.TAGGED + _rank(self.languages, language)
        family = tagged if language and self.strict else ValueSpace.TEXT
        return Parsed(family, _rank(self.texts, text))

    def enter(self, table: np.ndarray, readings: dict[int, Parsed]) -> _LongNumbers:
        """Write the ``readings`` of some terms to ``table``, and give the long numbers by key.

        Those of the graph's long numbers that share a key with one are ranked again among them.
        """
        long: _LongNumbers = {}
        for column, fields in zip(table.T, zip(*readings.values(), strict=True), strict=False):
            column[list(readings)] = fields
        for term, found in readings.items():
            if found.digits is not None:
                if found.key not in long:
                    long[found.key] = dict(self.long.get(found.key, {}))
                long[found.key][term] = found.digits
        for key, numbers in long.items():
            table[list(numbers), 2] = magnitudes.rests(key, numbers.values())
        return long


def _rank(ordered: list[str], text: str) -> int:
    """Odd for a member of ``ordered``, and even for what lies between two of them."""
    place = bisect_left(ordered, text)
    return 2 * place + (ordered[place : place + 1] == [text])


class Universe:
    """The terms of one query: the graph's, then the query's own literals.

    Args:
        strict: Whether literals compare by their datatypes alone, as in SPARQL.

    Attributes:
        listed: Those of the query's literals that a variable may stand for.
    """

    def __init__(self, terms: Terms, strict: bool) -> None:
        self.terms, self.strict = terms, strict
        self.own: dict[LiteralKey, int] = {}
        self.listed: set[int] = set()

    def literal(self, literal: Literal) -> int:
        """The id of a literal, which the graph need not have."""
        key = str(literal), literal.datatype, literal.language
        if key in self.terms.literals:
            return self.terms.literals[key]
        vars(self).pop("_table", None)
        return self.own.setdefault(key, len(self.terms.names) + len(self.own))

    @cached_property
    def _table(self) -> tuple[np.ndarray, np.ndarray]:
        """The scale with the query's literals, and a last row for what has no place in it."""
        scale, readings = self.terms.scale(self.strict), dict[int, Parsed]()
        texts, languages = (sorted(key[field] for key in self.own) for field in (0, 2))
        for (text, datatype, language), term in self.own.items():
            found = scale.read(text, datatype, language)
            # Several of the query's texts or languages may lie between the same two of the graph's.
            if found.family >= ValueSpace.TEXT and not found.key % 2:
                found = found._replace(rest=bisect_left(texts, text) / len(texts))
            if found.family >= ValueSpace.TAGGED and language not in scale.languages:
                share = bisect_left(languages, language) / len(languages)
                found = found._replace(family=found.family + share)
            readings[term] = found
        more = len(self.own) + 1
        table = np.zeros((len(scale.table) + more, 4), order="F")  # Comparisons scan its columns.
        table[:-more] = scale.table
        scale.enter(table, readings)
        return table, np.append(scale.named, np.zeros(more, bool))

    def magnitudes(self, ids: np.ndarray | None = None) -> Magnitude:
        """The sort keys of ``ids`` ``[n]``, or by default of all terms but results of counts."""
        table, named = self._table
        if ids is None:
            family, key, rest, precision = table[:-1].T
            ids = np.arange(len(key))
            return Magnitude(ids, family, key, rest, precision, to_single(key), named[:-1])
        counted = ids >= COUNTED
        at = np.where(counted, UNBOUND, ids)
        family, key, rest, precision = table.T.take(at, 1)
        family[counted], key[counted] = ValueSpace.NUMBER, ids[counted] - COUNTED
        return Magnitude(ids, family, key, rest, precision, to_single(key), named[at])

    def spell_one(self, term: int, labels: bool = False) -> Any:
        """:meth:`spell` for one term. For an entity, no table of all terms has to be made."""
        entities = self.terms.vocabulary.entities
        if not 0 <= term < len(entities) or self.terms.has_embedded_literals:
            return self.spell(np.array([term]), labels)[0]
        return entities.label(term) if labels else entities.names[term]

    def spell(self, ids: np.ndarray, labels: bool = False) -> np.ndarray:
        """``[n]`` names or labels for ``ids`` ``[n]``, with None for ``UNBOUND``."""
        listed = self.terms.labels if labels else self.terms.names
        found = listed.take(ids, mode="clip")
        if (odd := (ids < 0) | (ids >= len(listed))).any():
            distinct, place = np.unique(ids[odd], return_inverse=True)
            own = {UNBOUND: None} | {term: Literal(*key) for key, term in self.own.items()}
            spelt = [own.get(i, Literal(str(i - COUNTED), INTEGER)) for i in distinct.tolist()]
            found[odd] = objects(spelt)[place]
        return found

    def ranks(self, ids: np.ndarray) -> np.ndarray:
        """``[n]``: the places of ``ids`` ``[n]`` in the order of SPARQL's ``ORDER BY``."""
        distinct, place = np.unique(ids, return_inverse=True)
        _, family, key, rest, *_ = self.magnitudes(distinct)
        texts = np.where(family > 0, "", self.spell(distinct))
        texts = objects([text and f"{not text.startswith('_:'):d}{text}" or "" for text in texts])
        # Unbound terms come first, then resources, then literals. Equal values share a place.
        family = np.where(family < 0, np.inf, np.minimum(family, ValueSpace.TEXT))
        keys = np.stack([family, key, rest, np.unique(texts, return_inverse=True)[1]], 1)
        return np.unique(keys, axis=0, return_inverse=True)[1].reshape(-1)[place]
