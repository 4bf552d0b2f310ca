"""Var2Vec's variables among the entities, as in Figure 5 of Wang, Chen and Cuenca Grau (2023)."""

from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch import Tensor

from qgraph.errors import ModelError, at_least
from qgraph.model import Model
from qgraph.query.batch import Queries, unbatch
from qgraph.viz import styles
from qgraph.viz.canvas import Canvas, Point, Rectangle
from qgraph.viz.queries import only
from qgraph.viz.styles import Style
from qgraph.viz.text import LINE_LENGTH, SMALL, measure, wrap
from qgraph.viz.vectors import fillers, variable_vectors

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MAX_POINTS = 5000
_WIDTH, _HEIGHT, _INSET, _LEADER = 380, 300, 12, 18
_FRAME = Style("", "box", styles.PALE, width=0.8, radius=0)
_OTHERS = Style("entity", "point", "none", styles.PALE, radius=1.8)


class _Label(NamedTuple):
    point: Point
    text: str
    colour: str


@torch.no_grad()
def draw_variables(
    query: Queries,
    model: Model,
    ax: Axes | None = None,
    *,
    top: int = 20,
    named: int = 4,
    **options: Any,
) -> Figure:
    """Draw each variable's vector and the entities on the entities' first two principal axes.

    Args:
        query: One query that ``var2vec`` answers: text, SPARQL, a formula or a ``Data``.
        model: The model whose vectors are drawn.
        ax: The axes to draw on. By default, those of a new figure.
        top: Colour at most this many of the entities that plausibly fill a variable.
        named: Write out the names of this many of them.
        options: The options of ``var2vec``.

    Returns:
        The figure that holds the drawing.

    Raises:
        QueryError: If ``var2vec`` cannot answer the query, or its only variable is the answer.
        ModelError: If ``model`` is a graph, which has no vectors.

    Example:
        >>> query = "?l : borders(Germany, ?c) and speaks(?c, ?l)"
        >>> figure = draw_variables(query, Model.embedded())
        >>> "vector of ?c" in [text.get_text() for text in figure.axes[0].texts]
        True
    """
    if not isinstance(model, Model):
        raise ModelError("draw_variables needs a model: a graph alone has no vectors")
    at_least(1, top=top)
    at_least(0, named=named)
    (encoded,) = unbatch(only(query), model.vocabulary)
    vectors = variable_vectors(encoded, model, **options)
    size = model.vocabulary.num_entities
    points, share = _project(model.predictor.entities, torch.stack(list(vectors.values())))

    layers = [(_OTHERS, points[: size : -(-size // MAX_POINTS)])]
    stars, labels = [], []
    names: set[int] = set()
    for place, node in enumerate(vectors):
        name = wrap(encoded.name(node), LINE_LENGTH)
        colour = styles.PALETTE[place % len(styles.PALETTE)]
        entities = fillers(encoded, node, model, top)
        # Rings of growing size keep an entity visible that fills several variables.
        ring = Style(f"may fill {name}", "point", colour, radius=2.4 + 1.2 * (place % 4))
        layers.append((ring, [points[entity] for entity in entities]))
        star = Style(f"vector of {name}", "point", "white", colour, width=0.6, radius=9, marker="*")
        stars.append((star, [points[size + place]]))
        labels.append(_Label(points[size + place], name, colour))
        for entity in sorted(set(entities[:named]) - names):
            names.add(entity)
            text = wrap(model.vocabulary.entities.label(entity))
            labels.append(_Label(points[entity], text, colour))
    layers = [layer for layer in layers + stars if layer[1]]

    sides = [[x for x in labels if (x.point[0] < _WIDTH / 2) == side] for side in (True, False)]
    left, right = (max((measure(x.text, SMALL)[0] for x in side), default=0) for side in sides)
    canvas = Canvas(ax)
    canvas.origin = left + _LEADER, 0
    canvas.rectangle(Rectangle(0, 0, _WIDTH, _HEIGHT), _FRAME)
    for style, group in layers:
        canvas.points(group, style)
    height = max(_HEIGHT, _write(canvas, sides[0], True), _write(canvas, sides[1], False))
    caption = f"The two principal components hold {share:.0%} of the entities' variance."
    width = left + right + _WIDTH + 2 * _LEADER
    return canvas.finish((width, height), [style for style, _ in layers], caption)


def _project(entities: Tensor, variables: Tensor) -> tuple[list[Point], float]:
    """Points in the frame for entities and then variables, and the share of variance they keep."""
    variances, axes = torch.linalg.eigh(entities.T.cov(correction=0).view(entities.shape[1], -1))
    axes = axes[:, [-1, max(-2, -len(axes))]]
    flat = torch.cat([entities @ axes, variables @ axes]).cpu()
    flat -= flat.amin(0)
    room = torch.tensor([_WIDTH, _HEIGHT]) - 2 * _INSET
    flat = flat / flat.amax(0).clamp(min=1e-12) * room + _INSET
    return list(map(tuple, flat.tolist())), float(variances[-2:].sum() / variances.sum())


def _write(canvas: Canvas, labels: list[_Label], on_left: bool) -> float:
    """Put labels beside the frame, where they hide no point. Returns how far down they reach."""
    x, away, align = (0, -1, "right") if on_left else (_WIDTH, 1, "left")
    bottom = 0.0
    for label in sorted(labels, key=lambda label: label.point[1]):
        half = measure(label.text, SMALL)[1] / 2 + 1
        y = max(label.point[1], bottom + half)
        bottom = y + half
        leader = Style("", "line", label.colour, width=0.35)
        start, end = label.point, (x + away * (_LEADER - 3), y)
        middle = (start[0] + end[0]) / 2
        canvas.line([start, (middle, start[1]), (middle, y), end], leader)
        canvas.text((x + away * _LEADER, y), label.text, label.colour, SMALL, align)
    return bottom
