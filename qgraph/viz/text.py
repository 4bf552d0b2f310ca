"""Fitting names of any length and content into labels, and measuring those."""

import re
from functools import cache
from typing import Any

from qgraph.display import printable
from qgraph.errors import require

SIZE, SMALL = 10.0, 8.5
LINE_LENGTH, NAME_LENGTH = 22, 60
_LEADING = 1.3


@cache
def matplotlib(module: str) -> Any:
    """One of matplotlib's modules, imported only when something is drawn."""
    require("matplotlib", "viz")
    return require(f"matplotlib.{module}", "viz")


def wrap(name: str, limit: int = NAME_LENGTH) -> str:
    """Break a name into lines. Past ``limit`` it loses its middle: IRIs differ at their ends.

    >>> wrap("/film/film/release_date/region").split()
    ['/film/film/release_', 'date/region']
    >>> wrap("abcdefghij", limit=7)
    'abc…hij'
    """
    text = printable(name)
    if len(text) > limit:
        half = (limit - 1) // 2
        text = f"{text[:half]}…{text[-half:]}"
    lines = [""]
    for piece in re.findall(rf"[^ _/-]{{0,{LINE_LENGTH - 1}}}[ _/-]|.{{1,{LINE_LENGTH}}}", text):
        if len(lines[-1] + piece.rstrip()) > LINE_LENGTH:
            lines.append("")
        lines[-1] += piece
    return "\n".join(line.rstrip() for line in lines)


def measure(text: str, size: float = SIZE) -> tuple[float, float]:
    """Width and height in points, with a little room for a renderer's rounding."""
    font = matplotlib("font_manager").FontProperties(size=size)
    extent = matplotlib("textpath").text_to_path.get_text_width_height_descent
    lines = [extent(line or " ", font, ismath=False) for line in text.split("\n")]
    width = 1.05 * max(line[0] for line in lines) + 2
    return width, sum(max(line[1], _LEADING * size) for line in lines)
