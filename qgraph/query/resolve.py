"""From a formula in names to one in the ids of a graph's terms."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import count

import numpy as np

from qgraph.errors import QueryError
from qgraph.kg.iris import Iri, Short
from qgraph.kg.magnitudes import read_name
from qgraph.kg.terms import UNBOUND, Terms, Universe
from qgraph.kg.values import KIND, RDF, Literal
from qgraph.kg.vocabulary import Names
from qgraph.query.formula import (
    FALSE,
    TRUE,
    And,
    Atom,
    Closure,
    Compare,
    Count,
    Different,
    Exists,
    Formula,
    Kind,
    Language,
    OneOf,
    Or,
    OtherRelation,
    Query,
    Term,
    Var,
    atoms,
    free,
    join,
    parts,
    terms,
    walk,
    with_parts,
)
from qgraph.query.scopes import quantified, renamed
from qgraph.query.shape import extended_form
from qgraph.query.text import spell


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
        compares = (p for p in walk(self.query.body) if isinstance(p, Compare) and p.op != "is")
        found = extended_form(self.query) or next(("a comparison" for _ in compares), None)
        valued = any(map(self.is_valued, atoms(self.query.body)))
        return found or ("a relation that has literals" if valued else None)

    def is_valued(self, part: Formula) -> bool:
        """Whether a literal, or a resource that is no entity, can take part in a leaf."""
        graph = self.universe.terms
        if not isinstance(part, Atom | Compare | Different):
            return False
        if any(isinstance(t, int) and t >= graph.num_entities for t in (part.head, part.tail)):
            return True
        if not isinstance(part, Atom):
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
    if unused := [variable for variable in head if variable not in free(query.body)]:
        raise QueryError(f"the answer variable ?{unused[0].name} is in no atom")

    def in_ids(formula: Formula) -> tuple[Formula, _Resolver]:
        resolver = _Resolver(formula := renamed(formula, head), universe)
        outer = {*head, *(key for key, _ in query.order)}
        return quantified(resolver.visit(formula, False), outer), resolver

    (body, resolver), solutions = in_ids(query.body), query.solutions
    if solutions is not None:
        solutions = body if solutions is query.body else in_ids(solutions)[0]
    notes = tuple(dict.fromkeys(resolver.notes))
    query = replace(query, body=body, solutions=solutions)
    return Resolved(query, universe, notes)


def _matches_language(language: str, wanted: str, by_range: bool) -> bool:
    if not by_range:
        return language == wanted.lower()
    return bool(language) if wanted == "*" else f"{language}-".startswith(f"{wanted.lower()}-")


class _Resolver:
    def __init__(self, body: Formula, universe: Universe) -> None:
        self.graph, self.strict, self.universe = universe.terms, universe.strict, universe
        self.notes: list[str] = []
        self.fresh = (Var(f"#v{n}") for n in count(1))
        every = list(walk(body))
        self.relations = {p.relation for p in every if isinstance(p, Atom)}
        self.matched = {t for p in every if isinstance(p, Atom | Closure | OneOf) for t in terms(p)}
        self.counted = {p.number for p in every if isinstance(p, Count)}
        self.literals = {term for part in every for term in self.may_be_literals(part)}

    def may_be_literals(self, part: Formula) -> Iterator[Term]:
        if isinstance(part, Count):
            yield part.number  # type: ignore[misc]
        elif not self.graph.values.relations and not self.graph.has_embedded_literals:
            if isinstance(part, OneOf):
                yield from part.terms
        elif isinstance(part, Atom):
            relation = self.relation(part.relation)
            valued = isinstance(relation, Var) or relation in self.graph.valued
            if valued or self.graph.has_embedded_literals:
                yield part.tail
        elif isinstance(part, Closure | OneOf) or (isinstance(part, Compare) and part.op == "is"):
            yield from terms(part)

    def visit(self, formula: Formula, known: bool) -> Formula:
        """``formula`` in ids. With ``known``, all its atoms are restricted to recorded facts."""
        match formula:
            case Atom():
                return self.atom(formula, known)
            case Different(head, tail):
                return self.compare("!=", head, tail)
            case Compare(op, head, tail):
                return self.compare(op, head, tail)
            case Kind(kind, term):
                return self.kind(kind, term)
            case OneOf((), rows):
                return replace(
                    TRUE if len(rows) else FALSE, rows=np.zeros((min(len(rows), 1), 0), int)
                )
            case OneOf(members, rows):
                cells = [list(map(self.listed, members, row, strict=True)) for row in rows]
                self.universe.listed.update(*cells)
                return OneOf(members, np.array(cells, np.int64).reshape(-1, len(members)))
            case Language(term, wanted, by_range, truth):
                literals = (self.graph.literals | self.universe.own).items()
                ids = [
                    i for key, i in literals if _matches_language(key[2], wanted, by_range) == truth
                ]
                return OneOf((term,), np.array(ids, np.int64)[:, None])
            case OtherRelation(relation, excluded):
                names = self.graph.relations
                gone = [names.find(name) for name in excluded if self.strictly_has(names, name)]
                return OneOf((relation,), np.delete(self.graph.relation_terms, gone)[:, None])
            case Count(variables, part, op, Var() as number):
                if op == "=" and number not in self.matched:
                    return self.count(replace(formula, part=self.visit(part, True)))
                own = next(self.fresh)
                found = self.visit(Count(variables, part, "=", own, formula.grouped), True)
                return Exists((own,), And((found, Compare(op, own, number))))
            case Count(variables, part, op, float() | int() as limit):
                return self.count(Count(variables, self.visit(part, known), op, float(limit)))
            case Closure(_, part, head, tail):
                ends = [self.choices(end, end in self.literals) for end in (head, tail)]
                for end in ends:  # A path of no steps hands its constant to the other end.
                    self.universe.listed.update(() if isinstance(end, Var) else end)
                return self.with_ends(replace(formula, part=self.visit(part, known)), *ends)
            case And(()) | Or(()):
                raise QueryError("an 'and' or 'or' has no parts")
        return with_parts(formula, [self.visit(part, known) for part in parts(formula)])

    def strictly_has(self, names: Names, name: str) -> bool:
        """A full IRI that is not there is no mistake here, but a short name may be misspelt."""
        return names.has(name) or not isinstance(name, Iri)

    def count(self, formula: Count) -> Count:
        if unused := [v for v in formula.variables if v not in free(formula.part)]:
            raise QueryError(f"the counted variable ?{unused[0].name} is in no atom of its count")
        return formula

    def relation(self, name: Term) -> Var | int:
        graph = self.graph
        if not isinstance(name, str):
            if isinstance(name, int) and not 0 <= name < graph.vocabulary.num_relations:
                raise QueryError(
                    f"a query has a relation id outside 0..{graph.vocabulary.num_relations - 1}"
                )
            return name
        own = graph.vocabulary.relations
        if name == RDF + "type" and not own.has(name) and KIND in graph.values.roles:
            return graph.kind_relation
        return 2 * self.find(own if own.has(name) else graph.relations, name)

    def find(self, names: Names, name: str) -> int:
        if note := names.ambiguity(name):
            self.notes.append(note[0].upper() + note[1:] + ".")
        return names.find(name)

    def atom(self, atom: Atom, known: bool) -> Formula:
        relation, graph = self.relation(atom.relation), self.graph
        if relation == graph.kind_relation and isinstance(atom.tail, str):
            return self.kind(atom.tail, atom.head)
        valued = relation in graph.valued or (isinstance(relation, Var) and bool(graph.valued))
        embedded = isinstance(relation, Var) or relation < graph.vocabulary.num_relations
        head = self.choices(atom.head, False)
        tail = self.choices(
            atom.tail, atom.tail in self.literals and (valued or self.strict), embedded
        )
        return self.with_ends(Atom(relation, 0, 0, atom.known or known or not embedded), head, tail)

    def with_ends(self, formula: Atom | Closure, *ends: Var | list[int]) -> Formula:
        """A constant that stands for several terms becomes a variable over those."""
        lists, chosen = [], list[Term]()
        for end in ends:
            if isinstance(end, Var) or len(end) == 1:
                chosen.append(end if isinstance(end, Var) else end[0])
            else:
                chosen.append(next(self.fresh))
                lists.append(OneOf((chosen[-1],), np.array(end)[:, None]))
        return join(And, [replace(formula, head=chosen[0], tail=chosen[1]), *lists])

    def choices(self, term: Term, literal: bool, entity: bool = True) -> Var | list[int]:
        """What a constant may stand for where there may be a ``literal`` or an ``entity``."""
        return term if isinstance(term, Var) else self.constant(term, literal, entity)

    def constant(self, name: str | int, literal: bool, entity: bool) -> list[int]:
        graph = self.graph
        if not isinstance(name, str):
            if not 0 <= name < graph.num_entities:
                raise QueryError(f"a query has an entity id outside 0..{graph.num_entities - 1}")
            return [name]
        if self.strict and isinstance(name, Literal):
            untyped = not graph.values.relations and not graph.has_embedded_literals
            if (literal or not name.is_plain) and not (untyped and name in graph.resources.ids):
                return [self.universe.literal(name)]
            found = self.resource(str(name))
            if name not in graph.resources.ids or not untyped:
                self.notes.append(
                    f"No literal can stand where {name!r} does, so it was taken for a label."
                )
            return [found]
        if not literal or self.strict or isinstance(name, Iri):
            return [self.resource(name)]
        texts = list(graph.by_text.get(name, ()))
        if entity and graph.resources.has(name):
            with suppress(*[QueryError] * bool(texts)):  # a label is often some literal's text too
                texts.append(self.resource(name))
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

    def listed(self, variable: Term, cell: str | int | None) -> int:
        """A cell of a table: a name, nothing, or a number that only tells rows apart."""
        if not isinstance(cell, str):
            return UNBOUND if cell is None else cell
        if variable in self.relations:
            return self.operand(cell, variable)[0]
        if isinstance(cell, Literal) and not self.graph.resources.has(str(cell)):
            return self.universe.literal(cell)
        return self.constant(cell, True, True)[0]

    def kind(self, name: str, term: Term) -> OneOf:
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
        members = graph.memberships[
            np.isin(graph.memberships[:, 1], ids[graph.names[ids] == kinds.names[found]])
        ]
        member = term if isinstance(term, Var) else self.constant(term, False, True)[0]
        return OneOf((member,), np.unique(members[:, :1])[:, None], kinds.label(found))

    def compare(self, op: str, head: Term, tail: Term) -> Formula:
        if op not in ("=", "!=", "is", "is not"):
            return Compare(op, self.value(head), self.value(tail))
        equal, found = op in ("=", "is"), list[Formula]()
        for first in self.operand(head, tail):
            for second in self.operand(tail, head):
                if op in ("=", "!=") and self.by_value(first, second):
                    found.append(Compare(op, first, second))
                else:
                    found.append(
                        Compare("is", first, second) if equal else Different(first, second)
                    )
        return join(Or if equal else And, found)

    def by_value(self, *sides: Term) -> bool:
        """Whether a literal may be one of two ``sides``, and the other may have a value too."""
        graph = self.graph

        def literal(side: Term) -> bool:
            if isinstance(side, int) and (
                graph.has_embedded_literals or side >= graph.num_entities
            ):
                return isinstance(self.universe.spell_one(side), Literal)
            return isinstance(side, Var) and (side in self.literals or "#" in side.name)

        def valued(side: Term) -> bool:
            return (
                isinstance(side, Var)
                or literal(side)
                or bool(read_name(graph.names.item(int(side))))
            )

        return any(map(literal, sides)) and all(map(valued, sides))

    def operand(self, term: Term, other: Term) -> list:
        """What ``term`` may stand for where it is tested for equality with ``other``."""
        if isinstance(term, Var):
            return [term]
        graph, variable = self.graph, isinstance(other, Var)
        if isinstance(term, int):
            return self.constant(term, False, True)
        typed = self.strict and isinstance(term, Literal)
        relation = variable and other in self.relations and not typed
        if relation and (graph.relations.has(term) or not graph.is_rdf):
            return [int(graph.relation_terms[graph.relations.find(term)])]
        if not isinstance(term, Iri | Short):
            unnamed = not graph.vocabulary.entities.has(term)
            if (variable and other in self.counted) or (unnamed and (typed or read_name(term))):
                return [self.value(term)]
        literals = bool(graph.valued or graph.has_embedded_literals)
        return self.constant(term, literals and (other in self.literals or not variable), True)

    def value(self, term: Term) -> Term:
        """One side of ``<`` or the like."""
        if not isinstance(term, str) or isinstance(term, Iri | Short):
            return term if isinstance(term, Var) else self.constant(term, False, True)[0]
        if not (self.strict or read_name(term) or self.graph.values.relations):
            raise QueryError(
                f"{term!r} cannot be compared: it is neither a number nor a date such as 2001-09-30"
            )
        return self.universe.literal(term if isinstance(term, Literal) else Literal(term))
