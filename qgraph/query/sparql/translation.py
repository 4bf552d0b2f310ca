"""From rdflib's parse tree to a formula.

A formula's variable always has a value, whereas SPARQL's may be unbound. The two agree on joins
and unions. They differ where a FILTER or a MINUS looks at a variable that may be unbound, so that
is refused. rdflib's algebra is not used: it reorders patterns and drops some filters.
"""

import logging
from collections.abc import Iterable, Mapping, Set
from itertools import count
from typing import Any

from qgraph.errors import QueryError
from qgraph.query.formula import (
    MAX_ATOMS,
    And,
    Atom,
    Different,
    Exists,
    Formula,
    Not,
    Or,
    Query,
    Term,
    Var,
    parts,
)
from qgraph.query.sparql.names import Namespaces
from qgraph.query.sparql.syntax import unsupported

log = logging.getLogger(__name__)

Outer = Mapping[Var, QueryError | None]
"""The variables that a FILTER sees, each with the refusal for using it if there is one."""

_SELECT = {"modifier", "projection", "where"}
_SPELLINGS = {
    "AskQuery": "ASK",
    "ConstructQuery": "CONSTRUCT",
    "DescribeQuery": "DESCRIBE",
    "datasetClause": "FROM",
    "groupby": "GROUP BY",
    "having": "HAVING",
    "orderby": "ORDER BY",
    "limitoffset": "LIMIT or OFFSET",
    "valuesClause": "VALUES",
    "InlineData": "VALUES",
    "Bind": "BIND",
    "OptionalGraphPattern": "OPTIONAL",
    "GraphGraphPattern": "GRAPH",
    "ServiceGraphPattern": "SERVICE",
    "SubSelect": "a subquery",
    "PathNegatedPropertySet": "a negated property set (!)",
    "DistinctPath": "DISTINCT in a path",
    "Variable": "a variable as a predicate",
    "Function": "a function call",
    **dict.fromkeys(
        ("AdditiveExpression", "MultiplicativeExpression", "UnaryPlus", "UnaryMinus"), "arithmetic"
    ),
}
_ADVICE = {
    "limitoffset": "use the option top",
    "orderby": "answers are sorted by score",
    "datasetClause": "only the model's own graph is queried",
}
_TERMS = ("Variable", "BNode", "URIRef", "pname", "literal", "Literal")


def _kind(node: Any) -> str:
    return node.name if isinstance(node, dict) else type(node).__name__  # type: ignore[attr-defined]


def _refusal(kind: str) -> QueryError:
    what = _SPELLINGS.get(kind) or kind.rpartition("_")[2].upper()
    return unsupported(what, _ADVICE.get(kind, ""))


def _unwrap(node: Any) -> Any:
    """Skip the levels of operator precedence that hold no operator."""
    while _kind(node).endswith("Expression") and node.other is None:
        node = node.expr
    return node


def _join(kind: type[And] | type[Or], formulas: Iterable[Formula]) -> Formula:
    flat = [part for f in formulas for part in (parts(f) if isinstance(f, kind) else (f,))]
    return flat[0] if len(flat) == 1 else kind(tuple(flat))


def _negate(formula: Formula) -> Formula:
    return formula.part if isinstance(formula, Not) else Not(formula)


def _in_scope(formula: Formula) -> set[Var]:
    """The variables that some solution of ``formula`` may bind."""
    if isinstance(formula, Atom):
        return {term for term in (formula.head, formula.tail) if isinstance(term, Var)}
    if isinstance(formula, Exists):
        return _in_scope(formula.part) - set(formula.variables)
    return set() if isinstance(formula, Not) else set().union(*map(_in_scope, parts(formula)))


def _binds(formula: Formula, variables: Set[Var]) -> bool:
    """Whether every solution of ``formula`` binds at least one of ``variables``."""
    if isinstance(formula, And | Or):
        combine = any if isinstance(formula, And) else all
        return combine(_binds(part, variables) for part in formula.parts)
    return isinstance(formula, Atom) and bool(_in_scope(formula) & variables)


def _hide(formula: Formula, shared: Iterable[Var]) -> Formula:
    """Make all but the ``shared`` variables local to ``formula``."""
    local = sorted(_in_scope(formula).difference(shared), key=lambda variable: variable.name)
    return Exists(tuple(local), formula) if local else formula


def _partly_bound(user: str, variable: Var) -> QueryError:
    return unsupported(
        f"{user} ?{variable.name}, which a branch of a UNION leaves unbound,",
        "bind it in every branch, or use it only inside those that do",
    )


class Translator:
    """Translates one query. ``variables`` holds the names that new variables must avoid."""

    def __init__(self, prologue: Any, variables: Set[str]) -> None:
        self.namespaces = Namespaces(prologue)
        self.fresh = (Var(f"_{n}") for n in count(1) if f"_{n}" not in variables)
        self.blanks: dict[str, tuple[Var, object]] = {}  # with the basic pattern that each is in
        self.atoms = 0

    def query(self, node: Any) -> Query:
        if node.name != "SelectQuery":
            raise _refusal(node.name)
        for clause in node:
            if clause not in _SELECT:
                raise _refusal(clause)
        if not node.projection:
            raise unsupported("SELECT *", "name the answer variable")
        if any(selected.var is None for selected in node.projection):
            raise unsupported("an expression or aggregate in SELECT", "select one variable")
        if len(node.projection) > 1:
            raise unsupported("selecting several variables", "select one")
        answer, body = Var(str(node.projection[0].var)), self.group(node.where, {})
        if answer not in _in_scope(body):
            raise QueryError(f"SPARQL: no pattern outside FILTER and MINUS binds ?{answer.name}")
        if not _binds(body, {answer}):
            raise _partly_bound("selecting", answer)
        return Query(answer, body)

    def group(self, node: Any, outer: Outer) -> Formula:
        """``{ ... }``. A MINUS applies to what precedes it, and a FILTER to the whole group."""
        if node.name != "GroupGraphPatternSub":
            raise _refusal(node.name)
        found: list[Formula] = []
        filters, basic = [], object()
        for part in node.part or ():
            if part.name == "Filter":
                filters.append(part.expr)
            elif part.name == "TriplesBlock":
                terms = [term for triples in part.triples for term in triples]
                for head, path, tail in zip(terms[::3], terms[1::3], terms[2::3], strict=True):
                    ends = self.term(head, outer, basic), self.term(tail, outer, basic)
                    found.append(self.path(path, *ends))
            elif part.name == "GroupOrUnionGraphPattern":
                found.append(_join(Or, [self.group(branch, outer) for branch in part.graph]))
                basic = object()
            elif part.name == "MinusGraphPattern":
                found += self.minus(And(tuple(found)), part.graph, outer)
                basic = object()
            else:
                raise _refusal(part.name)
        pattern = And(tuple(found))
        visible = {
            variable: None if _binds(pattern, {variable}) else _partly_bound("FILTER on", variable)
            for variable in _in_scope(pattern)
        } | dict(outer)
        found += [self.condition(condition, visible) for condition in filters]
        if not found:
            raise unsupported("a group with no pattern")
        return _join(And, found)

    def minus(self, left: Formula, node: Any, outer: Outer) -> list[Formula]:
        """The condition, if any, that ``MINUS node`` puts on the solutions of ``left``."""
        disputed = unsupported(  # engines disagree on whether outer variables count as shared
            "MINUS inside EXISTS, on an outer variable or on no shared one,",
            "use FILTER NOT EXISTS",
        )
        right = self.group(node, dict.fromkeys(outer, disputed))
        shared = _in_scope(left) & _in_scope(right)
        if outer and not shared:
            raise disputed
        if not shared:
            log.warning("a MINUS shares no variable with what precedes it, so it removes nothing")
            return []
        for variable in sorted(shared, key=lambda variable: variable.name):
            if not _binds(left, {variable}) or not _binds(right, shared):
                raise _partly_bound("MINUS on", variable)
        return [Not(_hide(right, shared))]

    def condition(self, node: Any, visible: Outer) -> Formula:
        node = _unwrap(node)
        match kind := _kind(node):
            case "ConditionalAndExpression" | "ConditionalOrExpression":
                operands = [self.condition(part, visible) for part in (node.expr, *node.other)]
                return _join(And if kind == "ConditionalAndExpression" else Or, operands)
            case "UnaryNot":
                return _negate(self.condition(node.expr, visible))
            case "Builtin_EXISTS" | "Builtin_NOTEXISTS":
                found = _hide(self.group(node.graph, visible), visible)
                return found if kind == "Builtin_EXISTS" else _negate(found)
            case "RelationalExpression":
                return self.comparison(node, visible)
        if kind in _TERMS:
            raise unsupported("a FILTER on a bare term")
        raise _refusal(kind)

    def comparison(self, node: Any, visible: Outer) -> Formula:
        if node.op not in ("!=", "=", "NOT IN", "IN"):
            raise unsupported(f"the comparison {node.op}")
        if _kind(node.other) == "URIRef":  # rdflib reads () as rdf:nil
            raise unsupported(f"{node.op} with an empty list")
        others = node.other if node.op.endswith("IN") else [node.other]
        first, *rest = terms = [self.term(_unwrap(n), visible) for n in (node.expr, *others)]
        for term in terms:
            if isinstance(term, Var) and term not in visible:
                raise unsupported(
                    f"FILTER on ?{term.name}, which its own group does not bind,",
                    "move the FILTER into the braces that hold the variable's pattern",
                )
        different = _join(And, [Different(first, other) for other in rest])
        return different if node.op in ("!=", "NOT IN") else _negate(different)

    def path(self, node: Any, head: Term, tail: Term) -> Formula:
        match kind := _kind(node):
            case "PathAlternative":
                return _join(Or, [self.path(part, head, tail) for part in node.part])
            case "PathSequence":
                stops = [head, *(next(self.fresh) for _ in node.part[1:]), tail]
                return _join(And, map(self.path, node.part, stops, stops[1:]))
            case "PathEltOrInverse":
                return self.path(node.part, tail, head)
            case "PathElt":
                if node.mod:
                    raise unsupported(f"the path operator {node.mod}", "write out each step")
                return self.path(node.part, head, tail)
            case "URIRef" | "pname":
                self.atoms += 1  # a long path before a long list of objects multiplies
                if self.atoms > MAX_ATOMS:
                    raise QueryError(f"a query may have at most {MAX_ATOMS} atoms")
                return Atom(self.name(node), head, tail)
        raise _refusal(kind)

    def name(self, node: Any) -> str:
        if _kind(node) == "URIRef":
            return self.namespaces.iri(str(node))
        return self.namespaces.prefixed(node.prefix or "", node.localname or "")

    def term(self, node: Any, outer: Outer, basic: object = None) -> Term:
        """``basic`` stands for the basic pattern that ``node`` is in."""
        match kind := _kind(node):
            case "Variable":
                if refusal := outer.get(Var(str(node))):
                    raise refusal
                return Var(str(node))
            case "BNode":
                if str(node) not in self.blanks:
                    self.blanks[str(node)] = next(self.fresh), basic
                variable, home = self.blanks[str(node)]
                if home is not basic:
                    raise QueryError(f"SPARQL: _:{node} is in two basic patterns: use a ?variable")
                return variable
            case "URIRef" | "pname":
                return self.name(node)
            case "literal" if node.lang is None and node.datatype is None:
                return str(node.string)
            case "literal":
                raise unsupported("a language tag or datatype", "a graph keeps only the text")
            case "Literal":
                raise unsupported("a bare number or Boolean", "put the name in double quotes")
        if kind.startswith(("Conditional", "Relational", "UnaryNot")):
            raise unsupported("comparing conditions")
        raise _refusal(kind)
