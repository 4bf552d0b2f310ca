"""Queries as PyG graphs, and any mix of them as one disjoint union."""

import copy
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch_geometric.data import Batch, Data

from qgraph.errors import ModelError, QueryError
from qgraph.kg.sets import Sets
from qgraph.kg.vocabulary import Vocabulary
from qgraph.query.formula import Query
from qgraph.query.group import Group
from qgraph.query.layout import FIELDS, NODE, OP, lay_out, negated_edges, take_apart
from qgraph.query.rows import OURS, POINTERS, boundaries, positions, shared, split, take
from qgraph.query.shape import Encoded, encode
from qgraph.tensors import offsets

if TYPE_CHECKING:
    import networkx

type Queries = Data | str | Query | Iterable[Data | str | Query]
"""A batch, one query, or any collection of queries as graphs, texts or formulas."""

_LENT = "select", "to_networkx", "get_example", "to_data_list", "__iter__", "__getitems__"


class QueryData(Data):
    """One query as a PyG graph. docs/networks.md lists its tensors.

    ``node_scope``, ``edge_op`` and ``op_parent`` point at operators as ``edge_index`` points at
    nodes, and batching shifts them in the same way. A root's ``op_parent`` stays -1. However PyG
    collates queries, the result is a :class:`QueryBatch`.

    >>> query = QueryBatch.from_benchmark("countries", patterns=["2in"], limit=1)[0]
    >>> query.op_parent, query.edge_op, query.edge_negated
    (tensor([-1,  0]), tensor([0, 1]), tensor([False,  True]))
    >>> both = Batch.from_data_list([query, query])
    >>> both.op_parent, both.edge_op
    (tensor([-1,  0, -1,  2]), tensor([0, 1, 2, 3]))
    """

    def __inc__(self, key: str, value: Any, *args: Any, **kwargs: Any) -> Any:
        if key in POINTERS:
            return len(self.op_kind)
        return super().__inc__(key, value, *args, **kwargs)

    @property
    def op_parent(self) -> Tensor:
        """``[ops]``. Batching shifts a root's -1 along with the rest, so it is put back here."""
        stored, ops = Data.__getitem__(self, "op_parent"), self.sizes[:, OP]
        return stored.index_fill(0, ops.cumsum(0) - ops, -1)

    @op_parent.setter
    def op_parent(self, value: Tensor) -> None:
        self["op_parent"] = value

    def __getitem__(self, key: Any) -> Any:
        return self.op_parent if key == "op_parent" else super().__getitem__(key)

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | ({"op_parent": self.op_parent} if "op_parent" in self else {})

    def __init_subclass__(cls) -> None:
        # PyG collates queries into a class that it derives from Batch and this one.
        if issubclass(cls, Batch) and not isinstance(cls, _AnyCollation):
            for name in _LENT:
                setattr(cls, name, vars(QueryBatch)[name])


class _AnyCollation(type(Batch), type(Data)):  # type: ignore[misc]
    def __instancecheck__(cls, instance: Any) -> bool:
        return isinstance(instance, Batch) and isinstance(instance, QueryData)


# PyG does the same for Data, so that the files of its datasets can be loaded.
torch.serialization.add_safe_globals([QueryData])


class QueryBatch(Batch, QueryData, metaclass=_AnyCollation):
    """A PyG ``Batch`` of queries of any shapes, and a dataset for PyG's ``DataLoader``.

    ``batch[i]`` is a query's :class:`QueryData`, a slice or a list of positions gives a list of
    them, and :meth:`select` gives a batch. Attributes of your own go with their queries, whether
    they were set on each query or on the batch.

    >>> from torch_geometric.loader import DataLoader
    >>> queries = QueryBatch.from_benchmark("countries", patterns=["2p", "2in"], limit=3)
    >>> queries.weight = torch.arange(6)
    >>> [batch.weight.tolist() for batch in DataLoader(queries, batch_size=4)]
    [[0, 1, 2, 3], [4, 5]]
    """

    @classmethod
    def from_queries(cls, queries: Queries, vocabulary: Any = None) -> QueryBatch:
        """Batch texts, formulas or graphs.

        Args:
            queries: One query or many. Graphs keep the attributes that all of them have.
            vocabulary: A graph, a model or a vocabulary, in which names are looked up.

        Returns:
            The queries in the order given.

        Raises:
            QueryError: If a query is malformed or has an unknown name.

        >>> from qgraph import Benchmark
        >>> names = Benchmark.load("countries").kg
        >>> QueryBatch.from_queries(["?x : borders(France, ?x)"] * 2, names).edge_index
        tensor([[1, 3],
                [0, 2]])
        """
        if isinstance(queries, QueryBatch):
            return copy.copy(queries)
        vocabulary = getattr(vocabulary, "vocabulary", vocabulary)
        fingerprint = vocabulary.fingerprint if vocabulary else 0
        items = [queries] if isinstance(queries, Data | str | Query) else list(queries)
        if not any(isinstance(item, Data) for item in items):
            return cls.from_groups(_gather([encode(q, vocabulary) for q in items]), fingerprint)
        graphs: list[Data] = []
        for item in items:
            item = item if isinstance(item, Data) else cls.from_queries(item, vocabulary)
            graphs += map(_as_query, item.to_data_list() if isinstance(item, Batch) else [item])
        if not graphs:
            return cls.from_groups([], fingerprint)
        keys = [set(graph.keys()) for graph in graphs]
        return cls.from_data_list(graphs, exclude_keys=set.union(*keys) - set.intersection(*keys))

    @classmethod
    def from_benchmark(
        cls,
        name: str | Path,
        split: str = "test",
        patterns: Sequence[str] | None = None,
        limit: int | None = None,
        seed: int = 0,
    ) -> QueryBatch:
        """A benchmark's queries, pattern by pattern.

        Args:
            name: A benchmark's name or folder.
            split: ``train``, ``valid`` or ``test``.
            patterns: Which of its patterns to take. All, by default.
            limit: The most queries of each pattern, chosen at random.
            seed: The seed of that choice.

        Returns:
            The queries, with their answers in ``y`` and ``num_answers``.

        Raises:
            DataError: If the benchmark cannot be read, or lacks the split or a pattern.

        >>> len(QueryBatch.from_benchmark("countries", "valid", ["2p", "pin"], limit=5))
        10
        """
        from qgraph.benchmark.folder import Benchmark

        return Benchmark.load(name).queries(split, patterns, limit, seed).batch

    @classmethod
    def from_groups(
        cls, groups: Sequence[Group], fingerprint: int = 0, answers: Sets | None = None
    ) -> QueryBatch:
        """What ``from_data_list`` would give, without making a ``Data`` for each query.

        Row i of ``answers`` belongs to the query whose id is i.
        """
        flat, cuts = lay_out(groups)
        count = len(flat["sizes"])
        each = {"sizes": flat.pop("sizes"), "vocabulary": torch.full((count,), fingerprint)}
        if answers is not None:
            each["num_answers"] = answers.sizes()
            flat["y"], cuts["y"] = answers.members()[1], offsets(each["num_answers"])
        cuts |= dict.fromkeys(each, torch.arange(count + 1))
        return _made_of(flat | each, cuts)

    def select(self, rows: Tensor | Sequence[int] | slice) -> QueryBatch:
        """Some of the queries as a batch, at a cost that does not depend on the others.

        Args:
            rows: Positions, a mask ``[queries]`` or a slice.

        Returns:
            A new batch with every attribute of this one.

        Raises:
            QueryError: If ``rows`` does not fit the batch.

        >>> queries = QueryBatch.from_benchmark("countries", patterns=["1p", "3p"], limit=2)
        >>> queries.select([3, 0]).sizes
        tensor([[4, 3, 1],
                [2, 1, 1]])
        """
        rows = positions(rows, len(self))
        theirs = _collated_extras(self)
        cuts = boundaries(self, theirs)
        whole = shared(self, [*cuts, *theirs])
        if theirs and len(rows):
            return QueryBatch.from_data_list(list(_examples(self, rows))).update(whole)
        values, new_cuts = take(self, cuts, rows)
        return _made_of(values | whole, new_cuts)

    def get_example(self, idx: int) -> QueryData:
        return next(_examples(self, torch.tensor([range(len(self))[idx]])))

    def to_data_list(self) -> list[QueryData]:
        return list(self)

    def __iter__(self) -> Iterator[QueryData]:
        return _examples(self, torch.arange(len(self)))

    def __getitems__(self, rows: Sequence[int]) -> list[QueryData]:
        return list(_examples(self, positions(rows, len(self))))

    @property
    def num_graphs(self) -> int:
        return len(self.sizes)

    @property
    def ptr(self) -> Tensor:
        # PyG leaves it out of a batch of batches.
        return self["ptr"] if "ptr" in self else offsets(self.sizes[:, NODE])

    def to_networkx(self, vocabulary: Any = None) -> networkx.MultiDiGraph:
        """The disjoint union, as :func:`qgraph.query.network.to_networkx` describes it.

        Args:
            vocabulary: A graph, a model or a vocabulary for the labels. Without it they are ids.

        Returns:
            A graph whose nodes are numbered as in ``edge_index``.

        >>> len(QueryBatch.from_benchmark("countries", patterns=["2p"], limit=2).to_networkx())
        6
        """
        from qgraph.query.network import to_networkx

        return to_networkx(self, vocabulary)


def _made_of(values: dict[str, Any], cuts: dict[str, Tensor]) -> QueryBatch:
    """A batch of attributes that lie end to end already, given where each query's part starts."""
    ptr = cuts["entity"].to(values["entity"].device)
    owner = torch.repeat_interleave(ptr.diff())
    batch = QueryBatch(**values, batch=owner, ptr=ptr, num_nodes=len(owner))
    batch._boundaries = cuts
    return batch


def _collated_extras(batch: QueryBatch) -> list[str]:
    """The user's own attributes that PyG has collated, and that it alone can take apart."""
    if hasattr(batch, "_boundaries") or "ptr" not in batch:
        return []
    return [key for key, _ in Batch.get_example(batch, 0).items() if key not in OURS]


def _examples(batch: QueryBatch, rows: Tensor) -> Iterator[QueryData]:
    """The queries at ``rows`` ``[n]``, each with its part of every attribute."""
    theirs = _collated_extras(batch)
    cuts = boundaries(batch, theirs)
    whole = shared(batch, [*cuts, *theirs])
    for row, values in zip(rows.tolist(), split(batch, cuts, rows), strict=True):
        query = Batch.get_example(batch, row) if theirs else QueryData()
        yield query.update(whole | values | {"num_nodes": len(values["entity"])})


def _as_query(graph: Data) -> QueryData:
    if isinstance(graph, QueryData):
        return graph
    if missing := {*FIELDS, "edge_index", "sizes", "vocabulary"} - {"head", "tail", *graph.keys()}:
        raise QueryError(f"this graph is not a query, as it lacks {min(missing)}: use QueryBatch")
    negated = negated_edges(graph.op_kind, graph.op_parent, graph.edge_op)
    return QueryData(**graph.to_dict() | {"edge_negated": negated, "num_nodes": len(graph.entity)})


def as_graph(queries: Data | Iterable[Data]) -> Data:
    """A query or a batch as it is, and a list of queries, such as ``batch[a:b]``, as a batch."""
    return queries if isinstance(queries, Data) else QueryBatch.from_queries(queries)


def _gather(queries: Sequence[Encoded]) -> list[Group]:
    positions = defaultdict(list)
    for position, query in enumerate(queries):
        positions[query.shape].append(position)
    return [Group.gather([queries[i] for i in ids], ids) for ids in positions.values()]


def to_groups(queries: Queries, vocabulary: Vocabulary | None = None) -> list[Group]:
    """Gather queries by shape, on the CPU, and check them against ``vocabulary``."""
    if isinstance(queries, str | Query):
        groups = _gather([encode(queries, vocabulary)])
    else:
        ready = isinstance(queries, QueryData | QueryBatch)
        batch: Any = queries if ready else QueryBatch.from_queries(queries, vocabulary)
        found = batch.vocabulary
        if vocabulary and ((found != 0) & (found != vocabulary.fingerprint)).any():
            raise ModelError("the queries and the model have different vocabularies")
        groups = take_apart(batch)
    if vocabulary:
        for group in groups:
            group.check(vocabulary)
    return groups


def unbatch(queries: Queries, vocabulary: Vocabulary | None = None) -> list[Encoded]:
    """Each query on its own, in order. Texts and formulas keep their variables' names."""
    if isinstance(queries, str | Query):
        return [encode(queries, vocabulary)]
    if not isinstance(queries, Data):
        return [query for item in queries for query in unbatch(item, vocabulary)]
    found = {
        position: Encoded(group.shape, tuple(entities), tuple(relations))
        for group in to_groups(queries, vocabulary)
        for position, entities, relations in zip(
            group.ids.tolist(), group.entities.tolist(), group.relations.tolist(), strict=True
        )
    }
    return [found[position] for position in range(len(found))]
