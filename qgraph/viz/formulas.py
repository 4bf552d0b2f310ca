"""The diagram of a query that is no graph over entities: tuples, kinds, counts and the like."""

from collections.abc import Hashable
from itertools import count
from typing import Any

import torch

from qgraph.errors import QueryError
from qgraph.kg.graph import KnowledgeGraph
from qgraph.kg.terms import Terms
from qgraph.query import formula as fol
from qgraph.query.formula import Formula, Query, Term, Var
from qgraph.query.resolve import Resolved, resolve
from qgraph.query.shape import extended_form, parse
from qgraph.viz import styles
from qgraph.viz.diagram import Cluster, Diagram, Link, Node, shared_groups, towards
from qgraph.viz.styles import ANCHOR, Style
from qgraph.viz.text import NAME_LENGTH, wrap

_SIGNS = {"is": "=", "<=": "≤", ">=": "≥", "!=": "≠"}
_CONNECTIVES = styles.OPERATORS["or"], styles.OPERATORS["and"]
_BOXED = fol.Not, fol.Or, fol.Count
_NEGATED_IN_PLACE = fol.Atom, fol.Closure, fol.Compare, fol.OneOf


def formula_diagram(query: Any, source: Any) -> Diagram | None:
    """None for a query that a batch can hold. ``source`` is a model, a graph or a vocabulary."""
    if not isinstance(query, str | Query):
        return None
    query = parse(query) if isinstance(query, str) else query
    graph = getattr(source, "graph", source)
    if not (form := extended_form(query)) and not getattr(graph, "values", None):
        return None
    if graph is None:
        raise QueryError(f"a query with {form} needs a model or a graph to be drawn")
    if not isinstance(graph, KnowledgeGraph):
        graph = KnowledgeGraph(graph, torch.empty(0, 3, dtype=torch.long))
    resolved = resolve(query, getattr(source, "terms", None) or Terms(graph, graph.index("valid")))
    return _Diagrammer(resolved).diagram() if resolved.form else None


class _Diagrammer:
    """``homes`` holds the boxes in which each variable is declared."""

    def __init__(self, resolved: Resolved) -> None:
        self.resolved, self.numbers = resolved, count(1)
        self.links: list[Link] = []
        self.nodes: dict[Hashable, Node] = {}
        self.homes: dict[Var, tuple[Cluster, ...]] = {}

    def diagram(self) -> Diagram:
        self.visit(self.resolved.query.body, (), False)
        answers = reversed(self.resolved.query.head)
        nodes: dict[Hashable, Node] = {v: Node(f"?{v.name}", styles.ANSWER) for v in answers}
        for key, node in reversed(self.nodes.items()):
            if isinstance(key, Var):
                home = self.homes.get(key, ())
                around = shared_groups(key, self.links, None)[len(home) :]
                inside = all(group.style in _CONNECTIVES for group in around)
                node = node._replace(groups=home + around if inside else home)
            nodes.setdefault(key, node)
        nodes = nodes or {"empty": Node("true", styles.NOTE)}
        return Diagram(nodes, towards(next(iter(nodes)), self.links))

    def node(self, term: Term, groups: tuple[Cluster, ...], style: Style = ANCHOR) -> Hashable:
        """A variable's own node, or a new one for each mention of a constant."""
        if isinstance(term, Var):
            self.nodes[term] = Node(wrap(f"?{term.name.replace('#', '_')}"), styles.VARIABLE)
            return term
        key = "term", next(self.numbers)
        self.nodes[key] = Node(wrap(self.resolved.label(term)), style, groups)
        return key

    def visit(self, part: Formula, groups: tuple[Cluster, ...], branch: bool) -> None:
        """Add ``part``. A conjunction gets a box only as a ``branch`` of a union."""
        if isinstance(part, fol.Leaf | fol.Closure):
            self.leaf(part, groups, negated=False)
        elif isinstance(part, fol.Not) and isinstance(part.part, _NEGATED_IN_PLACE):
            self.leaf(part.part, groups, negated=True)
        else:
            if isinstance(part, _BOXED) or (isinstance(part, fol.And) and branch):
                groups = (*groups, self.box(part))
            self.homes |= dict.fromkeys(fol.declared(part), groups)
            for child in fol.parts(part):
                self.visit(child, groups, isinstance(part, fol.Or))

    def box(self, part: Formula) -> Cluster:
        word = title = type(part).__name__.lower()
        if isinstance(part, fol.Count):
            number = f"?{n.name}" if isinstance(n := part.number, Var) else f"{n:g}"
            counted = ", ".join(f"?{v.name}" for v in part.variables if "#" not in v.name)
            title = f"count of {counted or 'solutions'} {_SIGNS.get(part.op, part.op)} {number}"
        return Cluster(next(self.numbers), title, styles.OPERATORS[word])

    def leaf(self, part: Formula, groups: tuple[Cluster, ...], negated: bool) -> None:
        if isinstance(part, fol.OneOf) and not part.kind:
            if any(isinstance(v, Var) and "#" not in v.name for v in part.terms):
                note = wrap("not " * negated + self.resolved.spell(part), 2 * NAME_LENGTH)
                self.nodes["note", next(self.numbers)] = Node(note, styles.NOTE, groups)
            return
        head = self.node(fol.terms(part)[0], groups)
        if isinstance(part, fol.OneOf):
            tail = self.node(part.kind, groups, styles.KIND)
        else:
            tail = self.node(fol.terms(part)[-1], groups)
        label, style = self.line(part)
        self.links.append(Link(head, tail, "not " * negated + wrap(label), style, groups, negated))

    def line(self, part: Formula) -> tuple[str, Style]:
        """The label and the style of a leaf's link."""
        match part:
            case fol.OneOf():
                return "is a", styles.ATOM
            case fol.Different():
                return "≠", styles.DIFFERENT
            case fol.Compare(op):
                return _SIGNS.get(op, op), styles.COMPARISON
            case fol.Atom(r, known=known):
                name = f"?{r.name}" if isinstance(r, Var) else self.resolved.relation_label(r)
                return (f"known {name}", styles.KNOWN) if known else (name, styles.ATOM)
            case fol.Closure(ends, fol.Atom() as step) if (step.head, step.tail) == ends:
                label, style = self.line(step)
                return label + "*+"[part.least], style
        return self.resolved.spell(part).rpartition("(")[0], styles.ATOM
