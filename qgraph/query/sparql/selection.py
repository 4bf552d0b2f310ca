"""What stands around a query's pattern: its head, groups, counts, order and limits."""

from collections.abc import Set
from functools import partial
from typing import Any

from qgraph.errors import QueryError
from qgraph.kg.magnitudes import MIRRORED, Family, read_literal
from qgraph.kg.values import Literal
from qgraph.query.formula import (
    FALSE,
    And,
    Compare,
    Count,
    Formula,
    Not,
    OneOf,
    Or,
    Query,
    Term,
    Var,
    free,
    hide,
    join,
    parts,
    walk,
)
from qgraph.query.sparql import cases
from qgraph.query.sparql.cases import UNIT, Domain, closed, in_scope, ordered
from qgraph.query.sparql.syntax import unsupported
from qgraph.query.sparql.translation import Translator
from qgraph.query.sparql.tree import kind_of, mentions, nodes, refusal, unwrap

Counted = tuple[bool, Var | None]
"""Whether a count is of distinct values, and its variable, which is None for ``*``."""


def _variable(node: Any, where: str) -> Var:
    node = unwrap(node)
    if kind_of(node) != "Variable":
        raise unsupported(f"an expression in {where}", "use a variable")
    return Var(str(node))


def _counted(node: Any) -> Counted | None:
    if kind_of(node := unwrap(node)) != "Aggregate_Count":
        return None
    return bool(node.distinct), None if node.vars == "*" else _variable(node.vars, "COUNT")


def _number(term: Term) -> float | None:
    """The value of a numeric literal, if it is small enough for a float to tell counts apart."""
    if not isinstance(term, Literal):
        return None
    family, value, _ = read_literal(term, term.datatype, strict=True)
    return value if family == Family.NUMBER and abs(value) < 1e15 else None


def translate(prologue: Any, node: Any, variables: Set[str]) -> Query:
    """The query of a parse tree. ``variables`` holds the names that new ones must avoid."""
    if node.name not in ("SelectQuery", "AskQuery"):
        raise refusal(node.name)
    if node.datasetClause:
        raise refusal("datasetClause")
    around = [node.projection, node.having, node.orderby, node.groupby]
    aggregates = [part for part in nodes(around) if kind_of(part).startswith("Aggregate")]
    for aggregate in aggregates:
        if not _counted(aggregate):
            raise refusal(aggregate.name)
    selected = [(Var(str(s.var or s.evar)), s.expr) for s in node.projection or ()]
    aliases = [(name, expr) for name, expr in selected if expr is not None and not _counted(expr)]
    uses = mentions([node.where, node.valuesClause])
    star = node.name == "SelectQuery" and not selected
    patterns = Translator(prologue, variables, uses + mentions([expr for _, expr in aliases]))
    patterns.bag = any(not distinct for distinct, _ in filter(None, map(_counted, aggregates)))
    every = star or any(aggregate.vars == "*" for aggregate in aggregates)
    wanted = {*(uses if every else ()), *mentions(around)}
    patterns.wanted = wanted.__contains__

    found = patterns.group(node.where, frozenset())
    if node.valuesClause:
        if aggregates or node.groupby:
            raise unsupported("VALUES after a GROUP BY or COUNT", "move it into the braces")
        found = cases.both(found, patterns.values(node.valuesClause))
    scope = in_scope(found) if found else frozenset(uses)
    for name, expr in aliases:
        found = patterns.bind(found, name, expr, frozenset())
    head = tuple(
        dict.fromkeys((v for v in uses if v in scope) if star else (v for v, _ in selected))
    )
    for name, expr in selected:
        if expr is None and name not in scope:
            raise QueryError(f"SPARQL: no pattern outside FILTER and MINUS binds ?{name.name}")
    found = cases.padded(found, in_scope(found), lambda v: patterns.bag or v in wanted)
    bound, body = next(iter(found.items()), (frozenset[Var](), FALSE))
    if lacking := ordered(wanted & {*scope, *(name for name, _ in aliases)} - bound):
        body = join(And, [body, cases.unbound(lacking)])
    bound |= set(lacking)

    keys = (
        [(unwrap(c.expr), c.order == "DESC") for c in node.orderby.condition]
        if node.orderby
        else []
    )
    if aggregates or node.groupby or node.having:
        if star or aliases:
            raise unsupported("SELECT * or a renamed variable beside GROUP BY or COUNT")
        groups = _Groups(patterns, body, bound, uses.keys(), node)
        body, bound = groups.formula(selected, [key for key, _ in keys])
        keys = [(groups.numbers.get(_counted(key), key), descending) for key, descending in keys]  # type: ignore[arg-type]
    order = [(k if isinstance(k, Var) else _variable(k, "ORDER BY"), down) for k, down in keys]
    slices = node.limitoffset
    offset, limit = (
        int(slices[key]) if slices and key in slices else None for key in ("offset", "limit")
    )
    answer = head[0] if len(head) == 1 else head
    return Query(answer, body, tuple(o for o in order if o[0] in bound), offset or 0, limit, True)


class _Groups:
    """``GROUP BY``, ``HAVING`` and counts over the solutions of ``body``, which binds ``bound``.

    A count that is shown or sorted by is a number, so it is that of the recorded facts. One that
    only ``HAVING`` looks at becomes a condition, which predicted facts may help to meet.
    """

    def __init__(
        self, patterns: Translator, body: Formula, bound: Set[Var], named: Set[Var], node: Any
    ) -> None:
        self.patterns, self.body, self.bound, self.named = patterns, body, bound, named
        self.having = node.having.condition if node.having else []
        self.numbers: dict[Counted, Var] = {}
        self.grouped = bool(node.groupby)
        keys = (
            _variable(key.expr if kind_of(key) == "GroupAs" and not key.var else key, "GROUP BY")
            for key in (node.groupby.condition if self.grouped else ())
        )
        self.by = [variable for variable in dict.fromkeys(keys) if variable in bound]
        self.optional = {
            term
            for part in walk(body)
            if isinstance(part, OneOf) and part.rows and None in part.rows[0]
            for term in part.terms
        }

    def formula(
        self, selected: list[tuple[Var, Any]], keys: list[Any]
    ) -> tuple[Formula, frozenset[Var]]:
        """The groups, and the variables that they bind."""
        found: list[Formula] = []
        for name, expr in selected:
            if not (counted := _counted(expr)):
                if name not in self.by:
                    raise QueryError(f"SPARQL: ?{name.name} is selected, so it must be in GROUP BY")
            elif name in self.bound or [other for other, _ in selected].count(name) > 1:
                raise QueryError(f"SPARQL: AS needs a new variable, and ?{name.name} is bound")
            elif self.numbers.setdefault(counted, name) != name:
                found.append(Compare("is", name, self.numbers[counted]))
        for counted in filter(None, map(_counted, keys)):
            self.number(counted)
        names = {name for name, _ in selected}
        for name in mentions(self.having).keys() & names - set(self.by):
            raise unsupported(f"?{name.name} in HAVING", "repeat its COUNT there")
        found += map(self.condition, self.having)
        found = [self.count(counted, "=", name) for counted, name in self.numbers.items()] + found
        whole = join(And, found)
        top = parts(whole) if isinstance(whole, And) else [whole]
        if self.grouped and not any(isinstance(part, Count) and part.needs_members for part in top):
            whole = join(And, [closed([self.body], set(self.by)), whole])
        # Without a quantifier here, a key that only one count mentions would be bound inside it.
        shown = names | mentions([key for key in keys if not _counted(key)]).keys()
        whole = hide(whole, [key for key in self.by if key not in shown])
        return whole, frozenset([*self.by, *self.numbers.values(), *names])

    def condition(self, node: Any) -> Formula:
        """One condition of ``HAVING``, with a case for each set of keys that may be unbound."""
        found, optional = UNIT, self.optional & mentions(node).keys() & set(self.by)
        for key in ordered(optional):  # type: ignore[arg-type]
            absent = cases.unbound([key])
            found = cases.both(found, {frozenset([key]): Not(absent), frozenset(): absent})

        def holds(present: Domain) -> cases.Cases:
            visible = frozenset(self.by) - optional | present
            formula = self.patterns.condition(node, visible, True, partial(self.compare, visible))
            return {frozenset(): formula}

        return join(Or, list(cases.extend(found, set(self.by), holds).values()))

    def number(self, counted: Counted) -> Var:
        return self.numbers.setdefault(counted, next(self.patterns.tags))

    def count(self, counted: Counted, op: str, number: float | Var) -> Count:
        (distinct, variable), body = counted, self.body
        members = self.bound
        if distinct:
            members = {variable} if variable else self.bound & self.named
        if sparse := variable in self.optional:
            body = join(And, [body, Not(cases.unbound([variable]))])  # type: ignore[list-item]
        elif sparse := variable is not None and variable not in self.bound:
            body, members = join(And, [body, FALSE]), set()
        own = ordered(free(body).keys() & members - set(self.by))
        grouped = bool(self.by) and not sparse and isinstance(number, Var)
        return Count(tuple(own), closed([body], {*own, *self.by}), op, number, grouped)

    def compare(self, visible: Domain, op: str, left: Any, right: Any) -> Formula:
        """A comparison in ``HAVING``, either side of which may be a count."""
        if op not in MIRRORED and (_counted(left) or _counted(right)):
            raise unsupported("sameTerm of a COUNT", "compare it with =")
        if not _counted(left) and _counted(right):
            op, left, right = MIRRORED[op], right, left
        if not (counted := _counted(left)):
            return self.patterns.comparison(visible, op, left, right)
        other = (
            self.number(second)
            if (second := _counted(right))
            else self.patterns.term(unwrap(right))
        )
        if counted not in self.numbers and (threshold := _number(other)) is not None:
            return self.count(counted, op, threshold)
        found = Compare(op, self.number(counted), other)
        return found if free(found).keys() <= {*visible, *self.numbers.values()} else FALSE
