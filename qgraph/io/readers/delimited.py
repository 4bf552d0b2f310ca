"""Text tables. Arrow parses the regular rows; only odd ones pass through Python."""

import io
from collections import Counter
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

import pyarrow as pa
from pyarrow import csv

from qgraph.errors import DataError
from qgraph.io.readers.content import lines
from qgraph.io.readers.gather import gather
from qgraph.io.readers.headers import FactColumns
from qgraph.io.readers.layout import Dialect, Layout, is_comment
from qgraph.io.readers.plausible import check_first_row, check_plausible
from qgraph.io.readers.triples import TEXT, Triples, show

_BLOCK = 2**24


def read_delimited(content: bytes, layout: Layout, path: Path, wanted: FactColumns) -> Triples:
    """The ``wanted`` columns of the ``content`` and ``layout`` that ``find_layout`` gave."""
    origin = str(path)
    if not layout.body:
        return Triples.of_rows(origin, [], range(wanted.count))
    # In Cytoscape's format a line is a head, a relation and any number of tails.
    sif = ".sif" in map(str.lower, path.suffixes) and not (layout.header or wanted.chosen)
    sif &= wanted.count == FactColumns.count
    width = wanted.count if sif else layout.width
    regular = [row for row in layout.body if len(row[1]) == width] or layout.body
    line, first = layout.header or regular[0]
    used = {i for _, cells in regular for i, cell in enumerate(cells[:width]) if cell}
    if layout.header and not wanted.chosen and max(used, default=0) >= len(first):
        raise DataError(
            f"{path}, line {line}: the header {show(first)} has {len(first)} cells and line "
            f"{regular[0][0]} has {width}: name every column, and quote names with separators"
        )
    if layout.header:
        used = {i for i, cell in enumerate(first) if cell or (i in used and len(used) <= 3)}
    where = f"{path}, line {line}"
    if wanted == FactColumns() and _is_openke(layout, path, where):
        wanted = FactColumns((0, 2, 1))

    def peek(at: int) -> list[str]:
        return [cells[at] for _, cells in regular if at < len(cells)]

    roles = wanted.roles(first, bool(layout.header), sorted(used), peek, where)
    positions, header = roles.positions, first if layout.header else None
    width = max(width, max(positions) + 1)
    odd = _OddRows(layout.dialect, origin, wanted, positions, max(*used, *positions) + 1, sif)
    columns = dict(zip(positions, _parse(content, layout, width, odd), strict=True))
    triples = gather(origin, header, roles, columns.__getitem__)
    triples.skipped.update(odd.skipped, **{"lines above the table": len(layout.above)})
    start = f"{path}, line {regular[0][0]}"
    if wanted.validate:
        check_plausible(triples, header, wanted, start)
    if wanted.learned and not layout.header and wanted.header is None:
        check_first_row(triples, start, wanted.known)
    return triples


def _is_openke(layout: Layout, path: Path, where: str) -> bool:
    """OpenKE writes the number of facts, and then ids in the order head, tail, relation."""
    rows = [cells for _, cells in layout.above + layout.body]
    counted = len(layout.above) == 1 and not any(rows[0][1:]) and layout.width == 3
    if layout.header or not counted or not all("".join(row).isdecimal() for row in rows):
        return False
    if "2id" not in path.name.lower():
        raise DataError(
            f"{where}: ids follow a count, as in OpenKE's files, where the order is head, tail, "
            "relation. Give the order with the columns option: 0,2,1 for that one, or 0,1,2"
        )
    return True


@dataclass
class _OddRows:
    """Arrow's handler of rows with an unusual number of cells. It keeps those that are clear."""

    dialect: Dialect
    origin: str
    wanted: FactColumns
    positions: list[int]
    width: int
    sif: bool
    kept: list[list[str]] = field(default_factory=list)
    skipped: Counter[str] = field(default_factory=Counter)
    refused: list[str] | None = None

    def __call__(self, row: csv.InvalidRow) -> str:
        try:
            rows = list(self.dialect.rows(io.StringIO(row.text, newline=""), self.origin))
        except DataError:  # Arrow would swallow it. The search for the row's line raises it again.
            return "error"
        last_needed = max(self.positions[: self.wanted.count])
        for _, cells in rows:
            if len(cells) > last_needed and not any(cells[self.width :]):
                self.kept.append([cells[i] if i < len(cells) else "" for i in self.positions])
            elif is_comment(cells):
                self.skipped["comment lines"] += 1
            elif self.sif and len(cells) == 1:
                self.skipped["entities without facts"] += 1
            elif self.sif and len(cells) > self.width:
                self.kept += [[*cells[:2], tail] for tail in cells[2:] if tail]
            else:
                self.refused = cells
                return "error"
        return "skip"

    def explain(self, content: bytes, start: int, error: Exception) -> DataError:
        """Arrow counts rows, not lines, so the refused row is looked for again."""
        for line, cells in self.dialect.rows(lines(content), self.origin):
            if line >= start and cells == self.refused:
                cause = (
                    f"a name holds the separator {self.dialect.separator!r} and needs quotes"
                    if len(cells) > self.width
                    else "a cell is missing, or the file was cut short"
                )
                return DataError(
                    f"{self.origin}, line {line}: expected {self.width} cells, found "
                    f"{len(cells)}: {show(cells)}. Either {cause}, or this is prose or other text "
                    f"and not rows of {self.wanted.needs}"
                )
        return DataError(f"{self.origin} is not a table: {str(error)[:200]!r}")


def _parse(content: bytes, layout: Layout, width: int, odd: _OddRows) -> list[pa.ChunkedArray]:
    start = layout.body[0][0]
    offset = sum(len(line.encode()) for line in islice(lines(content), start - 1))
    names = [str(i) for i in range(width)]
    chosen = [names[i] for i in odd.positions]
    quoted = layout.dialect.quoted and b'"' in content
    if not content.endswith((b"\n", b"\r")):  # Arrow finds no row in one unfinished line.
        content += b"\n"
    try:
        table = csv.read_csv(
            pa.BufferReader(pa.py_buffer(content).slice(offset)),
            csv.ReadOptions(column_names=names, block_size=_BLOCK, use_threads=False),
            csv.ParseOptions(
                delimiter=layout.dialect.separator,
                quote_char='"' if quoted else False,
                newlines_in_values=quoted,
                invalid_row_handler=odd,
            ),
            csv.ConvertOptions(
                column_types=dict.fromkeys(chosen, TEXT), include_columns=chosen, check_utf8=False
            ),
        )
    except pa.ArrowException as error:
        raise odd.explain(content, start, error) from error
    return [
        pa.chunked_array([*column.chunks, pa.array([row[i] for row in odd.kept], TEXT)])
        for i, column in enumerate(table.columns)
    ]
