"""Fuzzy logics, and the ways in which a raw score becomes a truth degree in 0..1."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from qgraph.errors import at_least, choose
from qgraph.query.shape import Op

if TYPE_CHECKING:
    from torch_geometric.data import Data

MARGIN = 1e-6
"""An inner atom stays this far from 0 and 1, so that neither it nor its negation erases a row."""

Binary = Callable[..., Tensor]
"""``f(a, b, out=None)`` on tensors that broadcast."""


def _probabilistic_sum(a: Tensor, b: Tensor, out: Tensor | None = None) -> Tensor:
    # This is a + b - ab in one pass, and unlike 1 - (1 - a)(1 - b) it keeps tiny values.
    return torch.lerp(a, a.new_ones(()), b, out=out)


def _bounded_difference(a: Tensor, b: Tensor, out: Tensor | None = None) -> Tensor:
    return torch.add(a, b - 1, out=out).clamp_(min=0)


def _bounded_sum(a: Tensor, b: Tensor, out: Tensor | None = None) -> Tensor:
    return torch.add(a, b, out=out).clamp_(max=1)


T_NORMS: dict[str, tuple[Binary, Binary]] = {
    "product": (torch.mul, _probabilistic_sum),
    "godel": (torch.minimum, torch.maximum),
    "lukasiewicz": (_bounded_difference, _bounded_sum),
}


@dataclass(frozen=True)
class Logic:
    """A t-norm, its dual t-conorm, and the negation ``(1 - x) ** strictness``.

    A strictness of 1 is the standard negation. A higher one lets a merely plausible fact count
    against an answer, and still gives 0 only for a certain one.

    Args:
        conjoin, disjoin: Functions ``f(a, b, out=None)`` of truth degrees that broadcast.
        strictness: At least 1.

    >>> logic = Logic.named("product", strictness=2)
    >>> half = torch.tensor(0.5)
    >>> logic.conjoin(half, half), logic.disjoin(half, half), logic.negate(half)
    (tensor(0.2500), tensor(0.7500), tensor(0.2500))
    """

    conjoin: Binary
    disjoin: Binary
    strictness: float

    @classmethod
    def named(cls, t_norm: str, strictness: float = 1.0) -> Logic:
        """One of the usual logics.

        Args:
            t_norm: ``product``, ``godel`` or ``lukasiewicz``.
            strictness: The power of the negation.

        Returns:
            That t-norm with its dual.

        Raises:
            QGraphError: There is no such t-norm, or ``strictness`` is below 1.

        >>> Logic.named("lukasiewicz").conjoin(torch.tensor(0.75), torch.tensor(0.5))
        tensor(0.2500)
        """
        at_least(1, strictness=strictness)
        return cls(*choose("t-norm", t_norm, T_NORMS), strictness)

    def evaluate(self, batch: Data, atoms: Tensor) -> Tensor:
        """The value of each query's formula, differentiably.

        Args:
            batch: A query, or queries of any mix of shapes.
            atoms: ``[edges, width]``, each atom's truth degrees, such as one for each entity.

        Returns:
            ``[queries, width]``.

        >>> from qgraph import QueryBatch
        >>> batch = QueryBatch.from_benchmark("countries", patterns=["2u", "2in"], limit=1)
        >>> Logic.named("godel").evaluate(batch, torch.tensor([[0.5], [0.75], [0.5], [0.75]]))
        tensor([[0.7500],
                [0.2500]])
        """
        parent, union = batch.op_parent, (batch.op_kind == Op.OR)[:, None]
        ready, above = atoms, batch.edge_op
        # Each operator starts at its neutral element, which changes no operand.
        values = (~union).to(atoms.dtype).repeat(1, atoms.shape[1])
        waiting = torch.bincount(torch.cat([above, parent[parent >= 0]]), minlength=len(parent))
        while len(above):
            # Each operator takes in the first of its operands that are ready.
            places = torch.arange(len(above), device=above.device)
            first = torch.full_like(parent, len(above)).scatter_reduce(0, above, places, "amin")
            taken = first[above] == places
            ops = above[taken]
            pair = values[ops], ready[taken]
            new = self.disjoin(*pair).where(union[ops], self.conjoin(*pair))
            waiting[ops] -= 1
            complete = waiting[ops] == 0
            new = self.negate(new).where((complete & (batch.op_kind[ops] == Op.NOT))[:, None], new)
            values, rising = values.index_copy(0, ops, new), complete & (parent[ops] >= 0)
            ready = torch.cat([ready[~taken], new[rising]])
            above = torch.cat([above[~taken], parent[ops[rising]]])
        return values[parent < 0]

    def negate(self, values: Tensor, out: Tensor | None = None) -> Tensor:
        """``(1 - values) ** strictness`` for truth degrees of any shape, in ``out`` if given.

        >>> Logic.named("product").negate(torch.tensor([0.25, 1.0]))
        tensor([0.7500, 0.0000])
        """
        result = torch.sub(values.new_ones(()), values, out=out)
        if self.strictness == 1:
            return result
        if out is None:
            return result.pow(self.strictness)
        squarings = int(self.strictness).bit_length() - 1
        if 2**squarings != self.strictness:
            return result.pow_(self.strictness)
        for _ in range(squarings):  # Squaring is several times faster than a general power.
            result.mul_(result)
        return result


def _reusable(rows: Tensor) -> Tensor | None:
    return None if rows.requires_grad else rows


def _softmax(rows: Tensor) -> Tensor:
    return torch.softmax(rows, 1, out=_reusable(rows))  # type: ignore[call-overload]


def _peak(rows: Tensor) -> Tensor:
    """``exp((score - best score) / 4)``, by way of ``exp2``, which is twice as fast.

    A softmax spreads 1 over all of an atom's answers, so its negation barely counts. Here the best
    tail has 1, and the temperature keeps the other true ones high.
    """
    rows = torch.sub(rows, rows.amax(1, keepdim=True), out=_reusable(rows))
    return rows.mul_(1 / (4 * math.log(2))).exp2_()


def _minmax(rows: Tensor) -> Tensor:
    rows = torch.sub(rows, rows.amin(1, keepdim=True), out=_reusable(rows))
    return torch.div(rows, rows.amax(1, keepdim=True).clamp(min=1e-30), out=_reusable(rows))


NORMALISATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "softmax": _softmax,
    "peak": _peak,
    "minmax": _minmax,
    "sigmoid": torch.sigmoid_,
}
"""Each rescales the raw scores ``[rows, entities]`` a row at a time, in place unless autograd
needs them."""

EXPONENTIAL = ("softmax", "peak")
"""These give an exponential of the score times a constant, so rows multiply as scores add."""
