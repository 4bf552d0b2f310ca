"""The planner for search: it turns a query's shape into a tree of steps over sets of entities.

One set for each variable is exact only where the query is a tree. Everywhere else the planner
*cuts* a variable: the rest of the formula is evaluated once for each of its bindings.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cache, cached_property, lru_cache, partial
from typing import NamedTuple

from torch import Tensor

from qgraph.errors import QueryError
from qgraph.limits import BUDGETS
from qgraph.query.direction import Directed
from qgraph.query.shape import ANSWER, EdgeKind, Op, Part, Shape

Nodes = frozenset[int]
_NONE: Nodes = frozenset()


class StepKind(IntEnum):
    """What a step gives each entity ``e`` in the place of its target."""

    EDGE = 0  # It gives the atom from the entity at ``node`` to e.
    PROJECT = 1  # It gives the best, over all y, of the child at y and the atom from y to e.
    POINT = 2  # It says whether e is the entity at ``node``.
    ALL = 3  # It is always true.
    ANY = 4  # It gives the child's best value, whatever e is.
    CUT = 5  # It gives the best, over bindings of ``node``, of ``weight`` and ``body`` at e.
    AND = 6
    OR = 7
    NOT = 8
    INNER = 9  # In vector methods, it gives the atom from ``node`` to ``target``, for any e.
    SUM = 10  # In vector methods, it scores the atoms in ``terms`` as one vector.
    RAW = 11  # It does the same, and leaves raw scores.
    WITHIN = 12  # It gives the child's value if e is ``allowed``, and else false.


class Cut(NamedTuple):
    """The plans inside a cut."""

    weight: Step  # This is the part of the formula that concerns the cut variable alone.
    candidates: Step  # This adds a relaxed body, and gives every binding worth trying.
    body: Step  # This ranges over the target, once the variable is bound.


@dataclass(frozen=True, eq=False)
class Step:
    """One step of a plan.

    Attributes:
        target: The node whose entities the result ranges over.
        edge: The atom or inequality that the step stands for, or -1.
        inverse: Whether the atom is followed from its tail to its head.
        known: Whether only recorded facts count.
        parts: For a NOT, the sub-formulas that it looks for.
        plans: For a cut, its three inner plans, which run apart from the tree above them.
        negated: For a projection or a cut, whether any negation stands above it.
        cuts_above: For the same, in the bodies of how many cuts it lies.
        backwards: For a cut, plans it over its variable, once the target is bound.
        allowed: For WITHIN, a mask ``[entities]``.
    """

    kind: StepKind
    target: int
    children: tuple[Step, ...] = ()
    node: int = -1
    edge: int = -1
    inverse: bool = False
    known: bool = False
    parts: tuple[Part, ...] = ()
    terms: tuple[Step, ...] = ()
    plans: tuple[Step, ...] = ()
    negated: bool = False
    cuts_above: int = 0
    backwards: Callable[[], Step] | None = None
    allowed: Tensor | None = None

    @property
    def cut(self) -> Cut:
        return Cut(*self.plans)

    def walk(self) -> Iterator[Step]:
        """This step and all beneath it, level by level, without the insides of cuts."""
        level = [self]
        while level:
            yield from level
            level = [child for step in level for child in step.children]

    @cached_property
    def height(self) -> int:
        """The level at which the step runs: 0 for a leaf, else one above its highest child."""
        return max((child.height + 1 for child in self.children), default=0)

    @cached_property
    def width(self) -> int:
        """The number of leaves, which bounds how many sets are alive at once."""
        return sum(child.width for child in self.children) or 1

    @cached_property
    def anchored(self) -> bool:
        """Whether the step's set is reached from an entity, so that a few members stand out."""
        if self.kind == StepKind.CUT:
            return self.cut.candidates.anchored
        if self.kind == StepKind.NOT:
            return self.children[0].excludes
        below = [child.anchored for child in self.children]
        if self.kind in (StepKind.AND, StepKind.PROJECT, StepKind.WITHIN):
            return any(below)
        is_leaf = self.kind in (StepKind.EDGE, StepKind.POINT)
        return all(below) if self.kind == StepKind.OR else is_leaf

    @cached_property
    def excludes(self) -> bool:
        """Whether the step's set is everything but one that is anchored."""
        if self.kind == StepKind.NOT:
            return self.children[0].anchored
        below = [child.excludes for child in self.children]
        return all(below) if self.kind == StepKind.AND else self.kind == StepKind.OR and any(below)

    @cached_property
    def wide(self) -> bool:
        """Whether a few strong bindings of the step's variable cannot stand for all of them."""
        searches = self.kind == StepKind.CUT or (self.kind == StepKind.PROJECT and not self.known)
        return searches and (self.negated or not self.anchored)

    @cached_property
    def approximate(self) -> bool:
        """Whether the step or any inside it is wide or a cut, and so may miss a binding."""
        below = any(step.approximate for step in self.children)
        return self.wide or self.kind == StepKind.CUT or below

    @cached_property
    def negates(self) -> bool:
        """Whether a predicted edge can lower the step's value."""
        inside = (*self.children, *self.plans)
        return bool(self.parts) or any(step.negates for step in inside)

    @cached_property
    def nested_cuts(self) -> int:
        """The longest chain of cuts, each in the body of the one before."""
        if self.kind == StepKind.CUT:
            return max(self.cut.weight.nested_cuts, self.cut.body.nested_cuts + 1)
        return max((child.nested_cuts for child in self.children), default=0)


def join(kind: StepKind, steps: Sequence[Step], target: int) -> Step:
    """The AND or OR of ``steps``. An AND of nothing is true."""
    if not steps:
        return Step(StepKind.ALL, target)
    return steps[0] if len(steps) == 1 else Step(kind, target, tuple(steps))


@lru_cache(maxsize=4096)
def plan(shape: Shape, open_world: bool = False) -> Step:
    """:func:`plan_within` for variables that may be any entity."""
    return plan_within(shape, {}, open_world)


def plan_within(shape: Shape, domains: Mapping[int, Tensor], open_world: bool = False) -> Step:
    """The plan for the answer variable. Other nodes stay in their ``domains`` ``[entities]``.

    With ``open_world``, every atom under an odd number of negations counts as true, so that what
    remains true does not rest on the absence of any fact.
    """
    root = _assume_facts(shape, shape.root, False) if open_world else shape.root
    step = _Planner(shape, domains).conjunction(root.parts, root.bound, ANSWER)
    if step.nested_cuts > BUDGETS.nested_cuts:
        raise QueryError(
            f"the query's cycles need {step.nested_cuts} variables enumerated together, and the "
            f"limit is {BUDGETS.nested_cuts}"
        )
    return step


def operator_plan(root: Part, directed: tuple[Directed, ...], rows: bool = True) -> Step:
    """The operator tree as steps. With ``rows``, atoms at the answer range over all entities."""

    def convert(part: Part) -> Step:
        if part.op is None:
            source, target, inverse, _ = directed[part.edge]
            kind = StepKind.EDGE if rows and target == ANSWER else StepKind.INNER
            return Step(kind, target, node=source, edge=part.edge, inverse=inverse)
        kind = StepKind.OR if part.op == Op.OR else StepKind.AND
        step = join(kind, [convert(p) for p in part.parts], ANSWER)
        return Step(StepKind.NOT, ANSWER, (step,), parts=(part,)) if part.op == Op.NOT else step

    return convert(root)


def _assume_facts(shape: Shape, part: Part, negated: bool) -> Part:
    if part.op is None:
        assumed = negated and shape.edge_kind[part.edge] != EdgeKind.DIFFERENT
        return Part(Op.AND, _NONE) if assumed else part
    parts = tuple(_assume_facts(shape, p, negated ^ (part.op == Op.NOT)) for p in part.parts)
    return part._replace(parts=parts, variables=_variables(parts) - part.bound)


def _variables(parts: Iterable[Part]) -> Nodes:
    return _NONE.union(*(part.variables for part in parts))


def _conjuncts(parts: Iterable[Part]) -> list[Part]:
    return [c for p in parts for c in (_conjuncts(p.parts) if p.op == Op.AND else [p])]


def _components(parts: Sequence[Part], through: Nodes) -> list[list[Part]]:
    """Group the parts that the variables ``through`` connect, keeping their order."""
    groups, left = [], list(range(len(parts)))
    while left:
        group = [left.pop(0)]
        for member in group:
            linked = [i for i in left if parts[i].variables & parts[member].variables & through]
            group += linked
            left = [i for i in left if i not in linked]
        groups.append([parts[i] for i in sorted(group)])
    return groups


def _shared(parts: Sequence[Part], among: Nodes) -> Nodes:
    """Those of ``among`` that occur in two or more ``parts``."""
    counts = Counter(v for part in parts for v in part.variables & among)
    return frozenset(v for v, count in counts.items() if count > 1)


@dataclass(frozen=True)
class _Planner:
    """In every method, a variable that is neither ``hidden`` nor the ``target`` has a binding."""

    shape: Shape
    domains: Mapping[int, Tensor]
    negated: bool = False
    cuts: int = 0

    def candidates(self, parts: Iterable[Part], hidden: Nodes, node: int) -> Step:
        """A :meth:`conjunction` that gives the bindings of a variable other than the answer."""
        step = self.conjunction(parts, hidden - {node}, node)
        if node in self.domains:
            return Step(StepKind.WITHIN, node, (step,), allowed=self.domains[node])
        return step

    def conjunction(self, parts: Iterable[Part], hidden: Nodes, target: int) -> Step:
        """∃ ``hidden`` . AND(``parts``)."""
        parts, steps = _conjuncts(parts), []
        for group in _components(parts, hidden):
            if hidden & _variables(group):
                beside = [part for part in parts if part not in group]
                steps.append(self.eliminate(group, beside, hidden, target))
            else:
                steps.append(self.part(group[0], target))
        return join(StepKind.AND, steps, target)

    def disjunction(self, part: Part, hidden: Nodes, target: int) -> Step:
        branches = [self.conjunction([branch], hidden, target) for branch in part.parts]
        return join(StepKind.OR, branches, target)

    def part(self, part: Part, target: int) -> Step:
        """A sub-formula in which nothing is hidden."""
        if part.op == Op.NOT:
            child = replace(self, negated=True).conjunction(part.parts, part.bound, target)
            return Step(StepKind.NOT, target, (child,), parts=(part,))
        if part.op == Op.OR:
            return self.disjunction(part, _NONE, target)
        head, tail = self.shape.head[part.edge], self.shape.tail[part.edge]
        if head == tail == target:  # A loop binds the target, and looks at that entity alone.
            loops = self.is_atom(part)
            everything = Step(StepKind.ALL, target)
            domain = self.follow(part, target, everything) if loops else everything
            return self.enumerate(target, everything, domain, self.check(part), target)
        if target in (head, tail):
            return self.follow(part, target)
        return Step(StepKind.ANY, target, (self.check(part),))

    def check(self, part: Part) -> Step:
        """An edge whose ends are both bound: its value at its tail, and false elsewhere."""
        tail = self.shape.tail[part.edge]
        point = Step(StepKind.POINT, tail, node=tail)
        return Step(StepKind.AND, tail, (self.follow(part, tail), point))

    def is_atom(self, part: Part) -> bool:
        return part.op is None and self.shape.edge_kind[part.edge] != EdgeKind.DIFFERENT

    def other_end(self, part: Part, node: int) -> int:
        return self.shape.head[part.edge] + self.shape.tail[part.edge] - node

    def follow(self, part: Part, target: int, source: Step | None = None) -> Step:
        """Follow an edge to ``target``, from the set ``source`` or else from a bound entity."""
        node = self.other_end(part, target)
        if not self.is_atom(part):
            point = Step(StepKind.POINT, target, node=node)
            return Step(StepKind.NOT, target, (point,), node=node, edge=part.edge)
        return Step(
            StepKind.PROJECT if source else StepKind.EDGE,
            target,
            (source,) if source else (),
            node=node,
            edge=part.edge,
            inverse=self.shape.tail[part.edge] != target,
            known=self.shape.edge_kind[part.edge] == EdgeKind.KNOWN,
            negated=self.negated,
            cuts_above=self.cuts,
        )

    def eliminate(self, group: list[Part], beside: list[Part], hidden: Nodes, target: int) -> Step:
        """A ``group`` that hidden variables connect, in a conjunction with those ``beside`` it."""
        own = hidden & _variables(group)
        bridges = [part for part in group if target in part.variables]
        if len(group) == 1 and group[0].op == Op.OR and not _shared(group[0].parts, own):
            return self.disjunction(group[0], own, target)
        if not bridges:
            return Step(StepKind.ANY, target, (self.candidates(group, own, max(own)),))
        if len(bridges) == 1 and self.is_atom(bridges[0]):
            source = self.other_end(bridges[0], target)
            rest = [part for part in group if part is not bridges[0]]
            return self.follow(bridges[0], target, self.candidates(rest, own, source))
        node = self.choose_cut(group, own, target)
        upstream, downstream = self.divide(group, own - {node}, target)
        weight = self.candidates(upstream, own, node)
        domain = self.relax(downstream + beside, hidden | {target}, node)
        inner = replace(self, cuts=self.cuts + 1)
        body = inner.conjunction(downstream, own - {node}, target)
        backwards = cache(partial(inner.candidates, group, own, node))
        return replace(self.enumerate(node, weight, domain, body, target), backwards=backwards)

    def enumerate(self, node: int, weight: Step, domain: Step, body: Step, target: int) -> Step:
        limiting = [step for step in (weight, domain) if step.kind != StepKind.ALL]
        plans = Cut(weight, join(StepKind.AND, limiting, node), body)
        step = Step(StepKind.CUT, target, node=node, plans=plans)
        return replace(step, negated=self.negated, cuts_above=self.cuts)

    def divide(self, group: list[Part], through: Nodes, target: int) -> tuple[list[Part], ...]:
        """The parts that have no path to ``target`` by way of ``through``, and the others."""
        sides: tuple[list[Part], list[Part]] = [], []
        for component in _components(group, through):
            sides[target in _variables(component)].extend(component)
        return sides

    def choose_cut(self, group: list[Part], own: Nodes, target: int) -> int:
        """The variable in the most parts of the cyclic core, preferring one that is constrained."""
        core = list(group)
        while True:
            shared = _shared(core, own)
            kept = [p for p in core if target in p.variables or len(p.variables & shared) > 1]
            if len(kept) == len(core):
                break
            core = kept
        whole = group[0].parts if len(group) == 1 and group[0].op == Op.OR else group
        candidates = (_shared(whole, own) & _variables(core)) or own

        def merit(node: int) -> tuple[int, bool, int]:
            upstream, _ = self.divide(group, own - {node}, target)
            return sum(node in part.variables for part in core), bool(upstream), -node

        return max(candidates, key=merit)

    def relax(self, unused: list[Part], unbound: Nodes, node: int) -> Step:
        """A tree of positive atoms, taken out of ``unused``, that every solution satisfies."""
        touching = [part for part in unused if node in part.variables]
        unused[:] = [part for part in unused if node not in part.variables]
        steps = []
        for part in touching:
            if self.is_atom(part):
                other = self.other_end(part, node)
                source = self.relax(unused, unbound, other) if other in unbound else None
                steps.append(self.follow(part, node, source))
            elif part.op == Op.OR:
                branches = [self.relax(_conjuncts([p]), unbound, node) for p in part.parts]
                if all(branch.kind != StepKind.ALL for branch in branches):
                    steps.append(join(StepKind.OR, branches, node))
        return join(StepKind.AND, steps, node)
