"""One question of any form, answered by joins: the known tuples, and then the likeliest others."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from qgraph.asking import repeats
from qgraph.asking.assembly import Findings
from qgraph.asking.filters import Filtered
from qgraph.asking.plans import QueryPlan, join_steps
from qgraph.asking.witnesses import Trace, notes_of
from qgraph.joins import recorded, tables
from qgraph.joins.plan import Plan, predicts
from qgraph.joins.ranking import Ranking
from qgraph.joins.reconciliation import ReconciledRanking
from qgraph.joins.tables import SCORE, WAYS, Table, length, take
from qgraph.methods.base import Method
from qgraph.methods.search import Propagate
from qgraph.nn.logic import Logic
from qgraph.query.formula import Atom, Var

_TIMES = "times"  # This column says how often a row is returned.
_BOUNDED = (
    "The search for predicted edges was bounded, and may have missed some. A larger k widens it."
)


def _firsts(rows: Table, head: Sequence[Var]) -> Table:
    """The first row of each answer, in their order."""
    label, size = tables.grouped(rows, head)
    return take(rows, np.sort(tables.largest(label, size, np.zeros(len(label)))[1]))


class JoinFindings(Findings):
    """Predicted edges are searched for the core of a query. The rest is as in ``Model.ask``."""

    def __init__(
        self, filtered: Filtered, method: Method, top: int | None, count: int, new: bool
    ) -> None:
        self.query, self.universe = filtered.whole.query, filtered.whole.universe
        self.core, self.head = filtered.core, self.query.head
        self.method, self.count = method, count
        self.predicts = isinstance(method, Propagate) and bool(predicts(self.query.body))
        self.repeats = self.query.solutions is not None
        self.rankings: dict[bool, Ranking] = {}
        self.ran: list[tuple[str, Plan]] = []
        self.searched: list[tuple[Table, bool]] = []  # The flag says if rows were predicted.
        self.find(top, new)
        cuts = tuple(self.rankings[True].cuts) if True in self.rankings else ()
        self.notes, steps = [_BOUNDED] * bool(cuts), []
        for title, plan in self.ran:
            steps += [f"{title}:", *(f"  {line}" for line in join_steps(plan, filtered.whole))]
        self.plan = QueryPlan("joins", tuple(steps), cuts)

    def ranking(self, predicted: bool) -> Ranking:
        if predicted not in self.rankings:
            method, count = self.method, self.count if predicted or not self.predicts else 1
            parts: Any = None, Logic.named("godel"), 1
            build: Any = Ranking
            if predicted and isinstance(method, Propagate):
                parts = method.edges, method.logic, method.k / Propagate.k
                if method.shown:
                    limit = method.reconciled_answers(isinstance(self.core.query.body, Atom))
                    build = partial(ReconciledRanking, method.shown, limit)
            self.rankings[predicted] = build(self.core, *parts, witnesses=count)
        return self.rankings[predicted]

    def known(self, top: int | None) -> tuple[Table, Table]:
        """All known answers, and the first ``top`` by the query's order, or by their witnesses.

        An answer that repeats has a row in the second table for each place that the order gives it.
        """
        order, head = self.query.order, self.head
        every = tuple(dict.fromkeys([*head, *(variable for variable, _ in order)]))
        formula = self.query.solutions or self.query.body
        found = recorded.known(formula, every, self.universe, ran=self.ran)
        found[_TIMES] = found[WAYS]
        distinct = found if len(every) == len(head) else tables.project(found, head)
        if not order and top is not None and 0 < 4 * top < length(found):
            found = take(found, found[WAYS] >= np.partition(found[WAYS], -top)[-top])
        keys = [self.universe.ranks(found[v]) * (-1 if down else 1) for v, down in order]
        keys += [(found[WAYS].max(initial=0) - found[WAYS]).clip(max=2**40).astype(np.int64)]
        keys += [found[variable] for variable in every]
        place, _ = tables.group_ids(keys, length(found))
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

    def find(self, top: int | None, new: bool) -> None:
        query, head = self.query, self.head
        stop = min((query.offset + n for n in (top, query.limit) if n is not None), default=None)
        rescore_known = self.predicts and not new and not recorded.is_monotone(query.body)
        by_score = rescore_known and not query.order
        known, first = self.known(0 if new else None if by_score else stop)
        if rescore_known and length(first) and stop != 0:
            scored = self.ranking(True).among(self.each_once(first), stop)
            self.searched.append((scored, True))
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
            self.searched.append((found, True))
            self.ran.append(("predicted answers, best first", self.ranking(True).unbound))
            best = self.ranking(True).top_answers(found, wanted)
            rest = take(best, slice(max(query.offset - listed, 0), None))
        if not head and not length(known) and not length(rest) and stop != 0 and not query.offset:
            rest = tables.table({}, 1) | {SCORE: np.zeros(1)}  # A statement always has a score.

        self.rows = tables.stack([{k: part[k] for k in (*head, SCORE)} for part in (first, rest)])
        self.ways = first[WAYS]
        self.absent = recorded.rest_on_absence(query.body, head, self.universe, first)
        if self.count and length(first) and not rescore_known:
            predicted = self.predicts and self.count > 1
            self.searched.append((self.ranking(predicted).scored(self.each_once(first)), predicted))
        total = max(num_known - query.offset, 0)
        self.num_known = total if query.limit is None else min(total, query.limit)

    def traced(self, answers: Table, rows: Table, predicted: bool) -> list[list[Trace]]:
        """For each of ``answers``, its witnesses among ``rows``, best first."""
        ranking = self.ranking(predicted)
        rows = ranking.as_shown(take(rows, tables.has_match(rows, answers, self.head)))
        rows = take(rows, (-rows[SCORE]).argsort(kind="stable"))
        traces = [Trace(notes, ranking.logic, ranking.details) for notes in notes_of(rows)]
        order, starts, sizes = tables.matches(answers, rows, self.head)
        return [[traces[i] for i in order[a : a + n]] for a, n in zip(starts, sizes, strict=True)]

    def traces(self) -> list[list[Trace]]:
        found: list[list[Trace]] = [[]] * length(self.rows)
        for rows, predicted in self.searched:
            later = self.traced(self.rows, rows, predicted)
            found = [new or old for new, old in zip(later, found, strict=True)]
        return found

    def proofs(self, places: list[int]) -> list[list[Trace]]:
        if not self.predicts:
            return [[] for _ in places]
        doubtful = take(self.rows, np.array(places))
        return self.traced(doubtful, self.ranking(False).scored(self.each_once(doubtful)), False)
