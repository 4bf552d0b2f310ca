"""The best answers with predicted edges, found without scoring all tuples.

A narrow search gives a score that the best answers reach at least. If it has cut anything above
that, a wide one follows, which ignores whatever lies below. The top answers are then scored again
with their variables bound, which leaves little to cut.
"""

from dataclasses import replace
from functools import cached_property

import numpy as np

from qgraph.cache import RowCache
from qgraph.joins import tables
from qgraph.joins.details import Details
from qgraph.joins.plan import Plan, Planner
from qgraph.joins.predicted import PredictedEdges
from qgraph.joins.recorded import is_monotone
from qgraph.joins.search import Joiner, hashed
from qgraph.joins.tables import SCORE, WAYS, WEIGHT, Table, has_match, length, take
from qgraph.limits import BUDGETS
from qgraph.nn.logic import Logic
from qgraph.query.formula import Atom, Closure, Count, Or, free, walk
from qgraph.query.resolve import Resolved

_ROW_OVERHEAD = 2**13  # A row costs as much as so many more entities.
_LEAST_ROWS = 8
_RESCORED = 1000  # So many answers are scored again where all are asked for.


class Ranking:
    """Scores one query.

    Args:
        cache: The scores of edges, or None for the recorded facts alone.
        width: A factor for all budgets.
        witnesses: How many to keep for each answer.

    Attributes:
        cuts: In words, whatever was passed over so far and could have changed a result.
    """

    def __init__(
        self, resolved: Resolved, cache: RowCache | None, logic: Logic, width: float, witnesses: int
    ) -> None:
        self.universe = resolved.universe
        self.body, self.head = resolved.query.body, resolved.query.head
        self.cache, self.logic, self.witnesses = cache, logic, witnesses
        self.details = Details()
        self.planner, self.cuts = Planner(self.universe, True), list[str]()
        self.bound = self.planner.plan(self.body, self.head, self.head)
        self.monotone, kinds = is_monotone(self.body), set(map(type, walk(self.body)))
        self.additive = bool(kinds & {Or, Count}) or not self.monotone
        self.rescores = self.additive or Closure not in kinds
        self.entities = self.universe.terms.num_entities
        atoms = (part for part in walk(self.body) if isinstance(part, Atom) and not part.known)
        between = [atom for atom in atoms if len(free(atom)) > 1]  # The others need one row each.
        rows = BUDGETS.wide_scores / (self.entities + _ROW_OVERHEAD) / max(len(between), 1)
        rows, limit = max(rows, _LEAST_ROWS) * width, BUDGETS.wide_bindings * width
        few = min(BUDGETS.narrow_rows * width, max(rows / 8, _LEAST_ROWS * width))
        self.narrow = max(int(few), 1), max(int(BUDGETS.narrow_bindings * width), self.entities)
        self.wide = max(int(rows), 1), max(int(limit), 2 * self.entities)

    @cached_property
    def unbound(self) -> Plan:
        """The plan that finds the answers, where ``bound`` scores some that are given."""
        return self.planner.plan(self.body, (), self.head)

    def _note_cut(self, rows: int, missed: float) -> None:
        dropped = f"bindings that could have scored up to {min(missed, 1):.2g} were dropped"
        self.cuts.append(f"with at most {rows:,} rows of scores for each atom, {dropped}")

    def _joiner(self, rows: int, limit: int, threshold: float = 0.0) -> Joiner:
        """A joiner that may compute so many ``rows`` of scores for each atom, given a cache."""
        universe, terms = self.universe, self.universe.terms
        joiner = Joiner(universe, logic=self.logic, witnesses=self.witnesses, details=self.details)
        if not self.cache:
            return joiner
        predicted = PredictedEdges(self.cache, terms.edges, terms.vocabulary.num_relations, rows)
        return replace(joiner, predicted=predicted, limit=limit, threshold=threshold)

    def search(self, joiner: Joiner, answers: Table | None = None) -> tuple[Table, float]:
        """The rows of some ``answers`` or else of all, and the highest priority of what was cut."""
        if answers is None:
            found = joiner.run(self.unbound)
        else:
            start = tables.table({v: answers[v] for v in self.head}, length(answers))
            found = joiner.run(self.bound, start)
        found = tables.project(found, self.head, max(self.witnesses, 1))
        return found, joiner.predicted.missed if joiner.predicted else 0.0

    def _without(self, rows: Table, answers: Table) -> Table:
        return take(rows, ~has_match(rows, answers, self.head))

    def top_answers(self, found: Table, top: int | None) -> Table:
        """One row for each of the ``top`` answers, by falling score and then by their terms."""
        columns = {key: found[key] for key in (*self.head, SCORE, WAYS, WEIGHT)}
        best = tables.project(columns, self.head)
        if top is not None and length(best) > top:
            best = take(best, best[SCORE] >= np.partition(best[SCORE], -top)[-top])
        order = np.lexsort([*(best[variable] for variable in self.head[::-1]), -best[SCORE]])
        return take(best, order[:top])

    def scored(self, answers: Table) -> Table:
        """The rows of distinct ``answers`` with a score above 0, each searched for on its own."""
        (rows, limit), count = self.wide, length(answers)
        size = max(limit // self.entities, count // 16, 1) if self.cache else count + 1
        found = []
        for first in range(0, max(count, 1), size):
            batch = take(answers, slice(first, first + size))
            budget = rows if self.entities <= rows else max(self.narrow[0], 4 * length(batch))
            found.append(self.search(self._joiner(budget, max(limit, 16 * size)), batch)[0])
        return tables.stack(found)

    def as_shown(self, rows: Table) -> Table:
        """Some ``rows`` of this ranking, as they are to be written as witnesses."""
        return rows

    def rescored(self, found: Table, top: int | None) -> Table:
        """``found`` with its top answers scored again, less any whose score may be too high."""
        wanted = top or (100 if self.monotone else _RESCORED)
        done = take(self.top_answers(found, 1), slice(0))
        for size in (wanted + 8, 3 * wanted + 24, 9 * wanted + 72)[: 3 if top else 1]:
            if length(done) and has_match(self.top_answers(found, wanted), done, self.head).all():
                break
            top_rows = self._without(self.top_answers(found, size), done)
            done, again = tables.stack([done, top_rows]), self.scored(top_rows)
            if self.monotone:  # Both searches found lower bounds.
                found = self.better_of(found, again)
            else:
                found = tables.stack([self._without(found, top_rows), again])
        return found if self.monotone else take(found, has_match(found, done, self.head))

    def among(self, known: Table, top: int | None) -> Table:
        """Rows for some ``known`` answers, with the ``top`` by score as far as budgets allow."""
        rows, limit = self.wide
        if top is None or length(known) <= top + 8:
            return self.scored(known)
        if length(known) > (most := max(limit // 16, top)):
            self.cuts.append(f"{most:,} of {length(known):,} known answers were scored")
            known = take(known, slice(most))
        found, missed = self.search(self._joiner(rows, limit), known)
        if missed:
            self._note_cut(rows, missed)
            return self.rescored(found, top)
        return found

    def best(self, top: int | None, known: Table) -> Table:
        """Rows for some answers that are not ``known``, among which are the ``top``."""
        rows, limit = self.wide
        excluded = (self.head, np.sort(hashed(known, self.head))) if self.head else None

        def attempt(rows: int, limit: int, threshold: float) -> tuple[Table, float]:
            joiner = self._joiner(rows, limit, threshold * 0.99)
            found, missed = self.search(replace(joiner, excluded=excluded))
            return self._without(found, known), missed

        first, missed = attempt(*self.narrow, 0.0)
        if not missed:
            return first
        top = top if self.head else 1
        if not self.monotone:  # Its scores may be too high to serve as a threshold.
            first = self.rescored(first, top) if top else take(first, slice(0))
        top_rows = self.top_answers(first, top)
        threshold = float(top_rows[SCORE][-1]) if length(top_rows) == top else 0.0
        if missed <= threshold and not self.additive:
            return first
        second, missed = attempt(rows, max(limit, 4 * top) if top else 8 * limit, threshold)
        complete = missed <= threshold * (0.01 if self.additive else 1)
        if not complete:
            self._note_cut(rows, missed)
        exact = complete and not (self.additive and threshold)
        found = self.better_of(first, second)
        return found if exact or not self.rescores else self.rescored(found, top)

    def better_of(self, first: Table, last: Table) -> Table:
        """For each answer, the rows of the search that knows it better."""
        if not self.monotone:  # The rows of the first have been scored again.
            first, last = last, first
        else:
            _, rival = tables.left_join(last, self.top_answers(first, None), self.head)
            higher = take(last, last[SCORE] >= rival[SCORE])
            last = take(last, has_match(last, higher, self.head))
        return tables.stack([self._without(first, last), last])
