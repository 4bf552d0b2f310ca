"""Facts as names: what every reader produces."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from qgraph.errors import DataError
from qgraph.io.readers import limits
from qgraph.kg.values import Row

TEXT = pa.large_string()

Fetch = Callable[[int], Any]  # It gives all the cells of the column at a position.
Peek = Callable[[int], list[str]]  # It gives the first few of them, as text.


@dataclass(frozen=True)
class Column:
    """Cells as distinct ``names``, all in use, and ``codes`` ``[rows]`` that point into them.

    Work on text is then done once for each name, however many rows repeat it.
    """

    names: pa.Array
    codes: np.ndarray

    @classmethod
    def of(cls, cells: pa.Array | pa.ChunkedArray | Iterable[Any], origin: str) -> Column:
        """Trimmed text from cells of any plain type. A missing value becomes the empty name."""
        try:
            if not isinstance(cells, pa.Array | pa.ChunkedArray):
                cells = pa.array([_text(cell) for cell in cells], TEXT)
            coded = pc.dictionary_encode(cells)
            if isinstance(coded, pa.ChunkedArray):
                coded = coded.combine_chunks()
            names = coded.dictionary.cast(TEXT)
        except (pa.ArrowException, UnicodeError) as error:
            raise DataError(f"{origin} has cells that cannot be names: {error}") from error
        longest = pc.max(pc.binary_length(names)).as_py() or 0
        limits.check(f"bytes in one cell of {origin}", longest, limits.NAME_BYTES)
        names = pa.concat_arrays([names, pa.nulls(1, TEXT)]).fill_null("")
        trimmed = pc.utf8_trim_whitespace(names).dictionary_encode()
        codes = coded.indices.cast(pa.int32()).fill_null(len(names) - 1).to_numpy()
        return cls(trimmed.dictionary, trimmed.indices.to_numpy()).take(codes)

    def take(self, rows: np.ndarray) -> Column:
        """The cells at ``rows``, which are positions or a mask."""
        codes = self.codes[rows]
        used = np.zeros(len(self.names), bool)
        used[codes] = True
        return Column(self.names.filter(used), (used.cumsum(dtype=np.int32) - 1)[codes])

    def equals(self, name: str) -> np.ndarray:
        """``[rows]``: whether each cell is ``name``."""
        return self.codes == self.names.index(name).as_py()

    def matches(self, pattern: str) -> np.ndarray:
        """``[rows]``: whether ``pattern`` matches the whole of each cell, in any letter case."""
        found = pc.match_substring_regex(self.names, f"^({pattern})$", ignore_case=True)
        return found.to_numpy(zero_copy_only=False)[self.codes]

    def ids(self, vocabulary: pa.Array) -> np.ndarray:
        """``[rows]``: each cell's position in ``vocabulary``, or -1."""
        return pc.index_in(self.names, vocabulary).fill_null(-1).to_numpy()[self.codes]

    def cells(self) -> list[str]:
        return self.names.take(self.codes).to_pylist()


def _text(cell: Any) -> str | None:
    if type(cell) is str:
        return cell
    if isinstance(cell, list | dict):
        raise pa.ArrowInvalid(f"{show([cell])} is a {type(cell).__name__}")
    return None if cell is None or (isinstance(cell, float) and cell != cell) else str(cell)


@dataclass
class Triples:
    """The head, relation and tail columns of one split, or the two columns of a labels table.

    Attributes:
        origin: What to call the source in a message.
        labels, relation_labels: Readable names that the source itself gives.
        default_labels: Readable names that serve where there is no other.
        headings: What the source calls each column, or its position where it has no header.
        reversed_columns: Of a labels table without a header, the reading with the name last.
        values: Literals and kinds, as rows of :class:`~qgraph.kg.values.Values`.
    """

    origin: str
    columns: list[Column]
    skipped: Counter[str] = field(default_factory=Counter)
    labels: dict[str, str] = field(default_factory=dict)
    relation_labels: dict[str, str] = field(default_factory=dict)
    default_labels: dict[str, str] = field(default_factory=dict)
    headings: Sequence[str | int] = ()
    reversed_columns: Sequence[Column] = ()
    values: list[Row] = field(default_factory=list)

    @classmethod
    def of(cls, origin: str, columns: Iterable[Any]) -> Triples:
        """From columns of cells, without the rows that have an empty one."""
        table = cls(origin, [Column.of(cells, origin) for cells in columns])
        table.drop_empty()
        return table

    @classmethod
    def of_rows(cls, origin: str, rows: Sequence[Sequence[Any]], at: Iterable[int]) -> Triples:
        """From the cells ``at`` some positions of each row."""
        return cls.of(origin, ([row[i] for row in rows] for i in at))

    def __len__(self) -> int:
        return len(self.columns[0].codes)

    def drop(self, rows: np.ndarray) -> None:
        """Remove the rows of a mask ``[rows]``."""
        if rows.any():
            self.columns = [column.take(~rows) for column in self.columns]

    def drop_empty(self) -> None:
        """Empty rows vanish; partly empty ones are left out and counted."""
        empty = sum((column.equals("") for column in self.columns), np.zeros(len(self), np.int8))
        partly = (empty > 0) & (empty < len(self.columns))
        self.skipped["rows with an empty cell"] = int(partly.sum())
        self.drop(empty > 0)

    def first(self) -> list[str]:
        """The first row, to show in a message."""
        return [column.names[column.codes[0]].as_py() for column in self.columns]


def show(cells: Sequence[Any], most: int = 8) -> str:
    """A row for a message: short, and with control characters escaped."""
    return ", ".join(repr(str(cell)[:40]) for cell in cells[:most]) + ", ..." * (len(cells) > most)
