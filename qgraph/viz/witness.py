"""Drawing why an entity is an answer."""

from __future__ import annotations

from collections.abc import Hashable
from itertools import count
from typing import TYPE_CHECKING, Any

from qgraph.asking.answers import Answer, Witness, format_score
from qgraph.errors import QueryError
from qgraph.viz import styles
from qgraph.viz.canvas import Canvas
from qgraph.viz.diagram import Diagram, Link, Node, legend, shared_groups
from qgraph.viz.packing import Group
from qgraph.viz.text import NAME_LENGTH, wrap

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


def draw_witness(answer: Answer, ax: Axes | None = None, *, which: int = 0) -> Figure:
    """Draw a witness of an answer that ``ask`` gave with ``explain``: by default its best."""
    if not isinstance(answer, Answer):
        raise QueryError("draw_witness takes one answer, such as answers[0]")
    if not answer.witnesses:
        raise QueryError("this answer has no witness: ask with explain=True")
    if not 0 <= which < len(answer.witnesses):
        raise QueryError(f"which must lie in 0..{len(answer.witnesses) - 1}, not {which}")
    witness = answer.witnesses[which]
    diagram = _diagram(answer, witness)
    canvas = Canvas(ax)
    diagram.draw(canvas)
    caption = f"This witness scores {format_score(witness.score)}."
    return canvas.finish(diagram.size, legend([diagram]), caption)


def _diagram(answer: Answer, witness: Witness) -> Diagram:
    links: list[Link] = []
    notes: list[Node] = []  # for the parts that have no edge to show
    numbers = count(1)

    def visit(part: dict[str, Any], groups: tuple[Group, ...], above: str) -> None:
        op = part["op"]
        if op == "edge":
            edge = witness.edges[part["edge"]]
            style = styles.RECORDED if edge.known else styles.PREDICTED
            label = f"{wrap(edge.relation)}\n{format_score(edge.score)}"
            ends = (edge.head, edge.head_id), (edge.tail, edge.tail_id)
            links.append(Link(*ends, label, style, groups, edge.negated))
        elif op == "different":
            notes.append(Node(wrap(part["text"], 2 * NAME_LENGTH), styles.NOTE, groups))
        elif op in styles.OPERATORS:
            if op != "and" or above == "or":
                title = f"{op}  {format_score(part['score'])}"
                groups = (*groups, Group(next(numbers), title, styles.OPERATORS[op]))
            if op == "not" and not part["parts"]:
                text = wrap(part["looked_for"], 2 * NAME_LENGTH)
                notes.append(Node(f"{text}\nnone found", styles.NOTE, groups))
            for child in part["parts"]:
                visit(child, groups, op)

    visit(witness.structure, (), "")
    nodes: dict[Hashable, Node] = {}
    found = answer.entity, answer.id  # a node's key has the id too, since labels may repeat
    ends = [end for e in witness.edges for end in ((e.head, e.head_id), (e.tail, e.tail_id))]
    for key in dict.fromkeys([found, *ends]):
        variables = [variable for variable, name in witness.binding_ids.items() if name == key[1]]
        label = f"{wrap(', '.join(variables))} = " * bool(variables) + wrap(key[0])
        style, scope = (styles.VARIABLE, 0) if variables else (styles.ANCHOR, None)
        if key == found:
            nodes[key] = Node(label, styles.ANSWER)
        else:
            nodes[key] = Node(label, style, shared_groups(key, links, scope))
    return Diagram(nodes | dict(enumerate(notes)), links)
