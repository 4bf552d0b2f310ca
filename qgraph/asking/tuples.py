"""One question of any form, answered by joins: the known tuples, and then the likeliest others."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from qgraph.asking import repeats
from qgraph.asking.answers import Answer, Answers, Columns, Witness
from qgraph.asking.bindings import RowWriter
from qgraph.engine.reconciliation import SPARE
from qgraph.errors import QueryError
from qgraph.joins import recorded, tables
from qgraph.joins.limits import Clock
from qgraph.joins.plan import predicts
from qgraph.joins.ranking import Ranking
from qgraph.joins.reconciliation import ReconciledRanking
from qgraph.joins.tables import SCORE, WAYS, Table, length, take
from qgraph.methods.base import Method
from qgraph.methods.search import Exact, Propagate
from qgraph.nn.logic import Logic
from qgraph.query.formula import Atom, Var
from qgraph.query.resolve import Resolved

_TIMES = "times"  # the column that says how often a row is returned
_BOUNDED = (
    "The search for predicted edges was bounded, and may have missed some. A larger k widens it."
)


def can_answer(method: Method) -> bool:
    """Whether a method scores recorded edges at 1 and any others on demand."""
    return isinstance(method, Exact | Propagate)


def ask(
    resolved: Resolved,
    text: str,
    method: Method,
    top: int | None,
    count: int,
    new: bool,
    clock: Clock,
) -> Answers:
    """See :meth:`Model.ask`. ``count`` is the number of witnesses for each answer."""
    if not can_answer(method):
        raise QueryError(
            f"{method.name} cannot answer a query with {resolved.form}: use the method propagate, "
            "or exact for the known answers alone"
        )
    return _Question(resolved, method, count, clock).answers(text, top, new)


def _firsts(rows: Table, head: Sequence[Var]) -> Table:
    """The first row of each answer, in their order."""
    label, size = tables.grouped(rows, head)
    return take(rows, np.sort(tables.largest(label, size, np.zeros(len(label)))[1]))


class _Question:
    def __init__(self, resolved: Resolved, method: Method, count: int, clock: Clock) -> None:
        self.resolved, self.query, self.universe = resolved, resolved.query, resolved.universe
        self.method, self.count, self.clock, self.head = method, count, clock, resolved.query.head
        self.predicts = isinstance(method, Propagate) and bool(predicts(self.query.body))
        self.repeats = self.query.solutions is not None
        self.rankings: dict[bool, Ranking] = {}

    def ranking(self, predicted: bool) -> Ranking:
        if predicted not in self.rankings:
            method, count = self.method, self.count if predicted or not self.predicts else 1
            parts: Any = None, Logic.named("godel"), 1
            build: Any = Ranking
            if predicted and isinstance(method, Propagate):
                parts = method.edges, method.traversal.logic, method.k / Propagate.k
                if method.shown:
                    limit = method.reconciled_answers(one_atom=isinstance(self.query.body, Atom))
                    build = partial(ReconciledRanking, method.shown, SPARE, limit)
            self.rankings[predicted] = build(self.resolved, self.clock, *parts, witnesses=count)
        return self.rankings[predicted]

    def known(self, top: int | None) -> tuple[Table, Table]:
        """All known answers, and the first ``top`` by the query's order, or by their witnesses.

        An answer that repeats has a row in the second table for each place that the order gives it.
        """
        order, head = self.query.order, self.head
        every = tuple(dict.fromkeys([*head, *(variable for variable, _ in order)]))
        formula = self.query.solutions or self.query.body
        found = recorded.known(formula, every, self.universe, self.clock)
        found[_TIMES] = found[WAYS]
        distinct = found if len(every) == len(head) else tables.project(found, head)
        if not order and top is not None and 0 < 4 * top < length(found):
            found = take(found, found[WAYS] >= np.partition(found[WAYS], -top)[-top])
        keys = [self.universe.ranks(found[v]) * (-1 if down else 1) for v, down in order]
        keys += [(found[WAYS].max(initial=0) - found[WAYS]).clip(max=2**40).astype(np.int64)]
        place, _ = tables.group_ids(
            [*keys, *(found[variable] for variable in every)], length(found)
        )
        ranked = np.empty_like(place)
        ranked[place] = np.arange(len(place))
        found = take(found, ranked if len(every) > len(head) else ranked[:top])
        if len(every) > len(head):
            label, _ = tables.grouped(found, head)
            found[WAYS] = np.bincount(label, found[WAYS])[label]
            found = take(found if self.repeats else _firsts(found, head), slice(top))
        return distinct, found

    def each_once(self, rows: Table) -> Table:
        return _firsts(rows, self.head) if self.repeats else rows

    def answers(self, text: str, top: int | None, new: bool) -> Answers:
        query, head = self.query, self.head
        stop = min((query.offset + n for n in (top, query.limit) if n is not None), default=None)
        rescore_known = self.predicts and not new and not recorded.is_monotone(query.body)
        by_score = rescore_known and not query.order
        known, first = self.known(0 if new else None if by_score else stop)
        explained: list[tuple[Table, bool]] = []
        if rescore_known and length(first) and stop != 0:
            scored = self.ranking(True).among(self.each_once(first), stop)
            explained.append((scored, True))
            best = self.ranking(True).top_answers(scored, None)
            first[SCORE] = tables.left_join(first, best, head)[1][SCORE]
            if by_score:
                first = take(first, (-first[SCORE]).argsort(kind="stable"))
        if self.repeats:
            first = take(first, repeats.window(first[_TIMES], query.offset, stop))
        else:
            first = take(first, slice(query.offset, stop))
        num_known = repeats.total(known[WAYS]) if self.repeats else length(known)
        listed = 0 if new else num_known
        rest = take(first, slice(0))
        if self.predicts and (stop is None or stop > listed) and (head or not length(known)):
            wanted = None if stop is None else stop - listed
            found = self.ranking(True).best(wanted, known)
            explained.append((found, True))
            rest = take(
                self.ranking(True).top_answers(found, wanted),
                slice(max(query.offset - listed, 0), None),
            )
        if not head and not length(known) and not length(rest) and stop != 0 and not query.offset:
            rest = tables.table({}, 1) | {SCORE: np.zeros(1)}  # a statement always gets its score

        shown = tables.stack([{key: part[key] for key in (*head, SCORE)} for part in (first, rest)])
        absent = recorded.rest_on_absence(query.body, head, self.universe, self.clock, first)
        answers: Sequence[Answer] = self.listed(shown, absent, first[WAYS])
        if self.count:
            if length(first) and not rescore_known:
                predicted = self.predicts and self.count > 1
                rows = self.ranking(predicted).scored(self.each_once(first))
                explained.append((rows, predicted))
            answers = tuple(self.explained(list(answers), shown, explained))
        total = max(num_known - query.offset, 0)
        total = total if query.limit is None else min(total, query.limit)
        bounded = True in self.rankings and not self.rankings[True].exhaustive
        variables = tuple(f"?{variable.name}" for variable in head)
        return Answers(text, self.method.name, answers, total, [_BOUNDED] * bounded, variables)

    def listed(self, rows: Table, absent: np.ndarray, ways: np.ndarray) -> Columns:
        """``absent`` and ``ways`` are ``[known]``, for the first of ``rows``."""
        spell, more = self.universe.spell, length(rows) - len(ways)
        labels = ids = [spell(rows[variable]).tolist() for variable in self.head]
        if self.universe.terms.has_labels:
            labels = [spell(rows[variable], labels=True).tolist() for variable in self.head]
        known, numbers = [True] * len(ways), ways.clip(max=2**62).astype(np.int64).tolist()
        flags = known + [False] * more, absent.tolist() + [False] * more, numbers + [0] * more
        return Columns(labels, ids, [rows[SCORE].tolist(), *flags])

    def witnesses(self, answers: Table, rows: Table, predicted: bool) -> list[list[Witness]]:
        """For each of ``answers``, those in ``rows``, best first."""
        ranking = self.ranking(predicted)
        rows = ranking.as_shown(take(rows, tables.has_match(rows, answers, self.head)))
        rows = take(rows, (-rows[SCORE]).argsort(kind="stable"))
        written = RowWriter(self.resolved, ranking, self.method).write(rows)
        order, starts, sizes = tables.matches(answers, rows, self.head)
        return [[written[i] for i in order[a : a + n]] for a, n in zip(starts, sizes, strict=True)]

    def explained(
        self, answers: list[Answer], shown: Table, found: list[tuple[Table, bool]]
    ) -> list[Answer]:
        """With witnesses, and with a proof for each known answer whose best witness is none."""
        for rows, predicted in found:
            for at, some in enumerate(self.witnesses(shown, rows, predicted)):
                answers[at] = answers[at]._replace(witnesses=tuple(some)) if some else answers[at]
        unproved = [
            at for at, a in enumerate(answers) if a.known and not (a.witness and a.witness.proves)
        ]
        if unproved and self.predicts:
            doubtful = take(shown, np.array(unproved))
            rows = self.ranking(False).scored(self.each_once(doubtful))
            proofs = self.witnesses(doubtful, rows, False)
            for at, some in zip(unproved, proofs, strict=True):
                answers[at] = answers[at]._replace(proof=some[0] if some else None)
        return answers
