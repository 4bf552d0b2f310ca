"""Settling where each variable is bound, so that a name then means one variable throughout."""

from collections import Counter
from collections.abc import Iterator, Mapping, Set
from dataclasses import replace
from typing import Any

from qgraph.errors import QueryError
from qgraph.query.formula import (
    And,
    Closure,
    Count,
    Exists,
    Formula,
    Not,
    Or,
    Var,
    declared,
    free,
    hide,
    parts,
    terms,
    with_parts,
    with_terms,
)


def scoped(body: Formula, head: tuple[Var, ...]) -> Formula:
    """``body`` with all variables but those of the ``head`` declared, under distinct names."""
    return quantified(renamed(body, head), set(head))


def renamed(body: Formula, head: tuple[Var, ...]) -> Formula:
    """``body`` with a prime on each declared variable whose name is also another's."""
    taken = {*head, *free(body)}

    def fresh(variable: Var) -> Var:
        while variable in taken:
            variable = Var(variable.name + "'")
        taken.add(variable)
        return variable

    def visit(formula: Formula, names: Mapping[Any, Var]) -> Formula:
        formula = with_terms(formula, [names.get(term, term) for term in terms(formula)])
        if own := {variable: fresh(variable) for variable in dict.fromkeys(declared(formula))}:
            formula = replace(formula, variables=tuple(own.values()))  # type: ignore[arg-type]
        return with_parts(formula, [visit(part, {**names, **own}) for part in parts(formula)])

    return visit(body, {})


def quantified(formula: Formula, outer: Set[Var]) -> Formula:
    """``formula``, which is :func:`renamed`, with all variables but the ``outer`` ones declared.

    ∃ commutes with and and or. So quantifiers then stand only at the top, and directly beneath a
    negation, a count or a closure.
    """
    level = list(_level(formula))
    here = [t for part in level for t in terms(part) if isinstance(t, Var)]
    here += [variable for part in level if isinstance(part, Exists) for variable in part.variables]
    walls = [part for part in level if isinstance(part, Not | Count | Closure)]
    for variable, uses in Counter(v for wall in walls for v in free(wall)).items():
        if uses > 1 and variable not in here and variable not in outer:
            if all(isinstance(wall, Not) for wall in walls if variable in free(wall)):
                raise QueryError(
                    f"?{variable.name} occurs only in separate negations, which is ambiguous: give "
                    "each its own variable, or bind it outside them with an atom or 'exists'"
                )
            here.append(variable)
    inside = {*outer, *here}

    def visit(part: Formula) -> Formula:
        if isinstance(part, Exists):
            return visit(part.part)
        if isinstance(part, And | Or):
            inner = [visit(p) for p in part.parts]
            flat = (parts(p) if type(p) is type(part) and parts(p) else (p,) for p in inner)
            return with_parts(part, [p for some in flat for p in some])
        return with_parts(part, [quantified(p, {*inside, *declared(part)}) for p in parts(part)])

    body = visit(formula)
    return hide(body, [variable for variable in free(body) if variable not in outer])


def _level(formula: Formula) -> Iterator[Formula]:
    yield formula
    if isinstance(formula, And | Or | Exists):
        for part in parts(formula):
            yield from _level(part)
