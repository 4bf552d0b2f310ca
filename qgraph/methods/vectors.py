"""Scoring a query once each of its variables has a vector: shared by Var2Vec and CQD-CO."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from functools import cache, partial

import torch
from torch import Tensor

from qgraph.engine.executor import Fuzzy, Scratch
from qgraph.engine.family import Family, concatenate, relations, sources
from qgraph.engine.plan import Step, StepKind, join, operator_plan
from qgraph.engine.proofs import Proofs, Prover, bindings, restate
from qgraph.errors import choose
from qgraph.methods.base import Method, Solution
from qgraph.methods.search import Propagate
from qgraph.nn.logic import EXPONENTIAL, MARGIN, NORMALISATIONS, Logic
from qgraph.nn.predictor import LinkPredictor
from qgraph.query.direction import require_directions
from qgraph.query.shape import ANSWER, Shape


class VectorAtoms(Fuzzy):
    """The atoms of families whose ``entities`` point at the rows of ``x`` ``[nodes, dim]``."""

    x: Tensor

    def __init__(self, predictor: LinkPredictor, logic: Logic, normalisation: str) -> None:
        super().__init__(logic, Scratch(predictor.entities, len(predictor.entities)))
        self.predictor = predictor
        self.normalise = choose("normalisation", normalisation, NORMALISATIONS)

    def compose(self, families: list[Family]) -> Tensor:
        relation = self.predictor.relations.index_select(0, relations(families))
        return self.predictor.scorer.compose(self.x.index_select(0, sources(families)), relation)

    def inner(self, families: list[Family]) -> Tensor:
        """``[queries, 1]``: the sigmoid of the score between two nodes' vectors."""
        targets = concatenate([f.entities[:, f.step.target] for f in families])
        tails = self.x.index_select(0, targets)
        return self.predictor.scorer.match_pairs(self.compose(families), tails).sigmoid()[:, None]

    def atom(self, kind: StepKind, families: list[Family], operands: list[Tensor]) -> Tensor:
        scorer = self.predictor.scorer
        if kind == StepKind.INNER:
            value = self.inner(families).clamp_(MARGIN, 1 - MARGIN)
            return self.scratch.take(len(value)).copy_(value)
        if kind == StepKind.EDGE:
            query = self.compose(families)
        else:
            terms = zip(*([f.at(term) for term in f.step.terms] for f in families), strict=True)
            query = torch.stack([self.compose(list(term)) for term in terms]).sum(0)
        rows = scorer.match(query, self.predictor.entities, self.scratch.take(len(query)))
        return rows if kind == StepKind.RAW else self.normalise(rows)


@dataclass(eq=False)
class VectorMethod(Method):
    """The paper's σ: the logic applied to the value of every atom.

    An atom at the answer is a normalised row of scores. Any other is the sigmoid of its score.
    """

    engine = "vectors"
    t_norm: str = "product"
    normalisation: str = "peak"
    strictness: float = 1.0

    def prepare(self) -> None:
        self.predictor = self.weights.tables(self.name)
        self.logic = Logic.named(self.t_norm, self.strictness)
        self.atoms = VectorAtoms(self.predictor, self.logic, self.normalisation)
        # Search finds entities to show in place of the vectors, if any are asked for.
        self.search = cache(partial(Propagate, self.weights, self.facts))

    @abstractmethod
    def vectors(self, families: list[Family]) -> tuple[list[Family], Tensor]:
        """The families with a row of ``x`` in place of each entity, and ``x`` ``[nodes, dim]``."""

    def evaluate(self, families: list[Family]) -> Tensor:
        numbered, self.atoms.x = self.vectors(families)
        with self.atoms.scratch.frame():
            return self.atoms.run(numbered)

    def solve(self, family: Family, recorded: Prover) -> Solution:
        def prove(best: list[int]) -> Proofs:
            """The method's own value for each atom, with entities from search for its vectors."""
            searched = self.search().for_request().solve(recorded.family, recorded)
            found = searched.prove(best) | recorded.prove(best)
            with self.atoms.scratch.frame():
                atoms, trace = self.atoms.keeping(), dict[Step, Tensor]()
                numbered, atoms.x = self.vectors([family])
                atoms.run(numbered, trace)
                anchors = {node: entity for node, entity in recorded.bound.items() if entity >= 0}
                bound = {e: anchors | (bindings(found[e][0]) if e in found else {}) for e in best}
                return {e: [restate(family.step, trace, e, bound[e] | {ANSWER: e})] for e in best}

        note = (
            f"In {self.name} a variable is a vector. The scores are those of the vectors, and the "
            "entities shown for them are the best that search finds."
        )
        scores = self.evaluate([family])[0]
        return Solution(scores, prove, note=note if len(family.shape.variables) > 1 else None)

    def plan(self, shape: Shape, ranking: bool = False) -> Step:
        step = operator_plan(shape.root, require_directions(shape, self.name))
        return self._shorten(step) if ranking and self.t_norm == "product" else step

    def _shorten(self, root: Step) -> Step:
        """Drop what cannot change the order of a product's values.

        A factor without the answer is a positive constant. Exponential rows multiply as their
        vectors add. A lone row is ordered as its raw scores are.
        """
        factors = root.children if root.kind == StepKind.AND else (root,)
        factors = tuple(f for f in factors if any(s.kind == StepKind.EDGE for s in f.walk()))
        atoms = tuple(f for f in factors if f.kind == StepKind.EDGE)
        addable = self.predictor.scorer.linear and self.normalisation in EXPONENTIAL
        if not atoms or (len(atoms) > 1 and not addable):
            return join(StepKind.AND, factors, ANSWER)
        merged = Step(StepKind.SUM, ANSWER, terms=atoms)
        others = [f for f in factors if f.kind != StepKind.EDGE]
        if not others:
            return replace(merged, kind=StepKind.RAW)
        return join(StepKind.AND, [merged, *others], ANSWER)
