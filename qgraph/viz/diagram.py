"""A labelled graph, drawn from left to right towards its answer.

``dot`` keeps only nodes inside a box. So a link's label is a node too, with an edge to each end.
"""

from collections.abc import Hashable, Iterable, Sequence
from itertools import takewhile
from typing import NamedTuple

import networkx as nx

from qgraph.viz import styles
from qgraph.viz.canvas import Canvas
from qgraph.viz.dot import lay_out
from qgraph.viz.styles import Style
from qgraph.viz.text import SMALL, measure

_TEXT_LIFT, _TITLE_INSET, _ARROW_GAP = 2, 7, 9


class Cluster(NamedTuple):
    """A box. ``number`` tells it from others with the same title."""

    number: int
    title: str
    style: Style


class Node(NamedTuple):
    """``groups`` are the boxes around it, outermost first."""

    label: str
    style: Style
    groups: tuple[Cluster, ...] = ()


class Link(NamedTuple):
    """``label`` stands above the line and ``note`` below. ``rightwards`` puts the head left."""

    head: Hashable
    tail: Hashable
    label: str
    style: Style
    groups: tuple[Cluster, ...] = ()
    negated: bool = False
    note: str = ""
    rightwards: bool = True


def shared_groups(node: Hashable, links: Iterable[Link], scope: int | None) -> tuple[Cluster, ...]:
    """The boxes that hold all the links of a node.

    A variable stays out of the negations beneath its ``scope``, the number of its operator.
    """

    def holds(level: tuple[Cluster, ...]) -> bool:
        beneath = scope is not None and level[0].number > scope
        return len(set(level)) == 1 and not (beneath and level[0].style == styles.OPERATORS["not"])

    levels = zip(*(link.groups for link in links if node in (link.head, link.tail)), strict=False)
    return tuple(level[0] for level in takewhile(holds, levels))


def towards(answer: Hashable, links: Sequence[Link]) -> list[Link]:
    """Arrows that lead to the answer point right. Of any other, the nearer end lies right."""
    graph = nx.DiGraph((link.head, link.tail) for link in links)
    graph.add_node(answer)
    leading = nx.ancestors(graph, answer)
    steps = nx.shortest_path_length(graph.to_undirected(), answer)

    def rightwards(head: Hashable, tail: Hashable) -> bool:
        return head != answer and (tail in leading or steps.get(head, 0) >= steps.get(tail, 0))

    return [link._replace(rightwards=rightwards(link.head, link.tail)) for link in links]


def legend(diagrams: Iterable[Diagram]) -> list[Style]:
    """The styles that appear."""
    used = set().union(*(diagram.styles for diagram in diagrams))
    return [style for style in styles.LEGEND_ORDER if style in used]


class Diagram:
    """The first of ``nodes`` is the answer. ``size`` is in points.

    ``ties`` are unseen edges, each of which keeps one node to the left of another.
    """

    def __init__(
        self,
        nodes: dict[Hashable, Node],
        links: Sequence[Link],
        ties: Iterable[tuple[Hashable, Hashable]] = (),
    ) -> None:
        self.nodes, self.links = nodes, links
        parts: list[Node | Link] = [*nodes.values(), *links]
        graph = nx.MultiDiGraph()
        graph.add_nodes_from(nodes)
        titles = {group: measure(group.title, SMALL) for part in parts for group in part.groups}
        for number, link in enumerate(links):
            # Labels, and the nodes between them, span their box's title, so no line turns into it.
            across = 2 * sum(other.groups == link.groups for other in links) - 1
            title_width = titles[link.groups[-1]][0] if link.groups else 0
            _add_link(graph, number, link, title_width / across)
        for key, node in nodes.items():
            width, height = measure(node.label)
            arrows = max(graph.in_degree(key), graph.out_degree(key))
            size = max(width + 14, 32), max(height + 10, _ARROW_GAP * arrows)
            graph.add_node(key, size=size, boxes=node.groups)
        answer, *others = nodes
        ends = [(key, answer) for key in others if not nx.has_path(graph, key, answer)]
        for number, (left, right) in enumerate([*ties, *ends]):
            graph.add_edge(left, right, ("tie", number), style="invis", weight=0)
        self._layout = lay_out(graph, titles)
        self._leaving = {key for start, _, key in graph.edges if start not in nodes}
        self.size = self._layout.size
        self.styles = {part.style for part in parts} | {group.style for group in titles}
        self.styles |= {styles.NEGATED for link in links if link.negated}

    def draw(self, canvas: Canvas) -> None:
        layout = self._layout
        for group, area in layout.boxes.items():
            canvas.rectangle(area, group.style)
            corner = area.left + _TITLE_INSET, area.top + 4 + measure(group.title, SMALL)[1] / 2
            canvas.text(corner, group.title, group.style.ink, SMALL, "left", group.style.fill)
        for key, node in self.nodes.items():
            canvas.rectangle(layout.nodes[key], node.style)
            canvas.text(layout.nodes[key].centre, node.label, node.style.ink)
        for number, link in enumerate(self.links):
            red = link.style._replace(colour=styles.RED, ink=styles.RED)
            style = red if link.negated else link.style
            x, y = centre = layout.nodes["label", number].centre
            before, after = (  # Both halves run from the label outwards.
                layout.curves[end, number][:: 1 if (end, number) in self._leaving else -1]
                for end in ("head", "tail")
            )
            route = [*before[::-1], centre, centre, *after]
            canvas.line(route, style, layout.tips.get(("tail", number)))
            for text, side in (link.label, -1), (link.note, 1):
                if text:
                    at = x, y + side * (_TEXT_LIFT + measure(text, SMALL)[1] / 2)
                    canvas.text(at, text, style.ink, SMALL)


def _add_link(graph: nx.MultiDiGraph, number: int, link: Link, least: float) -> None:
    """Add a label, at ``least`` so wide, between the link's ends or left of a loop's one end."""
    label, sizes = ("label", number), [measure(text, SMALL) for text in (link.label, link.note)]
    width, height = map(max, *sizes, strict=True)
    size = max(width + 6, least), 2 * (height + _TEXT_LIFT + 1)
    graph.add_node(label, size=size, boxes=link.groups)
    ends = [("head", link.head), ("tail", link.tail)]
    (first, left), (last, right) = ends if link.rightwards else ends[::-1]
    if nx.has_path(graph, right, left):  # A cycle cannot run rightwards throughout.
        (first, left), (last, right) = (last, right), (first, left)
    weight = 1 if link.style == styles.REASON_FACT else 8  # A reason should bend around its edge.
    for end, node, port in (first, left, "w"), (last, right, "e"):
        tip = end == "tail" and link.style.shape == "arrow"
        edge = {"key": (end, number), "weight": weight}
        if port == "w" and left != right:
            graph.add_edge(node, label, headport=port, dir="back" if tip else "none", **edge)
        else:
            graph.add_edge(label, node, tailport=port, dir="forward" if tip else "none", **edge)
