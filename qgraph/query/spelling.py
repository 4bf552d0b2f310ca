"""Encoded queries, written as text again."""

from qgraph.kg.inverses import is_inverse, uninverted
from qgraph.kg.vocabulary import Vocabulary
from qgraph.query.formula import And, Atom, Different, Exists, Formula, Not, Or, Query, Term, Var
from qgraph.query.shape import ANSWER, EdgeKind, Encoded, Op, Part
from qgraph.query.text import to_text


def to_formula(query: Encoded, part: Part, bound: dict[int, int]) -> Formula:
    """Undo the encoding of ``part``, with the entities in ``bound`` in place of their nodes."""

    def term(node: int) -> Term:
        entity = bound.get(node, query.entities[node])
        return entity if entity >= 0 else Var(query.name(node)[1:])

    if part.op is None:
        ends = term(query.shape.head[part.edge]), term(query.shape.tail[part.edge])
        kind, relation = query.shape.edge_kind[part.edge], query.relations[part.edge]
        if kind == EdgeKind.DIFFERENT:
            return Different(*ends)
        head, tail = reversed(ends) if is_inverse(relation) else ends
        return Atom(uninverted(relation), head, tail, kind == EdgeKind.KNOWN)
    parts = tuple(to_formula(query, p, bound) for p in part.parts)
    whole = parts[0] if len(parts) == 1 else (Or if part.op == Op.OR else And)(parts)
    # Without a quantifier, a variable that occurs only beneath negations would be bound there.
    if hidden := sorted(part.bound - _unnegated(part.parts)):
        whole = Exists(tuple(Var(query.name(node)[1:]) for node in hidden), whole)
    return Not(whole) if part.op == Op.NOT else whole


def _unnegated(parts: tuple[Part, ...]) -> frozenset[int]:
    found = (p.variables if p.op is None else _unnegated(p.parts) for p in parts if p.op != Op.NOT)
    return frozenset().union(*found)


def spell_query(query: Encoded, names: Vocabulary, labels: bool = True) -> str:
    """The query in the text syntax. Labels read better, but only names are sure to be unique."""
    both = names.entities, names.relations
    entity, relation = (some.label if labels else some.names.__getitem__ for some in both)
    whole = Query(Var(query.name(ANSWER)[1:]), to_formula(query, query.shape.root, {}))
    return to_text(whole, entity, lambda r: relation(r // 2))
