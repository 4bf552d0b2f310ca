"""Looking back from a query's answers for the bindings that its search passed over.

A beam gives an existential only a lower bound, which a negation turns into an upper one. From an
answer, one row in the other direction scores every binding. The best of those join the beam, and
the query runs again. So an answer's score is always that of edges which the search really took.
"""

import copy

import torch
from torch import Tensor

from qgraph.engine.boolean import Bindings
from qgraph.engine.family import Family
from qgraph.engine.plan import Step, StepKind
from qgraph.engine.proofs import Proofs, Prover
from qgraph.engine.traversal import Traversal
from qgraph.kg.inverses import inverse_of
from qgraph.tensors import largest

_TAKEN = 3  # An edge may score differently from its other end, so several bindings are taken.
_SLACK = 0.5  # One is tried if it comes to this share of the present score.


class Refinement:
    """Runs a ``family`` of one query in the traversal's scratch rows.

    ``count`` is the number of proofs for an answer. It has no part in any score.
    """

    def __init__(self, traversal: Traversal, family: Family, count: int) -> None:
        self.search, self.family, self.count = traversal.keeping(), family, count
        self.found: dict[Step, Tensor] = {}
        self.search.found, self.search.tried = self.found, {}
        self.start = traversal.scratch.used
        self.prover = Prover(self.search, family, 1)

    @property
    def scores(self) -> Tensor:
        """``[entities]``."""
        return self.prover.value[0]

    def prove(self, entities: list[int], count: int | None = None) -> Proofs:
        prover = copy.copy(self.prover)
        prover.count = count or self.count
        return prover.prove(entities)

    def improve(self, entities: list[int]) -> Tensor | None:
        """Look for better bindings for ``entities``, and give the new scores if there are any."""
        if self.search.prune is None or not self.family.step.approximate or not entities:
            return None
        self.fresh: dict[Step, list[Tensor]] = {}
        self._visit(self.prover, self.family.step, self.family.ids.new_tensor(entities))
        if not self.fresh:
            return None
        for step, parts in self.fresh.items():
            self.found[step] = torch.cat([*parts, self.found.get(step, parts[0])]).unique()
        self.search.scratch.used = self.start
        self.prover = Prover(self.search, self.family, 1)
        return self.scores

    def _add(self, step: Step, wanted: Tensor, tried: Tensor) -> None:
        if len(new := wanted[~torch.isin(wanted, tried)]):
            self.fresh.setdefault(step, []).append(new)

    def _visit(self, prover: Prover, step: Step, entities: Tensor) -> None:
        if not step.approximate or not len(entities):
            return
        if step.kind == StepKind.PROJECT:
            entities = self._project(prover, step, entities)
        elif step.kind == StepKind.CUT:
            self._cut(prover, step, entities)
        elif step.kind == StepKind.ANY:
            entities = largest(prover.trace[step.children[0]], self.search.k)[1][0]
        for child in step.children:
            self._visit(prover, child, entities)

    def _project(self, prover: Prover, step: Step, entities: Tensor) -> Tensor:
        """Returns the sources whose own values matter to ``entities``."""
        search, family, (child,) = self.search, prover.family.at(step), step.children
        values, relation = prover.trace[child], family.relation()
        sources = []
        if child.approximate:
            ways = prover.ways(step, entities.tolist())
            sources.append(entities.new_tensor([source for _, source, _ in ways]))
        if step.wide:
            tried = search.beam(family, values, search.senders(relation))[0]
            tried = torch.cat([tried, (values[0] == 0).nonzero()[:, 0]])
            if child.approximate or len(tried.unique()) < search.width:
                for block in entities.split(search.block):
                    with search.scratch.frame():
                        keys = inverse_of(relation) * search.width + block
                        edges = search.edges.gather(keys, search.scratch.take(len(block)))
                        if child.approximate:  # Their values may yet rise.
                            sources.append(largest(edges, _TAKEN)[1].flatten())
                        paths = search.logic.conjoin(edges, values, out=edges)
                        _, best = _promising(paths, prover.trace[step][0, block])
                    self._add(step, best, tried)
                    sources.append(best)
        return torch.cat([entities[:0], *sources]).unique()

    def _cut(self, prover: Prover, step: Step, entities: Tensor) -> None:
        search, family = self.search, prover.family.at(step)
        served, bindings = entities, entities  # A loop binds the target itself.
        with search.scratch.frame():
            weights = Prover(search, family.at(step.cut.weight), 1)
            tried = search.choose([family], weights.value)[0].entity
            if step.backwards:
                rows = family.take(torch.zeros_like(entities)).at(step.backwards())
                rows.entities[:, step.target] = entities
                # Otherwise the present score may itself rest on a binding that is overrated.
                is_exact = not step.cut.body.approximate and not step.cut.weight.approximate
                found = []
                for start in range(0, len(entities), search.block):
                    block = slice(start, start + search.block)
                    with search.scratch.frame():
                        present = prover.trace[step][0, entities[block]] * is_exact
                        row, best = _promising(search.run([rows.take(block)]), present)
                    found.append((entities[block][row], best))
                served, bindings = map(torch.cat, zip(*found, strict=True))
            if step.wide or step.negates:
                self._add(step, bindings, tried)
            self._visit(weights, step.cut.weight, bindings.unique())
            for binding in bindings.unique() if step.cut.body.approximate else ():
                one = Bindings.of(bindings[:1] * 0, binding[None]).bodies([family])[0]
                with search.scratch.frame():
                    self._visit(Prover(search, one, 1), one.step, served[bindings == binding])


def _promising(paths: Tensor, present: Tensor) -> tuple[Tensor, Tensor]:
    """(row, column) of the best ``paths`` ``[n, entities]`` that may beat ``present`` ``[n]``."""
    values, best = largest(paths, _TAKEN)
    row, place = ((values > _SLACK * present[:, None]) & (present[:, None] < 1)).nonzero().T
    return row, best[row, place]
