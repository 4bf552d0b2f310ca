"""How a text table is laid out, judged from its first rows: separator, title and header."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice

from qgraph.errors import DataError
from qgraph.io.readers import limits
from qgraph.io.readers.content import line_at, lines
from qgraph.io.readers.headers import SAY_WHETHER, FactColumns, is_numbering
from qgraph.io.readers.triples import show

_SEPARATORS = "\t,;|"
SAMPLE_ROWS = 200
_SAMPLE_BYTES = 2**20
TITLE_ROWS = 30
_REMARK = re.compile(r"#|%|//|```|sep=.?$")

Row = tuple[int, list[str]]  # A row has the line where it starts, and its trimmed cells.


def is_comment(cells: list[str]) -> bool:
    """Whether a row that does not fit the table is a comment, a code fence or Excel's hint."""
    return bool(_REMARK.match(cells[0]))


@dataclass(frozen=True)
class Dialect:
    """A separator, and whether quotes enclose cells or are part of names."""

    separator: str
    quoted: bool

    def rows(self, text: Iterable[str], origin: str) -> Iterator[Row]:
        """The rows that are not empty. This is slow, and serves for samples and messages."""
        quote = '"' if self.quoted else None
        reader = csv.reader(text, delimiter=self.separator, quotechar=quote)
        line = 1
        try:
            for row in reader:
                if any(cells := [cell.strip() for cell in row]):
                    yield line, cells
                line = reader.line_num + 1
        except csv.Error as error:
            raise DataError(
                f"{origin}, line {line}: a cell is past the limit of {limits.NAME_BYTES:,} bytes"
            ) from error


@dataclass(frozen=True)
class Layout:
    """The first rows of a table: those ``above`` it, its ``header`` if any, and its ``body``."""

    dialect: Dialect
    above: list[Row]
    header: Row | None
    body: list[Row]

    @property
    def width(self) -> int:
        """The usual number of cells in a row."""
        return _usual_width(self.body)


def _usual_width(rows: list[Row]) -> int:
    widths = Counter(len(cells) for _, cells in rows if len(cells) > 1)
    return widths.most_common(1)[0][0] if widths else 1


def find_layout(
    content: bytes, origin: str, wanted: FactColumns, separator: str | None
) -> tuple[bytes, Layout]:
    """The layout of ``content``, and the content made regular enough for Arrow's parser."""
    separator = separator or _find_separator(content, origin, wanted)
    if separator == "\t":
        dialect = Dialect(separator, _is_quoted_tsv(content))
    else:
        dialect = Dialect(separator, True)
        content = _strip_padding(content, separator)
        if (offset := _stray_quote(content, separator)) is not None:
            raise DataError(
                f"{origin}, line {line_at(content, offset)}: a cell opens with a quote that does "
                "not close at its end. If this is a table and not prose, write a name such as "
                '"A" B as """A"" B", or use tabs'
            )
    rows = list(islice(dialect.rows(lines(content), origin), SAMPLE_ROWS))
    for line, cells in rows:
        limits.check(f"columns in {origin}, line {line}", len(cells), limits.COLUMNS)
    return content, _divide(dialect, rows, origin, wanted)


def _find_separator(content: bytes, origin: str, wanted: FactColumns) -> str:
    """The separator that splits the sample best. Spaces are common in names, so they come last."""
    sample = content.lstrip()[:_SAMPLE_BYTES].decode(errors="ignore").encode()
    # Quotes are paired within a line, so that a stray one cannot hide the rows after it.
    unquoted = re.sub(rb'"[^"\r\n]*"', lambda m: m[0].translate(None, _SEPARATORS.encode()), sample)
    merits = {}
    for separator in _SEPARATORS:
        text = sample if separator == "\t" else unquoted
        split = (line.split(separator) for line in islice(lines(text), SAMPLE_ROWS))
        rows = [(0, cells) for cells in split if "".join(cells).strip()]
        rows = [row for row in rows if not is_comment(row[1])] or rows
        width = _usual_width(rows)
        named = any(wanted.is_header(cells[:100]) for _, cells in rows[:TITLE_ROWS])
        if width > 1 and (named or 2 * sum(len(cells) > 1 for _, cells in rows) >= len(rows)):
            regular = sum(len(cells) == width for _, cells in rows)
            merits[separator] = (named, separator == "\t", width >= wanted.count, regular)
    best = [separator for separator in merits if merits[separator] == max(merits.values())]
    if len(best) > 1 and merits[best[0]][2]:
        raise DataError(
            f"{origin}, line 1: any of {show(best)} could separate the cells: "
            "choose one with the separator option"
        )
    return best[0] if best else " "


def _quoted_cell(separator: str, padding: bytes = b"") -> bytes:
    """A pattern for a whole cell in quotes, which is its group 1."""
    inner = rb"[^%s\r\n]" % re.escape(separator.encode())
    return rb'(?<!%s)%s("(?:[^"]++|"")*+")%s(?!%s)' % (inner, padding, padding, inner)


def _strip_padding(content: bytes, separator: str) -> bytes:
    """Remove the padding that would hide a cell's quotes, or count as separators."""
    if separator == " ":
        content = content.replace(b"\t", b" ")
        runs = (b"  ", b" \n", b" \r", b"\n ", b"\r ")
        if content.startswith(b" ") or any(run in content for run in runs):
            padding = rb"(?<![^\r\n]) ++| ++(?![^\r\n])|(?<= ) ++"
            return re.sub(_quoted_cell(" ") + b"|" + padding, rb"\1", content)
    elif b'"' in content and any(pad in content for pad in (b' "', b'" ', b'\t"', b'"\t')):
        return re.sub(_quoted_cell(separator, rb"[ \t]*+"), rb"\1", content)
    return content


def _stray_quote(content: bytes, separator: str, inside_cells: bool = True) -> int | None:
    """The offset of the first quote that neither encloses a cell nor may lie inside one."""
    if b'"' not in content:
        return None
    inside = rb'|(?<=[^%s\r\n])"' % re.escape(separator.encode()) if inside_cells else b""
    sound = re.match(rb'(?:[^"]++|%s%s)*+' % (_quoted_cell(separator), inside), content)
    return sound.end() if sound and sound.end() < len(content) else None


def _is_quoted_tsv(content: bytes) -> bool:
    """Quotes in a TSV belong to the names, unless a CSV writer has plainly put them all there."""
    if _stray_quote(content, "\t", inside_cells=False) is not None:
        return False
    sample = content[:_SAMPLE_BYTES]
    whole_row = re.search(rb'(?<![^\r\n])("[^"\t\r\n]+"\t){2,}"', sample)
    doubled = b'""' in content and re.search(rb'""(?:\w|(?<=\w"")")', content)
    # Excel quotes the cells that hold a comma or a line break: all of them, and no others.
    as_excel = rb'(?:[^",]++|"[^"\t,\n]*+[,\n][^"\t]*+")*+'
    return bool(whole_row or doubled or (b'"' in content and re.fullmatch(as_excel, content)))


def is_header_row(cells: list[str], body: list[list[str]], wanted: FactColumns, where: str) -> bool:
    """Whether ``cells``, which come before all data, head the rows of ``body``."""
    if wanted.is_header(cells):
        return True
    if is_numbering(cells):  # In a table of ids, the row 0, 1, 2 may be a fact.
        columns = zip(*(row for row in body if len(row) == len(cells)), strict=True)
        return not cells[0] or any(not any(map(str.isdecimal, column)) for column in columns)
    others = {cell for row in body if row != cells for cell in row if cell}
    if not wanted.may_be_header(cells) or others.intersection(cells) or wanted.is_known_fact(cells):
        return False
    if wanted.may_be_fact(cells):
        raise DataError(f"{where}: {show(cells)} may be a header. {SAY_WHETHER}")
    return True


def _divide(dialect: Dialect, rows: list[Row], origin: str, wanted: FactColumns) -> Layout:
    width, header = _usual_width(rows), wanted.header

    def is_title(cells: list[str]) -> bool:
        words = sum(map(bool, cells))
        fits = len(cells) == width and cells[0] != "#"
        return (words == 1 and width > 1) or (is_comment(cells) and not fits)

    def may_be_data(cells: list[str]) -> bool:
        return len(cells) == width and sum(map(bool, cells)) >= wanted.count

    def reused(at: int) -> list[bool]:
        """For each cell of a row, whether some different row has it too."""
        others = {cell for _, cells in rows if cells != rows[at][1] for cell in cells if cell}
        return [cell in others for cell in rows[at][1]]

    for at, (line, cells) in enumerate(rows[:TITLE_ROWS] if header is not False else []):
        data = [i for i in range(at) if may_be_data(rows[i][1]) and not is_title(rows[i][1])]
        if wanted.is_header(cells):
            if len(data) > 2 or any(any(reused(i)) for i in data):
                raise DataError(
                    f"{origin}, line {line}: {show(cells)} looks like a header, but facts come "
                    "before it: move it to the top, or turn the header option off"
                )
        elif data or is_title(cells):
            continue
        elif not header:
            below = [row for _, row in rows[at + 1 :]]
            if not is_header_row(cells, below, wanted, f"{origin}, line {line}"):
                continue
        body = rows[at + 1 :]
        ruled = bool(body) and re.fullmatch(r"[-:=+]{3,}", "".join(body[0][1])) is not None
        return Layout(dialect, rows[:at], rows[at], body[ruled:])
    start = next((i for i, (_, cells) in enumerate(rows) if not is_title(cells)), 0)
    return Layout(dialect, rows[:start], None, rows[start:])
