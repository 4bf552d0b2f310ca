"""Tables whose columns come named and typed: Parquet files and DataFrames."""

from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any

import pyarrow as pa
from pyarrow import parquet

from qgraph.errors import DataError
from qgraph.io.readers import limits
from qgraph.io.readers.gather import gather
from qgraph.io.readers.headers import FactColumns
from qgraph.io.readers.layout import SAMPLE_ROWS
from qgraph.io.readers.plausible import check_plausible
from qgraph.io.readers.triples import Column, Fetch, Triples


def read_frame(
    origin: str, header: Sequence[str], column: Fetch, wanted: FactColumns, named: bool = True
) -> Triples:
    """Fetch only the ``wanted`` columns, each by calling ``column`` with its position.

    ``header`` is the first row of data unless the columns are ``named``.
    """
    column = cache(column)

    @cache
    def peek(at: int) -> list[str]:
        try:
            return Column.of(column(at)[:SAMPLE_ROWS], origin).cells()
        except DataError:  # A nested column matters only if it is chosen.
            return []

    filled = [i for i, name in enumerate(header) if not name.startswith("__index_level_")]
    roles = wanted.roles(header, named, filled, peek, origin)
    triples = gather(origin, header if named else None, roles, column)
    if wanted.validate:
        check_plausible(triples, header if named else None, wanted, f"{origin}, row 1")
    return triples


def read_parquet(content: bytes, origin: str, wanted: FactColumns) -> Triples:
    """Names stay in the file's dictionaries, so a long one repeated often is held once."""
    try:
        plain = parquet.ParquetFile(pa.BufferReader(content))
        header, metadata = plain.schema_arrow.names, plain.metadata
        size = sum(metadata.row_group(i).total_byte_size for i in range(metadata.num_row_groups))
        limits.check(f"rows in {origin}", metadata.num_rows, limits.ROWS)
        limits.check(f"unpacked bytes in {origin}", size, limits.FILE_BYTES)
        leaves = [plain.schema.column(i).path for i in range(metadata.num_columns)]
        file = parquet.ParquetFile(pa.BufferReader(content), read_dictionary=leaves)

        def column(position: int) -> pa.ChunkedArray:
            name = header[position]
            table = file.read([name])
            table.validate(full=True)
            if len(table) != metadata.num_rows:
                raise pa.ArrowInvalid(f"the column {name!r} has the wrong number of rows")
            return table.column(name)

        return read_frame(origin, header, column, wanted)
    except (pa.ArrowException, OSError, UnicodeError, KeyError) as error:
        raise DataError(f"{origin} is a truncated or damaged Parquet file: {error}") from error


def read_pandas(frame: Any, wanted: FactColumns) -> Triples:
    """Read a DataFrame through its own methods, so that pandas need not be imported."""

    def column(position: int) -> Iterable[Any]:
        cells = frame.iloc[:, position]
        try:
            return pa.array(cells, from_pandas=True)
        except pa.ArrowException, UnicodeError, OverflowError:  # The cells have mixed types.
            return list(cells.astype(object).where(cells.notna(), None))

    header = [str(name) for name in frame.columns]
    return read_frame("the DataFrame", header, column, wanted)
