"""The order in which a formula's parts are joined, and which variables outlive each of them."""

from collections.abc import Iterable, Set
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import cached_property

import numpy as np

from qgraph.kg.inverses import inverted_if
from qgraph.kg.magnitudes import MIRRORED, holds
from qgraph.kg.terms import Universe
from qgraph.query import formula as fol
from qgraph.query.formula import Formula, Term, Var, free, walk

Vars = tuple[Var, ...]
_FEW = 512  # An atom with so few sources can have them all scored, from either end.


class JoinOp(Enum):
    EXPAND = auto()  # It follows the edges of an atom.
    LOOKUP = auto()  # It joins with ``rows``, whose columns are ``on`` and then ``new``.
    FILTER = auto()  # It tests a comparison.
    COPY = auto()  # It gives a new variable the same term as another.
    SEMI_JOIN = auto()  # Its parts only have to hold for some binding of their own variables.
    ANTI_JOIN = auto()  # It tests a negation.
    UNION = auto()  # It has a plan for each branch of a disjunction.
    COUNT = auto()
    CLOSURE = auto()  # It has plans for one step from a bound start, and from any start.


@dataclass(frozen=True, eq=False)
class JoinStep:
    """One operation on a table of bindings.

    Attributes:
        on: The variables that it reads. Its ``plans`` start from their distinct bindings.
        new: Those that it binds.
        keep: Those that matter afterwards. Rows that agree on them are merged.
        merges: Whether any variable ends here.
        inverse: Whether an atom or a closure is followed from its tail to its head.
    """

    op: JoinOp
    part: Formula
    on: Vars
    new: Vars = ()
    keep: Vars = ()
    plans: tuple[Plan, ...] = ()
    inverse: bool = False
    rows: np.ndarray | None = None
    merges: bool = False

    def reading(self, variable: Var) -> JoinStep:
        """The step with ``variable`` among those that it reads, unless it binds it."""
        return self if variable in self.new else replace(self, on=(*self.on, variable))

    @cached_property
    def predicts(self) -> bool:
        return bool(predicts(self.part))

    @property
    def ends(self) -> tuple[Term, Term]:
        """Of an atom or a closure: where it is followed from, and where to."""
        assert isinstance(self.part, fol.Atom | fol.Closure)
        head, tail = self.part.head, self.part.tail
        return (tail, head) if self.inverse else (head, tail)


Plan = tuple[JoinStep, ...]


def predicts(formula: Formula) -> int:
    """How many of a formula's atoms a predicted edge can satisfy."""
    return sum(isinstance(part, fol.Atom) and not part.known for part in walk(formula))


def conjuncts(formula: Formula) -> list[Formula]:
    """The parts of a conjunction. Variables have distinct names, so quantifiers can go."""
    if isinstance(formula, fol.Exists):
        return conjuncts(formula.part)
    if isinstance(formula, fol.And):
        return [conjunct for part in formula.parts for conjunct in conjuncts(part)]
    return [formula]


def _variables(parts: Iterable[Formula]) -> dict[Var, None]:
    return {variable: None for part in parts for variable in free(part)}


def _unbound(term: Term, have: Set[Var]) -> bool:
    return isinstance(term, Var) and term not in have


def components(parts: list[Formula], through: Set[Var]) -> list[list[Formula]]:
    """The groups of ``parts`` that the variables ``through`` connect."""
    groups: list[tuple[set[Var], list[Formula]]] = []
    for part in parts:
        links = through & free(part).keys()
        joined = [group for group in groups if group[0] & links]
        groups = [group for group in groups if not group[0] & links]
        members = [p for _, some in joined for p in some]
        groups.append((set(links).union(*(some for some, _ in joined)), [*members, part]))
    return [members for _, members in groups]


class Planner:
    """Orders joins greedily, by sizes that it estimates from the recorded edges.

    Args:
        scored: Whether rows will carry scores or witnesses. The branches of a disjunction must then
            agree on the variables that they share, and tables of constants go before atoms.

    Attributes:
        ranges: Whether a plan has had to bind a variable to every entity.
    """

    def __init__(self, universe: Universe, scored: bool) -> None:
        self.universe, self.terms, self.scored = universe, universe.terms, scored
        self.edges, self.ranges = self.terms.edges, False
        self._matching: dict[int, np.ndarray] = {}
        self._bound: dict[object, tuple[Formula, set[Var]]] = {}
        self._moves: dict[object, tuple[Plan, ...]] = {}
        self._counts: set[Term] = set()
        self._relations: set[Term] = set()

    def plan(self, formula: Formula, bound: Iterable[Var], keep: Iterable[Var]) -> Plan:
        """From a table of the ``bound`` variables to one of those to ``keep``."""
        self._counts |= {p.number for p in walk(formula) if isinstance(p, fol.Count)}  # type: ignore[misc]
        self._relations |= {p.relation for p in walk(formula) if isinstance(p, fol.Atom)}
        pending, have, keep = conjuncts(formula), dict.fromkeys(bound), dict.fromkeys(keep)
        steps: list[JoinStep] = []
        while pending or keep.keys() - have:
            step, used = self.next(pending, have.keys(), keep.keys())
            pending = [part for part in pending if not any(part is other for other in used)]
            live = keep | _variables(pending)
            every = (*have, *step.new)
            have = {variable: None for variable in every if variable in live}
            steps.append(replace(step, keep=tuple(have), merges=len(have) < len(every)))
        return tuple(steps)

    def next(
        self, pending: list[Formula], have: Set[Var], keep: Set[Var]
    ) -> tuple[JoinStep, list[Formula]]:
        """A step, and the parts that it settles."""
        if not pending:
            return self.scan_domain(next(v for v in keep if v not in have)), []
        outside = {id(p): {*keep, *_variables(q for q in pending if q is not p)} for p in pending}
        missing = {id(p): self.missing(p, have, outside[id(p)]) for p in pending}
        ready = [part for part in pending if not missing[id(part)]]
        costs = {id(part): self.cost(part, have, keep) for part in ready}
        best = min(ready, key=lambda part: costs[id(part)], default=None)
        if best is None or costs[id(best)] >= 1:  # What cannot make the table grow comes first.
            for group in components(pending, _variables(pending).keys() - have):
                used = _variables(group)
                on = tuple(v for v in used if v in have)
                if len(on) < min(len(have), len(used)) and not (used.keys() - have) & keep:
                    part = fol.And(tuple(group))
                    inner = self.plan(part, on, on)
                    return JoinStep(JoinOp.SEMI_JOIN, part, on, plans=(inner,)), group
        if best is None:
            first = [p for p in pending if not self.awaits_count(p, missing[id(p)])] or pending
            best = next((part for part in first if isinstance(part, fol.Or)), None)
            if best is None:
                return self.scan_domain(missing[id(first[0])][0]), []
        if (
            isinstance(best, fol.Closure)
            and _unbound(best.head, have)
            and _unbound(best.tail, have)
        ):
            start = best.tail if self.inverse(best, have, keep) else best.head
            return self.scan_domain(start, nodes=True), []  # type: ignore[arg-type]
        return self.step(best, have, outside[id(best)], keep), [best]

    def awaits_count(self, part: Formula, missing: list[Var]) -> bool:
        """Whether ``part`` needs the result of another part's count, which is no entity."""
        inside = walk(part) if isinstance(part, fol.Count | fol.Or) else ()
        own = {count.number for count in inside if isinstance(count, fol.Count)}
        return any(variable in self._counts - own for variable in missing)

    def scan_domain(self, variable: Var, nodes: bool = False) -> JoinStep:
        """Bind a variable to each entity or relation, or to the ``nodes`` of all statements."""
        self.ranges = True
        if nodes:
            ids = self.terms.nodes
        elif variable in self._relations:
            ids = self.terms.relation_terms
        else:
            ids = np.arange(self.terms.num_entities)
        return JoinStep(JoinOp.LOOKUP, fol.TRUE, (), (variable,), rows=ids[:, None])

    def binds(self, part: Formula, have: Set[Var]) -> set[Var]:
        """The variables to which ``part`` can give their terms, given those that ``have`` some."""
        key = id(part), frozenset(have & free(part).keys())
        if key not in self._bound:  # Without this, each level of nesting would double the work.
            self._bound[key] = part, self.find_bound(part, key[1])
        return self._bound[key][1]

    def find_bound(self, part: Formula, have: Set[Var]) -> set[Var]:
        match part:
            case fol.Atom() | fol.OneOf() | fol.Closure():
                return set(free(part))
            case fol.Compare("is", head, tail):
                both = _unbound(head, have) and _unbound(tail, have)
                return set() if both else set(free(part))
            case fol.Compare(op, head, tail) if (
                op != "!=" and len(free(part)) == 1 and head != tail
            ):
                return set(free(part)) - self._counts
            case fol.Or(branches):
                return set.intersection(*(self.binds(branch, have) for branch in branches))
            case fol.And() | fol.Exists():
                found, before = set[Var](), -1
                while len(found) > before:
                    before = len(found)
                    for conjunct in conjuncts(part):
                        found |= self.binds(conjunct, {*have, *found})
                return found
            case fol.Count(_, body, _, number):
                found = self.binds(body, have) if part.needs_members else set()
                groups = {variable for variable in free(part) if variable != number}
                return set(free(part)) if groups <= {*have, *found} else groups & found
        return set()

    def missing(self, part: Formula, have: Set[Var], outside: Set[Var]) -> list[Var]:
        """The variables that others must bind first."""
        wanted = [variable for variable in free(part) if variable not in have]
        if isinstance(part, fol.Or):
            wanted = [variable for variable in wanted if variable in outside]
        found = self.binds(part, have) if wanted else set()
        return sorted((v for v in wanted if v not in found), key=lambda v: v in self._counts)

    def cost(self, part: Formula, have: Set[Var], keep: Set[Var]) -> float:
        """About how many rows ``part`` makes of one. Below 1, it is the effort of a test."""
        used = free(part).keys()
        if not used - have:
            nested = isinstance(part, fol.Or | fol.Not | fol.Count | fol.Closure)
            return 0.2 + 0.3 * bool(predicts(part)) + 0.1 * nested
        apart = (64 if self.scored else 4) if have and not used & have else 1
        closed = 1 / 16 if self.scored else 1
        match part:
            case fol.Atom(relation, head, tail):
                source = tail if (inverse := self.inverse(part, have, keep)) else head
                if isinstance(relation, Var):
                    few = not _unbound(source, have)
                    size = 4.0 * self.edges.size / (self.terms.num_entities if few else 1)
                elif isinstance(source, int):
                    size = self.edges.degree(source, inverted_if(relation, inverse))
                else:
                    _, edges, spread = self.edges.statistics(inverted_if(relation, inverse))
                    size = spread if source in have else edges
            case fol.OneOf(_, rows):
                size = len(rows) ** (len(used - have) / len(used)) * closed
            case fol.Compare("is"):
                return 0.1
            case fol.Compare():
                size = len(self.matching(part)) * closed
            case fol.Or(branches):
                size = sum(self.least(branch, have, keep) for branch in branches)
            case fol.Count(_, body):
                size = self.least(body, have, keep) if used - have - {part.number} else 0
            case fol.Closure(_, _, head, tail):
                ends = _unbound(head, have) + _unbound(tail, have)
                size = self.terms.num_entities ** (0.5 if ends == 1 else 1.5)
            case _:
                size = self.terms.num_entities
        return (1 + size) * apart

    def least(self, formula: Formula, have: Set[Var], keep: Set[Var]) -> float:
        """A guess for a whole conjunction, from its cheapest start."""
        found = [p for p in conjuncts(formula) if self.binds(p, have) - have]
        costs = [self.cost(part, have, keep) for part in found]
        return min(costs, default=self.terms.num_entities) * max(len(found), 1) ** 2

    def inverse(self, part: fol.Atom | fol.Closure, have: Set[Var], keep: Set[Var]) -> bool:
        """From a constant, else from a bound end, else from the end with far fewer entities."""
        ranks = [isinstance(end, Var) + _unbound(end, have) for end in (part.head, part.tail)]
        if ranks[0] != ranks[1] or not ranks[0]:
            return ranks[1] < ranks[0]
        if not isinstance(part, fol.Atom) or not isinstance(part.relation, int):
            return part.tail in keep and part.head not in keep
        sizes = [self.edges.statistics(inverted_if(part.relation, side))[0] for side in (0, 1)]
        if ranks[0] == 2 and min(sizes) > _FEW and (part.head in keep) != (part.tail in keep):
            return part.tail in keep
        return 2 * max(sizes[1], _FEW / 2) < sizes[0]

    def matching(self, part: fol.Compare) -> np.ndarray:
        """``[n, 1]``: the terms for which a comparison with a constant holds."""
        if id(part) not in self._matching:
            flipped, universe = isinstance(part.tail, Var), self.universe
            constant = universe.magnitudes(np.array([part.head if flipped else part.tail]))
            op, size = MIRRORED[part.op] if flipped else part.op, len(self.terms.names)
            found = holds(op, universe.magnitudes(), constant, universe.strict)
            found[size:] &= np.isin(np.arange(size, len(found)), list(universe.listed))
            self._matching[id(part)] = found.nonzero()[0][:, None]
        return self._matching[id(part)]

    def step(self, part: Formula, have: Set[Var], outside: Set[Var], keep: Set[Var]) -> JoinStep:
        on = tuple(variable for variable in free(part) if variable in have)
        new = tuple(variable for variable in free(part) if variable not in have)
        match part:
            case fol.Atom():
                inverse = self.inverse(part, have, keep)
                return JoinStep(JoinOp.EXPAND, part, on, new, inverse=inverse)
            case fol.OneOf(members, rows):
                for at, member in enumerate(members):
                    same = rows[:, members.index(member)] if isinstance(member, Var) else member
                    rows = rows[rows[:, at] == same]
                rows = rows[:, [members.index(variable) for variable in on + new]]
                distinct = len(members) == 1 and part.kind or len(rows) < 2
                rows = rows if distinct else np.unique(rows, axis=0)
                return JoinStep(JoinOp.LOOKUP, part, on, new, rows=rows)
            case fol.Compare("is") if new:
                return JoinStep(JoinOp.COPY, part, on, new)
            case fol.Compare() if new:
                return JoinStep(JoinOp.LOOKUP, part, on, new, rows=self.matching(part))
            case fol.Compare() | fol.Different():
                return JoinStep(JoinOp.FILTER, part, on)
            case fol.Not(inside):
                return JoinStep(JoinOp.ANTI_JOIN, part, on, plans=(self.plan(inside, on, on),))
            case fol.Count(counted, body, _, number):
                on = tuple(v for v in on if v != number or v in free(body))
                groups = tuple(v for v in new if v != number)
                inner = self.plan(body, on, on + groups + counted)
                return JoinStep(JoinOp.COUNT, part, on, new, plans=(inner,))
            case fol.Closure(ends, body):
                inverse = self.inverse(part, have, keep)
                # Closures may nest, and each level would double the work of planning.
                if (key := (id(part), inverse)) not in self._moves:
                    from_start = self.plan(body, [ends[inverse]], ends)
                    self._moves[key] = from_start, self.plan(body, (), ends)
                plans = self._moves[key]
                return JoinStep(JoinOp.CLOSURE, part, on, new, plans=plans, inverse=inverse)
        assert isinstance(part, fol.Or)
        branches, own = list(part.parts), {v for v in new if v not in outside}
        if self.scored and len(linked := components(branches, own)) > 1:
            branches = [some[0] if len(some) == 1 else fol.Or(tuple(some)) for some in linked]
        shared = {v for v in own if self.scored and sum(v in free(b) for b in branches) > 1}
        new = tuple(v for v in new if v in outside or v in shared)
        plans = tuple(self.plan(branch, on, on + new) for branch in branches)
        return JoinStep(JoinOp.UNION, part, on, new, plans=plans)
