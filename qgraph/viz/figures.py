"""A figure's life around a drawing: its size, later resizing, and showing once in a notebook."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from qgraph.viz.text import matplotlib

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

POINTS = 72  # in an inch
MAX_INCHES = 100


def new_axes() -> Axes:
    """Axes that fill a new figure."""
    return matplotlib("pyplot").figure(layout="none", facecolor="white").add_axes((0, 0, 1, 1))


def root_figure(ax: Axes) -> Figure:
    """The whole figure, also for the axes of a subfigure."""
    return ax.figure.figure


def resize(figure: Figure, width: float, height: float) -> None:
    """Give a figure a size in points, or the same proportions where that would be huge."""
    per_inch = max(POINTS, width / MAX_INCHES, height / MAX_INCHES)
    figure.set_size_inches(width / per_inch, height / per_inch)


def before_drawing(ax: Axes, callback: Callable[[], None]) -> None:
    """Call back whenever ``ax`` is about to be rendered, at which time its size is final."""

    class Hook(matplotlib("artist").Artist):  # type: ignore[misc]
        zorder = float("-inf")

        def draw(self, renderer: Any) -> None:
            callback()

    ax.add_artist(Hook()).set_in_layout(False)


def show_once(figure: Figure) -> None:
    """A notebook shows a cell's value and then every open figure, so close one that it shows."""
    vars(figure)["_repr_mimebundle_"] = partial(_close_inline, figure)


def _close_inline(figure: Figure, **_: Any) -> None:
    pyplot = matplotlib("pyplot")
    if "inline" in pyplot.get_backend():
        pyplot.close(figure)
