"""Shapes and text at positions in points, with y growing downwards."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from qgraph.viz.styles import GREY, INK, Style
from qgraph.viz.text import SIZE, SMALL, matplotlib, measure

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

Point = tuple[float, float]
POINTS_PER_INCH, MAX_INCHES, MARGIN = 72, 100, 10
_ARROW, _SAMPLE, _ROW = 7, 20, 17


class Rectangle(NamedTuple):
    left: float
    top: float
    right: float
    bottom: float

    @property
    def centre(self) -> Point:
        return (self.left + self.right) / 2, (self.top + self.bottom) / 2


class Canvas:
    """Text and lines scale with the axes, so labels that are apart stay apart at any size.

    Attributes:
        origin: Where (0, 0) lies, for drawings of several panels.
    """

    def __init__(self, ax: Axes | None) -> None:
        self.own = ax is None
        if ax is None:
            figure = matplotlib("pyplot").figure(layout="none", facecolor="white")
            ax = figure.add_axes((0, 0, 1, 1))
        self.ax = ax
        self.figure = ax.figure.figure  # The axes may be those of a subfigure.
        self.origin: Point = (0, 0)
        self._sizes: list[tuple[Callable[[float], None], float]] = []

    def _at(self, x: float, y: float) -> Point:
        return x + self.origin[0], y + self.origin[1]

    def text(
        self,
        at: Point,
        text: str,
        colour: str = INK,
        size: float = SIZE,
        align: str = "center",
        fill: str | None = None,
    ) -> None:
        """Literal text, centred vertically on ``at``. A ``fill`` hides the lines behind it."""
        options = {"parse_math": False, "usetex": False, "in_layout": False, "zorder": 4}
        place = {"ha": align, "va": "center", "color": colour, "fontsize": size}
        settings: dict[str, Any] = options | place
        settings["bbox"] = fill and {"facecolor": fill, "edgecolor": "none", "pad": 0}
        self._sizes.append((self.ax.text(*self._at(*at), text, **settings).set_fontsize, size))

    def _add(self, patch: Any, style: Style, fill: str, layer: int) -> None:
        patch.set(edgecolor=style.colour, facecolor=fill, linestyle=style.dashes, zorder=layer)
        patch.set_gid(style.shape)
        self._sizes.append((patch.set_linewidth, style.width))
        self.ax.add_artist(patch).set_in_layout(False)

    def rectangle(self, area: Rectangle, style: Style) -> None:
        """A node, or a box behind everything else."""
        width, height = area.right - area.left, area.bottom - area.top
        # Lines are cut at square corners, so a round node grows to meet them.
        pad = style.radius / 5 if style.shape == "node" else 0
        outline = f"round,pad={pad},rounding_size={min(style.radius, height / 2 + pad)}"
        corner = self._at(area.left, area.top)
        patch = matplotlib("patches").FancyBboxPatch(corner, width, height, boxstyle=outline)
        self._add(patch, style, style.fill, 3 if style.shape == "node" else 1)

    def line(self, curve: Sequence[Point], style: Style, tip: Point | None = None) -> None:
        """Cubic Bézier segments end to end, and an arrowhead from their last point to ``tip``."""
        patches, path = matplotlib("patches"), matplotlib("path").Path
        vertices = [self._at(*point) for point in curve]
        if tip:
            (x, y), point = vertices[-1], self._at(*tip)
            dx, dy = 0.4 * (point[1] - y), 0.4 * (x - point[0])
            head = patches.Polygon([point, (x + dx, y + dy), (x - dx, y - dy)])
            self._add(head, style._replace(dashes="-", width=0), style.colour, 3)
        codes = [path.MOVETO] + [path.CURVE4] * (len(vertices) - 1)
        self._add(patches.PathPatch(path(vertices, codes)), style, "none", 2)

    def points(self, points: Sequence[Point], style: Style) -> None:
        """Markers of the style's radius. Later ones lie on top."""
        x, y = zip(*(self._at(*point) for point in points), strict=True)
        look: dict[str, Any] = {"mec": style.colour, "mfc": style.fill, "marker": style.marker}
        (line,) = self.ax.plot(x, y, linestyle="none", zorder=1.5, **look)
        self._sizes.append((line.set_markersize, 2 * style.radius))
        self._sizes.append((line.set_markeredgewidth, style.width))

    def _legend(self, styles: Sequence[Style], width: float, top: float) -> Point:
        """Rows of samples no wider than ``width``. Returns their bottom right corner."""
        x, y, right = 0.0, top + _ROW, 0.0
        for style in styles:
            needed = _SAMPLE + 5 + measure(style.meaning, SMALL)[0]
            if x and x + needed > width:
                x, y = 0, y + _ROW
            if style.shape == "point":
                self.points([(x + _SAMPLE - 6, y)], style)
            elif style.shape in ("node", "box"):
                self.rectangle(Rectangle(x, y - 5, x + _SAMPLE, y + 5), style)
            else:
                tip = (x + _SAMPLE, y) if style.shape == "arrow" else None
                end = x + _SAMPLE - _ARROW * bool(tip), y
                self.line([(x, y), (x, y), end, end], style, tip)
            self.text((x + _SAMPLE + 5, y), style.meaning, GREY, SMALL, "left")
            right = max(right, x + needed)
            x += needed + 10
        return right, y + _ROW / 3

    def finish(self, size: Point, legend: Sequence[Style], caption: str = "") -> Figure:
        """Put the legend and a caption beneath a drawing of this ``size``, and frame it all."""
        self.origin = (0, 0)
        width, height = self._legend(legend, max(size[0], 300), size[1] + 4)
        if caption:
            caption_width, caption_height = measure(caption, SMALL)
            self.text((0, height + 6 + caption_height / 2), caption, GREY, SMALL, "left")
            width, height = max(width, caption_width), height + 6 + caption_height
        return self._frame(max(width, size[0]), height)

    def _frame(self, width: float, height: float) -> Figure:
        ax, figure = self.ax, self.figure
        if self.own:
            across, down = width + 2 * MARGIN, height + 2 * MARGIN
            per_inch = max(POINTS_PER_INCH, across / MAX_INCHES, down / MAX_INCHES)
            figure.set_size_inches(across / per_inch, down / per_inch)
        room = [side * POINTS_PER_INCH / figure.dpi for side in ax.bbox.size]
        dx, dy = max((room[0] - width) / 2, MARGIN), max((room[1] - height) / 2, MARGIN)
        ax.set(xlim=(-dx, width + dx), ylim=(height + dy, -dy), aspect="equal")
        ax.set_axis_off()
        _before_drawing(ax, self._rescale)
        vars(figure)["_repr_mimebundle_"] = partial(_close_inline, figure)
        return figure

    def _rescale(self) -> None:
        scale = self.ax.bbox.width / abs(self.ax.viewLim.width)
        scale *= POINTS_PER_INCH / self.figure.dpi
        for setter, size in self._sizes:
            setter(size * scale)


def _before_drawing(ax: Axes, callback: Callable[[], None]) -> None:
    """Call back whenever ``ax`` is about to be rendered, at which time its size is final."""

    class Hook(matplotlib("artist").Artist):  # type: ignore[misc]
        zorder = float("-inf")

        def draw(self, renderer: Any) -> None:
            callback()

    ax.add_artist(Hook()).set_in_layout(False)


def _close_inline(figure: Figure, **_: Any) -> None:
    """A notebook shows a cell's value and then every open figure, so close one that it shows."""
    pyplot = matplotlib("pyplot")
    if "inline" in pyplot.get_backend():
        pyplot.close(figure)
