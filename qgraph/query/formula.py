"""Queries as formulas: what every parser produces, before names become ids."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from qgraph.errors import QueryError

MAX_LENGTH = 50_000
MAX_ATOMS = 100
MAX_DEPTH = 50


@dataclass(frozen=True)
class Var:
    """A variable, named without its question mark."""

    name: str


Term = Var | str | int
"""A variable, or an entity by its name, label or id."""


@dataclass(frozen=True)
class Atom:
    """``relation(head, tail)``. With ``known``, only a recorded fact makes it true."""

    relation: str | int
    head: Term
    tail: Term
    known: bool = False


@dataclass(frozen=True)
class Different:
    """``head != tail``."""

    head: Term
    tail: Term


@dataclass(frozen=True)
class And:
    parts: tuple[Formula, ...]


@dataclass(frozen=True)
class Or:
    parts: tuple[Formula, ...]


@dataclass(frozen=True)
class Not:
    part: Formula


@dataclass(frozen=True)
class Exists:
    """Binds ``variables`` here, hiding any others of the same names."""

    variables: tuple[Var, ...]
    part: Formula


Formula = Atom | Different | And | Or | Not | Exists


@dataclass(frozen=True)
class Query:
    """``?answer : body``.

    A variable without a quantifier is bound at the smallest sub-formula that holds all its
    occurrences, and ranges over all entities.
    """

    answer: Var
    body: Formula

    def check_size(self) -> None:
        """Refuse a formula past the limits, without recursion."""
        count, stack = 0, [(self.body, 0)]
        while stack:
            formula, depth = stack.pop()
            count += isinstance(formula, Atom | Different)
            if count > MAX_ATOMS:
                raise QueryError(f"a query may have at most {MAX_ATOMS} atoms")
            if depth > MAX_DEPTH:
                raise QueryError(f"a query may nest at most {MAX_DEPTH} deep")
            stack += [(part, depth + 1) for part in parts(formula)]


def parts(formula: Formula) -> tuple[Formula, ...]:
    """The formulas directly beneath ``formula``."""
    if isinstance(formula, And | Or):
        return formula.parts
    return (formula.part,) if isinstance(formula, Not | Exists) else ()


def atoms(formula: Formula) -> Iterator[Atom | Different]:
    """The leaves of ``formula``, left to right."""
    if isinstance(formula, Atom | Different):
        yield formula
    for part in parts(formula):
        yield from atoms(part)
