"""CQD-CO (Arakelyan et al. 2021): gradient ascent on the vectors of a query's variables."""

from dataclasses import dataclass

import torch
from torch import Tensor

from qgraph.engine.family import Family
from qgraph.engine.plan import StepKind, operator_plan
from qgraph.errors import at_least
from qgraph.methods.vectors import VectorAtoms, VectorMethod
from qgraph.nn.logic import Logic
from qgraph.query.direction import require_directions
from qgraph.query.shape import Op, Part

_ROUND = 25  # So many steps lie between two looks at which queries have settled.
_BETAS = 0.9, 0.999


def _evidence(part: Part) -> Part | None:
    """What the variables are to make true, if anything.

    A variable that a negation binds looks for the best match beneath it. Other negations are left
    to the final scoring: a free vector escapes them by leaving its kind of entity altogether.
    """
    if part.op is None:
        return part
    parts = tuple(filter(None, map(_evidence, part.parts)))
    if not parts or (part.op == Op.NOT and not part.bound):
        return None
    return part._replace(op=Op.AND if part.op == Op.NOT else part.op, parts=parts)


class _Objective(VectorAtoms):
    """A query's value ``[queries, 1]`` with its answer as a vector, for autograd."""

    keep = True

    def atom(self, kind: StepKind, families: list[Family], operands: list[Tensor]) -> Tensor:
        return self.inner(families)


@dataclass(eq=False)
class Continuous(VectorMethod):
    """Adam maximises the logic's value over sigmoid scores, less an N3 penalty.

    The answer is optimised as one more variable, and is then replaced by every entity. Each query
    starts from the same vectors and stops by itself, so its batch cannot affect it.

    Args:
        steps: The most steps that a query takes.
        tolerance: A query stops once a round of steps moves its objective by less than this.
    """

    name = "cqd-co"
    steps: int = 1000
    learning_rate: float = 0.1
    n3: float = 0.05
    tolerance: float = 1e-3

    def prepare(self) -> None:
        super().prepare()
        at_least(0, steps=self.steps, learning_rate=self.learning_rate, n3=self.n3)
        self.objective = _Objective(self.predictor, Logic.named(self.t_norm), "sigmoid")

    def vectors(self, families: list[Family]) -> tuple[list[Family], Tensor]:
        entities = torch.cat([family.entities.flatten() for family in families])
        rows = torch.arange(len(entities), device=entities.device)
        pieces = zip(families, rows.split([f.entities.numel() for f in families]), strict=True)
        numbered = [f._replace(entities=piece.view_as(f.entities)) for f, piece in pieces]
        x = self.predictor.entities.index_select(0, entities.clamp(min=0))
        self._optimise(numbered, x)
        return numbered, x

    def _optimise(self, families: list[Family], x: Tensor) -> None:
        """Write the variables' vectors into ``x`` ``[nodes, dim]``, which holds the anchors'."""
        active = []
        for family in families:
            shape = family.shape
            if len(shape.variables) > 1:
                generator = torch.Generator().manual_seed(0)
                start = 1e-3 * torch.randn(len(shape.variables), x.shape[1], generator=generator)
                x[family.entities[:, sorted(shape.variables)]] = start.to(x)
                directed = require_directions(shape, self.name)
                if evidence := _evidence(shape.root):
                    active.append(family.at(operator_plan(evidence, directed, rows=False)))
        moments = x.new_zeros(2, *x.shape)
        before = x.new_full((len(x),), -torch.inf)  # An answer's node has its query's objective.
        for done in range(0, self.steps, _ROUND):
            if not active:
                break
            value = self._ascend(active, x, moments, range(done, min(done + _ROUND, self.steps)))
            answers = torch.cat([family.entities[:, 0] for family in active])
            change = (value - before[answers]).abs()
            moving = (change > self.tolerance).split([family.size for family in active])
            before[answers] = value
            active = [f.take(m) for f, m in zip(active, moving, strict=True) if m.any()]

    def _ascend(self, families: list[Family], x: Tensor, moments: Tensor, steps: range) -> Tensor:
        """Take Adam's ``steps`` in place. Returns each query's objective ``[queries]``."""
        nodes = [family.entities[:, sorted(family.shape.variables)] for family in families]
        variables = torch.cat([group.flatten() for group in nodes])
        scorer, free = self.predictor.scorer, x[variables].requires_grad_()
        mean, square = moments[:, variables]
        weight = x.new_full((len(free),), self.n3)
        for step in steps:
            with torch.enable_grad():
                self.objective.x = x.index_copy(0, variables, free)
                value = self.objective.run(families)[:, 0]
                (gradient,) = torch.autograd.grad(value.sum(), free)
            with torch.no_grad():
                gradient -= scorer.n3_gradient(free, weight)
                mean.lerp_(gradient, 1 - _BETAS[0])
                square.lerp_(gradient.square_(), 1 - _BETAS[1])
                first, second = (1 - beta ** (step + 1) for beta in _BETAS)
                scale = square.div(second).sqrt_().add_(1e-8)
                free.addcdiv_(mean, scale, value=self.learning_rate / first)
        x[variables], moments[:, variables] = free.detach(), torch.stack([mean, square])
        penalty = torch.cat([scorer.n3(x[group]).sum(1) for group in nodes])
        return value.detach() - self.n3 * penalty
