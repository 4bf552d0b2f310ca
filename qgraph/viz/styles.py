"""How each kind of thing looks, and what the legend calls it. Colour is never the only sign."""

from typing import Literal, NamedTuple

INK, GREY, PALE = "#1f2933", "#616e7c", "#cbd2d9"
BLUE, RED, GREEN, PURPLE = "#1c5fa8", "#c0362c", "#1b7a5a", "#7347a8"
SAND, BROWN = "#c29a4b", "#7a5a17"
PALETTE = (BLUE, "#d9730d", GREEN, PURPLE, RED, "#8a6116", "#c2408f", "#0f8b9e")


class Style(NamedTuple):
    """``colour`` is that of the line or outline, and ``ink`` that of its text."""

    meaning: str
    shape: Literal["node", "arrow", "line", "box", "point"]
    colour: str
    fill: str = "none"
    ink: str = INK
    width: float = 1.2
    dashes: str = "-"
    radius: float = 4
    marker: str = "o"


ANCHOR = Style("entity", "node", GREY, "#eef1f4", radius=0)
VARIABLE = Style("variable", "node", BLUE, "white", BLUE, radius=8)
ANSWER = Style("answer", "node", BLUE, BLUE, "white", radius=8)
KIND = Style("kind", "node", PURPLE, "#f4effa", PURPLE, radius=0)
NOTE = Style("", "node", "none")

ATOM = Style("", "arrow", GREY)
KNOWN = Style("recorded facts only", "arrow", INK, width=2.4)
DIFFERENT = Style("inequality", "line", PURPLE, dashes=":", width=1.6)
COMPARISON = Style("comparison", "arrow", PURPLE, dashes=":", width=1.6)
RECORDED = Style("known", "arrow", INK)
PREDICTED = Style("predicted", "arrow", GREY, dashes="--", width=1.5)
NEGATED = Style("negated", "arrow", RED, ink=RED)

REASON = Style("reason", "box", "#efdfb9", "#fffaee", BROWN, width=0.9)
REASON_FACT = Style("recorded path", "arrow", SAND, ink=BROWN, width=1.0)
REASON_ENTITY = Style("", "node", SAND, "white", BROWN, width=0.9, radius=0)

OPERATORS = {
    "not": Style("negated as a whole", "box", RED, "#fdf1f0", RED, width=0.9),
    "or": Style("any of", "box", GREEN, "#eef8f3", GREEN, width=0.9, dashes="--"),
    "and": Style("all of", "box", GREY, "white", GREY, width=0.9, dashes=":"),
    "count": Style("counted", "box", BLUE, "#f0f5fb", BLUE, width=0.9, dashes="-."),
}

_NODES = ANCHOR, VARIABLE, ANSWER, KIND
_LINES = RECORDED, PREDICTED, REASON_FACT, KNOWN, DIFFERENT, COMPARISON, NEGATED
LEGEND_ORDER = (*_NODES, *_LINES, *OPERATORS.values())
