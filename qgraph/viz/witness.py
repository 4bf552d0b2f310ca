"""Drawing why an entity is an answer."""

from collections.abc import Hashable
from itertools import count
from typing import TYPE_CHECKING, Any

from qgraph.asking.answers import Answer, Reason, Witness, format_score
from qgraph.errors import QueryError, at_least
from qgraph.viz import styles
from qgraph.viz.canvas import Canvas
from qgraph.viz.diagram import Cluster, Diagram, Link, Node, legend, shared_groups, towards
from qgraph.viz.reasons import RuleBoxes, ends, remarks
from qgraph.viz.text import NAME_LENGTH, wrap

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


def draw_witness(
    answer: Answer, ax: Axes | None = None, *, which: int = 0, reasons: int = 1
) -> Figure:
    """Draw a witness of an answer, with the reasons for its predicted edges.

    Args:
        answer: One answer that ``ask`` gave with ``explain``.
        ax: The axes to draw on. By default, those of a new figure.
        which: The witness's place in ``answer.witnesses``. By default, the best.
        reasons: The most reasons to draw for each predicted edge that counts for the answer.

    Returns:
        The figure that holds the drawing.

    Raises:
        QueryError: If ``answer`` is not one answer, or has no such witness.

    Example:
        >>> from qgraph import Model
        >>> answers = Model.embedded().ask("?x : borders(Portugal, ?x)", explain=True)
        >>> figure = draw_witness(answers[0])
        >>> "Spain" in [text.get_text() for text in figure.axes[0].texts]
        True
    """
    if not isinstance(answer, Answer):
        raise QueryError("draw_witness takes one answer, such as answers[0]")
    if not answer.witnesses:
        raise QueryError("this answer has no witness: ask with explain=True")
    if not 0 <= which < len(answer.witnesses):
        raise QueryError(f"which must lie in 0..{len(answer.witnesses) - 1}, not {which}")
    at_least(0, reasons=reasons)
    witness = answer.witnesses[which]
    diagram = _diagram(answer, witness, reasons)
    canvas = Canvas(ax)
    diagram.draw(canvas)
    caption = f"This witness scores {format_score(witness.score)}."
    return canvas.finish(diagram.size, legend([diagram]), caption)


def _diagram(answer: Answer, witness: Witness, reasons: int) -> Diagram:
    links: list[Link] = []
    link_reasons: list[tuple[Reason, ...]] = []
    notes: list[Node] = []  # A part that has no edge to show becomes a note.
    numbers = count(1)

    def visit(part: dict[str, Any], groups: tuple[Cluster, ...], above: str) -> None:
        op = part["op"]
        if op == "edge":
            edge = witness.edges[part["edge"]]
            style = styles.RECORDED if edge.known else styles.PREDICTED
            link_reasons.append(() if edge.negated else edge.reasons[:reasons])
            note = "\n".join([format_score(edge.score), *remarks(edge, link_reasons[-1])])
            links.append(Link(*ends(edge), wrap(edge.relation), style, groups, edge.negated, note))
        elif not part.get("parts") and "text" in part:
            notes.append(Node(wrap(part["text"], 2 * NAME_LENGTH), styles.NOTE, groups))
        else:
            if op not in ("and", "path") or above == "or":
                title = f"{op}  {format_score(part['score'])}"
                if op == "count":
                    test = part["text"].rpartition(") ")[2]
                    title = f"{title.replace(op, f'count {test}')}, {part['recorded']:,} recorded"
                style = styles.OPERATORS.get(op, styles.OPERATORS["and"])
                groups = (*groups, Cluster(next(numbers), title, style))
            if op == "not" and not part["parts"]:
                text = wrap(part["looked_for"], 2 * NAME_LENGTH)
                notes.append(Node(f"{text}\nnone found", styles.NOTE, groups))
            for child in part["parts"]:
                visit(child, groups, op)

    visit(witness.structure, (), "")
    nodes: dict[Hashable, Node] = {}
    every = [end for edge in witness.edges for end in ends(edge)]
    found = [end for end in zip(answer.entities, answer.ids, strict=True) if end[1] is not None]
    found.reverse()
    found.sort(key=lambda end: end not in every)  # A relation or a count is the end of no edge.
    for key in dict.fromkeys([*found, *every[:: 1 if found else -1]]):
        variables = [variable for variable, name in witness.binding_ids.items() if name == key[1]]
        label = f"{wrap(', '.join(variables))} = " * bool(variables) + wrap(key[0])
        style, scope = (styles.VARIABLE, 0) if variables else (styles.ANCHOR, None)
        if key in found:
            nodes[key] = Node(label, styles.ANSWER)
        else:
            nodes[key] = Node(label, style, shared_groups(key, links, scope))
    if not nodes and not notes:
        notes.append(Node("true", styles.NOTE))
    links, paths = towards(next(iter(nodes), None) or 0, links), RuleBoxes()
    for link, its_reasons in zip(links, link_reasons, strict=True):
        for reason in its_reasons:
            if reason.facts and reason.kind not in ("embedding", "exclusion"):
                paths.add(reason, link, next(numbers))
    return Diagram(nodes | dict(enumerate(notes)) | paths.nodes, links + paths.links, paths.ties)
