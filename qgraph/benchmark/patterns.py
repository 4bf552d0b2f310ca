"""The benchmark's query patterns, as the nested tuples of Ren and Leskovec (2020).

A structure has ``e`` for an entity, ``r`` for a relation, ``n`` for negation and ``u`` for union. A
query is its structure with ids filled in, -2 for ``n`` and -1 for ``u``.
"""

from collections.abc import Iterator, Sequence
from itertools import count
from typing import Any

import numpy as np
import torch
from torch import Tensor

from qgraph.query.formula import And, Atom, Exists, Formula, Not, Or, Query, Term, Var
from qgraph.query.group import Group
from qgraph.query.shape import EdgeKind, Op, Shape, encode

Structure = tuple[Any, ...]

_A, _N = ("e", ("r",)), ("e", ("r", "n"))
PATTERNS: dict[str, Structure] = {
    "1p": _A,
    "2p": ("e", ("r", "r")),
    "3p": ("e", ("r", "r", "r")),
    "2i": (_A, _A),
    "3i": (_A, _A, _A),
    "ip": ((_A, _A), ("r",)),
    "pi": (("e", ("r", "r")), _A),
    "2u": (_A, _A, ("u",)),
    "up": ((_A, _A, ("u",)), ("r",)),
    "2in": (_A, _N),
    "3in": (_A, _A, _N),
    "inp": ((_A, _N), ("r",)),
    "pin": (("e", ("r", "r")), _N),
    "pni": (("e", ("r", "r", "n")), _A),
}
"""The 14 patterns that the papers report."""

DE_MORGAN: dict[str, Structure] = {"2u-DM": ((_N, _N), ("n",)), "up-DM": ((_N, _N), ("n", "r"))}
"""The unions again, by De Morgan's law. They stay out of every average."""

MARKS = {"n": -2, "u": -1}


def flatten(nested: Any) -> list[Any]:
    """The leaves of nested tuples, left to right."""
    leaves = []
    for item in nested:
        leaves += flatten(item) if isinstance(item, tuple) else [item]
    return leaves


def fill(structure: Structure, leaves: Iterator[Any]) -> Structure:
    """Undo :func:`flatten`."""
    return tuple(
        fill(item, leaves) if isinstance(item, tuple) else next(leaves) for item in structure
    )


def is_path(structure: Structure) -> bool:
    """Whether a structure ends in relations and negations, not in an intersection or union."""
    return structure[-1][0] in ("r", "n")


def is_structure(structure: Any) -> bool:
    """Whether ``structure`` is a path, or an intersection or union of two or more branches."""
    if not isinstance(structure, tuple) or len(structure) < 2:
        return False
    start, last = structure[0], structure[-1]
    if isinstance(last, tuple) and last and set(last) <= {"r", "n"}:
        return len(structure) == 2 and (last[0] == "r" if start == "e" else is_structure(start))
    branches = structure[: len(structure) - (last == ("u",))]
    return len(branches) > 1 and all(map(is_structure, branches))


def to_query(structure: Structure, leaves: Sequence[int]) -> Query:
    """The formula of a structure with the given ``leaves``.

    >>> from qgraph.query.text import to_text
    >>> to_text(to_query(PATTERNS["pni"], [7, 0, 2, -2, 8, 4]))
    '?x : not (exists ?y1 . 0(7, ?y1) and 2(?y1, ?x)) and 4(8, ?x)'
    """
    fresh = (Var(f"y{i}") for i in count(1))

    def build(part: Structure, ids: Structure, target: Var) -> Formula:
        if not is_path(part):
            union = part[-1] == ("u",)
            branches = zip(part[: len(part) - union], ids, strict=False)
            return (Or if union else And)(tuple(build(p, i, target) for p, i in branches))
        start, (*before, last) = part[0], part[1]
        inner = (start, tuple(before)) if before else start
        inner_ids = (ids[0], ids[1][:-1]) if before else ids[0]
        if last == "n":
            return Not(build(inner, inner_ids, target))
        source: Term = ids[0] if start == "e" and not before else next(fresh)
        atom = Atom(ids[1][-1], source, target)
        if not isinstance(source, Var):
            return atom
        return Exists((source,), And((build(inner, inner_ids, source), atom)))

    answer = Var("x")
    return Query(answer, build(structure, fill(structure, iter(leaves)), answer))


def to_group(structure: Structure, leaves: Tensor, first: int = 0) -> Group:
    """Queries of one structure from their ``leaves`` ``[n, leaves]``, numbered from ``first``."""
    template = encode(to_query(structure, range(leaves.shape[1])))
    padded = torch.cat([leaves, leaves.new_full((len(leaves), 1), -1)], 1)
    entities, relations = padded[:, list(template.entities)], padded[:, list(template.relations)]
    return Group(template.shape, entities, relations, torch.arange(len(leaves)) + first)


def to_leaves(structure: Structure, queries: Sequence[Structure]) -> Tensor:
    """:func:`flatten` for many ``queries`` of one structure at once: ``[n, leaves]``."""

    def columns(part: Any, values: Sequence[Any]) -> list[Sequence[int]]:
        if not isinstance(part, tuple):
            return [values]
        inner = zip(part, zip(*values, strict=True), strict=True)
        return [column for item, below in inner for column in columns(item, below)]

    return torch.from_numpy(np.array(columns(structure, queries), dtype=np.int64).T.copy())


def asserted_atoms(shape: Shape) -> list[int]:
    """The atoms beneath an even number of negations: only these can gain from a new fact."""
    return [edge for edge, negated in _atoms(shape) if not negated]


def has_negation(shape: Shape) -> bool:
    """Whether a new fact can take an answer away. It cannot from a De Morgan form."""
    return any(negated for _, negated in _atoms(shape))


def _atoms(shape: Shape) -> Iterator[tuple[int, bool]]:
    negated: list[bool] = []
    for kind, parent in zip(shape.op_kind, shape.op_parent, strict=True):
        negated.append((kind == Op.NOT) != (parent >= 0 and negated[parent]))
    for edge, kind in enumerate(shape.edge_kind):
        if kind != EdgeKind.DIFFERENT:
            yield edge, negated[shape.edge_op[edge]]


NEGATED = frozenset(name for name, structure in PATTERNS.items() if "n" in flatten(structure))
