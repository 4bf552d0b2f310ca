"""Readers of users' graphs. Each gives :class:`Triples` of names, and one step gives them ids."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from qgraph.errors import DataError
from qgraph.io import betae, download
from qgraph.io.readers.assemble import assemble
from qgraph.io.readers.files import find_labels, find_splits, read_file
from qgraph.io.readers.labels import Labels, own_labels, read_labels, with_labels
from qgraph.io.readers.objects import read_object
from qgraph.io.readers.options import Options
from qgraph.io.readers.pyg import is_graph, read_pyg
from qgraph.io.readers.triples import Triples
from qgraph.kg.graph import KnowledgeGraph
from qgraph.kg.matching import Known

__all__ = ["read", "read_change"]

_Found = KnowledgeGraph | dict[str, Triples]


def read(
    source: Any,
    *,
    columns: str | Sequence[str | int] | None = None,
    labels: str | os.PathLike[str] | Mapping[Any, Any] | None = None,
    header: bool | None = None,
    separator: str | None = None,
    literals: bool = False,
    encoding: str | None = None,
    sheet: str | None = None,
) -> KnowledgeGraph:
    """Read a graph. :meth:`KnowledgeGraph.load` describes the sources and the options.

    >>> read([("Ada", "knows", "Bob"), ("Bob", "knows", "Cy"), ("Ada", "knows", "Bob")])
    KnowledgeGraph(2 facts, 3 entities, 1 relations; skipped repeated facts: 1)
    """
    return _read(source, labels, Options.of(columns, header, separator, literals, encoding, sheet))


def read_change(source: Any, known: Known, labels: Any = None, **options: Any) -> KnowledgeGraph:
    """:func:`read` facts that are to change a model.

    Its ``known`` names help to tell a header from a fact, and no validation fact is left out.
    """
    return _read(source, labels, replace(Options.of(**options), known=known))


def _read(source: Any, labels: Any, options: Options) -> KnowledgeGraph:
    try:
        given = [] if labels is None else read_labels(labels, options.encoding)
        if isinstance(source, str | os.PathLike):
            found, beside = _read_path(download.locate(os.fsdecode(source)), options)
            given = beside + given
        else:
            if not any(table.file for table in given):
                options.refuse(f"a {type(source).__name__}", "encoding")
            found = _read_memory(source, options)
    except OSError as error:
        raise DataError(f"cannot read {error.filename or 'the data'}: {error}") from error
    if isinstance(found, KnowledgeGraph):
        return with_labels(found, given)
    return with_labels(assemble(found, options.learned), own_labels(list(found.values())) + given)


def _read_memory(source: Any, options: Options) -> _Found:
    kind = f"a {type(source).__name__}"
    options.refuse(kind, "separator", "sheet")
    if not is_graph(source):
        return {"train": read_object(source, options)}
    options.refuse(kind, "columns", "header", "literals")
    return source if isinstance(source, KnowledgeGraph) else read_pyg(source)


def _read_path(path: Path, options: Options) -> tuple[_Found, list[Labels]]:
    """What a file or folder holds, and the labels in a folder's own files."""
    if not path.is_dir():
        return {"train": read_file(path, options)}, []
    labels: list[Labels] = []
    for file, kind in find_labels(path):
        labels += read_labels(file, options.encoding, kind)
    if betae.is_betae(path):
        options.refuse(f"the benchmark {path}", "columns", "header", "separator", "sheet")
        return betae.read_graph(path), labels
    files = find_splits(path)
    return {split: read_file(file, options, split) for split, file in files.items()}, labels
