"""One question with one answer variable, answered by a set of entities for each variable."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from qgraph.asking import repeats
from qgraph.asking.assembly import Findings
from qgraph.asking.filters import Filtered
from qgraph.asking.plans import QueryPlan, set_steps
from qgraph.asking.witnesses import Notes, Trace
from qgraph.engine.boolean import Boolean
from qgraph.engine.family import Family
from qgraph.engine.plan import StepKind, plan, plan_within
from qgraph.engine.proofs import Proof, Proofs, Prover
from qgraph.engine.reconciliation import Reconciliation
from qgraph.errors import QueryError
from qgraph.joins import recorded, tables
from qgraph.joins.tables import SCORE, WAYS
from qgraph.kg.inverses import inverted_if
from qgraph.limits import BUDGETS, check_deadline
from qgraph.methods.base import Method, Solution
from qgraph.nn.logic import Logic
from qgraph.query.formula import Compare, Exists, Formula, Not, Or, Var, atoms, walk
from qgraph.query.group import Group
from qgraph.query.shape import ANSWER, Encoded, Op, Part

_ROUNDS = 50
_UNCOUNTED = "There are too many witnesses to count, so each known answer shows one."


class _Deferred(Prover):
    """Runs its query only if something is asked of it."""

    def __init__(self, search: Boolean, family: Family, count: int) -> None:
        self.count, self._arguments = count, (search, family, count)

    def __getattr__(self, name: str) -> Any:
        super().__init__(*self._arguments)
        return object.__getattribute__(self, name)


class SetFindings(Findings):
    """Scores every entity for the ``graph`` of a query's core. The rest is as in ``Model.ask``."""

    def __init__(
        self, filtered: Filtered, method: Method, top: int | None, count: int, new: bool
    ) -> None:
        graph = cast(Encoded, filtered.graph)
        self.filtered, self.graph, self.method = filtered, graph, method
        self.resolved, self.notes = filtered.whole, []
        query, shape, index = self.resolved.query, graph.shape, method.index
        self.variables = {node: Var(graph.name(node)[1:]) for node in shape.variables}
        self.leaves = dict(zip(shape.root.edges(), atoms(filtered.core.query.body), strict=True))
        domains = self._domains()
        allowed = domains.pop(ANSWER, None)
        self.planned = partial(plan_within, shape, domains) if domains else partial(plan, shape)
        step = self.planned() if domains else method.plan(shape)
        self.family = family = Family.of(Group.gather([graph], [0]), step).to(index.device)
        self.recorded = _Deferred(Boolean(index), family.at(self.planned()), count)

        repeating = query.solutions is not None
        support = None if new and not repeating else self._count_witnesses()
        if support is None:
            support = self.recorded.value.dense()[0]
            support = support if allowed is None else support & allowed
        top = min((n for n in (top, query.limit) if n), default=None)
        self.solution = method.solve(family, self.recorded)
        best, scores = self._best(support, allowed, min(top or len(support), len(support)), new)

        ways = support[best].cpu().numpy().astype(float)
        rows = {query.head[0]: np.array(best, np.int64), SCORE: np.array(scores), WAYS: ways}
        shown = repeats.window(ways.clip(min=1), 0, top) if repeating else slice(None)
        self.rows = tables.take(rows, shown)
        known = tables.take(self.rows, self.rows[WAYS] > 0)
        self.ways, self.absent = known[WAYS], self._rest_on_absence(known)
        total = repeats.total(support.cpu().numpy()) if repeating else int(support.count_nonzero())
        self.num_known = min(total, query.limit or total)
        self.notes += [self.solution.note] if count and self.solution.note else []
        self.plan = self._plan()

    def _domains(self) -> dict[int, Tensor]:
        """The entities ``[entities]`` that the filters allow at each node, if not all."""
        found = {}
        for node, variable in self.variables.items():
            masks = [one.allowed for one in self.filtered.filters if one.head == (variable,)]
            if masks and not (mask := np.all(masks, 0)).all():
                found[node] = torch.from_numpy(mask).to(self.method.index.device)
        return found

    def _count_witnesses(self) -> Tensor | None:
        """Each entity's number ``[entities]`` of recorded witnesses, if any can have two."""
        query, universe = self.resolved.query, self.resolved.universe
        formula = query.solutions or query.body
        if not isinstance(formula, Exists) and not any(isinstance(p, Or) for p in walk(formula)):
            return None
        found = recorded.known_within(BUDGETS.counted_bindings, formula, query.head, universe)
        if found is None:
            if query.solutions is None:  # The answers do not depend on it.
                self.notes.append(_UNCOUNTED)
                return None
            found = recorded.known(formula, query.head, universe)
        ways = np.bincount(found[query.head[0]], found[WAYS], universe.terms.num_entities)
        return torch.from_numpy(ways).to(self.method.index.device)

    def _best(
        self, support: Tensor, allowed: Tensor | None, top: int, new: bool
    ) -> tuple[list[int], list[float]]:
        """The entities to show and their scores. ``support`` and ``allowed`` are ``[entities]``."""
        reconciliation = self.solution.reconciliation
        rank = partial(_rank, support=support, allowed=allowed, new=new)
        spare = BUDGETS.spare_answers if reconciliation else 0
        best, scores = _settle(self.solution, rank, top + spare)
        if not reconciliation:
            return best, scores
        found = dict(zip(best, scores, strict=True))
        monotone = Op.NOT not in self.graph.shape.op_kind
        return _reconciled(reconciliation, found, support > 0, top, monotone)

    def _rest_on_absence(self, known: tables.Table) -> np.ndarray:
        query, universe = self.resolved.query, self.resolved.universe
        if any(isinstance(p, Not) for one in self.filtered.filters for p in walk(one.formula)):
            answers = tables.table({query.head[0]: known[query.head[0]]}, tables.length(known))
            return recorded.rest_on_absence(query.body, query.head, universe, answers)
        if Op.NOT not in self.graph.shape.op_kind or not tables.length(known):
            return np.zeros(tables.length(known), bool)
        certain = Boolean(self.method.index).run([self.family.at(self.planned(open_world=True))])
        return ~certain.dense()[0].cpu().numpy()[known[query.head[0]]]

    def _plan(self) -> QueryPlan:
        graph, spell, root = self.graph, self.resolved.spell, self.family.step
        steps = list(set_steps(root, graph, {e: spell(leaf) for e, leaf in self.leaves.items()}))
        for one in self.filtered.filters:
            kept = "all" if one.allowed.all() else f"{one.allowed.sum():,} of"
            steps.append(f"{spell(one.formula)} allows {kept} {len(one.allowed):,} entities")
        cuts = tuple(
            f"{tried:,} of {among:,} entities for {graph.name(node)} had predicted edges scored"
            for node, (tried, among) in self.solution.tried.items()
            if tried < among
        )
        return QueryPlan(self.method.engine, tuple(steps), cuts)

    def traces(self) -> list[list[Trace]]:
        prover = self.solution.reconciliation or self.solution
        return self._traced(prover.prove, self.rows[self.variables[ANSWER]], self.method.logic)

    def proofs(self, places: list[int]) -> list[list[Trace]]:
        entities = self.rows[self.variables[ANSWER]][places]
        return self._traced(self.recorded.prove, entities, Logic.named("godel"))

    def _traced(
        self, prove: Callable[[list[int]], Proofs], entities: np.ndarray, logic: Logic
    ) -> list[list[Trace]]:
        """The proofs of ``entities`` ``[n]`` as notes on the parts of the formula."""
        graph, shape, core = self.graph, self.graph.shape, self.filtered.core.query.body
        # The graph writes a = b as not a != b.
        negations = (p for p in walk(core) if isinstance(p, Not | Compare))
        negation_of = dict(zip(_negations(shape.root), negations, strict=True))

        def note(proof: Proof, notes: Notes) -> Notes:
            check_deadline()
            part: Formula | None = None
            if (step := proof.step) and proof.kind == StepKind.NOT:
                part = negation_of[step.parts[0]]
                notes[id(part), "inside"] = bool(proof.parts)
            elif step and proof.kind == StepKind.EDGE:
                part = self.leaves[step.edge]
                notes[id(part), "walked"] = inverted_if(graph.relations[step.edge], step.inverse)
            if part:
                notes[id(part), SCORE] = proof.score
                bound = ((v, proof.bound.get(node, -1)) for node, v in self.variables.items())
                notes |= {(id(part), v): entity for v, entity in bound if entity >= 0}
            for inner in () if isinstance(part, Compare) else proof.parts:
                note(inner, notes)
            return notes

        proofs, answer = prove(list(dict.fromkeys(entities.tolist()))), self.variables[ANSWER]
        return [
            [Trace(note(p, {SCORE: p.score, answer: e}), logic) for p in proofs.get(e, ())]
            for e in entities.tolist()
        ]


def _negations(part: Part) -> Iterator[Part]:
    """In the order in which they are written."""
    if part.op == Op.NOT:
        yield part
    for inner in part.parts:
        yield from _negations(inner)


def _reconciled(
    reconciliation: Reconciliation,
    scores: dict[int, float],
    known: Tensor,
    top: int,
    monotone: bool,
) -> tuple[list[int], list[float]]:
    """The ``top`` of the answers in ``scores``, by the scores that their shown edges give them.

    The ``known`` ones, a mask ``[entities]``, stay first. In a ``monotone`` query they score 1.
    """
    entities = list(scores)
    split = int(known[entities].count_nonzero())
    proved, others = entities[:split], entities[split:] if split < top else []
    doubtful = others[: reconciliation.limit]
    if not monotone:
        doubtful += proved[: reconciliation.limit]
    if doubtful:
        scores = scores | reconciliation.scores(doubtful)
    others = [entity for entity in others if scores[entity] > 0]
    best = [e for some in (proved, others) for e in sorted(some, key=lambda e: -scores[e])][:top]
    return best, [scores[entity] for entity in best]


def _settle(solution: Solution, rank: Callable, top: int) -> tuple[list[int], list[float]]:
    """What ``rank`` gives, once the method has looked hard at every answer that it would show.

    Each round looks further down the list, as more answers may be about to fall out of it.
    """
    scores, reach = solution.scores, top
    for _ in range(_ROUNDS):
        shown = rank(scores, top)
        if (better := solution.improve(shown[0])) is None:
            return shown
        reach = min(4 * reach, len(scores))
        further = solution.improve(rank(better, reach)[0]) if reach > 4 * top else None
        scores = better if further is None else further
    raise QueryError(
        "the best answers do not settle: tie the query's variables to entities, or use 'known'"
    )


def _rank(
    scores: Tensor, top: int, support: Tensor, allowed: Tensor | None, new: bool
) -> tuple[list[int], list[float]]:
    """The best entities and their scores: known ones first, then by score, ``support`` and id.

    ``scores`` is ``[entities]``, and so is ``support``, each one's number of recorded witnesses.
    """
    known, best = support > 0, list[Tensor]()
    if not new:
        ids = known.nonzero()[:, 0]
        best.append(ids[support[ids].double().argsort(descending=True, stable=True)])
    if new or len(best[0]) < top:
        others = scores.masked_fill(known if allowed is None else known | ~allowed, 0)
        threshold = others.topk(min(top, len(others))).values[-1]
        best.append(((others >= threshold) if threshold > 0 else others).nonzero()[:, 0])
    chosen = torch.cat([ids[scores[ids].argsort(descending=True, stable=True)] for ids in best])
    return chosen[:top].tolist(), scores[chosen[:top]].tolist()
