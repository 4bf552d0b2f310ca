"""Queries as PyG graphs, and any mix of them as one disjoint union."""

import copy
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Batch, Data
from torch_geometric.data.separate import separate

from qgraph.errors import ModelError, QueryError
from qgraph.kg.sets import Sets
from qgraph.kg.vocabulary import Vocabulary
from qgraph.query.formula import Query
from qgraph.query.group import Group
from qgraph.query.layout import EDGE, FIELDS, lay_out, negated_edges, take_apart
from qgraph.query.rows import POINTERS, boundaries, increments, positions, shared, take
from qgraph.query.shape import Encoded, encode
from qgraph.tensors import offsets

if TYPE_CHECKING:
    import networkx

type Queries = Data | str | Query | Iterable[Data | str | Query]
"""A batch, one query, or any collection of queries as graphs, texts or formulas."""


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

    def stores_as(self, data: Data) -> QueryData:
        # PyG's collation starts here, with an empty batch and the first of its parts.
        if isinstance(self, Batch):
            kind = type(QueryBatch(_base_cls=type(self).__bases__[-1]))
            object.__setattr__(self, "__class__", kind)
            self.__dict__["_first"] = data
        return self


torch.serialization.add_safe_globals([QueryData])  # as PyG does for Data, for its datasets' files


class QueryBatch(Batch):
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
        return cls(_base_cls=QueryData, **flat, **each)._divide(cuts)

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
        rows, cuts, base = positions(rows, len(self)), boundaries(self), type(self).__bases__[-1]
        if base is QueryData and all(isinstance(ends, Tensor) for ends in cuts.values()):
            values, new_cuts = take(self, cuts, rows)
            return QueryBatch(_base_cls=base, **values, **shared(self, cuts))._divide(new_cuts)
        return self.from_data_list(self.index_select(rows))

    def __getitems__(self, rows: Sequence[int]) -> list[QueryBatch]:
        # A loader fetches through this. PyG then collates one batch instead of many queries.
        return [self.select(rows)]

    def get_example(self, idx: int) -> QueryData:
        return next(self._examples([range(len(self))[idx]]))

    def to_data_list(self) -> list[QueryData]:
        return list(self)

    def __iter__(self) -> Iterator[QueryData]:
        return self._examples(range(len(self)))

    def _examples(self, rows: Iterable[int]) -> Iterator[QueryData]:
        cuts = boundaries(self)
        shifts = dict.fromkeys(cuts) | increments(cuts) | self._inc_dict
        whole = shared(self, cuts)
        lists = {  # set on the batch, with several entries for a query
            key: cuts.pop(key)
            for key in list(cuts)
            if isinstance(self[key], list | np.ndarray)
            and len(self[key]) != len(self)
            and isinstance(cuts[key], Tensor)
        }
        for row in rows:
            query = separate(type(self).__bases__[-1], self, row, cuts, shifts)
            query.op_parent = query.op_parent.clamp(min=-1)
            parts = {key: self[key][ends[row] : ends[row + 1]] for key, ends in lists.items()}
            yield query.update(whole | parts)

    def _divide(self, cuts: dict[str, Any]) -> QueryBatch:
        """Set PyG's bookkeeping, given where each query's part of each attribute starts."""
        store, device = self._store, self.entity.device
        nodes = cuts["entity"].diff()
        store._num_graphs, store._num_nodes = len(nodes), nodes.tolist()
        store._slice_dict = cuts
        store._inc_dict = increments(cuts)
        self.num_nodes = len(self.entity)
        self.batch, self.ptr = torch.repeat_interleave(nodes).to(device), cuts["entity"].to(device)
        return self._mark_roots()

    def _mark_roots(self) -> QueryBatch:
        self.op_parent[self._slice_dict["op_kind"][:-1]] = -1
        return self

    def __setattr__(self, key: str, value: Any) -> None:
        super().__setattr__(key, value)
        if key == "_inc_dict" and "_first" in self.__dict__:  # the last step of PyG's collation
            first = self.__dict__.pop("_first")
            if isinstance(first, QueryBatch):
                self._flatten(first)
            else:
                self._mark_roots()

    def _flatten(self, first: QueryBatch) -> None:
        """Turn a batch of batches into a batch of their queries."""
        followed = [
            key for key in self._slice_dict if f"{key}_ptr" in self and f"{key}_ptr" not in first
        ]
        if self._num_graphs == 1:
            cuts = {key: ends for key, ends in boundaries(first).items() if key in self}
            self.update({key: first[key] for key in first.keys() if key in self})  # noqa: SIM118
            self._divide(cuts)._store._inc_dict = first._inc_dict
        else:
            ptr = [offsets(column) for column in self.sizes.cpu().T]
            cuts = {key: ptr[axis] for key, axis in FIELDS.items() if key in self}
            cuts |= {"edge_index": ptr[EDGE], "sizes": torch.arange(len(self.sizes) + 1)}
            if "y" in self and "num_answers" in self:
                cuts["y"] = offsets(self.num_answers.cpu())
            self._divide(cuts)._divide(boundaries(self))
        for key in followed:
            ends = self._slice_dict[key].to(self.entity.device)
            self[f"{key}_batch"], self[f"{key}_ptr"] = torch.repeat_interleave(ends.diff()), ends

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
