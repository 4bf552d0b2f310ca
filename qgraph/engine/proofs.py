"""Walking back through a plan's values to find the bindings behind an answer's score."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext
from itertools import chain
from typing import Any, NamedTuple

import torch
from torch import Tensor

from qgraph.engine.boolean import Bindings, Boolean
from qgraph.engine.family import Family
from qgraph.engine.plan import Step, StepKind
from qgraph.engine.traversal import Traversal
from qgraph.kg.inverses import inverse_of
from qgraph.kg.sets import Sets
from qgraph.limits import check_deadline
from qgraph.nn.logic import Binary, Logic
from qgraph.tensors import rank_within


class Proof(NamedTuple):
    """How a step comes to its ``score``.

    ``kind`` is AND, OR, NOT, or EDGE for an atom or inequality. The last two have their ``step``,
    and in ``bound`` the entities at its nodes. A NOT has its best match as its part, or none.
    """

    kind: StepKind
    score: float
    parts: tuple[Proof, ...] = ()
    step: Step | None = None
    bound: dict[int, int] = {}


Proofs = dict[int, list[Proof]]
"""The best proofs for each entity, strongest first. An entity that scores 0 has none."""


def leaves(proof: Proof, through_not: bool = True) -> Iterator[Proof]:
    """The atoms and inequalities of a proof."""
    check_deadline()
    if proof.kind == StepKind.EDGE:
        yield proof
    elif through_not or proof.kind != StepKind.NOT:
        for part in proof.parts:
            yield from leaves(part, through_not)


def by_score(proofs: Iterable[Proof]) -> list[Proof]:
    return sorted(proofs, key=lambda proof: -proof.score)


def bindings(proof: Proof, through_not: bool = True) -> dict[int, int]:
    """The entity at each node that the proof's edges touch."""
    return {n: e for leaf in leaves(proof, through_not) for n, e in leaf.bound.items()}


class Prover:
    """Runs the plan of a family of one query, and finds up to ``count`` proofs for any entity."""

    def __init__(self, search: Traversal | Boolean, family: Family, count: int) -> None:
        self.search, self.family, self.count = search, family, count
        self.logic = search.logic if isinstance(search, Traversal) else Logic.named("godel")
        self.trace: dict[Step, Any] = {}
        self.value: Any = search.run([family], self.trace)
        self.bound = dict(enumerate(family.entities[0].tolist()))

    def prove(self, entities: Sequence[int], step: Step | None = None) -> Proofs:
        check_deadline()
        step = step or self.family.step
        ids = self.family.ids.new_tensor(entities)
        scores = _at(self.trace[step], ids)[0].tolist()
        values = {e: score for e, score in zip(entities, scores, strict=True) if score > 0}
        if not values:
            return {}
        if step.kind in (StepKind.POINT, StepKind.ALL):
            return {e: [Proof(StepKind.AND, 1.0)] for e in values}
        if step.kind == StepKind.EDGE or (step.kind == StepKind.NOT and step.edge >= 0):
            source = self.bound[step.node]
            return {e: [_edge(step, source, e, score)] for e, score in values.items()}
        if step.kind == StepKind.NOT:
            found = self.prove(list(values), step.children[0])
            closest = {e: tuple(found.get(e, ())[:1]) for e in values}
            return {
                e: [Proof(StepKind.NOT, score, closest[e], step, self.bound | {step.target: e})]
                for e, score in values.items()
            }
        if step.kind == StepKind.ANY:
            child = self.trace[step.children[0]]
            row = (child.dense().float() if isinstance(child, Sets) else child)[0]
            strongest = row.topk(min(self.count, len(row))).indices.tolist()
            best = self.prove(strongest, step.children[0])
            return dict.fromkeys(values, by_score(chain(*best.values()))[: self.count])
        if step.kind == StepKind.PROJECT:
            return self._project(step, list(values))
        if step.kind == StepKind.CUT:
            return self._cut(step, values)
        result, *others = (self.prove(list(values), child) for child in step.children)
        for other in others:
            pairs = [(e, a, b) for e in result for a in result[e] for b in other.get(e, ())]
            both = self._combine(step.kind, pairs)
            result = both if step.kind == StepKind.AND else result | other | both
        return result

    def _combine(self, kind: StepKind, pairs: list[tuple[int, Proof, Proof]]) -> Proofs:
        """The best AND or OR of two proofs, for each entity."""
        operator: Binary = self.logic.conjoin if kind == StepKind.AND else self.logic.disjoin
        both = operator(*torch.tensor([(a.score, b.score) for _, a, b in pairs]).view(-1, 2).T)
        found: Proofs = {entity: [] for entity, _, _ in pairs}
        scores, order = (x.tolist() for x in both.sort(descending=True, stable=True))
        for score, (entity, *proofs) in zip(scores, map(pairs.__getitem__, order), strict=True):
            check_deadline()
            if len(found[entity]) < self.count:
                parts = tuple(q for p in proofs for q in (p.parts if p.kind == kind else (p,)))
                found[entity].append(Proof(kind, score, parts))
        return found

    def ways(self, step: Step, entities: list[int]) -> list[tuple[int, int, float]]:
        """A projection's best edges to ``entities``: (place among them, source, score)."""
        search, values = self.search, self.trace[step.children[0]]
        ids, relation = self.family.ids.new_tensor(entities), self.family.at(step).relation()
        ways: list[tuple[Tensor, ...]] = []
        floor = search.floor(values, step.known) if isinstance(search, Traversal) else 0
        if floor is not None:
            place, source = search.index.neighbours(ids, inverse_of(relation).expand(len(ids)))
            strength = _at(values, source)
            sent = (strength > floor)[0]
            strength = strength[0, sent]
            ways.append((place[sent], source[sent], torch.ones_like(strength), strength))
        if isinstance(search, Traversal) and not step.known:
            beam = search.beam(self.family.at(step), values, search.senders(relation))[0].unique()
            tiles = search.edges.tiles((relation * search.width + beam)[:, None])
            edges = torch.cat([tile.table[tile.slots, ids] for tile in tiles])
            paths = self.logic.conjoin(edges, values[0, beam, None])
            at, place = paths.nonzero(as_tuple=True)
            ways.append((place, beam[at], edges[at, place], paths[at, place]))
        place, source, edge, path = (torch.cat(column) for column in zip(*ways, strict=True))
        # An edge may be both recorded and in the beam, so twice as many are kept.
        kept = rank_within(place, path) < 2 * max(self.count, 1)
        columns = (x[kept].tolist() for x in (place, source, edge))
        return list(dict.fromkeys(zip(*columns, strict=True)))

    def _project(self, step: Step, entities: list[int]) -> Proofs:
        chosen = self.ways(step, entities)
        before = self.prove(list({y for _, y, _ in chosen}), step.children[0])
        edges = ((entities[at], y, _edge(step, y, entities[at], score)) for at, y, score in chosen)
        pairs = [(e, proof, edge) for e, y, edge in edges for proof in before.get(y, ())]
        return self._combine(StepKind.AND, pairs)

    def _cut(self, step: Step, values: dict[int, float]) -> Proofs:
        search, families, entities = self.search, [self.family.at(step)], list(values)
        ids = self.family.ids.new_tensor(entities)
        weights = Prover(search, self.family.at(step.cut.weight), self.count)
        if isinstance(search, Traversal):
            bindings, _ = search.choose(families, weights.value)
        else:
            bindings = search.candidates(families)
        place, binding, score = ids[:0], ids[:0], ids[:0].float()
        for _, entity, body in search.branches(families, bindings):
            paths = self.logic.conjoin(_at(body, ids), _at(weights.value, entity).T)
            at, column = paths.nonzero(as_tuple=True)
            new = zip((place, binding, score), (column, entity[at], paths[at, column]), strict=True)
            place, binding, score = map(torch.cat, new)
            kept = rank_within(place, score) < self.count
            place, binding, score = place[kept], binding[kept], score[kept]
        pairs = []
        for y in binding.unique():
            one = Bindings(bindings.owner[:1], y[None], bindings.among[:1])
            served = [entities[at] for at in place[binding == y].tolist()]
            with search.scratch.frame() if isinstance(search, Traversal) else nullcontext():
                after = Prover(search, one.bodies(families)[0], self.count).prove(served)
            before = weights.prove([int(y)]).get(int(y), ())
            pairs += [(e, a, b) for e in after for a in before for b in after[e]]
        found = self._combine(StepKind.AND, pairs)
        # A 1 that no scored binding explains came from one that followed recorded edges only.
        proved = {e for e, proofs in found.items() if proofs[0].score >= 1}
        short = [e for e, score in values.items() if score == 1 and e not in proved]
        if short and isinstance(search, Traversal):
            found |= Prover(search.boolean, families[0], self.count).prove(short)
        return found


def _edge(step: Step, source: int, target: int, score: float) -> Proof:
    check_deadline()
    return Proof(StepKind.EDGE, score, (), step, {step.node: source, step.target: target})


def _at(values: Tensor | Sets, entities: Tensor) -> Tensor:
    """The columns ``entities`` ``[m]`` of ``values``: ``[rows, m]``."""
    if isinstance(values, Sets):
        rows = torch.arange(values.rows, device=entities.device)
        return values.contains(rows[:, None], entities).float()
    return values.index_select(1, entities)


def restate(step: Step, trace: dict[Step, Tensor], entity: int, bound: dict[int, int]) -> Proof:
    """A vector method's ``trace`` at ``entity``, with ``bound`` standing in for its variables."""
    check_deadline()
    score = float(trace[step][0, entity])
    if not step.children:
        return Proof(StepKind.EDGE, score, (), step, bound)
    parts = tuple(restate(child, trace, entity, bound) for child in step.children)
    return Proof(step.kind, score, parts, step, bound)
