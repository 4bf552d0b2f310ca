"""Tables for the terminal, notebooks and spreadsheets. Users' text stays text in all three."""

import html
import re
from collections.abc import Container, Sequence
from typing import Any

from rich.cells import cell_len

_CONTROLS = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """Spell out the characters that would act on a terminal or reorder a line."""
    return _CONTROLS.sub(lambda match: ascii(match[0])[1:-1], text)


def printable_lines(text: str) -> str:
    """:func:`printable`, keeping line breaks."""
    return "\n".join(map(printable, text.split("\n")))


def pointed(text: str, at: int, message: str) -> str:
    """``message`` with the line and column of ``text[at]``, above an excerpt with a caret there."""
    *earlier, before = text[:at].split("\n")
    line = f"line {len(earlier) + 1}, " if earlier else ""
    shown, after = before[-60:].expandtabs(1), text[at : at + 30].split("\n")[0]
    excerpt = f"  {shown}{after}\n  {' ' * cell_len(printable(shown))}^"
    return f"at {line}column {len(before) + 1}: {message}\n{excerpt}"


def spreadsheet_cell(text: str) -> str:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def text_table(rows: Sequence[Sequence[str]], numbers: Container[int] = ()) -> str:
    """Align ``rows`` in columns. Those in ``numbers`` are aligned to the right."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]

    def pad(column: int, cell: str) -> str:
        space = " " * (widths[column] - cell_len(cell))
        return space + cell if column in numbers else cell + space

    return "\n".join("  ".join(pad(*cell) for cell in enumerate(row)).rstrip() for row in cells)


def html_table(rows: Sequence[Sequence[str | list[str]]], caption: str) -> str:
    """A table whose first row is its header. A cell may be a list of lines."""

    def escape(cell: str | list[str]) -> str:
        if isinstance(cell, list):
            return "<br>".join(map(escape, cell))
        return html.escape(printable(cell)).replace("$", "<span>$</span>")  # A $ is not math.

    def line(tag: str, row: Sequence[str | list[str]]) -> str:
        style = 'style="text-align:left;vertical-align:top;white-space:pre-wrap"'
        return "<tr>" + "".join(f"<{tag} {style}>{escape(cell)}</{tag}>" for cell in row) + "</tr>"

    body = line("th", rows[0]) + "".join(line("td", row) for row in rows[1:])
    opening = '<table class="tex2jax_ignore mathjax_ignore">'
    return f"{opening}<caption>{escape(caption)}</caption>{body}</table>"


class Tabular:
    """A sequence that prints as a table, in a terminal or a notebook, with reasons for each row."""

    def _table(self) -> tuple[list[list[Any]], list[list[str]]]:
        """The header and the rows, and the lines that explain each row."""
        raise NotImplementedError

    def _around(self) -> tuple[str, list[str]]:
        """The title, and the lines beneath the table."""
        raise NotImplementedError

    def __repr__(self) -> str:
        rows, reasons = self._table()
        numbers = [i for i, name in enumerate(rows[0]) if name in ("", "score", "witnesses")]
        header, *lines = text_table(rows, numbers).split("\n")
        shown = [header] if lines else []
        for line, why in zip(lines, reasons, strict=True):
            shown += [line, *(f"      {printable(reason)}" for reason in why)]
        return "\n".join([*shown, *map(printable, self._around()[1])])

    def _repr_html_(self) -> str:
        (rows, reasons), (title, footer) = self._table(), self._around()
        if any(reasons):
            rows = [[*row, cell] for row, cell in zip(rows, ["why", *reasons], strict=True)]
        return html_table(rows, " ".join([f"{title}.", *footer]))
