"""Var2Vec: one pass of messages gives each variable a vector, and a logic scores the atoms."""

from torch import Tensor, nn
from torch.nn.functional import embedding_bag, normalize
from torch_geometric.data import Data
from torch_geometric.nn import MessagePassing

from qgraph.errors import ModelError, choose
from qgraph.kg.index import FactIndex
from qgraph.nn.logic import MARGIN, NORMALISATIONS, Logic
from qgraph.nn.messages import MESSAGES, MessageFunction
from qgraph.nn.predictor import LinkPredictor
from qgraph.nn.structure import levels, require_plain_atoms
from qgraph.query.batch import as_graph
from qgraph.query.shape import NodeKind
from qgraph.tensors import offsets, spans
from qgraph.transforms import TowardsAnswer

_TAILS = 16  # A grounded message reads at most this many recorded tails.
_SHARE = 0.7  # They make up this share of the message.
_POWER = 0.4  # Power normalisation raises the modulus of each coordinate to this power.


class Var2VecConv(MessagePassing):
    r"""Gives each variable the mean of the messages on the edges that enter it (Eq. 3).

    .. math::
        \mathbf{y} = \frac{1}{n} \sum_{r_i(t_i, y)} \mathbf{W} [\mathbf{t}_i : \mathbf{r}_i]

    Args:
        predictor: The tables of entities and relations.
        function: The paper's :math:`\mathbf{W}`, or another message function.
        index: Recorded facts, on the same device. With them the messages are *grounded*, which is
            our variant: see :meth:`ground`.

    >>> import torch
    >>> from qgraph.nn import SCORERS
    >>> predictor = LinkPredictor(SCORERS["distmult"](), torch.eye(2), torch.ones(2, 2))
    >>> conv = Var2VecConv(predictor, lambda predictor, head, relations: 4 * head)
    >>> edge_index, edge_type = torch.tensor([[0, 1], [0, 0]]), torch.tensor([0, 0])
    >>> conv(predictor.entities, torch.arange(2), edge_index, edge_type, 1)
    tensor([[2., 2.]])
    """

    def __init__(
        self, predictor: LinkPredictor, function: nn.Module, index: FactIndex | None = None
    ) -> None:
        super().__init__(aggr="mean")
        self.predictor, self.function, self.facts = predictor, function, index

    def forward(
        self, x: Tensor, entity: Tensor, edge_index: Tensor, edge_type: Tensor, size: int
    ) -> Tensor:
        """Give the variables of one level their vectors.

        Args:
            x: ``[nodes, dim]``, the nodes' vectors so far.
            entity: ``[nodes]``, each node's entity, or -1.
            edge_index: ``[2, edges]``, from the nodes to the variables, as ``levels`` gives it.
            edge_type: ``[edges]``, the relations.
            size: The number of variables.

        Returns:
            ``[size, dim]``.
        """
        heads = entity.index_select(0, edge_index[0])
        return self.propagate(
            edge_index, x=(x, None), heads=heads, edge_type=edge_type, size=(len(x), size)
        )

    def message(self, x_j: Tensor, heads: Tensor, edge_type: Tensor) -> Tensor:  # type: ignore[override]
        guess = self.function(self.predictor, x_j, edge_type)
        if self.facts is None:
            return guess
        self.facts = self.facts.to(guess.device)
        return self.ground(guess, self.facts, heads, edge_type)

    def ground(self, guess: Tensor, index: FactIndex, heads: Tensor, relations: Tensor) -> Tensor:
        """Move each ``guess`` ``[n, dim]`` from an entity towards that entity's recorded tails.

        They are weighted by degree, since a tail with more edges leads to more answers. A mean of
        many vectors is ruled by the few coordinates that they share, which power normalisation
        undoes at the same length.
        """
        start, count = index.edges_from(heads.clamp(min=0), relations)
        count = count.clamp_(max=_TAILS) * (heads >= 0)
        row, edge = spans(start, count)
        tails = index.tails_by_degree[edge]
        weight = index.degree[tails].to(guess.dtype)
        weight /= guess.new_zeros(len(guess)).index_add_(0, row, weight)[row]
        entities, firsts = self.predictor.entities, offsets(count)[:-1]
        mean = embedding_bag(tails, entities, firsts, mode="sum", per_sample_weights=weight)
        share = _SHARE * (count[:, None] > 0).to(guess.dtype)
        vectors, scorer = guess.lerp(mean, share), self.predictor.scorer
        if not scorer.linear:
            return vectors
        damping = scorer.squared_moduli(vectors).add_(1e-12).pow((_POWER - 1) / 2)
        damped = vectors * damping.repeat(1, scorer.components)
        return normalize(damped) * vectors.norm(dim=1, keepdim=True)

    def embed(self, batch: Data) -> Tensor:
        """Run the layer level by level.

        Args:
            batch: The result of :class:`~qgraph.transforms.TowardsAnswer`.

        Returns:
            ``[nodes, dim]``. The answers' rows mean nothing, as every entity is tried there.

        Raises:
            QueryError: If a variable or an atom lies on no path from an entity to the answer.

        >>> import torch
        >>> from qgraph import QueryBatch, nn
        >>> tables = LinkPredictor(nn.SCORERS["transe"](), torch.ones(908, 1), torch.ones(12, 1))
        >>> conv = Var2VecConv(tables, lambda predictor, head, relations: 2 * head)
        >>> path = QueryBatch.from_benchmark("countries", patterns=["3p"], limit=1)
        >>> conv.embed(TowardsAnswer()(path))[1:, 0].sort().values  # Row 0 is the answer's.
        tensor([1., 2., 4.])
        """
        x = self.predictor.entities.index_select(0, batch.entity.clamp(min=0))
        for nodes, edges, edge_index in levels(batch, answers=False):
            vectors = self(x, batch.entity, edge_index, batch.edge_type[edges], len(nodes))
            x.index_copy_(0, nodes, vectors)
        return x


class Var2Vec(nn.Module):
    r"""From "Efficient Embeddings of Logical Variables for Query Answering over Incomplete
    Knowledge Graphs" (Wang, Chen and Cuenca Grau, AAAI 2023).

    :class:`Var2VecConv` gives each variable a vector. An entity's score is then the value of the
    formula, with that entity as the answer, in a fuzzy logic:

    .. math::
        \sigma(r(s, t)) = \mathrm{dec}(\mathbf{s}, \mathbf{r}, \mathbf{t}) \quad
        \sigma(\neg\varphi) = 1 - \sigma(\varphi) \quad
        \sigma(\varphi \wedge \psi) = \top(\sigma(\varphi), \sigma(\psi)) \quad
        \sigma(\varphi \vee \psi) = \bot(\sigma(\varphi), \sigma(\psi))

    An atom at the answer is a normalised row of scores, and any other is the sigmoid of its score.
    The ``var2vec`` method runs the same layer and gives the same scores, without gradients.

    Args:
        predictor: A trained predictor, such as ``model.predictor``. It is shared, not copied.
        message: Fitted, such as ``model.weights.messages["matrix"]``, which is the paper's. Or
            the name of a design, for a new function with random weights.
        index: Recorded facts, such as ``model.index``, for grounded messages.
        t_norm: ``product``, ``godel`` or ``lukasiewicz``.
        normalisation: ``peak``, ``softmax``, ``minmax`` or ``sigmoid``.
        strictness: Negation is ``(1 - x) ** strictness``.

    Raises:
        ModelError: The predictor has no tables of vectors.
        QGraphError: A name is not among the choices.

    >>> import torch
    >>> from qgraph import QueryBatch, nn
    >>> predictor = LinkPredictor(nn.SCORERS["complex"](), torch.randn(908, 8), torch.randn(12, 8))
    >>> network = Var2Vec(predictor)
    >>> scores = network(QueryBatch.from_benchmark("countries", limit=1))
    >>> scores.sum().backward()
    >>> scores.shape, network.conv.function.weights[0].grad.shape
    (torch.Size([14, 908]), torch.Size([8, 16]))
    """

    def __init__(
        self,
        predictor: LinkPredictor,
        message: MessageFunction | str = "matrix",
        index: FactIndex | None = None,
        t_norm: str = "product",
        normalisation: str = "peak",
        strictness: float = 1.0,
    ) -> None:
        super().__init__()
        if not isinstance(predictor, LinkPredictor):
            raise ModelError(f"Var2Vec needs tables of vectors, not a {type(predictor).__name__}")
        if isinstance(message, str):
            message = MessageFunction(choose("message function", message, MESSAGES), predictor.dim)
            for weight in message.to(predictor.entities.device).weights:
                nn.init.xavier_uniform_(weight)
        self.conv = Var2VecConv(predictor, message, index)
        self.logic = Logic.named(t_norm, strictness)
        self.normalise = choose("normalisation", normalisation, NORMALISATIONS)

    def forward(self, batch: Data) -> Tensor:
        """Score every entity as the answer.

        Args:
            batch: A query, or queries of any mix of shapes.

        Returns:
            ``[queries, entities]``, truth degrees in 0..1.

        Raises:
            QueryError: If a query is not admissible, or has an inequality or a ``known`` atom.
        """
        batch = as_graph(batch)
        require_plain_atoms(batch, self)
        batch, predictor = TowardsAnswer()(batch), self.conv.predictor
        x, (source, target), scorer = self.conv.embed(batch), batch.edge_index, predictor.scorer
        guess = scorer.compose(x[source], predictor.relations[batch.edge_type])
        inner = scorer.match_pairs(guess, x[target]).sigmoid().clamp(MARGIN, 1 - MARGIN)
        last = (batch.node_kind[target] == NodeKind.ANSWER).nonzero()[:, 0]
        rows = self.normalise(scorer.match(guess[last], predictor.entities))
        atoms = inner[:, None].expand(-1, rows.shape[1]).index_copy(0, last, rows)
        return self.logic.evaluate(batch, atoms)
