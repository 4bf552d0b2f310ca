"""Notes for a query that is well formed and probably not what was meant."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations

import numpy as np

from qgraph.joins.plan import conjuncts
from qgraph.kg.edges import EdgeLookup
from qgraph.kg.inverses import inverse_of, inverted_if
from qgraph.query.formula import Atom, Compare, Exists, Formula, OneOf, Term, Var, declared, walk
from qgraph.query.resolve import Resolved

_OVERLAP = 0.05  # Heads and tails that share less than this are different sorts of thing.


def hints(resolved: Resolved, answered: bool) -> list[str]:
    """Notes for the user. A query that is ``answered`` by recorded facts needs fewer checks."""
    query, edges, found = resolved.query, resolved.universe.terms.edges, []
    swapped = [p for p in walk(query.body) if _is_plain(p) and _misplaces_constant(p, edges)]
    if not answered and not swapped:
        swapped += _mismatched(conjuncts(query.body), edges)
    for atom in swapped:
        assert isinstance(atom, Atom)
        turned = resolved.spell(replace(atom, head=atom.tail, tail=atom.head))
        written = resolved.spell(atom)
        found.append(f"The arguments of {written} seem to be swapped: did you mean {turned}?")
    if not answered:
        found += _incomparable(resolved)
    named = [f"?{v.name}" for v in declared(query.body) if "#" not in v.name]
    if not query.head and not query.sparql and isinstance(query.body, Exists) and named:
        found.append(f"To list each {named[0]}, start the query with '{named[0]} :'.")
    return found


def _is_plain(part: Formula) -> bool:
    return isinstance(part, Atom) and isinstance(part.relation, int)


def _share(some: np.ndarray, others: np.ndarray) -> float:
    shared = np.intersect1d(some, others, assume_unique=True)
    return len(shared) / max(min(len(some), len(others)), 1)


def _roles(atom: Formula) -> list[tuple[Term, int]]:
    """Each end, with the relation that leaves it."""
    assert isinstance(atom, Atom) and isinstance(atom.relation, int)
    return [(atom.head, atom.relation), (atom.tail, inverse_of(atom.relation))]


def _misplaces_constant(atom: Formula, edges: EdgeLookup) -> bool:
    """Whether the atom's constants occur only at the other end, which has other entities."""
    constants = [(end, relation) for end, relation in _roles(atom) if isinstance(end, int)]
    at_other_end = any(edges.degree(end, inverse_of(relation)) for end, relation in constants)
    if _anchored(atom, edges) or not at_other_end:
        return False
    return _share(*(edges.sources(relation) for _, relation in _roles(atom))) < _OVERLAP


def _mismatched(parts: list[Formula], edges: EdgeLookup) -> list[Formula]:
    """An atom whose arguments must be swapped for any entity to fit all uses of a variable."""

    def places(part: Formula, turned: bool) -> list[tuple[Term, np.ndarray]]:
        if isinstance(part, OneOf) and part.kind:
            return [(part.terms[0], part.rows[:, 0])]
        roles = _roles(part) if _is_plain(part) else []
        return [(end, edges.sources(inverted_if(relation, turned))) for end, relation in roles]

    def fits(turned: Formula | None) -> bool:
        every = [place for part in parts for place in places(part, part is turned)]
        pairs = (pair for pair in combinations(every, 2) if isinstance(pair[0][0], Var))
        return all(_share(a, b) > 0 for (u, a), (v, b) in pairs if u == v)

    if len(parts) > 12 or fits(None):
        return []
    loose = (part for part in parts if _is_plain(part) and not _anchored(part, edges))
    return [part for part in loose if fits(part)][:1]


def _anchored(atom: Formula, edges: EdgeLookup) -> bool:
    return any(isinstance(end, int) and edges.degree(end, role) for end, role in _roles(atom))


def _incomparable(resolved: Resolved) -> Iterator[str]:
    """Comparisons that cannot hold, such as of a number with a variable that only takes dates."""
    universe, every = resolved.universe, list(walk(resolved.query.body))
    for part in every:
        if not isinstance(part, Compare) or part.op == "is":
            continue
        variable, constant = sorted((part.head, part.tail), key=lambda term: isinstance(term, int))
        roles = [r for p in every if _is_plain(p) for end, r in _roles(p) if end == variable]
        if not roles or not isinstance(constant, int):
            continue
        terms = universe.terms.edges.sources(roles[0])
        (family,) = universe.magnitudes(np.array([constant])).family
        if len(terms) and family not in universe.magnitudes(terms).family:
            example = resolved.label(int(terms[0]))[:60]
            yield f"{resolved.spell(part)} cannot compare values such as {example!r}."
