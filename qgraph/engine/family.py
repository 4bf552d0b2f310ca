"""Queries of one shape at a step of their plan: the form in which executors take them."""

from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

import torch
from torch import Tensor

from qgraph.engine.plan import Step
from qgraph.kg.inverses import inverse_of
from qgraph.query.group import Group
from qgraph.query.shape import Shape


class Family(NamedTuple):
    """``n`` queries of one shape.

    Attributes:
        entities: ``[n, nodes]``, -1 at a variable that has no binding.
        relations: ``[n, edges]``.
        ids: ``[n]``, each query's position in its batch.
        step: What to compute for them.
        share: ``[n]``. Inside cuts, the product of their numbers of bindings.
    """

    shape: Shape
    entities: Tensor
    relations: Tensor
    ids: Tensor
    share: Tensor
    step: Step

    @classmethod
    def of(cls, group: Group, step: Step) -> Family:
        return cls(*group, torch.ones_like(group.ids), step)

    @property
    def size(self) -> int:
        return self.ids.shape[0]

    def at(self, step: Step) -> Family:
        return Family(*self[:-1], step)

    def take(self, rows: Tensor | slice) -> Family:
        """Some of the queries. A tensor of ``rows`` gives copies, a slice views."""
        return Family(self.shape, *(tensor[rows] for tensor in self[1:-1]), self.step)  # type: ignore

    def to(self, device: torch.device) -> Family:
        return Family(self.shape, *(tensor.to(device) for tensor in self[1:-1]), self.step)  # type: ignore

    def source(self) -> Tensor:
        """``[n]``: the entity at the step's node."""
        return self.entities[:, self.step.node]

    def relation(self) -> Tensor:
        """``[n]``: the relation of the step's edge, in the direction that the step follows."""
        written = self.relations[:, self.step.edge]
        return inverse_of(written) if self.step.inverse else written


def total(families: Sequence[Family | Group]) -> int:
    return sum(family.size for family in families)


def concatenate(parts: Sequence[Tensor]) -> Tensor:
    """``torch.cat`` that does not copy a single part."""
    return parts[0] if len(parts) == 1 else torch.cat(list(parts))


def sources(families: Sequence[Family]) -> Tensor:
    return concatenate([family.source() for family in families])


def relations(families: Sequence[Family]) -> Tensor:
    return concatenate([family.relation() for family in families])


def select(families: Sequence[Family], rows: Tensor) -> list[Family]:
    """The ``rows`` ``[m]`` of the families laid end to end. Rows are grouped in family order."""
    starts = list(accumulate((family.size for family in families), initial=0))
    owner = torch.searchsorted(torch.tensor(starts[1:], device=rows.device), rows, right=True)
    present, counts = owner.unique_consecutive(return_counts=True)
    pieces = zip(present.tolist(), rows.split(counts.tolist()), strict=True)
    return [families[i].take(piece - starts[i]) for i, piece in pieces]


def blocks(
    families: Sequence[Family], size: int, key: Tensor | None = None
) -> Iterator[list[Family]]:
    """Cut the queries into blocks of about ``size``, in the order of ``key`` ``[queries]``.

    A query with a wide plan counts as several, so that a block's memory stays bounded.
    """
    if not families:
        return
    weights = [(family.step.width + 2) // 3 for family in families]
    sizes = [family.size for family in families]
    if sum(w * n for w, n in zip(weights, sizes, strict=True)) <= size:
        yield list(families)
        return
    device = families[0].ids.device
    counts = torch.tensor(sizes, device=device)
    owner = torch.repeat_interleave(counts)
    order = torch.arange(len(owner), device=device) if key is None else key.argsort(stable=True)
    block = (torch.tensor(weights, device=device)[owner[order]].cumsum(0) - 1) // size
    order = order[(block * len(families) + owner[order]).argsort(stable=True)]
    for rows in order.split(block.unique_consecutive(return_counts=True)[1].tolist()):
        yield select(families, rows)
