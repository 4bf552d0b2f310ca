"""Readable names: read from a mapping or a file, and matched to a graph's names."""

import logging
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from qgraph.errors import DataError
from qgraph.io.readers.files import read_file
from qgraph.io.readers.gather import labels_of
from qgraph.io.readers.headers import LabelColumns
from qgraph.io.readers.options import Options
from qgraph.io.readers.triples import Triples
from qgraph.kg.graph import KnowledgeGraph
from qgraph.kg.values import Row
from qgraph.kg.vocabulary import Names, Vocabulary

log = logging.getLogger(__name__)
KINDS = ("entities", "relations")
_ByKind = dict[str, dict[str, str]]  # For each of KINDS, it holds labels by name.


@dataclass(frozen=True)
class Labels:
    """One source of labels.

    Attributes:
        readings: Labels by name, for each order that a table without a header may be in.
        kind: One of ``KINDS``, where it is known that the labels are for those alone.
        file: The file's name, if they came from one.
        values: The kinds that it gives to entities.
    """

    readings: Sequence[Mapping[str, str]]
    kind: str | None = None
    file: str = ""
    values: Sequence[Row] = ()


def read_labels(source: Any, encoding: str | None, kind: str | None = None) -> list[Labels]:
    """Read labels from a mapping, a table or RDF. A name's first label counts."""
    if isinstance(source, str | os.PathLike):
        path = Path(os.path.expanduser(source))
        if not os.path.exists(path):
            raise DataError(f"the labels file {path} does not exist")
        table = read_file(path, Options(encoding=encoding), "labels")
        if len(table.columns) != LabelColumns.count:
            return [Labels([table.labels], kind, path.name)]
        readings = [labels_of(*table.columns)]
        if table.reversed_columns:
            readings.append(labels_of(*table.reversed_columns))
        return [Labels(readings, kind, path.name, table.values if kind != "relations" else ())]
    if not hasattr(source, "items"):
        raise DataError(f"labels must be a file or a mapping, not a {type(source).__name__}")
    items = list(source.items())
    if all(k in KINDS and (hasattr(v, "items") or isinstance(v, os.PathLike)) for k, v in items):
        return [found for key, part in items for found in read_labels(part, encoding, key)]
    return [Labels([labels_of(*Triples.of_rows("the labels", items, range(2)).columns)], kind)]


def own_labels(splits: Sequence[Triples]) -> list[Labels]:
    """The labels that the data itself holds, those of the first split last."""
    entities, relations = dict[str, str](), dict[str, str]()
    for triples in reversed(splits):
        entities |= triples.labels
        relations |= triples.relation_labels
    if entities == relations:  # RDF does not tell the two kinds apart.
        return [Labels([entities])] if entities else []
    both = zip((entities, relations), KINDS, strict=True)
    return [Labels([found], kind) for found, kind in both if found]


def with_labels(kg: KnowledgeGraph, sources: Sequence[Labels]) -> KnowledgeGraph:
    """``kg`` with the labels of ``sources``, of which a later one overrides an earlier one."""
    if not sources:
        return kg
    names = {kind: getattr(kg.vocabulary, kind) for kind in KINDS}
    labels = {kind: dict(names[kind].labels) for kind in KINDS}
    given = matched = 0
    kinds = list[Row]()
    for source in sources:
        tried = [(_match(reading, source, names), len(reading)) for reading in source.readings]
        found, count = max(tried, key=lambda pair: _count(pair[0]))
        for kind in found:
            labels[kind] |= found[kind]
        given, matched = given + count, matched + _count(found)
        kinds += (own := [row for row in source.values if row[0] in names["entities"].ids])
        if source.file and not _count(found) and not own:
            log.warning("no label in %r matched a name in the graph", source.file)
    vocabulary = Vocabulary(*(Names(n.kind, n.names, labels[kind]) for kind, n in names.items()))
    counts = {"given": given, "matched": matched} if given or not kinds else kg.labels
    values = kg.values.changed(kinds)
    return replace(kg, vocabulary=vocabulary, labels=counts, values=values)


def _count(found: _ByKind) -> int:
    return len(set().union(*found.values()))


def _match(reading: Mapping[str, str], source: Labels, names: dict[str, Names]) -> _ByKind:
    """The labels of entities and of relations. A number that names both labels only one."""
    found = {
        kind: {name: reading[name] for name in names[kind].names if name in reading}
        for kind in ([source.kind] if source.kind else KINDS)
    }
    if source.kind:
        return found
    if shared := [n for n in found["relations"] if n.isdecimal() and n in found["entities"]]:
        exactly = len(reading) == len(found["relations"]) == len(names["relations"])
        exactly &= bool(source.file) and 1 < len(reading) < len(names["entities"])
        if exactly or re.search(r"(?<![a-z])rel(ation)?s?(?![a-z])", source.file.lower()):
            return {"relations": found["relations"]}
        for name in shared:
            del found["relations"][name]
    return found
