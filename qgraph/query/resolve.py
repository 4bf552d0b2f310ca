"""From a formula in names to one in the ids of a graph's terms."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, count, product

import numpy as np

from qgraph.errors import QueryError
from qgraph.kg.iris import Iri, Short
from qgraph.kg.magnitudes import read_name
from qgraph.kg.terms import UNBOUND, Terms, Universe
from qgraph.kg.values import KIND, RDF, Literal
from qgraph.kg.vocabulary import Names
from qgraph.query import formula as fol
from qgraph.query.formula import Formula, Query, Term, Var
from qgraph.query.scopes import quantified, renamed
from qgraph.query.shape import extended_form
from qgraph.query.text import spell

Choices = Sequence[Var | int]
"""The ids that a constant may stand for, or a variable alone."""


@dataclass(frozen=True)
class Resolved:
    """A ``query`` whose constants are ids and whose variables are all declared and distinct.

    Its kinds are lists of their members, and ``Different`` and ``is`` ask for identity.

    Attributes:
        notes: What the user should know about how names were taken.
    """

    query: Query
    universe: Universe
    notes: tuple[str, ...]

    @property
    def form(self) -> str | None:
        """The feature, such as a count, for which the query needs joins, if it has one."""
        if form := extended_form(self.query):
            return form
        leaves = list(fol.atoms(self.query.body))
        if any(isinstance(leaf, fol.Compare) and leaf.op != "is" for leaf in leaves):
            return "a comparison"
        return "a relation that has literals" if any(map(self.is_valued, leaves)) else None

    def is_valued(self, part: Formula) -> bool:
        """Whether a literal, or a resource that is no entity, can take part in a leaf."""
        graph = self.universe.terms
        if not isinstance(part, fol.Atom | fol.Compare | fol.Different):
            return False
        if any(isinstance(t, int) and t >= graph.num_entities for t in (part.head, part.tail)):
            return True
        if not isinstance(part, fol.Atom):
            return False
        if not isinstance(part.relation, int):
            return bool(graph.valued)
        unlearned = part.relation >= graph.vocabulary.num_relations
        return unlearned or (part.relation in graph.valued and isinstance(part.tail, Var))

    def label(self, term: int | str) -> str:
        if isinstance(term, str):
            return term
        return self.universe.spell_one(term, labels=True) or "unbound"

    def relation_label(self, relation: int | str) -> str:
        if isinstance(relation, str):
            return relation
        graph = self.universe.terms
        if relation < graph.vocabulary.num_relations:
            return graph.vocabulary.relation_label(relation)
        return "type" if relation == graph.kind_relation else graph.relations.label(relation // 2)

    def spell(self, formula: Formula) -> str:
        """A formula in the same ids, as text."""
        return spell(formula, self.label, self.relation_label)


def resolve(query: Query, graph: Terms) -> Resolved:
    """Look a query's names up.

    Raises:
        QueryError: A name is unknown or ambiguous, or a variable's scope is.
    """
    query.check_size()
    head, universe = query.head, Universe(graph, query.sparql and graph.is_rdf)
    if len(set(head)) < len(head):
        raise QueryError("an answer variable is listed twice")
    if unused := [variable for variable in head if variable not in fol.free(query.body)]:
        raise QueryError(f"the answer variable ?{unused[0].name} is in no atom")

    def in_ids(formula: Formula) -> tuple[Formula, _Resolver]:
        resolver = _Resolver(formula := renamed(formula, head), universe)
        outer = {*head, *(key for key, _ in query.order)}
        return quantified(resolver.visit(formula, False), outer), resolver

    (body, resolver), solutions = in_ids(query.body), query.solutions
    if solutions is not None:
        solutions = body if solutions is query.body else in_ids(solutions)[0]
    notes = tuple(dict.fromkeys(resolver.notes))
    return Resolved(replace(query, body=body, solutions=solutions), universe, notes)


def _in_language(language: str, wanted: str, by_range: bool) -> bool:
    if not by_range:
        return language == wanted.lower()
    return bool(language) if wanted == "*" else f"{language}-".startswith(f"{wanted.lower()}-")


class _Resolver:
    def __init__(self, body: Formula, universe: Universe) -> None:
        self.graph, self.strict, self.universe = universe.terms, universe.strict, universe
        self.notes: list[str] = []
        self.fresh = (Var(f"#v{n}") for n in count(1))
        every = list(fol.walk(body))
        self.relations = {p.relation for p in every if isinstance(p, fol.Atom)}
        matching = [p for p in every if isinstance(p, fol.Atom | fol.Closure | fol.OneOf)]
        self.matched = {term for part in matching for term in fol.terms(part)}
        self.counted = {p.number for p in every if isinstance(p, fol.Count)}
        self.literals = {term for part in every for term in self.may_be_literals(part)}

    def may_be_literals(self, part: Formula) -> Iterator[Term]:
        """The terms of ``part`` itself that may stand for a literal."""
        graph = self.graph
        has_literals = graph.values.relations or graph.has_embedded_literals
        match part:
            case fol.Count() | fol.OneOf():
                yield from fol.terms(part)
            case fol.Closure() | fol.Compare("is") if has_literals:
                yield from fol.terms(part)
            case fol.Atom(name, _, tail) if has_literals:
                relation = self.relation(name)
                valued = isinstance(relation, Var) or relation in graph.valued
                if valued or graph.has_embedded_literals:
                    yield tail

    def visit(self, formula: Formula, known: bool) -> Formula:
        """``formula`` in ids. With ``known``, all its atoms are restricted to recorded facts."""
        match formula:
            case fol.Atom():
                return self.atom(formula, known)
            case fol.Different(head, tail):
                return self.compare("!=", head, tail)
            case fol.Compare(op, head, tail):
                return self.compare(op, head, tail)
            case fol.Kind(kind, term):
                return self.kind(kind, term)
            case fol.OneOf((), rows):
                return fol.OneOf((), np.zeros((min(len(rows), 1), 0), int))
            case fol.OneOf(members, rows):
                cells: list = [list(map(self.listed, members, row, strict=True)) for row in rows]
                self.universe.listed.update(*cells)
                return fol.OneOf(members, np.array(cells, np.int64).reshape(-1, len(members)))
            case fol.Language(term, wanted, by_range, truth):
                literals = (self.graph.literals | self.universe.own).items()
                ids = [i for key, i in literals if _in_language(key[2], wanted, by_range) == truth]
                return fol.OneOf((term,), np.array(ids, np.int64)[:, None])
            case fol.OtherRelation(relation, excluded):
                names = self.graph.relations
                # A full IRI that is not there is no mistake, but a short name may be misspelt.
                gone = [names.find(n) for n in excluded if names.has(n) or not isinstance(n, Iri)]
                return fol.OneOf((relation,), np.delete(self.graph.relation_terms, gone)[:, None])
            case fol.Count(variables, part, op, Var() as number):
                if op == "=" and number not in self.matched:
                    return self.count(replace(formula, part=self.visit(part, True)))
                own = next(self.fresh)
                found = self.visit(fol.Count(variables, part, "=", own, formula.grouped), True)
                return fol.Exists((own,), fol.And((found, fol.Compare(op, own, number))))
            case fol.Count(variables, part, op, float() | int() as limit):
                return self.count(fol.Count(variables, self.visit(part, known), op, float(limit)))
            case fol.Closure(_, part, head, tail):
                ends = [self.choices(end, end in self.literals) for end in (head, tail)]
                # A path of no steps hands its constant to the other end.
                self.universe.listed.update(t for t in chain(*ends) if not isinstance(t, Var))
                return self.with_ends(replace(formula, part=self.visit(part, known)), *ends)
            case fol.And(()) | fol.Or(()):
                raise QueryError("an 'and' or 'or' has no parts")
        return fol.with_parts(formula, [self.visit(part, known) for part in fol.parts(formula)])

    def count(self, formula: fol.Count) -> fol.Count:
        if unused := [v for v in formula.variables if v not in fol.free(formula.part)]:
            raise QueryError(f"the counted variable ?{unused[0].name} is in no atom of its count")
        return formula

    def relation(self, name: Term) -> Var | int:
        graph, size = self.graph, self.graph.vocabulary.num_relations
        if isinstance(name, int) and not 0 <= name < size:
            raise QueryError(f"a query has a relation id outside 0..{size - 1}")
        if not isinstance(name, str):
            return name
        own = graph.vocabulary.relations
        if name == RDF + "type" and not own.has(name) and KIND in graph.values.roles:
            return graph.kind_relation
        return 2 * self.find(own if own.has(name) else graph.relations, name)

    def find(self, names: Names, name: str) -> int:
        if note := names.ambiguity(name):
            self.notes.append(note[0].upper() + note[1:] + ".")
        return names.find(name)

    def atom(self, atom: fol.Atom, known: bool) -> Formula:
        relation, graph = self.relation(atom.relation), self.graph
        if relation == graph.kind_relation and isinstance(atom.tail, str):
            return self.kind(atom.tail, atom.head)
        valued = relation in graph.valued or (isinstance(relation, Var) and bool(graph.valued))
        embedded = isinstance(relation, Var) or relation < graph.vocabulary.num_relations
        literal = atom.tail in self.literals and (valued or self.strict)
        head, tail = self.choices(atom.head), self.choices(atom.tail, literal, embedded)
        recorded = atom.known or known or not embedded
        return self.with_ends(fol.Atom(relation, 0, 0, recorded), head, tail)

    def with_ends(self, formula: fol.Atom | fol.Closure, *ends: Choices) -> Formula:
        """A constant that stands for several terms becomes a variable over those."""
        lists, chosen = [], list[Term]()
        for end in ends:
            chosen.append(end[0] if len(end) == 1 else next(self.fresh))
            if len(end) > 1:
                lists.append(fol.OneOf((chosen[-1],), np.array(end)[:, None]))
        return fol.join(fol.And, [replace(formula, head=chosen[0], tail=chosen[1]), *lists])

    def choices(self, name: Term, literal: bool = False, entity: bool = True) -> Choices:
        """What a term may stand for, in a place that allows a ``literal`` or an ``entity``."""
        graph = self.graph
        if not isinstance(name, str):
            if not isinstance(name, Var) and not 0 <= name < graph.num_entities:
                raise QueryError(f"a query has an entity id outside 0..{graph.num_entities - 1}")
            return [name]
        if self.strict and isinstance(name, Literal):
            untyped = not graph.values.relations and not graph.has_embedded_literals
            if (literal or not name.is_plain) and not (untyped and name in graph.resources.ids):
                return [self.universe.literal(name)]
            found = self.resource(str(name))
            if name not in graph.resources.ids or not untyped:
                note = f"No literal can stand where {name!r} does, so it was taken for a label."
                self.notes.append(note)
            return [found]
        if not literal or self.strict or isinstance(name, Iri):
            return [self.resource(name)]
        texts = list(graph.by_text.get(name, ()))
        if entity and graph.resources.has(name):
            try:
                texts.append(self.resource(name))
            except QueryError:
                if not texts:  # An ambiguous label is no mistake if it is a literal's text too.
                    raise
        if not texts:
            self.notes.append(f"No entity or value is spelt {name!r}.")
        return sorted(set(texts)) or [self.universe.literal(Literal(name))]

    def resource(self, name: str) -> int:
        graph, entities = self.graph, self.graph.vocabulary.entities
        if entities.has(name):
            return self.find(entities, name)
        if graph.is_rdf and not graph.resources.has(name) and graph.relations.has(name):
            return int(graph.relation_terms[graph.relations.find(name)])
        return graph.resources.find(name)

    def listed(self, variable: Term, cell: str | int | None) -> Var | int:
        """The id for a table's cell: a name, nothing, or a number that only tells rows apart."""
        if not isinstance(cell, str):
            return UNBOUND if cell is None else cell
        if variable in self.relations:
            return self.operand(cell, variable)[0]
        if isinstance(cell, Literal) and not self.graph.resources.has(str(cell)):
            return self.universe.literal(cell)
        return self.choices(cell, literal=True)[0]

    def kind(self, name: str, term: Term) -> fol.OneOf:
        graph = self.graph
        if "kinds" not in graph.cache:
            ids = np.unique(graph.memberships[:, 1])
            labels = dict(zip(graph.names[ids], graph.labels[ids], strict=True))
            graph.cache["kinds"] = Names("kind", list(labels), labels), ids
        kinds, ids = graph.cache["kinds"]
        if not kinds.has(name) and graph.relations.has(name):
            raise QueryError(f"{name!r} is a relation, so it takes two arguments")
        if not len(kinds):
            raise QueryError(
                f"unknown kind {name!r}: the graph has none. Kinds come from rdf:type, or from a "
                "labels file's kind, type, category, class or :LABEL column"
            )
        found = kinds.find(name)
        namesakes = ids[graph.names[ids] == kinds.names[found]]
        members = graph.memberships[np.isin(graph.memberships[:, 1], namesakes), 0]
        return fol.OneOf((self.choices(term)[0],), np.unique(members)[:, None], kinds.label(found))

    def compare(self, op: str, head: Term, tail: Term) -> Formula:
        if op not in ("=", "!=", "is", "is not"):
            return fol.Compare(op, self.value(head), self.value(tail))
        equal, found = op in ("=", "is"), list[Formula]()
        for sides in product(self.operand(head, tail), self.operand(tail, head)):
            if op in ("=", "!=") and self.by_value(*sides):
                found.append(fol.Compare(op, *sides))
            else:
                found.append(fol.Compare("is", *sides) if equal else fol.Different(*sides))
        return fol.join(fol.Or if equal else fol.And, found)

    def by_value(self, *sides: Term) -> bool:
        """Whether a literal may be one of two ``sides``, and the other may have a value too."""
        graph = self.graph
        first_literal = 0 if graph.has_embedded_literals else graph.num_entities

        def literal(side: Term) -> bool:
            if isinstance(side, int) and side >= first_literal:
                return isinstance(self.universe.spell_one(side), Literal)
            return isinstance(side, Var) and (side in self.literals or "#" in side.name)

        others = (side for side in sides if not isinstance(side, Var) and not literal(side))
        return any(map(literal, sides)) and all(read_name(graph.names.item(int(s))) for s in others)

    def operand(self, term: Term, other: Term) -> Choices:
        """What ``term`` may stand for where it is tested for equality with ``other``."""
        if not isinstance(term, str):
            return self.choices(term)
        graph, variable = self.graph, isinstance(other, Var)
        typed = self.strict and isinstance(term, Literal)
        relation = variable and other in self.relations and not typed
        if relation and (graph.relations.has(term) or not graph.is_rdf):
            return [int(graph.relation_terms[graph.relations.find(term)])]
        if not isinstance(term, Iri | Short):
            unnamed = not graph.vocabulary.entities.has(term)
            if (variable and other in self.counted) or (unnamed and (typed or read_name(term))):
                return [self.value(term)]
        literals = bool(graph.valued or graph.has_embedded_literals)
        return self.choices(term, literals and (other in self.literals or not variable))

    def value(self, term: Term) -> Var | int:
        """The id or the variable for one side of ``<`` or the like."""
        if not isinstance(term, str) or isinstance(term, Iri | Short):
            return self.choices(term)[0]
        if not (self.strict or read_name(term) or self.graph.values.relations):
            raise QueryError(
                f"{term!r} cannot be compared: it is neither a number nor a date such as 2001-09-30"
            )
        return self.universe.literal(term if isinstance(term, Literal) else Literal(term))
