"""The scorer interface."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor

from qgraph.tensors import dot_all


class Scorer(ABC):
    """Scores a fact by composing its head and relation into a vector and matching the tail to it.

    The default match is the dot product. A scorer holds no parameters. ``SCORERS`` has the built-in
    ones by name: ``complex``, ``distmult``, ``transe``, ``rotate`` and ``quate``.

    >>> from qgraph.nn import SCORERS
    >>> scorer = SCORERS["distmult"]()
    >>> query = scorer.compose(torch.tensor([[1.0, 2.0]]), torch.tensor([[3.0, 4.0]]))
    >>> scorer.match(query, torch.eye(2))
    tensor([[3., 8.]])
    """

    components = 1
    """Real numbers in one coordinate: 2 for complex, 4 for quaternion. They lie in blocks."""

    linear = True
    """Whether :meth:`match` is linear in its query, so that queries can be added first."""

    @abstractmethod
    def compose(self, head: Tensor, relation: Tensor) -> Tensor:
        """The query ``[..., dim]`` for ``head`` and ``relation``, both ``[..., dim]``."""

    @abstractmethod
    def match_relations(self, head: Tensor, tail: Tensor, relations: Tensor) -> Tensor:
        """Scores ``[n, r]`` of ``relations`` ``[r, dim]`` for ``head`` and ``tail`` ``[n, dim]``.

        They may be off by a constant in each row. Only the relation-prediction loss needs them.
        """

    def invert(self, relation: Tensor) -> Tensor | None:
        """The vector ``[..., dim]`` that gives (t, h) the score that ``relation`` gives (h, t).

        With one, the calibrator gives a fact the same score from either end.
        """
        return None

    def match(self, query: Tensor, tails: Tensor, out: Tensor | None = None) -> Tensor:
        """Scores ``[n, m]`` of all ``tails`` ``[m, dim]`` for each ``query`` ``[n, dim]``.

        If ``out`` ``[n, m]`` is given, they are written there.
        """
        return query @ tails.T if out is None else dot_all(query, tails, out)

    def match_pairs(self, query: Tensor, tail: Tensor) -> Tensor:
        """Scores ``[n]`` of each ``tail`` ``[n, dim]`` for its own ``query`` ``[n, dim]``."""
        return (query * tail).sum(-1)

    def n3(self, vectors: Tensor) -> Tensor:
        """The N3 penalty ``[n]`` of ``vectors`` ``[n, dim]``: the sum of the cubed moduli."""
        return self.squared_moduli(vectors).pow(1.5).sum(-1)

    def n3_gradient(self, vectors: Tensor, weight: Tensor) -> Tensor:
        """The gradient ``[n, dim]`` of :meth:`n3` times ``weight`` ``[n]``, without autograd."""
        factor = self.squared_moduli(vectors).sqrt_().mul_(3 * weight[:, None])
        return (vectors.unflatten(1, (self.components, -1)) * factor[:, None]).flatten(1)

    def squared_moduli(self, vectors: Tensor) -> Tensor:
        """``[..., dim / components]`` for ``vectors`` ``[..., dim]``."""
        first, *others = vectors.chunk(self.components, -1)
        squares = first * first
        for part in others:
            squares = squares.addcmul_(part, part)
        return squares


class DistanceScorer(Scorer):
    """Matches by ``margin - ‖query - tail‖``, in the L2 norm unless ``norm`` says otherwise.

    The margin changes no ranking. It gives near tails a positive score, as a sigmoid needs.

    Args:
        norm: The p of the p-norm.
        margin: The score at a distance of 0.

    >>> from qgraph.nn import SCORERS
    >>> SCORERS["transe"](margin=9).match_pairs(torch.zeros(1, 2), torch.tensor([[3.0, 4.0]]))
    tensor([4.])
    """

    linear = False

    def __init__(self, norm: float = 2, margin: float = 9.0) -> None:
        self.norm, self.margin = norm, margin

    def match(self, query: Tensor, tails: Tensor, out: Tensor | None = None) -> Tensor:
        margin = query.new_full((), self.margin)
        return torch.sub(margin, self.distance(query, tails), out=out)

    def match_pairs(self, query: Tensor, tail: Tensor) -> Tensor:
        return self.margin - torch.linalg.vector_norm(query - tail, self.norm, -1)

    def distance(self, query: Tensor, tails: Tensor) -> Tensor:
        """``[n, m]`` for ``query`` ``[n, dim]`` and ``tails`` ``[m, dim]``."""
        return torch.cdist(query, tails, self.norm, compute_mode="use_mm_for_euclid_dist")
