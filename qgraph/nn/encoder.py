"""The frame that query embeddings share."""

from abc import ABC, abstractmethod

from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.transforms import Compose
from torch_geometric.utils import scatter

from qgraph.errors import QueryError
from qgraph.nn.lessons import Learner
from qgraph.nn.structure import require_plain_atoms
from qgraph.query.batch import QueryBatch, as_graph
from qgraph.transforms import Conjunctions, TowardsAnswer


class QueryEncoder(Learner, ABC):
    """A network that embeds a conjunctive query, and compares that with each entity.

    A subclass writes :meth:`encode` and :meth:`score`. It is handed conjunctions whose edges point
    towards the answer, and a union gets the best score among its conjunctions.

    >>> from torch import nn
    >>> class ByLastRelation(QueryEncoder):
    ...     def __init__(self, num_entities, num_relations):
    ...         super().__init__()
    ...         self.rows = nn.Embedding(num_relations, num_entities)
    ...     def encode(self, batch):
    ...         sums = scatter(self.rows(batch.edge_type), batch.edge_index[1], 0, batch.num_nodes)
    ...         return sums[batch.ptr[:-1]]
    ...     def score(self, queries, candidates):
    ...         return queries[:, candidates]
    >>> ByLastRelation(908, 12)(QueryBatch.from_benchmark("countries", limit=1)).shape
    torch.Size([14, 908])
    """

    negation = True
    """Whether the network can answer queries with negation."""

    transform = Compose([Conjunctions(), TowardsAnswer()])

    @abstractmethod
    def encode(self, batch: QueryBatch) -> Tensor:
        """Embed conjunctions.

        Args:
            batch: Conjunctions whose edges point towards the answers, with ``node_level``.

        Returns:
            ``[conjunctions, dim]``, the embedding of each one's answer.
        """

    @abstractmethod
    def score(self, queries: Tensor, candidates: Tensor | slice) -> Tensor:
        """Compare embedded queries with entities.

        Args:
            queries: ``[n, dim]``, from :meth:`encode`.
            candidates: An index into a table of entities: their ids, or ``slice(None)`` for all.

        Returns:
            ``[n, candidates]``, higher for better.
        """

    def forward(self, batch: Data, candidates: Tensor | None = None) -> Tensor:
        """Score entities as answers.

        Args:
            batch: A query, or queries of any mix of shapes.
            candidates: ``[candidates]``, the entities to score. The default is all.

        Returns:
            ``[queries, candidates]``, higher for better.

        Raises:
            QueryError: If a query is beyond the network.

        >>> from qgraph.nn import GQE
        >>> batch = QueryBatch.from_benchmark("countries", patterns=["2p", "2u"], limit=1)
        >>> GQE(908, 12, dim=8)(batch, candidates=batch.entity.new_tensor([4, 7, 9])).shape
        torch.Size([2, 3])
        """
        batch = as_graph(batch)
        require_plain_atoms(batch, self)
        split = self.transform(batch)
        if not self.negation and split.edge_negated.any():
            raise QueryError(f"{type(self).__name__} has no negation: choose patterns without it")
        scores = self.score(self.encode(split), slice(None) if candidates is None else candidates)
        if len(scores) == len(batch.sizes):
            return scores
        return scatter(scores, split.origin, 0, len(batch.sizes), "max")
