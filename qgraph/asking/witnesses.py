"""The one writer of witnesses. Both engines hand it a trace, and it follows the formula."""

from dataclasses import replace
from functools import reduce
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
import torch

from qgraph.asking.answers import Edge, Reason, Witness
from qgraph.asking.filters import Filter, Filtered
from qgraph.asking.reasons import reasons_for
from qgraph.evidence.source import Fact
from qgraph.joins import tables
from qgraph.joins.details import LISTED, Details
from qgraph.joins.plan import conjuncts
from qgraph.joins.ranking import Ranking
from qgraph.joins.tables import SCORE, Table
from qgraph.kg.inverses import is_inverse, uninverted
from qgraph.limits import check_deadline
from qgraph.methods.base import Method
from qgraph.nn.logic import Logic
from qgraph.query import formula as fol
from qgraph.query.formula import And, Atom, Closure, Count, Exists, Formula, Not, OneOf, Or, Var

Tree = dict[str, Any]
Notes = dict[Any, Any]
"""What an engine noted of each part that holds, under ``(id(part), what)``.

``what`` is ``SCORE``, one of the part's variables, ``walked`` for the relation that an atom was
followed by, ``inside`` for whether a negation has a match, or the key of some ``detail``.
"""

_TESTS = {fol.Different: "different", fol.Compare: "compare"}


class Trace(NamedTuple):
    """One witness in ids, with the ``logic`` of its scores and the ``details`` of its counts."""

    notes: Notes
    logic: Logic
    details: Details | None = None


def notes_of(rows: Table) -> list[Notes]:
    """One for each of the ``rows`` of a search over joins."""
    columns = (column.tolist() for column in rows.values())
    return [dict(zip(rows, row, strict=True)) for row in zip(*columns, strict=True)]


class _Met(NamedTuple):
    """An ``atom`` with its ``ends``, and the ``fact`` in the direction that was followed."""

    atom: Atom
    ends: tuple[int, int]
    fact: Fact
    score: float
    negated: bool


class WitnessWriter:
    """Writes the witnesses of a query, of which the engine saw the core alone."""

    def __init__(self, filtered: Filtered, method: Method) -> None:
        self.resolved, self.filtered, self.method = filtered.whole, filtered, method
        self.universe, self.passed = filtered.whole.universe, dict[tuple[int, int], Notes]()

    def write(self, traces: list[Trace]) -> list[Witness]:
        """One for each trace. The reasons of all their edges are found together."""
        body, drafts = self.resolved.query.body, []
        hidden = fol.declared(body) if isinstance(body, Exists) else ()
        shown = [variable for variable in hidden if "#" not in variable.name]
        for self.trace in traces:
            check_deadline()
            self.met, self.bound = list[_Met](), dict[Var, int]()
            score = self.trace.notes[SCORE]
            structure = self.node(body, self.with_filters(self.trace.notes), False, score)
            bound = {f"?{v.name}": self.bound[v] for v in shown if self.bound.get(v, -1) >= 0}
            drafts.append((score, bound, self.met, structure))
        scores = {m.fact: m.score for _, _, met, _ in drafts for m in met if min(m.fact) >= 0}
        recorded = self.universe.terms.edges.contains(*np.array([*scores], int).reshape(-1, 3).T)
        known = set(compress(scores, recorded))
        predicted = {fact: score for fact, score in scores.items() if fact not in known}
        why = reasons_for(predicted, self.method, self.universe.terms.vocabulary)
        found = []
        for score, bound, met, structure in drafts:
            check_deadline()
            labels = {name: self.resolved.label(term) for name, term in bound.items()}
            ids = {name: self.universe.spell_one(term) for name, term in bound.items()}
            edges = tuple(self.edge(m, m.fact in known, why.get(m.fact, ())) for m in met)
            structure = structure or {"op": "and", "score": 1.0, "parts": []}
            found.append(Witness(score, labels, edges, structure, ids))
        return found

    def edge(self, met: _Met, known: bool, reasons: tuple[Reason, ...]) -> Edge:
        """In the direction in which facts are recorded. An end may be bound to no entity."""
        atom, labels, ids = met.atom, [], []
        for end, term in zip((atom.head, atom.tail), met.ends, strict=True):
            unbound = isinstance(end, Var) and term < 0
            labels.append(f"?{end.name}" if unbound else self.resolved.label(term))  # type: ignore
            ids.append(None if unbound else self.universe.spell_one(term))
        if isinstance(atom.relation, int) and is_inverse(atom.relation):
            labels, ids = labels[::-1], ids[::-1]
        relation = self.resolved.relation_label(uninverted(met.fact[1]))
        (head, tail), (head_id, tail_id) = labels, ids
        return Edge(head, relation, tail, met.score, known, met.negated, head_id, tail_id, reasons)

    def with_filters(self, notes: Notes) -> Notes:
        """The ``notes`` about the core, as notes about the whole query."""
        if not self.filtered.filters:
            return notes
        found, originals = {}, self.filtered.originals
        for key, value in notes.items():
            found[(originals.get(key[0]), key[1]) if type(key) is tuple else key] = value
        for number, one in enumerate(self.filtered.filters):
            held = [p for part in one.beside for p in fol.walk(part) if found.get((id(p), SCORE))]
            keys = [key for v in one.head for key in (v, *((id(p), v) for p in held))]
            bound = (found[key] for key in keys if found.get(key, -1) >= 0)
            entity = next(bound, None)
            entity = int(one.allowed.argmax()) if entity is None else entity
            if (number, entity) not in self.passed:
                self.passed[number, entity] = self.passing(one, entity)
            found = self.passed[number, entity] | found
        return found

    def passing(self, one: Filter, entity: int) -> Notes:
        """How ``entity`` passes a filter."""
        alone = replace(self.resolved, query=fol.Query(one.head, one.formula))
        start = tables.table({variable: np.array([entity]) for variable in one.head}, 1)
        found = notes_of(Ranking(alone, None, Logic.named("godel"), 1, 1).scored(start))
        return {key: value for row in found for key, value in row.items() if type(key) is tuple}

    def text(self, part: Formula, notes: Notes, noted: Formula) -> str:
        """``part`` with the variables filled in that were ``noted`` of itself or its negation."""
        bound = (v for v in fol.free(noted) if (id(noted), v) in notes)
        labels = {v: self.resolved.label(notes[id(noted), v]) for v in bound}
        return self.resolved.spell(fol.substituted(part, labels))

    def node(
        self, part: Formula, notes: Notes, negated: bool, score: float | None = None
    ) -> Tree | None:
        """The structure of a part that holds, if it has any to show. Its ``score`` may be known."""
        if isinstance(part, And | Exists | Or):
            either = isinstance(part, Or)
            inner = list(fol.parts(part)) if either else conjuncts(part)
            if either:  # A method of vectors may give every branch of a known answer 0.
                inner = [p for p in inner if self.holds(p, notes)] or inner
            nodes = list(filter(None, (self.node(p, notes, negated) for p in inner)))
            return self.combined("or" if either else "and", nodes, score)
        self.bound |= {v: notes[id(part), v] for v in fol.free(part) if (id(part), v) in notes}
        node: Tree = {"score": notes.get((id(part), SCORE), 0)}
        match part:
            case Atom():
                self.met.append(_meet(part, notes, negated))
                return {"op": "edge", **node, "edge": len(self.met) - 1}
            case OneOf(kind="") | Not(OneOf(kind="")):
                return None
            case Not(inside):
                matched, bare = notes.get((id(part), "inside")), _bare(inside)
                best = self.node(inside, notes, not negated) if matched else None
                text = self.text(bare, notes, part)
                looked_for = f"({text})" if isinstance(bare, And | Or | Exists) else text
                return {"op": "not", **node, "looked_for": looked_for, "parts": [best] * bool(best)}
        node["text"] = self.text(part, notes, part)
        if isinstance(part, Count):
            return {"op": "count", **node, **self.count(part, notes, negated)}
        if isinstance(part, Closure):
            steps = notes_of(self.detail(part, notes))
            nodes = list(filter(None, (self.node(part.part, step, negated) for step in steps)))
            return {"op": "path", **node, "parts": nodes}
        return {"op": _TESTS.get(type(part), "kind"), **node}

    def holds(self, part: Formula, notes: Notes) -> bool:
        if isinstance(part, And | Exists):
            return all(self.holds(p, notes) for p in conjuncts(part))
        if isinstance(part, Or):
            return any(self.holds(p, notes) for p in part.parts)
        return notes.get((id(part), SCORE), 0) > 0

    def combined(self, op: str, nodes: list[Tree], score: float | None) -> Tree | None:
        if len(nodes) < 2:
            return nodes[0] if nodes else None
        if score is None:
            operator = self.trace.logic.conjoin if op == "and" else self.trace.logic.disjoin
            scores = torch.tensor([node["score"] for node in nodes], dtype=torch.float64)
            score = float(reduce(operator, scores))
        flat = [p for node in nodes for p in (node["parts"] if node["op"] == op else [node])]
        return {"op": op, "score": score, "parts": flat}

    def detail(self, part: Formula, notes: Notes) -> Table:
        assert self.trace.details
        return self.trace.details.find(np.array([notes[id(part), "detail"]]))[1]

    def count(self, count: Count, notes: Notes, negated: bool) -> Tree:
        """The recorded members, and then the likeliest that could change the count's truth."""
        members = self.detail(count, notes)
        recorded = int((members[SCORE] >= 1).sum())
        number = recorded if isinstance(count.number, Var) else int(count.number)
        rising = count.op in (">", ">=")
        wanted = max(number + (count.op == ">") - recorded, 0)
        more = min(wanted + 1, LISTED) if wanted else 0 if rising else 2
        predicted = range(recorded, min(recorded + more, tables.length(members)))
        shown, nodes = np.array([*range(min(recorded, LISTED)), *predicted], int), []
        for at, member in zip(shown.tolist(), notes_of(tables.take(members, shown)), strict=True):
            against = not rising and at >= max(recorded, number * (count.op == "="))
            nodes.append(self.node(count.part, self.with_filters(member), negated ^ against))
        return {"recorded": recorded, "parts": list(filter(None, nodes))}


def _meet(atom: Atom, notes: Notes, negated: bool) -> _Met:
    head, tail = (
        notes.get((id(atom), end), -1) if isinstance(end, Var) else int(end)
        for end in (atom.head, atom.tail)
    )
    walked = notes[id(atom), "walked"]
    written = atom.relation if isinstance(atom.relation, int) else uninverted(walked)
    fact = (head, walked, tail) if walked == written else (tail, walked, head)
    return _Met(atom, (head, tail), fact, notes[id(atom), SCORE], negated)


def _bare(formula: Formula) -> Formula:
    """Without a quantifier that the text syntax would supply."""
    negates = any(isinstance(part, Not) for part in conjuncts(formula))
    return formula.part if isinstance(formula, Exists) and not negates else formula
