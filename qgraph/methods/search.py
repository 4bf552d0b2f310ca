"""The methods that bind variables to entities. They differ in where edge scores come from."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from qgraph.cache import RowCache
from qgraph.engine.boolean import Boolean
from qgraph.engine.family import Family
from qgraph.engine.plan import Step, StepKind, plan
from qgraph.engine.proofs import Prover
from qgraph.engine.reconciliation import Reconciliation
from qgraph.engine.refinement import Refinement
from qgraph.engine.traversal import Traversal
from qgraph.errors import ModelError, QGraphError, at_least, choose
from qgraph.evidence.edges import CALIBRATIONS, LearnedEdges
from qgraph.evidence.exclusions import Conflict
from qgraph.evidence.shown import ShownEdges, as_recorded
from qgraph.evidence.source import Clue, Given
from qgraph.limits import BUDGETS
from qgraph.methods.base import Method, Solution
from qgraph.nn.logic import NORMALISATIONS, Logic
from qgraph.nn.predictor import predict, write_rows
from qgraph.query.direction import require_directions
from qgraph.query.shape import Shape

EdgeScores = Callable[[Tensor, Tensor], Tensor]
"""``f(heads, relations)`` gives truth degrees ``[n, entities]`` for ids ``[n]``."""

_Writer = Callable[[Tensor, Tensor, Tensor], object]


@dataclass(eq=False)
class Exact(Method):
    """1 where the recorded facts make the query true, else 0."""

    name = "exact"

    def evaluate(self, families: list[Family]) -> Tensor:
        return torch.cat([sets.dense() for sets in Boolean(self.index).stream(families)]).float()


@dataclass(eq=False)
class Search(Method):
    """A :class:`Traversal` over edge scores that are computed on demand.

    Args:
        k: How many entities of each variable send along predicted edges.
        cache_mb: The bound on the memory of cached rows. By default 512, and more on a large GPU.

    Attributes:
        evidence: What explains the edges, if their scores are learned.
        shown: Scores the edges that ``ask`` shows, or None if it shows them as their rows do. A
            published rule and a user's own ``edge_scores`` are directed by their definition.
    """

    k: int = 8
    t_norm: str = "product"
    strictness: float = 1.0
    cache_mb: float | None = None

    def prepare(self) -> None:
        at_least(1, k=self.k)
        at_least(0, cache_mb=self.cache_mb)
        index = self.index
        score, width = self._writer(), index.num_entities
        self.evidence = ShownEdges(score) if isinstance(score, LearnedEdges) else None
        self.shown = self.evidence if self.evidence and self.evidence.two_sided else None

        def fill(keys: Tensor, out: Tensor) -> None:
            score(keys % width, keys // width, out)

        self.edges = RowCache(fill, torch.empty(0, device=index.device), width, self.cache_mb)
        self.logic = Logic.named(self.t_norm, self.strictness)
        self.traversal = Traversal(index, self.edges, self.logic, self.k, self.pruning(), self.rows)

    def pruning(self) -> float | None:
        """The traversal's ``prune``. By default, recorded edges get no special treatment."""
        return None

    def edge_scores(self) -> EdgeScores | None:
        """Override this to score edges in your own way. None leaves it to the method."""
        return None

    def _writer(self) -> _Writer:
        """``f(heads, relations, out)``. Our own methods write straight into the cache."""
        if (score := self.edge_scores()) is None:
            return self._own_writer()
        source = f"{type(self).__name__}.edge_scores"
        return lambda heads, relations, out: write_rows(score(heads, relations), out, source)

    def _own_writer(self) -> _Writer:
        raise ModelError(f"{type(self).__name__} must define edge_scores")

    def reconciled_answers(self, one_atom: bool) -> int | None:
        """How many of a query's leading answers get their scores from ``shown``. None is all.

        Unless the calibrator is symmetric, each edge takes a whole row from its other end.
        """
        if one_atom and self.weights.calibrator.symmetric:
            return None
        return BUDGETS.reconciled_answers + BUDGETS.spare_answers

    def order(self, families: list[Family]) -> Tensor:
        """By the relation that needs the most rows, so that the cache still holds them."""

        def key(family: Family) -> Tensor:
            kinds = StepKind.PROJECT, StepKind.EDGE
            steps = [step for step in family.step.walk() if step.kind in kinds]
            steps.sort(key=lambda step: step.kind != StepKind.PROJECT)
            return family.at(steps[0]).relation() if steps else family.ids * 0

        return torch.cat([key(family) for family in families])

    def evaluate(self, families: list[Family]) -> Tensor:
        with self.traversal.scratch.frame():
            return self.traversal.run(families)

    def solve(self, family: Family, recorded: Prover) -> Solution:
        run = Refinement(self.traversal, family, recorded.count)
        limit = self.reconciled_answers(one_atom=family.step.kind == StepKind.EDGE)
        reconciliation = Reconciliation(run, self.shown, limit) if self.shown else None
        return Solution(run.scores, run.prove, run.improve, None, reconciliation, run.search.tried)


@dataclass(eq=False)
class Beam(Search):
    """CQD-Beam (Arakelyan et al. 2021): the k best entities of each variable, the best path."""

    name = "cqd-beam"
    normalisation: str = "softmax"

    def _own_writer(self) -> _Writer:
        normalise = choose("normalisation", self.normalisation, NORMALISATIONS)
        predictor = self.weights.predictor
        return lambda heads, relations, out: normalise(predict(predictor, heads, relations, out))

    def plan(self, shape: Shape, ranking: bool = False) -> Step:
        require_directions(shape, self.name, plain=False)
        return plan(shape)


@dataclass(eq=False)
class Propagate(Search):
    """Recorded edges at 1 from whole sets, predicted edges at their probability from the best k.

    Args:
        calibration: ``learned``, or ``qto`` for the rule of Bai et al. (2023).
        prune: Entities below this share of a set's best value send nothing along recorded edges.
    """

    name = "propagate"
    strictness: float = 8.0
    calibration: str = "learned"
    prune: float = 1e-4

    def pruning(self) -> float:
        if not 0 <= self.prune <= 1:
            raise QGraphError(f"prune must be at least 0 and at most 1, not {self.prune}")
        return self.prune

    def _own_writer(self) -> _Writer:
        edges = choose("calibration", self.calibration, CALIBRATIONS)
        return edges(self.weights.calibrator, self.given)

    @property
    def given(self) -> Given:
        return Given(self.weights.predictor, self.facts)

    @property
    def embeds(self) -> bool:
        return not self.evidence or self.weights.calibrator.scores is not None

    def clues(self, edges: Tensor) -> list[list[Clue]]:
        return self.evidence.clues(edges) if self.evidence else super().clues(edges)

    def conflicts(self, edges: Tensor) -> list[Conflict | None]:
        if self.evidence and (exclusions := self.weights.calibrator.exclusions):
            return exclusions.conflicts(self.given, as_recorded(edges))
        return super().conflicts(edges)
