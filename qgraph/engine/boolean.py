"""Plans run over the recorded facts alone, read as a closed world."""

from collections.abc import Iterator, Sequence
from functools import reduce
from typing import NamedTuple

import torch
from torch import Tensor

from qgraph.engine.executor import Executor
from qgraph.engine.family import Family, concatenate, relations, select, sources, total
from qgraph.engine.plan import StepKind
from qgraph.errors import QueryError
from qgraph.kg.index import FactIndex
from qgraph.kg.sets import Sets
from qgraph.limits import BUDGETS
from qgraph.tensors import spans

BLOCK_ROWS = 2**14
BLOCK_MEMBERS = 2**21


class Bindings(NamedTuple):
    """Entities for the cut variables of some families, ordered by the query that they serve.

    Each field is ``[bindings]``. ``owner`` is that query's row, and ``among`` its number of them.
    """

    owner: Tensor
    entity: Tensor
    among: Tensor

    @classmethod
    def of(cls, owner: Tensor, entity: Tensor) -> Bindings:
        return cls(owner, entity, torch.bincount(owner)[owner])

    def blocks(self, size: int) -> Iterator[Bindings]:
        for start in range(0, len(self.owner), size):
            yield Bindings(*(field[start : start + size] for field in self))

    def bodies(self, families: Sequence[Family]) -> list[Family]:
        """The body of each cut, once for each binding."""
        bodies = select(families, self.owner)
        sizes = [body.size for body in bodies]
        pieces = zip(bodies, self.entity.split(sizes), self.among.split(sizes), strict=True)
        for body, entity, count in pieces:
            body.entities[:, body.step.node] = entity
            body.share.mul_(count)
        return [body.at(body.step.cut.body) for body in bodies]


class _TooLarge(Exception):
    """A block's sets would pass ``BLOCK_MEMBERS``, so it has to be divided."""


class Boolean(Executor[Sets]):
    """Time and memory follow the edges that a query touches, not the number of entities."""

    def __init__(self, index: FactIndex, divisible: bool = False) -> None:
        self.index, self.divisible = index, divisible
        self.width, self.device = index.num_entities, index.device

    def stream(self, families: Sequence[Family]) -> Iterator[Sets]:
        """:meth:`run` in consecutive blocks of bounded memory."""
        start, count, size = 0, total(families), BLOCK_ROWS
        while start < count:
            size = min(size, count - start)
            rows = torch.arange(start, start + size, device=self.device)
            try:
                block = families if size == count else select(families, rows)
                sets = Boolean(self.index, divisible=size > 1).run(block)
            except _TooLarge:
                size = max(size // 4, 1)
                continue
            yield sets
            start, size = start + size, min(size + size // 8 + 1, BLOCK_ROWS)

    def join(self, values: Sequence[Sets]) -> Sets:
        return Sets.join(values)

    def apply(self, kind: StepKind, families: list[Family], operands: list[Sets]) -> Sets:
        count = total(families)
        if kind == StepKind.NOT:
            return operands[0].complement()
        if kind == StepKind.ANY:
            return self._constant(operands[0].sizes() > 0)
        if (allowed := families[0].step.allowed) is not None:
            self._reserve(operands[0].sizes())
            row, entity = operands[0].members()
            return Sets.of(row[allowed[entity]], entity[allowed[entity]], count, self.width, True)
        if kind == StepKind.CUT:
            return self.over(families, self.candidates(families))
        rows = torch.arange(count, device=self.device)
        if kind == StepKind.ALL:
            return self._constant(rows >= 0)
        if kind == StepKind.POINT:
            return Sets.of(rows, sources(families), count, self.width, ordered=True)
        if kind == StepKind.EDGE:
            return self._follow(rows, sources(families), relations(families), ordered=True)
        if kind == StepKind.PROJECT:
            return self._project(operands[0], relations(families))
        if kind == StepKind.AND and (plain := [s for s in operands if not s.flipped.any()]):
            smallest = min(plain, key=lambda s: len(s.keys))  # Looking it up spares a sort.
            return reduce(Sets.within, (s for s in operands if s is not smallest), smallest)
        parts, owner = Sets.join(operands), rows.repeat(len(operands))
        if kind == StepKind.OR:
            return parts.union(owner, count)
        return parts.complement().union(owner, count).complement()

    def _constant(self, truth: Tensor) -> Sets:
        return Sets(self.index.pairs[:0], truth, self.width)

    def _reserve(self, sizes: Tensor) -> None:
        if self.divisible and sizes.sum() > BLOCK_MEMBERS:
            raise _TooLarge

    def _follow(self, row: Tensor, heads: Tensor, relation: Tensor, ordered: bool = False) -> Sets:
        start, size = self.index.edges_from(heads, relation[row])
        self._reserve(size)
        owner, edge = spans(start, size)
        members = row.index_select(0, owner), self.index.tails.index_select(0, edge)
        return Sets.of(*members, len(relation), self.width, ordered)

    def _project(self, sets: Sets, relation: Tensor) -> Sets:
        row, heads = sets.listed()
        if sets.flipped.any():  # Of a flipped set, only the heads of the relation matter.
            start, size = self.index.pairs_of(relation)
            size *= sets.flipped
            self._reserve(size)
            wide, pair = spans(start, size)
            row = torch.cat([row, wide])
            heads = torch.cat([heads, self.index.pairs[pair] % self.width])
            kept = sets.contains(row, heads)
            row, heads = row[kept], heads[kept]
        return self._follow(row, heads, relation)

    def candidates(self, families: Sequence[Family]) -> Bindings:
        """Every binding of the families' cut variables that the recorded facts might allow."""
        sets = self.run([family.at(family.step.cut.candidates) for family in families])
        sizes = sets.sizes()
        with_outer_cuts = sizes * concatenate([family.share for family in families])
        if with_outer_cuts.max() > BUDGETS.cut_bindings:
            raise QueryError(
                f"the query's cycles need more than {BUDGETS.cut_bindings:,} bindings: tie "
                "one of their variables to an entity"
            )
        self._reserve(sizes)
        return Bindings.of(*sets.members())

    def branches(
        self, families: Sequence[Family], bindings: Bindings
    ) -> Iterator[tuple[Tensor, Tensor, Sets]]:
        """Blocks of (owner, entity, the value of the cut's body under that binding)."""
        for block in bindings.blocks(BLOCK_ROWS):
            start = 0
            for sets in self.stream(block.bodies(families)):
                rows = slice(start, start := start + sets.rows)
                yield block.owner[rows], block.entity[rows], sets

    def over(self, families: Sequence[Family], bindings: Bindings) -> Sets:
        """The union of each cut's body over its ``bindings``."""
        rows = torch.arange(total(families), device=self.device)
        result = self._constant(rows < 0)
        for owner, _, sets in self.branches(families, bindings):
            result = Sets.join([result, sets]).union(torch.cat([rows, owner]), len(rows))
            self._reserve(rows.new_tensor(len(result.keys)))
        return result
