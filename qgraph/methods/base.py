"""What every method offers: scores for blocks of queries."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import InitVar, dataclass, fields
from typing import Any, ClassVar, NamedTuple, Self

from torch import Tensor

from qgraph.engine.executor import Fuzzy
from qgraph.engine.family import Family, blocks, concatenate
from qgraph.engine.plan import Step, plan
from qgraph.engine.proofs import Proofs, Prover
from qgraph.engine.reconciliation import Reconciliation
from qgraph.evidence.exclusions import Conflict
from qgraph.evidence.facts import Facts
from qgraph.evidence.source import Clue
from qgraph.nn.logic import Logic
from qgraph.query.group import Group
from qgraph.query.shape import Shape
from qgraph.tensors import block_rows
from qgraph.weights import Weights


class Solution(NamedTuple):
    """A method's work on one query.

    Attributes:
        scores: ``[entities]``.
        prove: Gives the proofs behind the scores of some entities.
        improve: Looks harder at some entities, and gives new scores if it changed any.
        note: What a reader of the proofs has to know.
        reconciliation: Restates scores and proofs, where an edge is not shown as its row has it.
        tried: For some nodes, how many entities were scored by their predicted edges, of how many.
    """

    scores: Tensor
    prove: Callable[[list[int]], Proofs]
    improve: Callable[[list[int]], Tensor | None] = lambda entities: None
    note: str | None = None
    reconciliation: Reconciliation | None = None
    tried: Mapping[int, tuple[int, int]] = {}


@dataclass(eq=False)
class Method(ABC):
    """A way of answering queries. A subclass's fields are its options.

    Args:
        learned: What the model has learned, kept as ``weights``.
        recorded: The facts that count as recorded, on the same device, kept as ``facts``.
        block: Queries in a block. It changes speed and memory, never a result.
    """

    name: ClassVar[str]
    engine: ClassVar[str] = "sets"
    learned: InitVar[Weights]
    recorded: InitVar[Facts]
    block: int | None = None

    def __post_init__(self, learned: Weights, recorded: Facts) -> None:
        self.weights, self.facts, self.index = learned, recorded, recorded.index
        self.rows = self.block or block_rows(self.index.num_entities, self.index.device)
        self.logic = Logic.named("godel")
        self.prepare()

    def prepare(self) -> None:  # noqa: B027
        """Check the options, and set up whatever the method keeps between queries."""

    def for_request(self) -> Self:
        """A twin with the same caches and its own buffers, so that threads can ask at once."""
        twin = copy.copy(self)
        for name, value in vars(self).items():
            if isinstance(value, Fuzzy):
                setattr(twin, name, value.for_request())
        return twin

    @property
    def settings(self) -> dict[str, Any]:
        return {f.name: getattr(self, f.name) for f in fields(self) if f.name != "block"}

    def plan(self, shape: Shape, ranking: bool = False) -> Step:
        """The steps for a shape, or a ``QueryError`` if the method cannot honour it.

        With ``ranking``, the steps need only put the entities in the same order.
        """
        return plan(shape)

    @abstractmethod
    def evaluate(self, families: list[Family]) -> Tensor:
        """Scores ``[queries, entities]`` of one block, valid until the next call."""

    def solve(self, family: Family, recorded: Prover) -> Solution:
        """Score a ``family`` of one query. The solution is valid until the next call.

        ``recorded`` has run the query on the recorded facts. By default its proofs serve.
        """
        return Solution(self.evaluate([family])[0], recorded.prove)

    @property
    def embeds(self) -> bool:
        """Whether the link predictor has a part in the method's scores."""
        return True

    def clues(self, edges: Tensor) -> list[list[Clue]]:
        """For each of the predicted ``edges`` ``[n, 3]``, the rules that raised its score."""
        return [[] for _ in edges]

    def conflicts(self, edges: Tensor) -> list[Conflict | None]:
        """For each of them, a recorded fact that lowered its score by an exclusion, if any."""
        return [None] * len(edges)

    def order(self, families: list[Family]) -> Tensor | None:
        """A key ``[queries]`` by which to sort queries into blocks, if it pays."""
        return None

    def stream(
        self, groups: Sequence[Group], ranking: bool = False
    ) -> Iterator[tuple[Tensor, Tensor]]:
        """Blocks of (query ids ``[n]``, scores ``[n, entities]``), each valid until the next."""
        device = self.index.device
        planned = [Family.of(g, self.plan(g.shape, ranking)).to(device) for g in groups if g.size]
        for block in blocks(planned, self.rows, self.order(planned) if planned else None):
            yield concatenate([family.ids for family in block]), self.evaluate(block)
