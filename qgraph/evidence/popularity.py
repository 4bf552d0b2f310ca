"""An entity's share of a relation's edges, and how that relation is spread."""

from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from qgraph.compiled import host
from qgraph.evidence.source import Given, RelationSource


class Popularity(RelationSource):
    """It lets what is learned about one relation serve others like it, of any size.

    Attributes:
        sizes: ``[relations, 4]``, the logs of its edges, heads and tails, and of all entities.
    """

    name = "popularity"
    entity_features = ("share of edges", "edges a head", "edges a tail", "share of heads", "heads")
    by_profile = True
    sizes: Tensor

    @classmethod
    def fit(cls, given: Given) -> Popularity:
        index = given.facts.index
        heads = index.relation_ptr.diff()
        edges, tails = index.edge_ptr.diff(), heads.view(-1, 2).flip(1).flatten()
        every = torch.full_like(heads, index.num_entities)
        return cls(sizes=torch.stack([edges, heads, tails, every], 1).float().log1p())

    @property
    def edges(self) -> Tensor:
        """``[relations]``: how many each has."""
        return self.sizes[:, 0].expm1()

    @cached_property
    def _of_relations(self) -> np.ndarray:
        """``[5, relations]``: the features, but for the entity's own part in the first."""
        edges, heads, tails, every = self.on_host["sizes"].T
        spread = [(edges - heads) / 2, (edges - tails) / 2, (heads - every) / 3 + 1, heads / 3 - 1]
        return np.stack([2 - edges / 3, *spread])

    def entities(self, given: Given, entities: Tensor, relations: Tensor) -> Tensor:
        features = self._of_relations.take(host(relations), 1, mode="clip")
        features[0] += np.log(host(given.edges(entities, relations)) + 0.1) / 3
        return given.tensor(features).T
