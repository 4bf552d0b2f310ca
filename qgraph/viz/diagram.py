"""A labelled graph, laid out from left to right towards its answer.

Nodes take the even columns. An edge runs level through the columns between its ends, with its
label in the first, so labels take part in the packing like nodes.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from itertools import combinations, takewhile
from random import Random
from statistics import fmean
from typing import NamedTuple

import networkx as nx

from qgraph.viz import styles
from qgraph.viz.canvas import Canvas, Point, Rectangle
from qgraph.viz.packing import PADDING, TITLE, Group, Packing, Slot
from qgraph.viz.styles import Style
from qgraph.viz.text import SMALL, measure

_PORT, _LOOP, _LIFT = 8, 9, 3  # between arrows at a node, across a self-loop, beneath a label
_EFFORT = 400  # orders tried, times the joints in the diagram


class Node(NamedTuple):
    label: str
    style: Style
    groups: tuple[Group, ...] = ()


class Link(NamedTuple):
    head: Hashable
    tail: Hashable
    label: str
    style: Style
    groups: tuple[Group, ...] = ()
    negated: bool = False


def shared_groups(node: Hashable, links: Iterable[Link], scope: int | None) -> tuple[Group, ...]:
    """The boxes that hold all the links of a node.

    A variable stays out of the negations beneath its ``scope``, the number of its operator.
    """

    def holds(level: tuple[Group, ...]) -> bool:
        beneath = scope is not None and level[0].number > scope
        return len(set(level)) == 1 and not (beneath and level[0].style == styles.OPERATORS["not"])

    levels = zip(*(link.groups for link in links if node in (link.head, link.tail)), strict=False)
    return tuple(level[0] for level in takewhile(holds, levels))


def legend(diagrams: Iterable[Diagram]) -> list[Style]:
    """The styles that appear."""
    used = set().union(*(diagram.styles for diagram in diagrams))
    return [style for style in styles.LEGEND_ORDER if style in used]


def _columns(graph: nx.DiGraph) -> dict[Hashable, int]:
    """Grow leftwards from the first node, taking first the nodes whose arrows all point right."""
    around = graph.to_undirected(as_view=True)
    leaves = {node for node in graph if len(around[node]) == 1}  # these never force a detour
    columns: dict[Hashable, int] = {}
    while waiting := [node for node in graph if node not in columns]:
        near = [node for node in waiting if any(other in columns for other in around[node])]
        ready = [n for n in near if set(graph[n]) - leaves <= {n, *columns}]
        node = (ready or near or waiting[-1 if columns else 0 :])[0]
        columns[node] = min((columns[n] for n in around[node] if n in columns), default=2) - 2
    return columns | dict.fromkeys(nx.isolates(graph), min(columns.values()))


def _untangle(nodes: list[Slot], joints: list[tuple[Slot, Slot]]) -> Packing:
    """Pack in depth-first order along ``joints``, which point left.

    The order in which the atoms are written serves, unless another has fewer crossings.
    """

    def pack(order: list[tuple[Slot, Slot]]) -> tuple[Packing, int]:
        graph = nx.DiGraph()
        graph.add_nodes_from(nodes)
        graph.add_edges_from(order)
        packing = Packing(list(nx.dfs_preorder_nodes(graph)), graph)
        return packing, sum(
            a.columns[0] == c.columns[0] and (a.y - c.y) * (b.y - d.y) < 0
            for (a, b), (c, d) in combinations(joints, 2)
        )

    random, best = Random(0), joints
    packing, fewest = pack(best)
    for _ in range(_EFFORT // (len(joints) + 1)):
        if not fewest:
            return packing
        order = random.sample(joints, len(joints))
        packing, crossings = pack(order)
        if crossings < fewest:
            best, fewest = order, crossings
    return pack(best)[0]


class Diagram:
    """The first of ``nodes`` is the answer. ``size`` is in points."""

    def __init__(self, nodes: dict[Hashable, Node], links: Sequence[Link]) -> None:
        self.nodes = nodes
        graph = nx.DiGraph()
        graph.add_nodes_from(nodes)
        graph.add_edges_from((link.head, link.tail) for link in links)
        columns = _columns(graph)
        self._links = {self._track(link, columns): link for link in links}
        self._sides: dict[tuple[Hashable, bool], list[Slot]] = defaultdict(list)
        for track, link in self._links.items():
            for end in link.head, link.tail:
                self._sides[end, track.columns[0] < columns[end]].append(track)
        self._slots = {key: self._place(key, column) for key, column in columns.items()}

        leftwards = []
        for (key, on_left), tracks in self._sides.items():
            slot = self._slots[key]
            leftwards += [(slot, track) if on_left else (track, slot) for track in tracks]
            if not on_left and len(tracks) == 1:  # with equal room, a node and its edge lie level
                slot.above = tracks[0].above = max(slot.above, tracks[0].above)
                tracks[0].below = max(slot.below, tracks[0].below)
        self._packing = _untangle(list(self._slots.values()), leftwards)
        self.size = self._packing.size

    @staticmethod
    def _track(link: Link, columns: dict[Hashable, int]) -> Slot:
        first, last = sorted((columns[link.head], columns[link.tail]))
        width, height = measure(link.label, SMALL)
        if first == last:
            return Slot(range(last - 1, last), link.groups, width + _LOOP, height + _LIFT, _LOOP)
        return Slot(range(first + 1, last), link.groups, width, height + _LIFT)

    def _place(self, key: Hashable, column: int) -> Slot:
        node = self.nodes[key]
        width, height = measure(node.label)
        ports = max(len(self._sides[key, side]) for side in (False, True))
        half = max(height + 10, _PORT * ports + 10) / 2
        return Slot(range(column, column + 1), node.groups, max(width + 14, 32), half, half)

    @property
    def styles(self) -> set[Style]:
        links = self._links.values()
        parts: list[Node | Link | Group] = [*self.nodes.values(), *links, *self._packing.boxes()]
        return {part.style for part in parts} | {styles.NEGATED for link in links if link.negated}

    def _area(self, key: Hashable) -> Rectangle:
        slot = self._slots[key]
        x, half = fmean(self._packing.span(slot.columns)), slot.width / 2
        return Rectangle(x - half, slot.y - slot.below, x + half, slot.y + slot.below)

    def _port(self, key: Hashable, track: Slot, skip: int = 0) -> list[Point]:
        """From a node's side to the end of its column. ``skip`` takes a self-loop's second port."""
        slot, area = self._slots[key], self._area(key)
        on_left = track.columns[0] < slot.columns[0]
        tracks = sorted(self._sides[key, on_left], key=lambda other: other.y)
        y = slot.y + _PORT * (tracks.index(track) + skip - (len(tracks) - 1) / 2)
        left, right = self._packing.span(slot.columns)
        if on_left:
            return [(area.left, y), (min(left, area.left - _PORT), y)]
        return [(area.right, y), (max(right, area.right + _PORT), y)]

    def _route(self, track: Slot, link: Link) -> list[Point]:
        left, right = self._packing.span(track.columns)
        y, loop = track.y, link.head == link.tail
        if loop:
            left += _LOOP
            middle = [(right, y), (left, y), (left, y + _LOOP), (right, y + _LOOP)]
        elif self._slots[link.head].columns[0] < track.columns[0]:
            middle = [(left, y), (right, y)]
        else:
            middle = [(right, y), (left, y)]
        return [*self._port(link.head, track), *middle, *self._port(link.tail, track, loop)[::-1]]

    def draw(self, canvas: Canvas) -> None:
        for group, area in self._packing.boxes().items():
            canvas.rectangle(area, group.style)
            corner = area.left + PADDING, area.top + TITLE / 2 + 1
            canvas.text(corner, group.title, group.style.colour, SMALL, "left")
        for key, node in self.nodes.items():
            area = self._area(key)
            canvas.rectangle(area, node.style)
            centre = (area.left + area.right) / 2, self._slots[key].y
            canvas.text(centre, node.label, node.style.ink)
        for track, link in self._links.items():
            style = link.style._replace(colour=styles.RED) if link.negated else link.style
            canvas.line(self._route(track, link), style)
            x = fmean(self._packing.span(track.columns[:1]))
            ink = styles.RED if link.negated else styles.INK
            y = track.y - _LIFT - measure(link.label, SMALL)[1] / 2
            canvas.text((x, y), link.label, ink, SMALL)
