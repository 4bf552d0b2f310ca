"""Settling where each variable is bound, so that a name then means one variable throughout."""

from collections import Counter
from collections.abc import Iterator, Set
from dataclasses import replace
from typing import Any

from qgraph.errors import QueryError
from qgraph.query import formula as fol
from qgraph.query.formula import Formula, Var


def scoped(body: Formula, head: tuple[Var, ...]) -> Formula:
    """``body`` with all variables but those of the ``head`` declared, under distinct names."""
    return quantified(renamed(body, head), set(head))


def renamed(body: Formula, head: tuple[Var, ...]) -> Formula:
    """``body`` with a prime on each declared variable whose name is also another's."""
    taken = {*head, *fol.free(body)}

    def fresh(variable: Var) -> Var:
        while variable in taken:
            variable = Var(variable.name + "'")
        taken.add(variable)
        return variable

    def visit(formula: Formula, names: dict[Any, Var]) -> Formula:
        formula = fol.with_terms(formula, [names.get(term, term) for term in fol.terms(formula)])
        if own := {variable: fresh(variable) for variable in dict.fromkeys(fol.declared(formula))}:
            formula = replace(formula, variables=tuple(own.values()))  # type: ignore[arg-type]
        return fol.with_parts(formula, [visit(part, names | own) for part in fol.parts(formula)])

    return visit(body, {})


def quantified(formula: Formula, outer: Set[Var]) -> Formula:
    """``formula``, which is :func:`renamed`, with all variables but the ``outer`` ones declared.

    ∃ commutes with and and or. So quantifiers then stand only at the top, and directly beneath a
    negation, a count or a closure.
    """
    level = list(_level(formula))
    here = [t for part in level for t in fol.terms(part) if isinstance(t, Var)]
    here += [v for part in level if isinstance(part, fol.Exists) for v in part.variables]
    walls = [part for part in level if isinstance(part, fol.Not | fol.Count | fol.Closure)]
    for variable, uses in Counter(v for wall in walls for v in fol.free(wall)).items():
        if uses > 1 and variable not in here and variable not in outer:
            if all(isinstance(wall, fol.Not) for wall in walls if variable in fol.free(wall)):
                raise QueryError(
                    f"?{variable.name} occurs only in separate negations, which is ambiguous: give "
                    "each its own variable, or bind it outside them with an atom or 'exists'"
                )
            here.append(variable)
    inside = {*outer, *here}

    def visit(part: Formula) -> Formula:
        if isinstance(part, fol.Exists):
            return visit(part.part)
        if isinstance(part, fol.And | fol.Or):
            inner = [visit(p) for p in part.parts]
            flat = (fol.parts(p) if type(p) is type(part) and fol.parts(p) else (p,) for p in inner)
            return fol.with_parts(part, [p for some in flat for p in some])
        visible = inside.union(fol.declared(part))
        return fol.with_parts(part, [quantified(p, visible) for p in fol.parts(part)])

    body = visit(formula)
    return fol.hide(body, [variable for variable in fol.free(body) if variable not in outer])


def _level(formula: Formula) -> Iterator[Formula]:
    yield formula
    if isinstance(formula, fol.And | fol.Or | fol.Exists):
        for part in fol.parts(formula):
            yield from _level(part)
