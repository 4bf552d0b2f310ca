"""Recorded facts that a row is to be scored without, as if they had been removed."""

from typing import NamedTuple

import torch
from torch import Tensor

from qgraph.kg.inverses import inverse_of


class Hidden(NamedTuple):
    """A few edges for each row, in both directions. Each field is ``[rows, m]``, padded with -1."""

    heads: Tensor
    relations: Tensor
    tails: Tensor

    @classmethod
    def of(cls, facts: Tensor) -> Hidden:
        """From ``facts`` ``[rows, k, 3]``, which are distinct within a row or else padding."""
        heads, relations, tails = facts.unbind(2)
        both = (heads, tails), (relations, inverse_of(relations).clamp(min=-1)), (tails, heads)
        return cls(*(torch.cat(pair, 1) for pair in both))

    def take(self, rows: Tensor | slice) -> Hidden:
        return Hidden(*(field[rows] for field in self))
