"""The one executor: it runs the plans of any mix of shapes, a level at a time."""

import copy
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any, Self

import torch
from torch import Tensor

from qgraph.engine.family import Family, concatenate
from qgraph.engine.plan import Step, StepKind
from qgraph.limits import check_deadline
from qgraph.nn.logic import Logic
from qgraph.tensors import large_empty, working_rows

_OPERATORS = StepKind.AND, StepKind.OR, StepKind.NOT
_WORTH_A_CALL = 2**16  # So many scores take longer to copy than a call takes to make.


class Executor[V: Any](ABC):
    """Runs plans over values of type ``V``, each of which holds one row for each query."""

    @abstractmethod
    def apply(self, kind: StepKind, families: list[Family], operands: list[V]) -> V:
        """One step for all the queries of ``families``, given their children's values."""

    @abstractmethod
    def join(self, values: Sequence[V]) -> V:
        """Lay rows end to end, which a value's ``split`` undoes."""

    def alone(self, family: Family) -> bool:
        """Whether a family's step has to be a call of its own, or is cheaper as one."""
        return family.step.allowed is not None

    def run(self, families: Sequence[Family], trace: dict[Step, V] | None = None) -> V:
        """The value of each family's step, with the families' rows end to end.

        Steps of one kind at one height are a single call of :meth:`apply`, whatever their shapes,
        but for those that run :meth:`alone`. A ``trace`` receives the value of every step.
        """
        tasks, groups = list(families), defaultdict(list)
        for place, family in enumerate(tasks):  # The list grows by each task's children.
            step = family.step
            alike = step.height, step.kind, step.known, len(step.children), len(step.terms)
            below = range(len(tasks), len(tasks) + len(step.children))
            groups[*alike, place if self.alone(family) else -1].append((place, below))
            tasks += map(family.at, step.children)
        roots, values = tuple(range(len(families))), dict[int, V]()
        for (_, kind, *_), members in sorted(groups.items()):
            check_deadline()
            places, children = zip(*members, strict=True)
            group = [tasks[place] for place in places]
            operands = [
                self.join([values.pop(child) for child in column])
                for column in zip(*children, strict=True)
            ]
            value = self.apply(kind, group, operands)
            if places == roots and trace is None:
                return value
            pieces = value.split([f.size for f in group]) if group[1:] else [value]
            values.update(zip(places, pieces, strict=True))
            if trace is not None:
                trace.update(zip((family.step for family in group), pieces, strict=True))
        return self.join([values[place] for place in roots])


class Scratch:
    """Rows that are handed out again block after block. Fresh memory costs page faults.

    Each request has its own.
    """

    def __init__(self, like: Tensor, width: int) -> None:
        self.like, self.width = like, width
        self.buffers: list[Tensor] = []
        self.used = 0

    @cached_property
    def working(self) -> Tensor:
        return working_rows(self.width, self.like.device)

    def take(self, rows: int) -> Tensor:
        """Uninitialised ``[rows, width]``, valid until the enclosing :meth:`frame` ends."""
        if self.used == len(self.buffers):
            self.buffers.append(self.like.new_empty(0, self.width))
        if self.buffers[self.used].shape[0] < rows:
            self.buffers[self.used] = large_empty(self.like, rows, self.width)
        self.used += 1
        return self.buffers[self.used - 1][:rows]

    @contextmanager
    def frame(self) -> Iterator[None]:
        used = self.used
        try:
            yield
        finally:
            self.used = used


class Fuzzy(Executor[Tensor]):
    """And, or and not over truth degrees ``[queries, width]``. Subclasses supply the atoms.

    A plan is a tree, so each value is read once and is overwritten by its reader, unless ``keep``
    is set for the sake of a trace or of autograd.
    """

    keep = False

    def __init__(self, logic: Logic, scratch: Scratch) -> None:
        self.logic, self.scratch = logic, scratch

    def for_request(self) -> Self:
        """A twin with its own rows to work in."""
        twin = copy.copy(self)
        twin.scratch = Scratch(self.scratch.like, self.scratch.width)
        return twin

    def keeping(self) -> Self:
        """A twin that overwrites nothing."""
        twin = copy.copy(self)
        twin.keep = True
        return twin

    @abstractmethod
    def atom(self, kind: StepKind, families: list[Family], operands: list[Tensor]) -> Tensor:
        """:meth:`apply` for every kind but AND, OR and NOT."""

    def alone(self, family: Family) -> bool:
        """An operator works in place, whereas joining would copy its operands first."""
        large = not self.keep and family.size * self.scratch.width >= _WORTH_A_CALL
        return super().alone(family) or (large and family.step.kind in _OPERATORS)

    def apply(self, kind: StepKind, families: list[Family], operands: list[Tensor]) -> Tensor:
        if kind not in _OPERATORS:
            return self.atom(kind, families, operands)
        result, *others = operands
        out = None if self.keep else result
        if kind == StepKind.NOT:
            return self.logic.negate(result, out)
        combine = self.logic.conjoin if kind == StepKind.AND else self.logic.disjoin
        for other in others:
            result = combine(result, other, out=out)
        return result

    def join(self, values: Sequence[Tensor]) -> Tensor:
        if self.keep or len(values) == 1:
            return concatenate(values)
        return torch.cat(list(values), out=self.scratch.take(sum(v.shape[0] for v in values)))
