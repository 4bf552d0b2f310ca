"""The diagram of a query that is no graph over entities: tuples, kinds, counts and the like."""

from collections.abc import Hashable
from itertools import count
from typing import Any

import torch

from qgraph.errors import QueryError
from qgraph.kg.graph import KnowledgeGraph
from qgraph.kg.terms import Terms
from qgraph.query.formula import (
    And,
    Atom,
    Closure,
    Compare,
    Count,
    Different,
    Formula,
    Not,
    OneOf,
    Or,
    Query,
    Term,
    Var,
    declared,
    parts,
    terms,
)
from qgraph.query.resolve import Resolved, resolve
from qgraph.query.shape import extended_form, parse
from qgraph.viz import styles
from qgraph.viz.diagram import Cluster, Diagram, Link, Node, shared_groups, towards
from qgraph.viz.text import NAME_LENGTH, wrap

_SIGNS = {"is": "=", "<=": "≤", ">=": "≥", "!=": "≠"}


def formula_diagram(query: Any, source: Any) -> Diagram | None:
    """None for a query that a batch can hold. ``source`` is a model, a graph or a vocabulary."""
    if not isinstance(query, str | Query):
        return None
    query = parse(query) if isinstance(query, str) else query
    graph = getattr(source, "graph", source)
    if not extended_form(query) and not getattr(graph, "values", None):
        return None
    if graph is None:
        raise QueryError(
            f"a query with {extended_form(query)} needs a model or a graph to be drawn"
        )
    if not isinstance(graph, KnowledgeGraph):
        graph = KnowledgeGraph(graph, torch.empty(0, 3, dtype=torch.long))
    resolved = resolve(query, getattr(source, "terms", None) or Terms(graph, graph.index("valid")))
    return _Diagrammer(resolved).diagram() if resolved.form else None


class _Diagrammer:
    def __init__(self, resolved: Resolved) -> None:
        self.resolved, self.numbers = resolved, count(1)
        self.links: list[Link] = []
        self.nodes: dict[Hashable, Node] = {}
        self.homes: dict[Var, tuple[Cluster, ...]] = {}  # the boxes in which a variable is declared

    def diagram(self) -> Diagram:
        query = self.resolved.query
        self.visit(query.body, (), False)
        nodes: dict[Hashable, Node] = {
            v: Node(f"?{v.name}", styles.ANSWER) for v in query.head[::-1]
        }
        for key, node in reversed(self.nodes.items()):
            if isinstance(key, Var):
                home = self.homes.get(key, ())
                around = shared_groups(key, self.links, None)[len(home) :]
                inside = all(
                    group.style in (styles.OPERATORS["or"], styles.OPERATORS["and"])
                    for group in around
                )
                node = node._replace(groups=home + around * inside)
            nodes.setdefault(key, node)
        nodes = nodes or {"empty": Node("true", styles.NOTE)}
        return Diagram(nodes, towards(next(iter(nodes)), self.links))

    def node(
        self, term: Term, groups: tuple[Cluster, ...], style: styles.Style = styles.ANCHOR
    ) -> Hashable:
        """A variable's own node, or a new one for each mention of a constant."""
        if isinstance(term, Var):
            self.nodes[term] = Node(wrap(f"?{term.name.replace('#', '_')}"), styles.VARIABLE)
            return term
        self.nodes[key := ("term", next(self.numbers))] = Node(
            wrap(self.resolved.label(term)), style, groups
        )
        return key

    def visit(self, part: Formula, groups: tuple[Cluster, ...], branch: bool) -> None:
        negated = isinstance(part, Not) and isinstance(part.part, Atom | Closure | Compare | OneOf)
        if isinstance(part, Not) and negated:
            part = part.part
        elif isinstance(part, Not | Or | Count) or (isinstance(part, And) and branch):
            word = title = type(part).__name__.lower()
            if isinstance(part, Count):
                number = f"?{n.name}" if isinstance(n := part.number, Var) else f"{n:g}"
                counted = ", ".join(f"?{v.name}" for v in part.variables if "#" not in v.name)
                title = f"count of {counted or 'solutions'} {_SIGNS.get(part.op, part.op)} {number}"
            groups = (*groups, Cluster(next(self.numbers), title, styles.OPERATORS[word]))
        if parts(part) and not isinstance(part, Closure):
            self.homes |= dict.fromkeys(declared(part), groups)
            for inner in parts(part):
                self.visit(inner, groups, isinstance(part, Or))
        else:
            self.leaf(part, groups, negated)

    def leaf(self, part: Formula, groups: tuple[Cluster, ...], negated: bool) -> None:
        text, style = self.resolved.spell(part), styles.ATOM
        if isinstance(part, OneOf) and not part.kind:
            if part.terms and not all("#" in v.name for v in part.terms if isinstance(v, Var)):
                note = wrap("not " * negated + text, 2 * NAME_LENGTH)
                self.nodes["note", next(self.numbers)] = Node(note, styles.NOTE, groups)
            return
        head = self.node(terms(part)[0], groups)
        if isinstance(part, OneOf):
            tail, label = self.node(part.kind, groups, styles.KIND), "is a"
        else:
            tail = self.node(terms(part)[-1], groups)
            if isinstance(part, Different):
                label, style = "≠", styles.DIFFERENT
            elif isinstance(part, Compare):
                label, style = _SIGNS.get(part.op, part.op), styles.COMPARISON
            else:
                step = part.part if isinstance(part, Closure) else part
                label = text.rpartition("(")[0]
                if isinstance(step, Atom) and (
                    step is part or (step.head, step.tail) == declared(part)
                ):
                    name = step.relation
                    label = (
                        f"?{name.name}"
                        if isinstance(name, Var)
                        else self.resolved.relation_label(name)
                    )
                    label = (
                        "known " * step.known
                        + label
                        + ("*+"[part.least] if isinstance(part, Closure) else "")
                    )
                    style = styles.KNOWN if step.known else style
        self.links.append(Link(head, tail, "not " * negated + wrap(label), style, groups, negated))
