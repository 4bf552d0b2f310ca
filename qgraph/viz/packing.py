"""Placing slots in columns, within nested boxes, so that no two can overlap.

Each rule says that one slot lies some distance below another. The rules have no cycle, so one
pass downwards meets them all, as does one pass upwards, and so does the mean of the two.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple

import networkx as nx

from qgraph.viz.canvas import Point, Rectangle
from qgraph.viz.styles import Style
from qgraph.viz.text import SMALL, measure

PADDING, TITLE = 7, 15
_ROW_GAP, _COLUMN_GAP, _ROUNDS = 10, 26, 100


class Group(NamedTuple):
    """A box. ``number`` tells it from others with the same title."""

    number: int
    title: str
    style: Style


@dataclass(eq=False)
class Slot:
    """Room across ``columns``, above and below ``y``. ``width`` is needed in the first column.

    ``groups`` are the boxes around it, outermost first.
    """

    columns: range
    groups: tuple[Group, ...] = ()
    width: float = 0
    above: float = 0
    below: float = 0
    y: float = 0


class _Block(NamedTuple):
    """A slot, or a box between two slots that stand for its borders."""

    top: Slot
    bottom: Slot
    padding: float = 0


def _lone(joints: nx.DiGraph) -> list[tuple[Slot, Slot]]:
    """The joints at which nothing forks or meets."""
    return [(a, b) for a, b in joints.edges if joints.out_degree(a) == joints.in_degree(b) == 1]


class Packing:
    """Sets the ``y`` of ``slots``, which come in the order wanted from top to bottom.

    Slots that ``joints`` connect end up as level as the rules allow: first all of them, and then
    those on a plain run, where a bend would look like a mistake.
    """

    def __init__(self, slots: Sequence[Slot], joints: nx.DiGraph) -> None:
        self._rules = nx.DiGraph()
        self._rules.add_nodes_from(slots)
        self._boxes: dict[Group, _Block] = {}
        self._stack(slots, 0)
        for slot in slots:
            slot.y = 0
        self._settle(joints)
        self._settle(joints.edge_subgraph(_lone(joints)))
        self._left, self._right, self._margins = self._columns(slots)
        width = max(right + self._margins[c, "right"] for c, right in self._right.items())
        self.size: Point = width, max(slot.y + slot.below for slot in self._rules)

    def _stack(self, slots: Sequence[Slot], depth: int) -> list[_Block]:
        """Add the rules among ``slots``, which share their first ``depth`` groups."""
        members: dict[Group | Slot, list[Slot]] = defaultdict(list)
        for slot in slots:
            members[slot.groups[depth] if len(slot.groups) > depth else slot].append(slot)
        blocks = [
            _Block(key, key) if isinstance(key, Slot) else self._box(key, inside, depth)
            for key, inside in members.items()
        ]
        lowest: dict[int, Slot] = {}
        for block in blocks:
            for column in block.top.columns:
                if column in lowest:
                    self._separate(lowest[column], block.top, _ROW_GAP)
                lowest[column] = block.bottom
        return blocks

    def _box(self, group: Group, slots: Sequence[Slot], depth: int) -> _Block:
        columns = range(min(s.columns.start for s in slots), max(s.columns.stop for s in slots))
        top, bottom = Slot(columns, width=measure(group.title, SMALL)[0]), Slot(columns)
        inner = self._stack(slots, depth + 1)
        for block in inner:
            self._separate(top, block.top, TITLE + 2)
            self._separate(block.bottom, bottom, PADDING)
        self._boxes[group] = _Block(top, bottom, PADDING + max(b.padding for b in inner))
        return self._boxes[group]

    def _separate(self, upper: Slot, lower: Slot, gap: float) -> None:
        self._rules.add_edge(upper, lower, gap=upper.below + gap + lower.above)

    def _settle(self, joints: nx.DiGraph) -> None:
        order = list(nx.topological_sort(self._rules))
        rules = [(a, b, gap) for a in order for _, b, gap in self._rules.edges(a, "gap")]
        linked = joints.to_undirected(as_view=True)
        neighbours = [(slot, list(others)) for slot, others in linked.adjacency() if others]
        for _ in range(_ROUNDS):
            wanted = [(slot, fmean([other.y for other in others])) for slot, others in neighbours]
            for slot, y in wanted:
                slot.y = (slot.y + y) / 2
            self._tighten()
            down, up = ({slot: slot.y for slot in order} for _ in range(2))
            for upper, lower, gap in rules:
                down[lower] = max(down[lower], down[upper] + gap)
            for upper, lower, gap in reversed(rules):
                up[upper] = min(up[upper], up[lower] - gap)
            for slot in order:
                slot.y = (down[slot] + up[slot]) / 2
        self._tighten()
        top = min(slot.y - slot.above for slot in order)
        for slot in order:
            slot.y -= top

    def _tighten(self) -> None:
        """Move each box's borders up to what it holds, inner boxes first."""
        for top, bottom, _ in self._boxes.values():
            top.y = min(slot.y - rule["gap"] for slot, rule in self._rules.succ[top].items())
            bottom.y = max(slot.y + rule["gap"] for slot, rule in self._rules.pred[bottom].items())

    def _columns(
        self, slots: Sequence[Slot]
    ) -> tuple[dict[int, float], dict[int, float], Mapping[tuple[int, str], float]]:
        """Each column's left and right, and the margins that the boxes' sides take beyond those."""
        widths: dict[int, float] = defaultdict(float)
        margins: dict[tuple[int, str], float] = defaultdict(float)
        for slot in self._rules:
            widths[slot.columns[0]] = max(widths[slot.columns[0]], slot.width)
        for box in self._boxes.values():
            for side in (box.top.columns[0], "left"), (box.top.columns[-1], "right"):
                margins[side] = max(margins[side], box.padding)
        left, right, x = {}, {}, 0.0
        for column in sorted({column for slot in slots for column in slot.columns}):
            left[column] = x + margins[column, "left"]
            right[column] = left[column] + widths[column]
            x = right[column] + margins[column, "right"] + _COLUMN_GAP
        return left, right, margins

    def span(self, columns: range) -> tuple[float, float]:
        """The left and right of some columns. Lines that are level there touch no other slot."""
        return self._left[columns[0]], self._right[columns[-1]]

    def boxes(self) -> dict[Group, Rectangle]:
        """Outer boxes come before those that they hold."""
        areas = {}
        for group, (top, bottom, padding) in reversed(self._boxes.items()):
            left, right = self.span(top.columns)
            areas[group] = Rectangle(left - padding, top.y, right + padding, bottom.y)
        return areas
