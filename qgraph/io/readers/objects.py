"""Graphs held in memory. They are known by their attributes, so no library is imported here."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import pyarrow as pa

from qgraph.errors import DataError
from qgraph.io.readers.frames import read_frame, read_pandas
from qgraph.io.readers.headers import FactColumns, relation_columns
from qgraph.io.readers.layout import SAMPLE_ROWS
from qgraph.io.readers.options import Options
from qgraph.io.readers.records import node_labels, read_document, read_rows
from qgraph.io.readers.spellings import spell
from qgraph.io.readers.triples import Triples, show


def read_object(source: Any, options: Options) -> Triples:
    """The triples of anything but a path or PyG data."""
    wanted = options.wanted()
    if hasattr(source, "is_multigraph"):
        return read_networkx(source, "the networkx graph", wanted)
    if hasattr(source, "iloc") and hasattr(source, "columns"):
        return read_pandas(source, wanted)
    if hasattr(source, "__arrow_c_stream__") and hasattr(source, "columns"):
        table = pa.table(source)  # Tables of both Arrow and Polars come this way.
        return read_frame("the table", table.column_names, table.column, wanted)
    if isinstance(source, Mapping) and source:
        plain = {key: _plain(value) for key, value in source.items()}
        return read_document(plain, "the mapping", wanted)
    rows = _plain(source)
    if not isinstance(rows, Iterable) or isinstance(rows, bytes | bytearray):
        raise DataError(
            f"cannot read a graph from a {type(source).__name__}: give a path, triples, "
            "a DataFrame, a networkx graph or PyG data"
        )
    return read_rows([_plain(row) for row in rows], "the triples", wanted)


def _plain(value: Any) -> Any:
    """An array or a tensor as lists of numbers, whose text is that of the number alone."""
    return value.tolist() if hasattr(value, "tolist") else value


def read_networkx(graph: Any, origin: str, wanted: FactColumns, keyed: bool = True) -> Triples:
    """The edges as a table of source, target and attributes.

    If ``keyed``, a multigraph's key is one of the attributes.
    """
    if keyed and graph.is_multigraph():
        edges = [
            (u, v, data if isinstance(key, int) else {"key": key, **data})
            for u, v, key, data in graph.edges(keys=True, data=True)
        ]
    else:
        edges = list(graph.edges(data=True))
    if not graph.is_directed():
        edges += [(v, u, data) for u, v, data in edges if u != v]
    defaults = graph.graph.get("edge_default", {})  # GraphML can declare such defaults.
    keys = list(dict.fromkeys([*defaults, *(key for *_, data in edges for key in data)]))
    names = [str(key) for key in keys]

    def column(at: int) -> list[Any]:
        if at < 2:
            return [edge[at] for edge in edges]
        return [data.get(keys[at - 2], defaults.get(keys[at - 2])) for *_, data in edges]

    def peek(at: int) -> list[str]:
        return ["" if cell is None else str(cell) for cell in column(2 + at)[:SAMPLE_ROWS]]

    if not wanted.chosen:
        found = relation_columns(spell(names), peek)
        found = found or [i for i, name in enumerate(names) if name == "key"]
        if len(found) != 1:
            raise DataError(
                f"cannot tell which edge attribute of {origin} is the relation (it has "
                f"{show(names, len(names)) or 'none'}): call one 'relation', or pass "
                "columns=('source', its name, 'target')"
            )
        wanted = replace(wanted, chosen=("source", 2 + found[0], "target"))
    triples = read_frame(origin, ["source", "target", *names], column, wanted)
    triples.skipped["entities without facts"] = sum(not degree for _, degree in graph.degree)
    triples.labels = node_labels(graph.nodes(data=True))
    return triples
