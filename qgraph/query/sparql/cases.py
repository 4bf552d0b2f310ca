"""SPARQL's algebra in first-order formulas.

A formula's variable always has a value, whereas SPARQL's may be unbound. So a pattern is a union of
*cases*: one formula for each set of variables that its solutions may bind.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Set

from qgraph.errors import QueryError
from qgraph.query.formula import FALSE, TRUE, And, Formula, OneOf, Or, Var, free, hide, join

Domain = frozenset[Var]
Cases = dict[Domain, Formula]

MAX_CASES = 64
UNIT: Cases = {frozenset(): TRUE}


def ordered(variables: Iterable[Var]) -> list[Var]:
    return sorted(variables, key=lambda variable: variable.name)


def gather(cases: Iterable[tuple[Domain, Formula]]) -> Cases:
    """The union of ``cases``."""
    found = defaultdict(list)
    for domain, formula in cases:
        if formula is not FALSE:
            found[domain].append(formula)
    if len(found) > MAX_CASES:
        raise QueryError(
            f"SPARQL: OPTIONAL and UNION may leave variables unbound in at most {MAX_CASES} "
            "combinations that other patterns look at"
        )
    return {domain: join(Or, formulas) for domain, formulas in found.items()}


def extend(left: Cases, seen: Set[Var], more: Callable[[Domain], Cases]) -> Cases:
    """Each case with ``more`` of its domain, which looks only at the variables in ``seen``.

    Cases that ``more`` cannot tell apart share one copy of what it gives.
    """
    alike: dict[Domain, Cases] = defaultdict(dict)
    for domain, formula in left.items():
        alike[domain.intersection(seen)][domain] = formula
    return gather(
        (domain, join(And, [formula, addition]))
        for visible, cases in alike.items()
        for new, addition in more(visible).items()
        if addition is not FALSE
        for domain, formula in gather((d | new, f) for d, f in cases.items()).items()
    )


def both(left: Cases, right: Cases) -> Cases:
    return extend(left, frozenset(), lambda _: right)


def in_scope(cases: Cases) -> Domain:
    """The variables that some solution may bind."""
    return frozenset().union(*cases)


def unbound(variables: Iterable[Var]) -> Formula:
    """That none of ``variables`` has a value."""
    listed = tuple(ordered(variables))
    return OneOf(listed, ((None,) * len(listed),)) if listed else TRUE


def padded(cases: Cases, settled: Set[Var], wanted: Callable[[Var], bool]) -> Cases:
    """Merge the cases that differ only in ``settled`` variables, which no other pattern reads.

    Those that are ``wanted`` in the answers get a value for "unbound", and the rest are forgotten.
    """
    uneven = {v for v in in_scope(cases) & settled if not all(v in domain for domain in cases)}
    kept = set(filter(wanted, uneven))
    return gather(
        (domain - uneven | kept, join(And, [formula, unbound(kept - domain)]))
        for domain, formula in cases.items()
    )


def closed(formulas: Iterable[Formula], shared: Set[Var]) -> Formula:
    """That any of ``formulas`` holds, with all but the ``shared`` variables local to them."""
    whole = join(Or, list(formulas))
    return hide(whole, ordered(free(whole).keys() - shared))
