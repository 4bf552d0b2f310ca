"""A query as its shape and the ids that fill it. Queries of one shape share one plan."""

import re
from dataclasses import dataclass, field, replace
from enum import IntEnum
from functools import cached_property
from typing import NamedTuple

from qgraph.errors import QueryError
from qgraph.kg.vocabulary import Vocabulary
from qgraph.query import formula as fol
from qgraph.query.formula import MAX_LENGTH, Formula, Query, Term, Var
from qgraph.query.scopes import scoped
from qgraph.query.text import parse_text

ANSWER = 0
"""The answer variable is node 0 of its query."""


class NodeKind(IntEnum):
    ANCHOR = 0
    VARIABLE = 1
    ANSWER = 2


class EdgeKind(IntEnum):
    ATOM = 0
    KNOWN = 1
    DIFFERENT = 2


class Op(IntEnum):
    AND = 0
    OR = 1
    NOT = 2


class Part(NamedTuple):
    """A sub-formula: a single ``edge``, or an operator ``op`` over ``parts``.

    ``variables`` are its free variables, and ``bound`` those that a NOT binds beneath itself.
    """

    op: Op | None
    variables: frozenset[int]
    edge: int = -1
    parts: tuple[Part, ...] = ()
    bound: frozenset[int] = frozenset()

    def edges(self) -> list[int]:
        return [self.edge] if self.op is None else [e for p in self.parts for e in p.edges()]


@dataclass(frozen=True)
class Shape:
    """Everything about a query but its entities and relations.

    Each field has one entry for each node, edge or operator. Operator 0 is the root, an AND. A
    NOT negates the conjunction of its children. ``node_scope`` is the operator that binds a
    variable, the root or a NOT: ∃ commutes with the others. Each mention of an entity is a node.
    """

    node_kind: tuple[int, ...]
    node_scope: tuple[int, ...]
    head: tuple[int, ...]
    tail: tuple[int, ...]
    edge_kind: tuple[int, ...]
    edge_op: tuple[int, ...]
    op_kind: tuple[int, ...]
    op_parent: tuple[int, ...]

    @cached_property
    def variables(self) -> frozenset[int]:
        """The nodes that are not entities, the answer included."""
        return frozenset(n for n, kind in enumerate(self.node_kind) if kind != NodeKind.ANCHOR)

    @cached_property
    def root(self) -> Part:
        """The operator tree. Its ``bound`` holds the variables in the query's own scope."""
        return self._part(0)

    def _part(self, op: int) -> Part:
        parts = [self._part(child) for child, parent in enumerate(self.op_parent) if parent == op]
        for edge, parent in enumerate(self.edge_op):
            if parent == op:
                parts.append(Part(None, self.variables & {self.head[edge], self.tail[edge]}, edge))
        parts.sort(key=lambda part: part.edges()[0])
        bound = frozenset(n for n in self.variables - {ANSWER} if self.node_scope[n] == op)
        free = frozenset().union(*(part.variables for part in parts)) - bound
        return Part(Op(self.op_kind[op]), free, parts=tuple(parts), bound=bound)


@dataclass(frozen=True)
class Encoded:
    """One query: an entity for each node and a relation for each edge, or -1 where none applies.

    ``names`` holds the variables' names by node.
    """

    shape: Shape
    entities: tuple[int, ...]
    relations: tuple[int, ...]
    names: dict[int, str] = field(default_factory=dict, compare=False)

    def name(self, node: int) -> str:
        """A variable's name, with its question mark."""
        if node in self.names:
            return f"?{self.names[node]}"
        return f"?y{sorted(self.shape.variables).index(node)}" if node else "?x"


def parse(text: str) -> Query:
    """Parse the text syntax, or SPARQL if the text starts as SPARQL does."""
    if len(text) > MAX_LENGTH:
        raise QueryError(f"a query may have at most {MAX_LENGTH:,} characters")
    if _SPARQL.match(text):
        from qgraph.query.sparql import parse_sparql

        return parse_sparql(text)
    return parse_text(text)


_SPARQL = re.compile(  # Atoms such as base(a, b) and based_in(a, b) must not match.
    r"\s*(#|SELECT\s*\([^{]*\{|(SELECT|PREFIX|BASE|ASK|CONSTRUCT|DESCRIBE)(?![\w-]|\s*[+*]?\s*\())",
    re.IGNORECASE,
)
_IDENTITIES = {"=": True, "is": True, "!=": False, "is not": False}
_FORMS = {
    fol.Compare: "a comparison",
    fol.Kind: "a kind",
    fol.Count: "a count",
    fol.Closure: "a closure",
    fol.OneOf: "VALUES, OPTIONAL or a value",
    fol.Language: "a language",
    fol.OtherRelation: "a negated property set",
}


def extended_form(query: Query) -> str | None:
    """The feature of a query, such as a count, that a query graph cannot hold, if any."""
    if len(query.head) != 1:
        return "several answer variables" if query.head else "no answer variable"
    for part in fol.walk(query.body):
        if isinstance(part, fol.Atom) and isinstance(part.relation, Var):
            return "a relation as a variable"
        if isinstance(part, fol.Compare) and part.op in _IDENTITIES:
            continue
        if type(part) in _FORMS:
            return "a kind" if isinstance(part, fol.OneOf) and part.kind else _FORMS[type(part)]
    cut = query.order or query.offset or query.limit is not None
    return "ORDER BY, LIMIT or OFFSET" if cut else None


def encode(query: str | Query, vocabulary: Vocabulary | None = None) -> Encoded:
    """Look up a query's names and settle its variables' scopes. Ids need no ``vocabulary``."""
    if isinstance(query, str):
        query = parse(query)
    query.check_size()
    if form := extended_form(query):
        raise QueryError(f"a query with {form} has no graph to batch or score: use Model.ask")
    return encode_scoped(replace(query, body=scoped(query.body, query.head)), vocabulary)


def encode_scoped(query: Query, vocabulary: Vocabulary | None = None) -> Encoded:
    """Encode a query whose variables are declared and distinct, as those of a resolved one are."""
    return _Encoder(query, vocabulary).finish()


class _Encoder:
    def __init__(self, query: Query, vocabulary: Vocabulary | None) -> None:
        self.vocabulary, self.answer = vocabulary, query.head[0]
        self.entities, self.nodes = [-1], {self.answer: ANSWER}
        # An edge has a head, a tail, a kind, an operator and a relation, in the order of Shape.
        self.edges: list[tuple[int, int, int, int, int]] = []
        self.ops: list[tuple[int, int]] = [(Op.AND, -1)]
        self.scopes: dict[Var, int] = {}
        if self.answer not in fol.free(query.body):
            raise QueryError(f"the answer variable ?{self.answer.name} is in no atom")
        self.add(query.body, 0)

    def add(self, formula: Formula, op: int) -> None:
        """Put ``formula`` beneath ``op``. A quantifier stands right beneath the root or a NOT."""
        match formula:
            case fol.Exists(variables, part):
                self.scopes |= dict.fromkeys(variables, op)
                self.add(part, op)
            case fol.Not(part):
                self.ops.append((Op.NOT, op))
                self.add(part, len(self.ops) - 1)
            case fol.And(parts) | fol.Or(parts):
                if not parts:
                    raise QueryError("an 'and' or 'or' has no parts")
                kind = Op.AND if isinstance(formula, fol.And) else Op.OR
                if len(parts) > 1 and (kind == Op.OR) != (self.ops[op][0] == Op.OR):
                    self.ops.append((kind, op))
                    op = len(self.ops) - 1
                for part in parts:
                    self.add(part, op)
            case fol.Compare(sign, head, tail):
                different = fol.Different(head, tail)
                self.add(fol.Not(different) if _IDENTITIES[sign] else different, op)
            case fol.Different(head, tail):
                self.edges.append((self.node(head), self.node(tail), EdgeKind.DIFFERENT, op, -1))
            case fol.Atom(str() | int() as relation, head, tail, known):
                if isinstance(relation, str):
                    relation = 2 * self.names_for(relation).relations.find(relation)
                ends = self.node(head), self.node(tail)
                self.edges.append((*ends, EdgeKind.KNOWN if known else EdgeKind.ATOM, op, relation))

    def names_for(self, name: str) -> Vocabulary:
        if self.vocabulary is None:
            raise QueryError(f"the name {name!r} needs a vocabulary")
        return self.vocabulary

    def node(self, term: Term) -> int:
        if isinstance(term, Var):
            if term not in self.nodes:
                self.nodes[term] = len(self.entities)
                self.entities.append(-1)
            return self.nodes[term]
        entity = self.names_for(term).entities.find(term) if isinstance(term, str) else term
        self.entities.append(entity)
        return len(self.entities) - 1

    def finish(self) -> Encoded:
        kinds, scopes = [NodeKind.ANCHOR] * len(self.entities), [0] * len(self.entities)
        for variable, node in self.nodes.items():
            kinds[node] = NodeKind.ANSWER if node == ANSWER else NodeKind.VARIABLE
            scopes[node] = self.scopes.get(variable, 0)
        *edges, relations = zip(*self.edges, strict=True)
        shape = Shape(tuple(kinds), tuple(scopes), *edges, *zip(*self.ops, strict=True))
        names = {node: variable.name for variable, node in self.nodes.items()}
        return Encoded(shape, tuple(self.entities), relations, names)
