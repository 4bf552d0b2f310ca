"""Giving the proofs of a query's answers the scores that are shown for their edges.

The search reads rows, in which an edge may score a little differently from its other end. So the
best proofs of each answer are worked out again with the shown scores, and the best of them gives
the answer its score. Nothing is written back, so no question depends on an earlier one.
"""

from collections import defaultdict
from collections.abc import Callable
from functools import reduce
from itertools import islice

import torch
from torch import Tensor

from qgraph.engine.plan import StepKind
from qgraph.engine.proofs import Proof, Proofs, by_score, leaves
from qgraph.engine.refinement import Refinement
from qgraph.kg.inverses import inverted_if
from qgraph.limits import check_deadline

DECIDING = 3
"""The proofs that decide an answer's score. They are as many however many are to be shown."""

type Shown = Callable[[Tensor, Tensor], Tensor]
"""``f(edges, near)`` gives the scores ``[n]`` to show for predicted ``edges`` ``[n, 3]``, to which
their heads' rows give ``near`` ``[n]``."""

_Edge = tuple[int, int, int]


class Reconciliation:
    """Restates the proofs of a ``run``, and the scores of up to ``limit`` answers of a list."""

    def __init__(self, run: Refinement, shown: Shown, limit: int | None) -> None:
        self.run, self.shown, self.limit, self.logic = run, shown, limit, run.search.logic
        self.relations: list[int] = run.family.relations[0].tolist()
        self.edges: dict[_Edge, float] = {}
        self.decided: Proofs = {}

    def scores(self, entities: list[int]) -> dict[int, float]:
        """The scores to show for those of ``entities`` that have a proof."""
        if self.run.family.step.kind == StepKind.EDGE:
            return self._of_atom(entities)
        self.decided = self._restated(self.run.prove(entities, DECIDING))
        return {entity: proofs[0].score for entity, proofs in self.decided.items()}

    def prove(self, entities: list[int]) -> Proofs:
        """The best proofs of ``entities``. None scores more than :meth:`scores` has said."""
        count = self.run.count
        lacking = [e for e in entities if count > DECIDING or e not in self.decided]
        further = self._restated(self.run.prove(lacking, count)) if lacking else {}
        found = {}
        for entity in entities:
            first = self.decided.get(entity, [])
            most, seen = first[0].score if first else 1, list(map(_atoms, first))
            more = [p for p in further.get(entity, ()) if p.score <= most and _atoms(p) not in seen]
            if proofs := [proof for proof in by_score(first + more) if proof.score > 0]:
                found[entity] = proofs[:count]
        return found

    def _of_atom(self, entities: list[int]) -> dict[int, float]:
        """:meth:`scores` for the predicted answers of one atom, which need no proofs."""
        family = self.run.family
        head, relation, tails = family.source(), family.relation(), family.ids.new_tensor(entities)
        edges = torch.stack(torch.broadcast_tensors(head, relation, tails), 1)
        scores = self.shown(edges, self.run.scores[tails]).tolist()
        if self.run.count:
            self.edges.update(zip(map(tuple, edges.tolist()), scores, strict=True))
        return dict(zip(entities, scores, strict=True))

    def _restated(self, proofs: Proofs) -> Proofs:
        """The same ``proofs`` with the shown scores, and in the order of those."""
        every = [proof for some in proofs.values() for proof in some]
        near = {self._edge(leaf): leaf.score for p in every for leaf in leaves(p) if leaf.score < 1}
        if not near:
            return proofs
        if new := [edge for edge in near if edge not in self.edges]:
            in_rows = self.run.scores.new_tensor([near[edge] for edge in new])
            scores = self.shown(self.run.family.ids.new_tensor(new), in_rows)
            self.edges.update(zip(new, scores.tolist(), strict=True))
        restated = iter(self._rescored(every))
        return {e: by_score(islice(restated, len(some))) for e, some in proofs.items() if some}

    def _edge(self, leaf: Proof) -> _Edge:
        """The edge of an atom, in the direction in which the search followed it."""
        step = leaf.step
        assert step
        relation = inverted_if(self.relations[step.edge], step.inverse)
        return leaf.bound[step.node], relation, leaf.bound[step.target]

    def _rescored(self, proofs: list[Proof]) -> list[Proof]:
        """``proofs`` with their scores worked out from the leaves up, a level at a time."""
        below = [part for proof in proofs for part in proof.parts]
        parts = iter(self._rescored(below) if below else ())
        operands = [tuple(islice(parts, len(proof.parts))) for proof in proofs]
        scores, alike = [proof.score for proof in proofs], defaultdict(list)
        for place, proof in enumerate(proofs):
            check_deadline()
            if proof.parts:
                alike[proof.kind, len(proof.parts)].append(place)
            elif proof.kind == StepKind.EDGE and proof.score < 1:
                scores[place] = self.edges[self._edge(proof)]
        for (kind, _), places in alike.items():
            table = torch.tensor([[part.score for part in operands[place]] for place in places])
            for place, score in zip(places, self._operate(kind, table).tolist(), strict=True):
                scores[place] = score
        return [
            Proof(proof.kind, score, own, proof.step, proof.bound)
            for proof, score, own in zip(proofs, scores, operands, strict=True)
        ]

    def _operate(self, kind: StepKind, operands: Tensor) -> Tensor:
        """``[n]``: the AND, OR or NOT of each row of ``operands`` ``[n, parts]``."""
        if kind == StepKind.NOT:
            return self.logic.negate(operands[:, 0])
        operator = self.logic.conjoin if kind == StepKind.AND else self.logic.disjoin
        return reduce(operator, operands.unbind(1))


def _atoms(proof: Proof) -> list[tuple]:
    """What tells two proofs of one answer apart."""
    return [(leaf.step, leaf.bound) for leaf in leaves(proof, through_not=False)]
