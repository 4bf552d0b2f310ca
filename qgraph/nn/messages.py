"""Var2Vec's message functions (Wang et al. 2023)."""

from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor, nn

from qgraph.nn.lessons import Learner
from qgraph.nn.predictor import LinkPredictor


class Design(NamedTuple):
    layers: int
    composed: bool


MESSAGES = {
    "composed": Design(1, True),  # This is W·[t : r : t∘r] + b, with the scorer's composition.
    "matrix": Design(1, False),  # This is W·[t : r] + b, the paper's Eq. 2.
    "mlp2": Design(2, False),  # The two MLPs are those of the paper's Table 6.
    "mlp3": Design(3, False),
}


class MessageFunction(Learner):
    """Guesses the vector of an edge's tail from its head and its relation.

    ``model.messages`` holds fitted ones by name, and :class:`Var2Vec` makes a random one.

    Args:
        design: One of ``MESSAGES``. The weights are left unset, to be fitted or loaded.
        dim: The size of the predictor's vectors.

    >>> from qgraph.nn import SCORERS, Var2Vec
    >>> predictor = LinkPredictor(SCORERS["distmult"](), torch.randn(5, 8), torch.randn(2, 8))
    >>> function = Var2Vec(predictor, "mlp2").conv.function
    >>> function(predictor, predictor.entities[:3], torch.tensor([0, 1, 1])).shape
    torch.Size([3, 8])
    """

    def __init__(self, design: Design, dim: int) -> None:
        super().__init__()
        self.design = design
        widths = [(2 + design.composed) * dim] + [dim] * design.layers
        self.weights = nn.ParameterList(torch.empty(b, a) for a, b in pairwise(widths))
        self.biases = nn.ParameterList(torch.zeros(dim) for _ in widths[1:])

    def inputs(self, predictor: LinkPredictor, head: Tensor, relations: Tensor) -> Tensor:
        """What the first layer reads, for ``head`` ``[n, dim]`` and ``relations`` ``[n]``."""
        relation = predictor.relations.index_select(0, relations)
        composed = [predictor.scorer.compose(head, relation)] if self.design.composed else []
        return torch.cat([head, relation, *composed], 1)

    def forward(self, predictor: LinkPredictor, head: Tensor, relations: Tensor) -> Tensor:
        """The guesses ``[n, dim]``, for ``head`` ``[n, dim]`` and ``relations`` ``[n]``."""
        vector = self.inputs(predictor, head, relations)
        for layer, (weight, bias) in enumerate(zip(self.weights, self.biases, strict=True)):
            vector = nn.functional.linear(vector.relu() if layer else vector, weight, bias)
        return vector
