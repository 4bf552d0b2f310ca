"""Queries in first-order logic (``fol``): what every parser produces, before names become ids."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from qgraph.errors import QueryError
from qgraph.kg.magnitudes import OPERATORS

MAX_LENGTH = 50_000
MAX_ATOMS = 100
MAX_DEPTH = 50


@dataclass(frozen=True)
class Var:
    """A variable, named without its question mark. One whose name has a ``#`` is never shown."""

    name: str


Term = Var | str | int
"""A variable; an entity by its name, label or id; or a literal."""


@dataclass(frozen=True)
class Atom:
    """``relation(head, tail)``. With ``known``, only a recorded fact makes it true."""

    relation: Term
    head: Term
    tail: Term
    known: bool = False


@dataclass(frozen=True)
class Different:
    """``head != tail``."""

    head: Term
    tail: Term


@dataclass(frozen=True)
class Compare:
    """``head op tail``, by value. The operators ``is`` and ``is not`` ask for the same term."""

    op: str
    head: Term
    tail: Term


@dataclass(frozen=True)
class Kind:
    """``kind(term)``."""

    kind: str
    term: Term


@dataclass(frozen=True, eq=False)
class OneOf:
    """``terms`` are one of ``rows``, in which None leaves a variable unbound.

    Without terms, it is true if it has a row. ``kind`` names the kind whose members it lists.
    """

    terms: tuple[Term, ...]
    rows: Any
    kind: str = ""


@dataclass(frozen=True)
class OtherRelation:
    """``relation`` is any relation but those ``excluded``."""

    relation: Var
    excluded: tuple[str, ...]


@dataclass(frozen=True)
class Language:
    """``term`` is a literal that is in ``language``, or if ``truth`` is false, one that is not.

    With ``by_range``, a dialect counts too, and ``*`` is any language.
    """

    term: Var
    language: str
    by_range: bool
    truth: bool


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


@dataclass(frozen=True)
class Count:
    """``count(variables : part) op number``, over their distinct bindings, which it hides.

    A variable as the ``number`` is compared with the count on the recorded facts. With ``grouped``
    the count must also be above 0, as that of a group in SPARQL is.
    """

    variables: tuple[Var, ...]
    part: Formula
    op: str
    number: float | Var
    grouped: bool = False

    @property
    def needs_members(self) -> bool:
        """Whether it is false where the count is 0, so that its part can list where it is true."""
        variable = isinstance(self.number, Var)
        return self.grouped or not (variable or OPERATORS[self.op](0, self.number))


@dataclass(frozen=True)
class Closure:
    """A path from ``head`` to ``tail`` of ``least`` (0 or 1) or more steps.

    Each step is ``part``, from the first of ``variables`` to the second. It has no other free ones.
    """

    variables: tuple[Var, Var]
    part: Formula
    head: Term
    tail: Term
    least: int


Leaf = Atom | Different | Compare | Kind | OneOf | OtherRelation | Language
Formula = Leaf | And | Or | Not | Exists | Count | Closure

TRUE, FALSE = OneOf((), ((),)), OneOf((), ())


@dataclass(frozen=True)
class Query:
    """``?answer : body``, where ``answer`` may be any number of variables.

    A variable without a quantifier is bound at the smallest sub-formula that holds all its
    occurrences, and ranges over all entities.

    Attributes:
        order: Variables by which known answers are sorted, each with whether it is descending.
        offset, limit: How many answers are passed over, and the most that are given.
        sparql: Whether constants and comparisons have SPARQL's meaning.
        solutions: Where known answers are repeated, as in SPARQL without ``DISTINCT``: a formula
            with the answers of ``body``, in which each witness is one of their rows.
    """

    answer: Var | tuple[Var, ...]
    body: Formula
    order: tuple[tuple[Var, bool], ...] = ()
    offset: int = 0
    limit: int | None = None
    sparql: bool = False
    solutions: Formula | None = field(default=None, repr=False, compare=False)

    @property
    def head(self) -> tuple[Var, ...]:
        """The answer variables."""
        return (self.answer,) if isinstance(self.answer, Var) else self.answer

    def check_size(self) -> None:
        """Refuse a formula past the limits, without recursion."""
        count, stack = 0.0, [(self.body, 0)]
        while stack:
            formula, depth = stack.pop()
            # A table counts for little, since a translation adds many of its own.
            count += 1 / 16 if isinstance(formula, OneOf) else isinstance(formula, Leaf)
            if count > MAX_ATOMS:
                raise QueryError(f"a query may have at most {MAX_ATOMS} atoms")
            if depth > MAX_DEPTH:
                raise QueryError(f"a query may nest at most {MAX_DEPTH} deep")
            stack += [(part, depth + 1) for part in parts(formula)]


def parts(formula: Formula) -> tuple[Formula, ...]:
    """The formulas directly beneath ``formula``."""
    if isinstance(formula, And | Or):
        return formula.parts
    return () if isinstance(formula, Leaf) else (formula.part,)


def operands(kind: type[And] | type[Or], formula: Formula) -> tuple[Formula, ...]:
    """The parts of ``formula`` if it is of that ``kind``, and otherwise ``formula`` alone."""
    return parts(formula) if isinstance(formula, kind) else (formula,)


def walk(formula: Formula) -> Iterator[Formula]:
    """``formula`` and all beneath it, in the order in which they are written."""
    yield formula
    for part in parts(formula):
        yield from walk(part)


def atoms(formula: Formula) -> Iterator[Leaf]:
    """The leaves of ``formula``, left to right."""
    return (part for part in walk(formula) if isinstance(part, Leaf))


_TERM_FIELDS: dict[type, tuple[str, ...]] = {
    Atom: ("head", "relation", "tail"),
    Kind: ("term",),
    Language: ("term",),
    OtherRelation: ("relation",),
    Count: ("number",),
    **dict.fromkeys((Different, Compare, Closure), ("head", "tail")),
}


def terms(formula: Formula) -> Sequence[Term]:
    """The terms that ``formula`` has itself, and not by way of its parts."""
    if isinstance(formula, OneOf):
        return formula.terms
    return [getattr(formula, name) for name in _TERM_FIELDS.get(type(formula), ())]


def with_terms(formula: Formula, new: Sequence[Term]) -> Formula:
    """A copy with other :func:`terms`."""
    if isinstance(formula, OneOf):
        return replace(formula, terms=tuple(new))
    changes: dict[str, Any] = dict(zip(_TERM_FIELDS.get(type(formula), ()), new, strict=True))
    return replace(formula, **changes) if changes else formula


def with_parts(formula: Formula, new: Sequence[Formula]) -> Formula:
    """A copy with other :func:`parts`."""
    if isinstance(formula, And | Or):
        return type(formula)(tuple(new))
    return formula if isinstance(formula, Leaf) else replace(formula, part=new[0])


def declared(formula: Formula) -> tuple[Var, ...]:
    """The variables that ``formula`` binds for its part."""
    return formula.variables if isinstance(formula, Exists | Count | Closure) else ()


def free(formula: Formula) -> Mapping[Var, None]:
    """The variables that nothing in ``formula`` declares, in order. They are kept for planning."""
    if (found := vars(formula).get("_free")) is None:
        found = {term: None for term in terms(formula) if isinstance(term, Var)}
        for part in parts(formula):
            found |= {v: None for v in free(part) if v not in declared(formula)}
        vars(formula)["_free"] = found
    return found


def substituted(formula: Formula, values: Mapping[Any, Term]) -> Formula:
    """A copy with ``values`` in place of some variables, which nothing in ``formula`` declares."""
    formula = with_terms(formula, [values.get(term, term) for term in terms(formula)])
    return with_parts(formula, [substituted(part, values) for part in parts(formula)])


def as_known(formula: Formula) -> Formula:
    """``formula`` with all its atoms restricted to recorded facts."""
    if isinstance(formula, Atom):
        return replace(formula, known=True)
    return with_parts(formula, [as_known(part) for part in parts(formula)])


def join(kind: type[And] | type[Or], formulas: Sequence[Formula]) -> Formula:
    """Their conjunction or disjunction, flat, and without ``TRUE`` or ``FALSE`` where it can be."""
    neutral, decisive = (TRUE, FALSE) if kind is And else (FALSE, TRUE)
    flat = [part for formula in formulas for part in operands(kind, formula) if part is not neutral]
    if not flat or all(part is decisive for part in flat):
        return decisive if flat else neutral
    return flat[0] if len(flat) == 1 else kind(tuple(flat))


def once(formula: Formula) -> Formula:
    """``formula`` with a single witness for each binding of its free variables."""
    return formula if isinstance(formula, Leaf | Not) else Count((), formula, ">=", 1.0)


def hide(formula: Formula, variables: Sequence[Var]) -> Formula:
    """``formula`` beneath a quantifier for ``variables``, if there are any."""
    return Exists(tuple(variables), formula) if variables else formula
