"""Kinds and comparisons only filter: they have no say in how the rest of a query is searched.

A *filter* is some conjuncts that the recorded facts decide, about one variable of the rest. One
that allows every entity is taken out for both engines. Sets of entities take the others as masks.
"""

from collections import Counter
from collections.abc import Iterable, Set
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from qgraph.joins.plan import components, predicts
from qgraph.joins.recorded import known_within
from qgraph.joins.tables import length
from qgraph.limits import BUDGETS
from qgraph.query import formula as fol
from qgraph.query.formula import And, Atom, Closure, Compare, Exists, Formula, OneOf, Or, Var
from qgraph.query.resolve import Resolved
from qgraph.query.shape import Encoded


class Filter(NamedTuple):
    """``conditions`` on ``head``, which is one variable or none, ``beside`` other conjuncts.

    Attributes:
        allowed: ``[entities]``, a mask.
        is_domain: Whether they hold wherever the variable matters, and not just in one branch.
    """

    conditions: list[Formula]
    beside: list[Formula]
    head: tuple[Var, ...]
    allowed: np.ndarray
    is_domain: bool

    @property
    def formula(self) -> Formula:
        return fol.join(And, self.conditions)


class Filtered(NamedTuple):
    """A ``whole`` query, and its ``core`` without some ``filters``.

    ``originals`` has the id of the part of the whole query that each copied part stands for.
    The core has a ``graph`` if the engine over sets is to answer it.
    """

    whole: Resolved
    core: Resolved
    filters: list[Filter]
    originals: dict[int, int]
    graph: Encoded | None = None


def find_filters(resolved: Resolved) -> list[Filter]:
    """Those that can be taken out: the domains, and any that exclude nothing."""
    body = resolved.query.body
    if not any(_is_test(leaf, resolved) for leaf in fol.atoms(body)):
        return []
    found = _Finder(resolved).visit(body, set(resolved.query.head), True)
    return [one for one in found if one.is_domain or one.allowed.all()]


def without(resolved: Resolved, filters: list[Filter]) -> Filtered:
    """The query less those ``filters``."""
    gone, originals = {id(part) for one in filters for part in one.conditions}, {}

    def visit(formula: Formula) -> Formula:
        kept = [visit(part) for part in fol.parts(formula) if id(part) not in gone]
        if isinstance(formula, Exists):
            return fol.hide(kept[0], [v for v in formula.variables if v in fol.free(kept[0])])
        if isinstance(formula, And):
            return fol.join(And, kept)
        originals[id(copied := fol.with_parts(formula, kept))] = id(formula)
        return copied

    query = replace(resolved.query, body=visit(resolved.query.body)) if gone else resolved.query
    return Filtered(resolved, replace(resolved, query=query), filters, originals)


def _is_test(leaf: Formula, resolved: Resolved) -> bool:
    """Whether it is a kind, a comparison by value or a look-up of a value."""
    if isinstance(leaf, Compare) and (leaf.op != "is" or leaf.head == leaf.tail):
        return True
    return bool(leaf.kind) if isinstance(leaf, OneOf) else resolved.is_valued(leaf)


def _uses(formulas: Iterable[Formula]) -> Counter:
    """How often each term stands in ``formulas``. Being counted is a use too."""
    every = [part for formula in formulas for part in fol.walk(formula)]
    counted = [v for part in every if not isinstance(part, Exists) for v in fol.declared(part)]
    return Counter([*(term for part in every for term in fol.terms(part)), *counted])


class _Finder:
    def __init__(self, resolved: Resolved) -> None:
        self.resolved, self.query, self.universe = resolved, resolved.query, resolved.universe
        self.uses = _uses([self.query.body])
        self.wanted = {*self.query.head, *(key for key, _ in self.query.order)}
        # By the id of each part of a filter, this says whether that filter excludes nothing.
        self.taken: dict[int, bool] = {}

    def visit(self, formula: Formula, own: Set[Var], always: bool) -> list[Filter]:
        """``own`` are the variables of this scope, and ``always`` is false inside a disjunction."""
        if isinstance(formula, Closure):
            return []
        if isinstance(formula, Exists):
            return self.visit(formula.part, {*own, *formula.variables}, always)
        if not isinstance(formula, And | Or):
            return [one for part in fol.parts(formula) for one in self.visit(part, set(), True)]
        always &= isinstance(formula, And)
        # Inner filters go first: a part whose tests all exclude nothing is as if it had none.
        inner = [self.visit(part, own, always) for part in formula.parts]
        conditions = [part for part in formula.parts if self.is_condition(part)]
        others = [part for part in formula.parts if not self.is_condition(part)]
        found = []
        if isinstance(formula, And) and others:
            found = self.among(conditions, others, own, always)
        for part, filters in zip(formula.parts, inner, strict=True):
            found += filters if id(part) not in self.taken else []
        return found

    def is_condition(self, part: Formula) -> bool:
        if predicts(part) or any(isinstance(p, fol.Count | Closure) for p in fol.walk(part)):
            return False
        leaves = (leaf for leaf in fol.atoms(part) if not self.taken.get(id(leaf)))
        return any(isinstance(leaf, OneOf) or _is_test(leaf, self.resolved) for leaf in leaves)

    def among(
        self, conditions: list[Formula], beside: list[Formula], own: Set[Var], always: bool
    ) -> list[Filter]:
        """The filters that some ``conditions`` of one conjunction form."""
        inside, nearby, found = _uses(conditions), _uses(conditions + beside), []
        local = {v for v in own - self.wanted if inside[v] == self.uses[v]}
        for group in components(conditions, local):
            head = tuple(v for v in fol.free(And(tuple(group))) if v not in local)
            tests = any(_is_test(leaf, self.resolved) for part in group for leaf in fol.atoms(part))
            if not tests or len(head) > 1 or not fol.free(And(tuple(beside))).keys() >= {*head}:
                continue
            if (allowed := self.allowed(group, head, beside)) is not None:
                whole = bool(head) and head[0] in own and nearby[head[0]] == self.uses[head[0]]
                # In a branch, a mask must neither remove answers nor leave a variable no entity.
                harmless = always or (bool(allowed.any()) and self.wanted.isdisjoint(head))
                found.append(Filter(group, beside, head, allowed, whole and harmless))
                ids = (id(inner) for part in group for inner in fol.walk(part))
                self.taken |= dict.fromkeys(ids, bool(allowed.all()))
        return found

    def allowed(
        self, group: list[Formula], head: tuple[Var, ...], beside: list[Formula]
    ) -> np.ndarray | None:
        """The mask ``[entities]``, unless it takes too long or the variable may be no entity."""
        graph, formula = self.universe.terms, fol.join(And, group)
        if (rows := known_within(BUDGETS.numpy_bindings, formula, head, self.universe)) is None:
            return None
        if not head:
            return np.full(graph.num_entities, length(rows) > 0)
        (variable,), allowed = head, np.zeros(graph.num_entities, bool)
        entities = (rows[variable] >= 0) & (rows[variable] < graph.num_entities)
        allowed[rows[variable][entities]] = True
        if any(self.grounds(part, variable) for part in beside):
            return allowed
        others = (p for p in fol.walk(self.query.body) if variable in fol.terms(p))
        plain = all(self.is_plain(p) or _is_test(p, self.resolved) for p in others)
        leaves = (leaf for part in beside for leaf in fol.atoms(part) if id(leaf) not in self.taken)
        binds_values = any(map(self.resolved.is_valued, leaves))
        return allowed if entities.all() and plain and not binds_values else None

    def is_plain(self, part: Formula) -> bool:
        """Whether its terms are all entities."""
        if isinstance(part, Closure):
            return all(map(self.is_plain, fol.atoms(part)))
        atom = isinstance(part, Atom) and isinstance(part.relation, int)
        plain = atom or isinstance(part, fol.Different | Compare)
        return plain and not self.resolved.is_valued(part)

    def grounds(self, part: Formula, variable: Var) -> bool:
        """Whether ``part`` holds only where ``variable`` is an entity."""
        if isinstance(part, And | Or):
            found = (self.grounds(inner, variable) for inner in part.parts)
            return any(found) if isinstance(part, And) else all(found)
        return isinstance(part, Atom) and variable in fol.terms(part) and self.is_plain(part)
