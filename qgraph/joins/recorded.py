"""What the recorded facts prove, read as a closed world."""

from collections.abc import Sequence, Set

import numpy as np

from qgraph.joins import tables
from qgraph.joins.plan import Plan, Planner, predicts
from qgraph.joins.search import Joiner
from qgraph.joins.tables import Table
from qgraph.kg.terms import Universe
from qgraph.limits import BUDGETS, TooManyRows, watched
from qgraph.query import formula as fol
from qgraph.query.formula import And, Atom, Closure, Count, Exists, Formula, Not, OneOf, Or, Var

_TRUE, _FALSE = (OneOf((), np.zeros((rows, 0), np.int64)) for rows in (1, 0))


def known(
    body: Formula,
    head: Sequence[Var],
    universe: Universe,
    among: Table | None = None,
    ran: list[tuple[str, Plan]] | None = None,
) -> Table:
    """The bindings of ``head``, or those of them ``among`` some, for which ``body`` holds.

    ``ran`` receives the plan, and where it ran.
    """
    plan = Planner(universe, False).plan(body, head if among else (), head)
    try:
        library, found = "NumPy", Joiner(universe, BUDGETS.numpy_bindings).run(plan, among)
    except TooManyRows:
        from qgraph.joins import sql

        # DuckDB may take half a second to heed an interrupt, so nobody waits for that.
        library, found = "DuckDB", watched(2**62, sql.run, plan, head, universe, among)
    if ran is not None:
        ran.append((f"known answers, in {library}", plan))
    return found


def known_within(most: int, body: Formula, head: tuple, universe: Universe) -> Table | None:
    """The same, or None if a table would exceed both ``most`` rows and the number of edges."""
    plan = Planner(universe, False).plan(body, (), head)
    try:
        return Joiner(universe, max(most, universe.terms.edges.size)).run(plan)
    except TooManyRows:
        return None


def is_monotone(formula: Formula) -> bool:
    """Whether no predicted edge can lower a score."""
    for part in fol.walk(formula):
        falls = isinstance(part, Not) or isinstance(part, Count) and part.op not in (">", ">=")
        if falls and predicts(part):
            return False
    return True


def rest_on_absence(
    body: Formula, head: Sequence[Var], universe: Universe, answers: Table
) -> np.ndarray:
    """``[answers]``: whether each known answer could stop being one if more were recorded."""
    count = tables.length(answers)
    if not count or not any(isinstance(part, Not | Count) for part in fol.walk(body)):
        return np.zeros(count, bool)
    if (sure := _worst_case(body, False, frozenset())) is _FALSE:
        return np.ones(count, bool)
    if not any(part is _TRUE or part is _FALSE for part in fol.walk(sure)):
        return np.zeros(count, bool)
    lasting = known(sure, head, universe, tables.distinct(answers, head))
    return ~tables.has_match(answers, lasting, head)


def _worst_case(formula: Formula, negated: bool, local: Set[Var]) -> Formula:
    """``formula`` as it would be if every missing fact counted against it.

    So an atom beneath a negation becomes true. So does any condition on a variable that is
    ``local`` to the negation, since new facts could bring new bindings for it.
    """
    if isinstance(formula, Count) and not isinstance(formula.number, Var):
        if formula.op not in (("<", "<=") if negated else (">", ">=")):
            return _TRUE if negated else _FALSE
        negated = False
    elif isinstance(formula, Count):
        return formula
    elif negated and not isinstance(formula, And | Or | Exists):
        stated = isinstance(formula, Atom | Closure) or isinstance(formula, OneOf) and formula.kind
        if stated or local & fol.free(formula).keys():
            return _TRUE
    local = {*local, *fol.declared(formula)} if negated else local
    inside = [_worst_case(p, negated ^ isinstance(formula, Not), local) for p in fol.parts(formula)]
    if isinstance(formula, Not) and inside[0] is _TRUE:
        return _FALSE
    if isinstance(formula, And | Or | Exists):
        decisive, neutral = (_TRUE, _FALSE) if isinstance(formula, Or) else (_FALSE, _TRUE)
        if any(part is decisive for part in inside):
            return decisive
        if all(part is neutral for part in inside):
            return neutral
    return fol.with_parts(formula, inside)
