"""The small networks of the calibrator. Each has a vector for each relation, and starts as zero."""

import torch
from torch import Tensor, nn


class Mlp(nn.Module):
    """One hidden layer."""

    def __init__(self, inputs: int, outputs: int, num_relations: int, hidden: int) -> None:
        super().__init__()
        self.first = nn.Parameter(torch.zeros(hidden, inputs))
        self.bias = nn.Parameter(torch.zeros(hidden))
        self.last = nn.Parameter(torch.zeros(outputs, hidden))
        self.relations = nn.Parameter(torch.zeros(num_relations, hidden))

    def hidden(self, features: Tensor, relations: Tensor) -> Tensor:
        """``[n, hidden]``, before the activation."""
        bias = (self.bias + self.relations).index_select(0, relations)
        return torch.addmm(bias, features, self.first.T)

    def forward(self, features: Tensor, relations: Tensor) -> Tensor:
        """``[outputs, n]`` for ``features`` ``[n, inputs]`` and ``relations`` ``[n or 1]``."""
        return self.last @ self.hidden(features, relations).relu_().T


class Gain(Mlp):
    """A term that is 0 where its features are, and never falls as one of them grows.

    So a rule can only raise a score. How much it does depends on a ``context``.
    """

    def __init__(self, inputs: int, context: int, num_relations: int, hidden: int) -> None:
        super().__init__(context, 1, num_relations, hidden)
        self.rising = nn.Parameter(torch.zeros(hidden, inputs))

    def gain(self, features: Tensor, context: Tensor, relations: Tensor) -> Tensor:
        """``[n]`` for ``features`` ``[n, inputs]`` and ``context`` ``[n, context]``."""
        without = self.hidden(context, relations)
        raised = torch.addmm(without, features, self.rising.abs().T)
        return (raised.sigmoid_() - without.sigmoid()) @ (4 * self.last.abs()[0])


class Slope(nn.Module):
    """A weight for one feature, with a correction for each relation."""

    def __init__(self, num_relations: int) -> None:
        super().__init__()
        self.last = nn.Parameter(torch.zeros(1))
        self.relations = nn.Parameter(torch.zeros(num_relations))

    def forward(self, features: Tensor, relations: Tensor) -> Tensor:
        """``[m, n]`` for ``features`` ``[n, m]`` and ``relations`` ``[n]``."""
        return (self.last + self.relations).index_select(0, relations) * features.T
