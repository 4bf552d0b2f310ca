"""Rules and reasons in words."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import torch

from qgraph.asking.answers import Edge, Reason
from qgraph.evidence.calibrator import Calibrator
from qgraph.evidence.exclusions import Conflict
from qgraph.evidence.reasons import SHOWN, like_edges
from qgraph.evidence.source import Clue, Fact
from qgraph.kg.inverses import inverse_of, is_inverse
from qgraph.kg.vocabulary import Vocabulary
from qgraph.limits import check_deadline
from qgraph.methods.base import Method
from qgraph.nn.predictor import LinkPredictor
from qgraph.query.text import quote

_EMBEDDING = "no single path raises its score: it rests on the embedding"
_ROLES = "no single path raises its score: entities like these tend to have the relation"


@dataclass(frozen=True)
class Rule:
    """``text`` is a rule for ``relation``, and ``confidence`` how often it holds.

    >>> print(Rule("borders", "borders(X, Y) if borders(Y, X)", 0.9))
     90%  borders(X, Y) if borders(Y, X)
    """

    relation: str
    text: str
    confidence: float

    def __str__(self) -> str:
        return f"{self.confidence:4.0%}  {self.text}"


def _atom(relation: int, start: str, end: str, names: Vocabulary) -> str:
    head, tail = (end, start) if is_inverse(relation) else (start, end)
    return f"{quote(names.relation_label(relation))}({head}, {tail})"


def spell_rule(relation: int, steps: Sequence[int], names: Vocabulary) -> str:
    """The rule that the path of ``steps`` speaks for ``relation``. Inverses are allowed."""
    if is_inverse(relation):
        relation, steps = inverse_of(relation), [inverse_of(step) for step in reversed(steps)]
    stops = pairwise(["X", *"ABCDEFGH"[: len(steps) - 1], "Y"])
    body = (_atom(step, *ends, names) for step, ends in zip(steps, stops, strict=True))
    return f"{_atom(relation, 'X', 'Y', names)} if {' and '.join(body)}"


def best_rules(
    calibrator: Calibrator, names: Vocabulary, relation: int | None, top: int
) -> list[Rule]:
    """See :meth:`Model.rules`."""
    found: dict[int, list[tuple[float, list[int]]]] = {}
    for source in calibrator:
        for head, steps, confidence in zip(*(x.tolist() for x in source.rules()), strict=True):
            if relation in (None, head):
                found.setdefault(head, []).append((confidence, [s for s in steps if s >= 0]))
    return [
        Rule(names.relation_label(head), spell_rule(head, steps, names), confidence)
        for head in sorted(found)
        for confidence, steps in sorted(found[head], key=lambda rule: -rule[0])[:top]
    ]


def to_edge(
    fact: Fact,
    names: Vocabulary,
    score: float = 1.0,
    known: bool = True,
    reasons: tuple[Reason, ...] = (),
) -> Edge:
    """An edge in the direction in which facts are recorded."""
    head, relation, tail = fact
    head, tail = (tail, head) if is_inverse(relation) else (head, tail)
    label, ids = names.entities.label, names.entities.names
    labels = label(head), names.relation_label(relation), label(tail)
    return Edge(*labels, score, known, False, ids[head], ids[tail], reasons)


def path_reasons(fact: Fact, clues: Sequence[Clue], names: Vocabulary) -> tuple[Reason, ...]:
    """The ``clues`` for ``fact`` in words. Paths lead from the head as it would be recorded."""
    found, edge = [], to_edge(fact, names)
    for _, confidence, path, source in clues:
        from_head = path[::-1] if is_inverse(fact[1]) else path
        facts = tuple(to_edge(step, names) for step in from_head)
        if source:
            text = source.describe(edge.head, edge.relation, edge.tail)
            found.append(Reason(text, confidence, facts, source.name))
        else:
            rule = spell_rule(fact[1], [step for _, step, _ in path], names)
            found.append(Reason(rule, confidence, facts))
    return tuple(found)


def exclusion_reason(conflict: Conflict, names: Vocabulary) -> Reason:
    """The rule against an edge in words, with the recorded fact that sets it off."""
    start, end = ("Y", "X") if is_inverse(conflict.relation) else ("X", "Y")
    denied = _atom(conflict.relation, start, end, names)
    cause = _atom(conflict.fact[1], start, end if conflict.same_pair else "A", names)
    facts = (to_edge(conflict.fact, names),)
    return Reason(f"not {denied} if {cause}", conflict.confidence, facts, "exclusion")


def reasons_for(
    edges: dict[Fact, float], method: Method, names: Vocabulary
) -> dict[Fact, tuple[Reason, ...]]:
    """The reasons for ``edges``, which ``method`` predicted in that direction, at those scores."""
    if not edges:
        return {}
    ids, found = torch.tensor(sorted(edges, key=lambda e: e[1]), device=method.index.device), {}
    predictor, plain = method.weights.predictor, []
    for fact, clues in zip(map(tuple, ids.tolist()), method.clues(ids), strict=True):
        check_deadline()
        found[fact] = path_reasons(fact, clues, names)
        plain += [] if clues else [fact]
    alike: list[list[Fact]] = [[] for _ in plain]
    if plain and method.embeds and isinstance(predictor, LinkPredictor):
        alike = like_edges(predictor.entities, method.index, ids.new_tensor(plain))
    rule, kind = (_EMBEDDING, "embedding") if method.embeds else (_ROLES, "roles")
    for fact, facts in zip(plain, alike, strict=True):
        found[fact] = (Reason(rule, edges[fact], tuple(to_edge(f, names) for f in facts), kind),)
    for fact, conflict in zip(map(tuple, ids.tolist()), method.conflicts(ids), strict=True):
        if conflict:
            found[fact] = (*found[fact][: SHOWN - 1], exclusion_reason(conflict, names))
    return found
