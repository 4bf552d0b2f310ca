"""Rows, records and node-link graphs, held in memory or parsed from JSON."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from qgraph.errors import DataError
from qgraph.io.readers import limits
from qgraph.io.readers.frames import read_frame
from qgraph.io.readers.gather import are_classes
from qgraph.io.readers.headers import FactColumns, LabelColumns, is_numbering
from qgraph.io.readers.layout import SAMPLE_ROWS, is_header_row
from qgraph.io.readers.plausible import check_first_row
from qgraph.io.readers.triples import Column, Triples, show

_OPENING = re.compile(rb'\s*(\{\s*["}]|\[\s*(\]\s*\Z|["{]|\[\s*["\d]|\d+\s*,.*\]\s*$))', re.M)
_REMARKS = re.compile(rb"^[ \t]*(#|//|```).*", re.M)  # No line of valid JSON starts so.
_SPACE = re.compile(r"\s*")
_TYPED_ROWS = 5  # So few rows are often typed by hand, on several subjects and with no header.
_FACT_KEYS = ("triples", "facts", "edges", "links", "relationships")


def is_json(content: bytes, by_suffix: bool) -> bool:
    """Whether text opens as JSON does. Where the suffix says so, any bracket is enough."""
    start = _REMARKS.sub(b"", content[:10_000]).lstrip()
    return bool(_OPENING.match(start)) or (by_suffix and start.startswith((b"[", b"{")))


def parse_json(content: bytes, origin: str) -> Any:
    """One JSON value, or the list of those in JSON Lines. Numbers keep their spelling."""
    text, values, at = _REMARKS.sub(b"", content).decode(), [], 0
    decoder = json.JSONDecoder(parse_int=str, parse_float=str)
    try:
        while (space := _SPACE.match(text, at)) and space.end() < len(text):
            value, at = decoder.raw_decode(text, space.end())
            values.append(value)
    except json.JSONDecodeError as error:
        cause = f"this is not valid JSON: {error.msg}"
        raise DataError(f"{origin}, line {error.lineno}: {cause}") from error
    except RecursionError as error:
        raise DataError(f"{origin}: brackets are nested too deeply") from error
    return values[0] if len(values) == 1 else values


def read_document(value: Any, origin: str, wanted: FactColumns) -> Triples:
    """A list of rows, a mapping that holds such a list, or a mapping of columns."""
    if not isinstance(value, Mapping):
        one_row = value and all(isinstance(cell, str) for cell in value)
        return read_rows([value] if one_row else value, origin, wanted)
    if isinstance(cytoscape_graph := value.get("elements"), Mapping):
        value = cytoscape_graph
    nested = (list, tuple, Mapping)
    if not any(isinstance(item, nested) for item in value.values()):
        labels = isinstance(wanted, LabelColumns) and not wanted.may_be_header(list(value))
        rows = list(value.items()) if labels else [value]
        return read_rows(rows, origin, replace(wanted, header=False))
    tables = [
        key
        for key, rows in value.items()
        if isinstance(rows, list) and rows and isinstance(rows[0], nested)
    ]
    if not tables:
        return _read_columns(value, origin, wanted)
    usual = ("nodes",) if isinstance(wanted, LabelColumns) else _FACT_KEYS
    tables = [key for key in tables if str(key).lower() in usual] or tables
    if len(tables) > 1:
        raise DataError(f"any of {show(tables)} in {origin} could hold the rows: keep one of them")
    rows = value[tables[0]]
    if isinstance(value.get("columns"), list) and tables == ["data"]:  # This is pandas' "split".
        rows, wanted = [value["columns"], *rows], replace(wanted, header=True)
    triples = read_rows(rows, origin, wanted)
    if isinstance(nodes := value.get("nodes"), list) and not isinstance(wanted, LabelColumns):
        records = [_flat(node) for node in nodes if isinstance(node, Mapping)]
        triples.labels |= node_labels((node["id"], node) for node in records if "id" in node)
        if value.get("directed") is False:
            sides = zip(triples.columns, triples.columns[::-1], strict=True)
            triples.columns = [Column.of(a.cells() + b.cells(), origin) for a, b in sides]
    return triples


def node_labels(nodes: Iterable[tuple[Any, Mapping[str, Any]]]) -> dict[str, str]:
    """The ``name`` of each node, or else its ``label`` unless those are classes."""
    names, labels = dict[str, str](), dict[str, str]()
    for node, data in nodes:
        for key, found in (("name", names), ("label", labels)):
            if data.get(key) is not None and (text := str(data[key]).strip()):
                found[str(node).strip()] = text
    return names if are_classes(labels) else labels | names


def _read_columns(columns: Mapping[Any, Any], origin: str, wanted: FactColumns) -> Triples:
    """Unless the keys look like a header, the lists may as well be entities' neighbours."""
    cells = [list(c.values()) if isinstance(c, Mapping) else c for c in columns.values()]
    if not all(isinstance(c, list | tuple) and len(c) == len(cells[0]) for c in cells):
        raise DataError(
            f"{origin} has the keys {show(list(columns))}, which hold neither rows nor columns "
            "of one length"
        )
    names = [str(name) for name in columns]
    if wanted.validate and not (wanted.may_be_header(names) or is_numbering(names)):
        raise DataError(
            f"the keys {show(names)} of {origin} do not say which are {wanted.needs}: if they "
            "are columns, choose them with the columns option"
        )
    return read_frame(origin, names, cells.__getitem__, wanted)


def _flat(record: Mapping[Any, Any]) -> dict[str, Any]:
    """One level of nesting undone: ``{"head": {"id": 1}}`` has the column ``head.id``."""
    flat: dict[str, Any] = {}
    for key, value in record.items():
        if isinstance(value, Mapping):
            prefix = "" if key in ("data", "properties") else f"{key}."
            flat = {f"{prefix}{inner}": cell for inner, cell in value.items()} | flat
        else:
            flat[str(key)] = value
    return flat


def read_rows(rows: Sequence[Any], origin: str, wanted: FactColumns) -> Triples:
    """Mappings from column to cell, or sequences of cells of which the first may be a header."""
    if not rows:
        return Triples.of_rows(origin, [], range(wanted.count))
    keyed = isinstance(rows[0], Mapping)
    for number, row in enumerate(rows, 1):
        if not isinstance(row, Mapping if keyed else (tuple, list)):
            kind = "a mapping, as row 1 is" if keyed else "a tuple or a list"
            raise DataError(f"{origin}, row {number}: {show([row])} is not {kind}")
        if not keyed and not wanted.count <= len(row) == len(rows[0]):
            needs = wanted.needs if number == 1 else f"{len(rows[0])} as in row 1"
            raise DataError(
                f"{origin}, row {number}: ({show(list(row))}) has {len(row)} items, not {needs}"
            )
    if keyed:
        records = [_flat(row) for row in rows]
        keys = list(dict.fromkeys(key for record in records for key in record))
        limits.check(f"keys in {origin}", len(keys), limits.COLUMNS)
        return read_frame(origin, keys, lambda i: [r.get(keys[i]) for r in records], wanted)
    first, *below = ([str(cell).strip() for cell in row] for row in rows[:SAMPLE_ROWS])
    fields, header, where = getattr(rows[0], "_fields", None), wanted.header, f"{origin}, row 1"
    if fields and (wanted.chosen or wanted.may_be_header(fields)):
        first, named = list(fields), True
    else:
        named = is_header_row(first, below, wanted, where) if header is None else header
        rows = rows[named:]
    triples = read_frame(origin, first, lambda i: [row[i] for row in rows], wanted, named)
    if wanted.learned and not named and header is None:
        check_first_row(triples, where, wanted.known, least=_TYPED_ROWS)
    return triples
