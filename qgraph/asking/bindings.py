"""Turning the rows of a search over joins into witnesses that a person can read."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from qgraph.asking.answers import Edge, Witness
from qgraph.asking.reasons import reasons_for
from qgraph.joins.details import LISTED
from qgraph.joins.plan import conjuncts
from qgraph.joins.ranking import Ranking
from qgraph.joins.tables import SCORE, Table, length
from qgraph.methods.base import Method
from qgraph.query.formula import (
    And,
    Atom,
    Closure,
    Compare,
    Count,
    Different,
    Exists,
    Formula,
    Not,
    OneOf,
    Or,
    Term,
    Var,
    declared,
    free,
    substituted,
)
from qgraph.query.resolve import Resolved

Node = dict[str, Any]
Row = Callable[[Formula, object], Any]
"""``row(part, what)`` gives what a search noted of ``part``, or 0."""

Fact = tuple[int, int, int]


def _row(rows: Table, at: int) -> Row:
    return lambda part, what: rows[id(part), what][at].item() if (id(part), what) in rows else 0


class RowWriter:
    """Writes the witnesses of the rows that a ``ranking`` gave."""

    def __init__(self, resolved: Resolved, ranking: Ranking, method: Method) -> None:
        self.resolved, self.ranking, self.method = resolved, ranking, method
        self.universe, self.logic = resolved.universe, ranking.logic

    def write(self, rows: Table) -> list[Witness]:
        """One for each row."""
        body, found, scores = self.resolved.query.body, [], dict[Fact, float]()
        shown = [v for v in declared(body) if "#" not in v.name] if isinstance(body, Exists) else []
        for at in range(length(rows)):
            self.ranking.clock.check()
            self.edges: list[tuple[Edge, Fact]] = []
            self.bound: dict[Var, int] = {}
            structure = self.node(body, _row(rows, at), False) or {
                "op": "and",
                "score": 1.0,
                "parts": [],
            }
            bound = {f"?{v.name}": self.bound[v] for v in shown if self.bound.get(v, -1) >= 0}
            labels = {name: self.resolved.label(term) for name, term in bound.items()}
            ids = {name: self.name(term) for name, term in bound.items()}
            found.append((Witness(float(rows[SCORE][at]), labels, (), structure, ids), self.edges))
            scores |= {fact: edge.score for edge, fact in self.edges if not edge.known}
        why = reasons_for(scores, self.method, self.universe.terms.vocabulary)
        return [
            replace(
                witness, edges=tuple(replace(e, reasons=why.get(fact, ())) for e, fact in edges)
            )
            for witness, edges in found
        ]

    def name(self, term: int) -> str:
        return self.universe.spell(np.array([term]))[0]

    def text(self, part: Formula, row: Row, noted: Formula | None = None) -> str:
        """``part`` with its free variables filled in."""
        terms = {v: self.resolved.label(row(noted or part, v)) for v in free(noted or part)}
        return self.resolved.spell(substituted(part, terms))

    def node(self, part: Formula, row: Row, negated: bool) -> Node | None:
        """The node in the witness's structure for a part that holds, if it has any to show."""
        if isinstance(part, And | Exists):
            found = [self.node(p, row, negated) for p in conjuncts(part)]
            return self.combined("and", list(filter(None, found)))
        if isinstance(part, Or):
            found = [self.node(p, row, negated) for p in part.parts if self.holds(p, row)]
            return self.combined("or", list(filter(None, found)))
        self.bound |= {variable: row(part, variable) for variable in free(part)}
        node = {"score": row(part, SCORE)}
        match part:
            case Atom():
                return {"op": "edge", **node, "edge": self.edge(part, row, negated)}
            case Not(inside):
                if isinstance(inside, OneOf) and not inside.kind:
                    return None
                best = self.node(inside, row, not negated) if row(part, "inside") else None
                looked_for = self.text(_bare(inside), row, part)
                looked_for = (
                    f"({looked_for})"
                    if isinstance(_bare(inside), And | Or | Exists)
                    else looked_for
                )
                return {"op": "not", **node, "looked_for": looked_for, "parts": [best] * bool(best)}
            case Count():
                return {"op": "count", **node, **self.count(part, row, negated)}
            case Closure(_, step):
                rows = self.detail(part, row)
                steps = [self.node(step, _row(rows, at), negated) for at in range(length(rows))]
                return {
                    "op": "path",
                    **node,
                    "text": self.text(part, row),
                    "parts": list(filter(None, steps)),
                }
            case OneOf(kind=""):
                return None
        op = (
            "different"
            if isinstance(part, Different)
            else "compare"
            if isinstance(part, Compare)
            else "kind"
        )
        return {"op": op, **node, "text": self.text(part, row)}

    def holds(self, part: Formula, row: Row) -> bool:
        if isinstance(part, And | Exists):
            return all(self.holds(p, row) for p in conjuncts(part))
        return (
            any(self.holds(p, row) for p in part.parts)
            if isinstance(part, Or)
            else row(part, SCORE) > 0
        )

    def combined(self, op: str, nodes: list[Node]) -> Node | None:
        if len(nodes) < 2:
            return nodes[0] if nodes else None
        operator = self.logic.conjoin if op == "and" else self.logic.disjoin
        score, *others = torch.tensor([node["score"] for node in nodes], dtype=torch.float64)
        for other in others:
            score = operator(score, other)
        parts = [p for node in nodes for p in (node["parts"] if node["op"] == op else [node])]
        return {"op": op, "score": float(score), "parts": parts}

    def edge(self, atom: Atom, row: Row, negated: bool) -> int:
        def term(end: Term) -> int:
            return row(atom, end) if isinstance(end, Var) else int(end)

        head, tail, walked = term(atom.head), term(atom.tail), row(atom, "walked")
        written = atom.relation if isinstance(atom.relation, int) else walked & ~1
        fact = (head, walked, tail) if walked == written else (tail, walked, head)
        known = bool(self.universe.terms.edges.contains(*np.array(fact)[:, None])[0])
        head, tail = (tail, head) if written % 2 else (head, tail)
        label, relation = self.resolved.label, self.resolved.relation_label(written & ~1)
        ends = self.name(head), self.name(tail)
        self.edges.append(
            (
                Edge(label(head), relation, label(tail), row(atom, SCORE), known, negated, *ends),
                fact,
            )
        )
        return len(self.edges) - 1

    def detail(self, part: Formula, row: Row) -> Table:
        return self.ranking.details.find(np.array([row(part, "detail")]))[1]

    def count(self, count: Count, row: Row, negated: bool) -> Node:
        """The recorded members, and then the likeliest that could change the count's truth."""
        members = self.detail(count, row)
        recorded, text = int((members[SCORE] >= 1).sum()), self.text(count, row)
        number = recorded if isinstance(count.number, Var) else int(count.number)
        rising = count.op in (">", ">=")
        wanted = max(number + (count.op == ">") - recorded, 0)
        more = min(wanted + 1, LISTED) if wanted else 0 if rising else 2
        shown = [
            *range(min(recorded, LISTED)),
            *range(recorded, min(recorded + more, length(members))),
        ]
        against = [not rising and at >= max(recorded, number * (count.op == "=")) for at in shown]
        nodes = [
            self.node(count.part, _row(members, at), negated ^ a)
            for at, a in zip(shown, against, strict=True)
        ]
        return {"text": text, "recorded": recorded, "parts": list(filter(None, nodes))}


def _bare(formula: Formula) -> Formula:
    """Without a quantifier that the text syntax would supply."""
    simple = isinstance(formula, Exists) and not any(isinstance(p, Not) for p in conjuncts(formula))
    return formula.part if simple else formula  # type: ignore[union-attr]
