"""The tables that turn a scorer into a link predictor."""

from torch import Tensor, nn

from qgraph.errors import ModelError
from qgraph.nn.lessons import Learner
from qgraph.nn.scorers import Scorer


class LinkPredictor(Learner):
    """A scorer with its tables: a module from ``(heads, relations)`` to rows of raw scores.

    Args:
        scorer: One of ``SCORERS``, or your own.
        entities: ``[entities, dim]``.
        relations: ``[relations, dim]``, inverses included.

    Example:
        >>> import torch
        >>> from qgraph.nn import SCORERS
        >>> predictor = LinkPredictor(SCORERS["distmult"](), torch.eye(2), torch.ones(2, 2))
        >>> predictor(torch.tensor([1]), torch.tensor([0]))
        tensor([[0., 1.]])
    """

    entities: Tensor
    relations: Tensor

    def __init__(self, scorer: Scorer, entities: Tensor, relations: Tensor) -> None:
        super().__init__()
        self.scorer = scorer
        self.register_buffer("entities", entities)
        self.register_buffer("relations", relations)

    @property
    def dim(self) -> int:
        """The number of real numbers in a vector."""
        return self.entities.shape[1]

    def query(self, heads: Tensor, relations: Tensor) -> Tensor:
        """The composed vectors ``[n, dim]`` for the ids ``heads`` and ``relations`` ``[n]``."""
        head = self.entities.index_select(0, heads)
        return self.scorer.compose(head, self.relations.index_select(0, relations))

    def forward(self, heads: Tensor, relations: Tensor) -> Tensor:
        """Raw scores ``[n, entities]`` of every tail for ``heads`` and ``relations`` ``[n]``."""
        return self.scorer.match(self.query(heads, relations), self.entities)


def predict(predictor: nn.Module, heads: Tensor, relations: Tensor, out: Tensor) -> Tensor:
    """Write any predictor's rows to ``out`` ``[n, entities]``. Plain tables need no copy."""
    if type(predictor) is LinkPredictor:
        return predictor.scorer.match(predictor.query(heads, relations), predictor.entities, out)
    return write_rows(predictor(heads, relations), out, type(predictor).__name__)


def write_rows(rows: Tensor, out: Tensor, source: str) -> Tensor:
    """Copy the ``rows`` that a user's code gave to ``out``, provided that they fit."""
    if not isinstance(rows, Tensor) or rows.shape != out.shape:
        found = list(rows.shape) if isinstance(rows, Tensor) else type(rows).__name__
        raise ModelError(f"{source} must return scores of shape {list(out.shape)}, not {found}")
    if rows.isnan().any():
        raise ModelError(f"{source} gave NaN as a score")
    return out.copy_(rows).clamp_(-1e4, 1e4) if rows.isinf().any() else out.copy_(rows)
