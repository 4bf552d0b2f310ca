"""Positions from Graphviz's ``dot``, in points with y growing downwards.

``dot`` is given numbers and sizes alone, so no name can be read as its markup.
"""

from collections.abc import Hashable
from typing import Any, NamedTuple

import networkx as nx

from qgraph.errors import require
from qgraph.viz.canvas import POINTS_PER_INCH, Point, Rectangle

_GRAPH = {"rankdir": "LR", "newrank": True, "nodesep": 0.12, "ranksep": 0.3, "labeljust": "l"}
_NODE = {"shape": "box", "fixedsize": True, "label": ""}
_ROOM = '<<TABLE BORDER="0" WIDTH="{:.0f}" HEIGHT="{:.0f}"><TR><TD></TD></TR></TABLE>>'


class Placement(NamedTuple):
    """By an edge's key, ``curves`` has its Bézier control points and ``tips`` its arrow's tip."""

    size: Point
    nodes: dict[Hashable, Rectangle]
    boxes: dict[Any, Rectangle]
    curves: dict[Hashable, list[Point]]
    tips: dict[Hashable, Point]


def lay_out(graph: nx.MultiDiGraph, titles: dict[Any, Point]) -> Placement:
    """Place a graph so that its edges run from left to right.

    Args:
        graph: Nodes have a ``size`` and the ``boxes`` around them, outermost first. Edges have
            attributes of ``dot`` and keys that differ across the graph.
        titles: The size of each box's title, for which its top left corner stays free.
    """
    require("pygraphviz", "viz")
    names = {node: str(number) for number, node in enumerate(graph)}
    plain = nx.MultiDiGraph(graph=_GRAPH, node=_NODE, edge={"arrowsize": 0.7})
    boxed = [node for node, boxes in graph.nodes(data="boxes") if boxes]
    # Nodes in boxes come in reverse, since dot fills a box upwards.
    for node in [*(n for n in graph if n not in boxed), *boxed[::-1]]:
        width, height = graph.nodes[node]["size"]
        plain.add_node(names[node], width=width / POINTS_PER_INCH, height=height / POINTS_PER_INCH)
    edges = list(graph.edges(keys=True, data=True))
    plain.add_edges_from((names[u], names[v], i, data) for i, (u, v, _, data) in enumerate(edges))
    drawing = nx.nx_agraph.to_agraph(plain)
    clusters: dict[Hashable, Any] = {}
    for node, boxes in graph.nodes(data="boxes"):
        parent = drawing
        for box in boxes:
            if box not in clusters:
                room = _ROOM.format(*titles[box])
                clusters[box] = parent.add_subgraph(name=f"cluster{len(clusters)}", label=room)
            parent = clusters[box]
        parent.add_node(names[node])
    drawing.layout("dot")

    _, _, width, height = map(float, drawing.graph_attr["bb"].split(","))

    def points(text: str) -> list[Point]:
        numbers = [float(word) for word in text.replace(",", " ").split() if word not in ("s", "e")]
        return [(x, height - y) for x, y in zip(numbers[::2], numbers[1::2], strict=True)]

    layout = Placement((width, height), {}, {}, {}, {})
    for node, (w, h) in graph.nodes(data="size"):
        ((x, y),) = points(drawing.get_node(names[node]).attr["pos"])
        layout.nodes[node] = Rectangle(x - w / 2, y - h / 2, x + w / 2, y + h / 2)
    for box, cluster in clusters.items():
        (left, bottom), (right, top) = points(cluster.graph_attr["bb"])
        layout.boxes[box] = Rectangle(left, top, right, bottom)
    for number, (u, v, key, _) in enumerate(edges):
        route = drawing.get_edge(names[u], names[v], str(number)).attr["pos"] or ""
        layout.curves[key] = points(route)
        if route.startswith(("s", "e")):
            layout.tips[key] = layout.curves[key].pop(0)
    return layout
