"""Plans run over fuzzy sets of entities: the traversal behind beam search and ``propagate``."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from qgraph.cache import RowCache, Tile
from qgraph.engine.boolean import Bindings, Boolean
from qgraph.engine.executor import Fuzzy, Scratch
from qgraph.engine.family import Family, concatenate, relations, sources, total
from qgraph.engine.plan import Step, StepKind
from qgraph.errors import QueryError
from qgraph.kg.index import FactIndex
from qgraph.limits import BUDGETS, check_deadline
from qgraph.nn.logic import Logic
from qgraph.tensors import largest, rank_within, spans


class Senders(NamedTuple):
    """Each field is ``[pairs]``: a row, a pair of the index, and its head in the flattened rows."""

    row: Tensor
    pair: Tensor
    position: Tensor


class Traversal(Fuzzy):
    """A variable holds a truth degree for each entity, and an edge sends the best over its paths.

    Args:
        edges: The scores of the edges from each ``relation * entities + head``.
        k: How many of a set's strongest entities send along predicted edges.
        prune: None if recorded edges get no special treatment. Otherwise a set also sends along
            all of them, at 1, from each entity with more than this share of its best value.
        block: How many bindings of a cut are evaluated together.

    Attributes:
        found: Further entities for the variables of some steps, or None if nobody looks for them.
        tried: In that search, how many entities each node has had scored, and of how many.
    """

    found: dict[Step, Tensor] | None = None
    tried: dict[int, tuple[int, int]]

    def __init__(
        self,
        index: FactIndex,
        edges: RowCache,
        logic: Logic,
        k: int,
        prune: float | None,
        block: int,
    ) -> None:
        super().__init__(logic, Scratch(edges.rows, index.num_entities))
        self.index, self.edges, self.k, self.prune, self.block = index, edges, k, prune, block
        self.width, self.boolean = index.num_entities, Boolean(index)
        # Recorded edges give many entities one value. This orders those by degree, then id.
        nudge = min(2.0**-22, 2.0**-12 / self.width)
        self.preference = index.degree.argsort(stable=True).argsort() * nudge + 1
        self.head_start = (index.pair_ptr.diff() + 1).sqrt()

    def alone(self, family: Family) -> bool:
        refined = family.step in (self.found or ())
        return super().alone(family) or self.beam_size(family) > self.k or refined

    def beam_size(self, family: Family) -> int:
        """``k``, or more where an existential needs all its instances and they are cheap enough."""
        step = family.step
        if self.prune is None or not step.wide:
            return self.k
        scores = BUDGETS.negated_scores if step.anchored else BUDGETS.free_scores
        scores = scores if self.found is None else min(scores, BUDGETS.asking_scores)
        for _ in range(step.cuts_above):  # Each binding of those may have its own search.
            scores //= self.width
        return max(self.k, scores // self.width)

    def beam(self, family: Family, values: Tensor, senders: Senders | None = None) -> Tensor:
        """The entities ``[n, m]`` of ``values`` ``[n, entities]`` that a step tries as bindings."""
        size = self.beam_size(family)
        if size > self.k:
            size = max(min(size, int(values.count_nonzero(1).max())), 1)
        best = self.strongest(values, senders, size)
        if senders and self.prune:  # The first stands in for those too weak to send.
            strength = values.gather(1, best)
            weak = strength < self.prune * strength.amax(1, keepdim=True)
            best = torch.where(weak, best[:, :1], best)
        if self.found and family.step in self.found:
            return torch.cat([best, self.found[family.step].expand(len(best), -1)], 1)
        return best

    def atom(self, kind: StepKind, families: list[Family], operands: list[Tensor]) -> Tensor:
        out = self.scratch.take(total(families))
        known = families[0].step.known
        if kind == StepKind.EDGE and known:
            row, tail = self.index.neighbours(sources(families), relations(families))
            return out.zero_().index_put_((row, tail), out.new_ones(()))
        if kind == StepKind.EDGE:
            return self.edges.gather(relations(families) * self.width + sources(families), out)
        if kind == StepKind.PROJECT:
            return self._project(families, operands[0], out)
        if (allowed := families[0].step.allowed) is not None:
            return torch.mul(operands[0], allowed, out=out)
        if kind == StepKind.POINT:
            return out.zero_().scatter_(1, sources(families)[:, None], 1.0)
        if kind == StepKind.ANY:
            return out.copy_(operands[0].amax(1, keepdim=True))
        if kind == StepKind.ALL:
            return out.fill_(1)
        return self._cut(families, out)

    def senders(self, relation: Tensor) -> Senders:
        """The entities with recorded edges of each row's ``relation`` ``[n]``."""
        row, pair = spans(*self.index.pairs_of(relation))
        shift = (torch.arange(len(relation), device=row.device) - relation) * self.width
        position = self.index.pairs.index_select(0, pair).add_(shift.index_select(0, row))
        return Senders(row, pair, position)

    def strongest(self, values: Tensor, senders: Senders | None, k: int) -> Tensor:
        """The best entities ``[n, k]`` of each row of ``values`` ``[n, entities]``.

        ``senders`` get a head start, since an entity with many edges of a relation is also the
        likeliest to lack some, and is surely of the right kind.
        """
        with self.scratch.frame():
            ranked = torch.mul(values, self.preference, out=self.scratch.take(len(values)))
            if senders and self.prune is not None:
                boost = self.head_start.index_select(0, senders.pair)
                ranked.view(-1)[senders.position] *= boost
            return largest(ranked, k)[1]

    def floor(self, values: Tensor, known: bool) -> Tensor | None:
        """``[n, 1]``: what a value must exceed to be sent along recorded edges, if any is."""
        if self.prune is None and not known:
            return None
        share = 0.0 if known else (self.prune or 0.0) * (1 - 2.0**-20)  # The best is always sent.
        return values.amax(1, keepdim=True) * share

    def _project(self, families: list[Family], values: Tensor, out: Tensor) -> Tensor:
        relation, known = relations(families), families[0].step.known
        floor = self.floor(values, known)
        senders = None if floor is None else self.senders(relation)
        if known:
            out.zero_()
        else:
            beam = self.beam(families[0], values, senders)
            strength = values.gather(1, beam)
            self._note(families[0].step, beam.shape[1], values)
            for tile in self.edges.tiles(relation[:, None] * self.width + beam):
                self._send_predicted(tile, strength[tile.rows, tile.columns], out[tile.rows])
        if senders and floor is not None:
            self._send_recorded(values, floor[:, 0], senders, out)
        return out

    def _note(self, step: Step, tried: int, candidates: Tensor) -> None:
        if self.found is not None:
            self.tried[step.node] = tried, int(candidates[0].count_nonzero())

    def _send_predicted(self, tile: Tile, strength: Tensor, out: Tensor) -> None:
        """Merge a tile's cached rows, sent with their ``strength`` ``[n, k]``, into ``out``."""
        slots, first = tile.slots, not tile.columns.start
        span = min(slots.shape[1], len(self.scratch.working))
        height = len(self.scratch.working) // span
        for left in range(0, slots.shape[1], span):
            columns = slots[:, left : left + span], strength[:, left : left + span, None], out
            for slot, weight, best in zip(*(x.split(height) for x in columns), strict=True):
                check_deadline()
                work = self.scratch.working[: slot.numel()]
                work = torch.index_select(tile.table, 0, slot.flatten(), out=work)
                work = work.view(*slot.shape, -1)
                self.logic.conjoin(work, weight, out=work)
                if first and not left:
                    torch.amax(work, 1, out=best)
                else:
                    torch.maximum(best, work.amax(1), out=best)

    def _send_recorded(self, values: Tensor, floor: Tensor, senders: Senders, out: Tensor) -> None:
        """The sparse max-product of ``values`` with each row's relation, merged into ``out``."""
        index, (row, pair, position) = self.index, senders
        strength = values.take(position)
        strong = (strength > floor.index_select(0, row)).nonzero()[:, 0]
        row, pair, strength = (x.index_select(0, strong) for x in (row, pair, strength))
        start = index.pair_ptr.index_select(0, pair)
        sender, edge = spans(start, index.pair_ptr[1:].index_select(0, pair).sub_(start))
        row_start = row.mul_(self.width).index_select(0, sender)
        target = index.tails.index_select(0, edge).add_(row_start)
        out.view(-1).scatter_reduce_(0, target, strength.index_select(0, sender), "amax")

    def _cut(self, families: Sequence[Family], out: Tensor) -> Tensor:
        with self.scratch.frame():
            weight = self.run([family.at(family.step.cut.weight) for family in families])
            scored, surplus = self.choose(families, weight)
            self._note(families[0].step, len(scored.owner) // len(weight), weight)
            out.copy_(self.boolean.over(families, surplus).dense())
            for owner, entity, values in self.branches(families, scored):
                self.logic.conjoin(values, weight[owner, entity, None], out=values)
                out.scatter_reduce_(0, owner[:, None].expand_as(values), values, "amax")
        return out

    def branches(
        self, families: Sequence[Family], bindings: Bindings
    ) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
        """Blocks of (owner, entity, the value of the cut's body under that binding)."""
        for block in bindings.blocks(self.block):
            with self.scratch.frame():
                yield block.owner, block.entity, self.run(block.bodies(families))

    def choose(self, families: Sequence[Family], weight: Tensor) -> tuple[Bindings, Bindings]:
        """The bindings to score with the predictor, and those that follow recorded edges only.

        The first are the beam and the recorded ones, within a budget. Following recorded edges
        is right only where predicted ones can but add to them. Beneath a negation it would claim
        that nothing speaks against an answer, so there each binding that proves one is scored.
        """
        guide = weight
        if self.prune is not None:
            guide = self.run([family.at(family.step.cut.candidates) for family in families])
        owner, entity, _ = self.boolean.candidates(families)
        place = rank_within(owner, guide[owner, entity] * self.preference[entity])
        rows = BUDGETS.cut_scores / self.width
        allowance = concatenate([(rows / f.share) ** (1 / f.step.nested_cuts) for f in families])
        chosen = torch.zeros_like(guide, dtype=torch.bool)
        chosen[owner, entity] = place < allowance[owner]
        chosen.scatter_(1, self.beam(families[0], guide), True)
        left = ~chosen[owner, entity] & (self.prune is not None)
        negates = concatenate([torch.full_like(f.ids, f.step.negates) for f in families]).bool()
        doubted, left = left & negates[owner], left & ~negates[owner]
        if doubted.any():
            chosen[self._proving(families, Bindings.of(owner[doubted], entity[doubted]))] = True
        return Bindings.of(*chosen.nonzero(as_tuple=True)), Bindings.of(owner[left], entity[left])

    def _proving(self, families: Sequence[Family], bindings: Bindings) -> tuple[Tensor, Tensor]:
        """(owner, entity) of the ``bindings`` under which the recorded facts prove an answer."""
        branches = self.boolean.branches(families, bindings)
        proves = torch.cat([sets.sizes() > 0 for *_, sets in branches])
        owner, entity = bindings.owner[proves], bindings.entity[proves]
        if self.found is not None:  # The others come back for the answers that are shown.
            rows = BUDGETS.cut_scores // self.width
            return owner[:rows], entity[:rows]
        most = BUDGETS.proving_scores // self.width
        if len(owner) and owner.bincount().max() > most:
            raise QueryError(
                f"scoring every entity for this query takes over {most:,} "
                "bindings of a variable that a negation shares: use ask, or write 'not known'"
            )
        return owner, entity
