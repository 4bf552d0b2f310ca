"""Drawing a query, or a batch of them."""

from collections import Counter
from collections.abc import Hashable
from typing import TYPE_CHECKING, Any

import networkx as nx
from torch_geometric.data import Batch, Data

from qgraph.errors import QueryError, at_least
from qgraph.query.batch import Queries
from qgraph.query.formula import Query
from qgraph.query.network import to_networkx
from qgraph.viz import styles
from qgraph.viz.canvas import Canvas
from qgraph.viz.diagram import Cluster, Diagram, Link, Node, legend, shared_groups, towards
from qgraph.viz.formulas import formula_diagram
from qgraph.viz.text import SMALL, wrap

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_NODES = {"anchor": styles.ANCHOR, "variable": styles.VARIABLE, "answer": styles.ANSWER}
_EDGES = {"atom": styles.ATOM, "known": styles.KNOWN, "different": styles.DIFFERENT}
_ROW_WIDTH, _PANEL_GAP, _HEADING = 900, 30, 18


def draw_query(query: Queries, model_or_graph: Any = None, ax: Axes | None = None) -> Figure:
    """Draw one query as a graph, with its answer on the right.

    Args:
        query: Text, SPARQL, a formula, a ``Data`` or a batch of one.
        model_or_graph: What gives the names. A ``Data`` needs none, and then shows ids.
        ax: The axes to draw on. By default, those of a new figure.

    Returns:
        The figure that holds the drawing.

    Raises:
        QueryError: If there is not exactly one query, or it cannot be read with these names.

    Example:
        >>> from qgraph import KnowledgeGraph
        >>> kg = KnowledgeGraph.load([("Spain", "borders", "France")])
        >>> figure = draw_query("?x : borders(Spain, ?x)", kg)
        >>> [text.get_text() for text in figure.axes[0].texts]
        ['?x', 'Spain', 'borders', 'entity', 'answer']
    """
    query = only(query)
    diagram = formula_diagram(query, model_or_graph) or _diagram(to_networkx(query, model_or_graph))
    canvas = Canvas(ax)
    diagram.draw(canvas)
    return canvas.finish(diagram.size, legend([diagram]))


def draw_batch(
    batch: Queries,
    model_or_graph: Any = None,
    ax: Axes | None = None,
    *,
    limit: int = 16,
    numbers: bool = False,
) -> Figure:
    """Draw the first ``limit`` queries of a batch as their disjoint union.

    Args:
        batch: A ``QueryBatch``, or a list of anything that ``draw_query`` takes.
        model_or_graph: What gives the names. Without it, a batch shows ids.
        ax: The axes to draw on. By default, those of a new figure.
        limit: The most queries to draw. A caption counts them if there are more.
        numbers: Show each node's number in the batch, as ``edge_index`` has it.

    Returns:
        The figure that holds the drawing.

    Raises:
        QueryError: If there is no query, or one cannot be read with these names.

    Example:
        >>> from qgraph import KnowledgeGraph
        >>> kg = KnowledgeGraph.load([("Spain", "borders", "France")])
        >>> figure = draw_batch(["?x : borders(Spain, ?x)"] * 3, kg, limit=2)
        >>> figure.axes[0].texts[-1].get_text()
        'The first 2 of 3 queries.'
    """
    at_least(1, limit=limit)
    queries, total = _first(batch, limit)
    if not total:
        raise QueryError("there is no query to draw")
    union = to_networkx(queries, model_or_graph)
    diagrams = [
        _diagram(union.subgraph(n for n, q in union.nodes(data="query") if q == position), numbers)
        for position in range(len(queries))
    ]
    canvas = Canvas(ax)
    x = y = width = height = 0.0
    for position, diagram in enumerate(diagrams):
        if x and x + diagram.size[0] > _ROW_WIDTH:
            x, y = 0, height + _PANEL_GAP
        canvas.origin = x, y + _HEADING
        canvas.text((0, 5 - _HEADING), f"query {position}", styles.GREY, SMALL, "left")
        diagram.draw(canvas)
        width, height = max(width, x + diagram.size[0]), max(height, y + _HEADING + diagram.size[1])
        x += diagram.size[0] + _PANEL_GAP
    caption = f"The first {limit:,} of {total:,} queries." if total > limit else ""
    return canvas.finish((width, height), legend(diagrams), caption)


def only(query: Queries) -> Data | str | Query:
    """The query itself, also when it comes as a batch of one."""
    queries, total = _first(query, 1)
    if total != 1:
        raise QueryError(f"this draws one query, not {total:,}: draw_batch takes several")
    return queries[0]


def _first(queries: Queries, limit: int) -> tuple[list[Any], int]:
    """Some queries and the number of all, without taking a large batch apart."""
    if isinstance(queries, Batch):
        return [queries[i] for i in range(min(limit, queries.num_graphs))], queries.num_graphs
    if isinstance(queries, Data | str | Query):
        return [queries], 1
    found: list[Any] = []
    total = 0
    for item in queries:
        some, count = _first(item, limit)
        found, total = (found + some)[:limit], total + count
    return found, total


def _diagram(graph: nx.MultiDiGraph, numbers: bool = False) -> Diagram:
    edges = sorted(graph.edges(keys=True, data=True), key=lambda edge: edge[2])
    atoms = Counter(op for *_, edge in edges for op, _ in edge["operators"])
    scopes = {scope for _, scope in graph.nodes(data="scope")}
    links = []
    for head, tail, _, edge in edges:
        operators, words = list(edge["operators"][1:]), ["known"] * (edge["kind"] == "known")
        op, word = edge["operators"][-1]
        # A box is for a negation with something to hold: several atoms, or a variable of its own.
        if negated := word == "not" and atoms[op] == 1 and op not in scopes:
            words.insert(0, operators.pop()[1])
        groups = tuple(Cluster(op, word, styles.OPERATORS[word]) for op, word in operators)
        label = " ".join([*words, wrap(edge["label"])])
        links.append(Link(head, tail, label, _EDGES[edge["kind"]], groups, negated))

    nodes: dict[Hashable, Node] = {}
    for key, node in sorted(graph.nodes(data=True)):
        scope = node["scope"] if node["kind"] == "variable" else None
        groups = () if node["kind"] == "answer" else shared_groups(key, links, scope)
        label = f"{key}: " * numbers + wrap(node["label"])
        nodes[key] = Node(label, _NODES[node["kind"]], groups)
    return Diagram(nodes, towards(min(graph), links))
