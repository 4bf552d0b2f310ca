"""What stands around a query's pattern: its head, groups, counts, order and limits."""

import logging
from collections.abc import Set
from dataclasses import replace
from functools import partial
from typing import Any

from qgraph.errors import QueryError
from qgraph.kg.magnitudes import MIRRORED, OPPOSITE, ValueSpace, read_literal
from qgraph.kg.values import Literal
from qgraph.query import formula as fol
from qgraph.query.formula import FALSE, Formula, Query, Term, Var
from qgraph.query.sparql import cases, tree
from qgraph.query.sparql.cases import UNIT, Domain, closed, in_scope, ordered
from qgraph.query.sparql.syntax import unsupported
from qgraph.query.sparql.translation import Repeats, Translator

log = logging.getLogger(__name__)

Counted = tuple[bool, Var | None]
"""Whether a count is of distinct values, and its variable, which is None for ``*``."""


def _variable(node: Any, where: str) -> Var:
    node = tree.unwrap(node)
    if tree.kind_of(node) != "Variable":
        raise unsupported(f"an expression in {where}", "use a variable")
    return Var(str(node))


def _counted(node: Any) -> Counted | None:
    if tree.kind_of(node := tree.unwrap(node)) != "Aggregate_Count":
        return None
    return bool(node.distinct), None if node.vars == "*" else _variable(node.vars, "COUNT")


def _outside_counts(node: Any) -> set[Var]:
    counts = [part for part in tree.nodes(node) if tree.kind_of(part) == "Aggregate_Count"]
    return set(tree.mentions(node) - tree.mentions(counts))


def _number(term: Term) -> float | None:
    """The value of a numeric literal, if it is small enough for a float to tell counts apart."""
    if not isinstance(term, Literal):
        return None
    found = read_literal(term, term.datatype, strict=True)
    plain = found.family == ValueSpace.NUMBER and found.digits is None
    return found.key if plain and abs(found.key) < 1e15 else None


def translate(prologue: Any, node: Any, variables: Set[str]) -> Query:
    """The query of a parse tree. ``variables`` holds the names that new ones must avoid."""
    if node.name not in ("SelectQuery", "AskQuery"):
        raise tree.refusal(node.name)
    if node.datasetClause:
        raise tree.refusal("datasetClause")
    return _Selection(prologue, node, variables).query()


class _Selection:
    """One ``SELECT`` or ``ASK``.

    Attributes:
        selected: Each variable of the head, with the expression that ``AS`` gives it, if any.
        aliases: Those of them that are another name for a term.
        keys: The expressions of ``ORDER BY``, each with whether it is descending.
    """

    def __init__(self, prologue: Any, node: Any, variables: Set[str]) -> None:
        self.node, around = node, [node.projection, node.having, node.orderby, node.groupby]
        aggregates = [n for n in tree.nodes(around) if tree.kind_of(n).startswith("Aggregate")]
        for aggregate in aggregates:
            if not _counted(aggregate):
                raise tree.refusal(aggregate.name)
        self.counts_repeats = any(not aggregate.distinct for aggregate in aggregates)
        self.grouped = bool(aggregates or node.groupby or node.having)
        self.selected = [(Var(str(s.var or s.evar)), s.expr) for s in node.projection or ()]
        self.aliases = [(v, e) for v, e in self.selected if e is not None and not _counted(e)]
        conditions = node.orderby.condition if node.orderby else ()
        self.keys = [(tree.unwrap(key.expr), key.order == "DESC") for key in conditions]
        self.uses = tree.mentions([node.where, node.valuesClause])
        self.scope = tree.introduced([node.where, node.valuesClause])
        self.star = node.name == "SelectQuery" and not self.selected
        every = self.star or any(aggregate.vars == "*" for aggregate in aggregates)
        self.wanted = {*(self.uses if every else ()), *tree.mentions(around)}
        uses = self.uses + tree.mentions([expr for _, expr in self.aliases])
        self.translator = partial(Translator, prologue, variables, uses, self.wanted)

    def query(self) -> Query:
        patterns = self.translator(Repeats.TAGGED if self.counts_repeats else Repeats.IGNORED)
        (body, bound), head = self.pattern(patterns), self.head()
        keys, hidden = self.keys, list[Var]()
        if self.grouped:
            if self.star or self.aliases:
                raise unsupported("SELECT * or a renamed variable beside GROUP BY or COUNT")
            groups = _Groups(patterns, body, bound, self.uses.keys(), self.node)
            body, bound, hidden = groups.formula(self.selected, [key for key, _ in keys])
            keys = [(groups.numbers.get(_counted(key), key), down) for key, down in keys]  # type: ignore[arg-type]
        for warning in patterns.warnings:
            log.warning(warning)
        order = [(k if isinstance(k, Var) else _variable(k, "ORDER BY"), down) for k, down in keys]
        order = [(key, down) for key, down in order if key in bound]
        offset, limit = self.window()
        answer = head[0] if len(head) == 1 else head
        # Without a quantifier here, a key that only one count mentions would be bound inside it.
        query = Query(answer, fol.hide(body, hidden), tuple(order), offset, limit, True)
        if self.node.modifier or (self.node.name == "AskQuery" and not offset):
            return query
        if fol.free(body).keys() <= set(head) and (self.grouped or not patterns.branched):
            return query  # No row can come twice.
        return replace(query, solutions=self.solutions(query, body))

    def window(self) -> tuple[int, int | None]:
        """The offset and the limit. An ``ASK`` has one answer, however many solutions are left."""
        given = self.node.limitoffset or {}
        offset, limit = (int(given[key]) if key in given else None for key in ("offset", "limit"))
        if self.node.name == "AskQuery" and offset and limit != 0:
            limit = 1
        return offset or 0, limit

    def solutions(self, query: Query, body: Formula) -> Formula:
        """:attr:`Query.solutions`, given the query's ``body`` with all its variables free."""
        if self.grouped:
            found = fol.once(body)
        elif (found := self.pattern(self.translator(Repeats.WITNESSED))[0]) == body:
            return query.body
        return closed([found], {*query.head, *(key for key, _ in query.order)})

    def head(self) -> tuple[Var, ...]:
        """The variables of the answers, in the order of the text."""
        if self.star:
            return tuple(variable for variable in self.uses if variable in self.scope)
        taken = set(self.scope)
        for name, expr in self.selected:
            if expr is not None:
                tree.check_new(name, taken)
                taken.add(name)
            elif name not in self.scope:
                raise QueryError(f"SPARQL: no pattern outside FILTER and MINUS binds ?{name.name}")
        return tuple(dict(self.selected))

    def pattern(self, patterns: Translator) -> tuple[Formula, Domain]:
        """The formula of ``WHERE`` and the aliases, and the variables that it binds."""
        node, found = self.node, patterns.group(self.node.where, frozenset())
        if node.valuesClause:
            if self.grouped:
                raise unsupported("VALUES after a GROUP BY or COUNT", "move it into the braces")
            found = cases.both(found, patterns.values(node.valuesClause))
        for name, expr in self.aliases:
            found = patterns.bind(found, name, expr, frozenset())
        found = cases.padded(found, in_scope(found), patterns.keeps)
        bound, body = next(iter(found.items()), (frozenset[Var](), FALSE))
        if lacking := ordered(self.wanted & {*self.scope, *dict(self.aliases)} - bound):
            body = fol.join(fol.And, [body, cases.unbound(lacking)])
        return body, bound | set(lacking)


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
        written = node.groupby.condition if self.grouped else ()
        bare = (k.expr if tree.kind_of(k) == "GroupAs" and not k.var else k for k in written)
        keys = dict.fromkeys(_variable(key, "GROUP BY") for key in bare)
        self.by = [variable for variable in keys if variable in bound]
        tables = [part for part in fol.walk(body) if isinstance(part, fol.OneOf) and part.rows]
        self.optional = {term for table in tables if None in table.rows[0] for term in table.terms}

    def formula(
        self, selected: list[tuple[Var, Any]], keys: list[Any]
    ) -> tuple[Formula, frozenset[Var], list[Var]]:
        """The groups, the variables that they bind, and their keys that nothing else needs."""
        found: list[Formula] = []
        for name, expr in selected:
            if not (counted := _counted(expr)):
                if name not in self.by:
                    raise QueryError(f"SPARQL: ?{name.name} is selected, so it must be in GROUP BY")
            elif self.numbers.setdefault(counted, name) != name:
                found.append(fol.Compare("is", name, self.numbers[counted]))
        for counted in filter(None, map(_counted, keys)):
            self.number(counted)
        names = {name for name, _ in selected}
        for name in tree.mentions(self.having).keys() & names - set(self.by):
            raise unsupported(f"?{name.name} in HAVING", "repeat its COUNT there")
        for name in _outside_counts([self.having, keys]) & self.bound - set(self.by):
            raise QueryError(
                f"SPARQL: ?{name.name} is in HAVING or ORDER BY, so it must be in GROUP BY"
            )
        found += map(self.condition, self.having)
        found = [self.count(counted, "=", name) for counted, name in self.numbers.items()] + found
        whole = fol.join(fol.And, found)
        counts = [part for part in fol.operands(fol.And, whole) if isinstance(part, fol.Count)]
        if self.grouped and not any(count.needs_members for count in counts):
            whole = fol.join(fol.And, [closed([self.body], set(self.by)), whole])
        shown = names | _outside_counts(keys)
        hidden = [key for key in self.by if key not in shown]
        return whole, frozenset([*self.by, *self.numbers.values(), *names]), hidden

    def condition(self, node: Any) -> Formula:
        """One condition of ``HAVING``, with a case for each set of keys that may be unbound."""
        found, optional = UNIT, self.optional & tree.mentions(node).keys() & set(self.by)
        for key in ordered(optional):  # type: ignore[arg-type]
            absent = cases.unbound([key])
            found = cases.both(found, {frozenset([key]): fol.Not(absent), frozenset(): absent})

        def holds(present: Domain) -> cases.Cases:
            visible = frozenset(self.by) - optional | present
            formula = self.patterns.condition(node, visible, True, partial(self.compare, visible))
            return {frozenset(): formula}

        return fol.join(fol.Or, list(cases.extend(found, set(self.by), holds).values()))

    def number(self, counted: Counted) -> Var:
        return self.numbers.setdefault(counted, next(self.patterns.tags))

    def count(self, counted: Counted, op: str, number: float | Var) -> fol.Count:
        (distinct, variable), body = counted, self.body
        members = self.bound
        if distinct:
            members = {variable} if variable else self.bound & self.named
        if sparse := variable in self.optional:
            body = fol.join(fol.And, [body, fol.Not(cases.unbound([variable]))])  # type: ignore[list-item]
        elif sparse := variable is not None and variable not in self.bound:
            body, members = fol.join(fol.And, [body, FALSE]), set()
        own = ordered(fol.free(body).keys() & members - set(self.by))
        grouped = bool(self.by) and not sparse and isinstance(number, Var)
        return fol.Count(tuple(own), closed([body], {*own, *self.by}), op, number, grouped)

    def compare(self, visible: Domain, op: str, left: Any, right: Any) -> Formula:
        """A comparison in ``HAVING``, either side of which may be a count."""
        if op not in MIRRORED and (_counted(left) or _counted(right)):
            raise unsupported("sameTerm of a COUNT", "compare it with =")
        if not _counted(left) and _counted(right):
            op, left, right = MIRRORED[op], right, left
        if not (counted := _counted(left)):
            return self.patterns.comparison(visible, op, left, right)
        second = _counted(right)
        other = self.number(second) if second else self.patterns.term(tree.unwrap(right))
        if counted not in self.numbers and (threshold := _number(other)) is not None:
            return self.count(counted, OPPOSITE.get(op, op), threshold)
        found = fol.Compare(op, self.number(counted), other)
        return found if fol.free(found).keys() <= {*visible, *self.numbers.values()} else FALSE
