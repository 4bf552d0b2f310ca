"""What ran for a query, in words."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from qgraph.display import printable
from qgraph.engine.plan import Step, StepKind
from qgraph.joins.plan import Plan
from qgraph.query.formula import Atom, Closure, Compare, Different, OneOf
from qgraph.query.resolve import Resolved
from qgraph.query.shape import Encoded

_OPERATORS = {StepKind.AND: "intersect", StepKind.OR: "unite", StepKind.NOT: "negate"}


@dataclass(frozen=True)
class QueryPlan:
    """How a query was answered. It prints as a list.

    Attributes:
        engine: ``sets``, ``joins``, or ``vectors`` for a method whose variables are vectors.
        steps: What ran, in order. Indented steps are parts of the one above them.
        cuts: What a budget left out of the search for predicted answers. Known ones are never cut.

    >>> from qgraph import Model
    >>> print(Model.embedded().ask("?m : borders(Portugal, ?c) and uses(?c, ?m)", "exact").plan)
    engine: sets
      follow borders(Portugal, ?c) to ?c
      follow uses(?c, ?m) to ?m
    cut: nothing
    """

    engine: str
    steps: tuple[str, ...]
    cuts: tuple[str, ...]

    def __str__(self) -> str:
        cuts = (f"cut: {cut}" for cut in self.cuts or ["nothing"])
        lines = f"engine: {self.engine}", *(f"  {step}" for step in self.steps), *cuts
        return "\n".join(map(printable, lines))


def set_steps(root: Step, graph: Encoded, atoms: Mapping[int, str]) -> Iterator[str]:
    """The steps over sets, from the leaves up. ``atoms`` has the text of each edge of ``graph``."""
    for step in sorted(root.walk(), key=lambda step: (step.height, step.kind)):
        target = graph.name(step.target) if step.target in graph.shape.variables else "its tail"
        if step.kind == StepKind.CUT:
            yield from set_steps(step.cut.weight, graph, atoms)
            yield f"for each binding of {graph.name(step.node)}:"
            yield from (f"  {line}" for line in set_steps(step.cut.body, graph, atoms))
        elif step.kind in (StepKind.EDGE, StepKind.PROJECT):
            yield f"follow {atoms[step.edge]} to {target}"
        elif step.edge >= 0:
            yield f"test {atoms[step.edge]}"
        elif step.kind in _OPERATORS:
            yield f"{_OPERATORS[step.kind]} at {target}"
        elif step.kind == StepKind.WITHIN:
            yield f"filter {target}"


def join_steps(plan: Plan, resolved: Resolved) -> Iterator[str]:
    """The steps over tables of bindings, each above its inner ones."""
    for step in plan:
        leaf = isinstance(step.part, Atom | Closure | Compare | Different)
        named = leaf or (isinstance(step.part, OneOf) and step.part.kind)
        words = [step.op.name.lower().replace("_", "-"), resolved.spell(step.part) if named else ""]
        if new := [f"?{v.name}" for v in step.new if "#" not in v.name]:
            words.append(f"for {', '.join(new)}")
        yield " ".join(filter(None, words))
        for inner in () if leaf else step.plans:
            yield from (f"  {line}" for line in join_steps(inner, resolved))
