"""The disjunctive normal form of a shape."""

from functools import lru_cache
from itertools import chain, product
from math import prod

from qgraph.errors import QueryError
from qgraph.query.formula import And, Exists, Not, Query, Var
from qgraph.query.shape import ANSWER, Encoded, Op, Part, Shape, encode
from qgraph.query.spelling import to_formula

MAX_CONJUNCTIONS = 256

_Literal = tuple[Part, bool]
"""An atom or a negation that binds variables, and whether to negate it."""


@lru_cache(maxsize=4096)
def conjunctions(shape: Shape) -> tuple[Encoded, ...]:
    """The queries without a union whose answers together are those of ``shape``.

    In place of entities and relations they hold the numbers of ``shape``'s nodes, and twice those
    of its edges.
    """
    nodes = tuple(-1 if node in shape.variables else node for node in range(len(shape.node_kind)))
    numbered = Encoded(shape, nodes, tuple(range(0, 2 * len(shape.head), 2)))
    found = []
    for literals in _expand(shape.root, False):
        free = sorted(frozenset().union(*(part.variables for part, _ in literals)))
        if ANSWER not in free:
            raise QueryError("one side of a union does not mention the answer")
        answer, *others = (Var(numbered.name(node)[1:]) for node in free)
        formulas = ((to_formula(numbered, part, {}), negated) for part, negated in literals)
        body = And(tuple(Not(formula) if negated else formula for formula, negated in formulas))
        found.append(encode(Query(answer, Exists(tuple(others), body))))
    return tuple(found)


def _expand(part: Part, negated: bool) -> list[tuple[_Literal, ...]]:
    if part.op is None or (part.op == Op.NOT and part.bound and not negated):
        return [((part, negated),)]
    negated ^= part.op == Op.NOT
    sides = [_expand(inner, negated) for inner in part.parts]
    union = (part.op == Op.OR) != negated
    if (sum if union else prod)(map(len, sides)) > MAX_CONJUNCTIONS:
        raise QueryError(f"a query's normal form may have at most {MAX_CONJUNCTIONS} conjunctions")
    return list(chain(*sides)) if union else [tuple(chain(*some)) for some in product(*sides)]
