"""Giving the rows of the top answers the scores that are shown for their edges.

This is :mod:`qgraph.engine.reconciliation` for tables. A row holds its witness in columns, so its
score is worked out again from those, with no further search.
"""

from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np
import torch

from qgraph.joins import tables
from qgraph.joins.details import LISTED, by_group
from qgraph.joins.plan import conjuncts, predicts
from qgraph.joins.ranking import Ranking
from qgraph.joins.search import Joiner, chance_of_count
from qgraph.joins.tables import SCORE, Table, length, take
from qgraph.kg.inverses import uninverted
from qgraph.limits import BUDGETS, check_deadline
from qgraph.query import formula as fol
from qgraph.query.formula import Closure, Count, Formula, Term, Var, walk

_RECONCILED = "reconciled"  # This column marks the rows that have their shown scores.


class ReconciledRanking(Ranking):
    """A :class:`Ranking` whose leading results have the ``shown`` scores of their edges.

    Args:
        shown: Gives the scores ``[n]`` of edges ``[n, 3]`` from those ``[n]`` in their heads' rows.
        limit: How many are reconciled at most. None is all.
    """

    def __init__(self, shown: Callable, limit: int | None, *others: Any, witnesses: int) -> None:
        # Every answer needs a witness to be scored by, also where none is to be shown.
        super().__init__(*others, witnesses=max(witnesses, 1))  # type: ignore[misc]
        self.shown, self.spare, self.limit = shown, BUDGETS.spare_answers, limit

    def among(self, known: Table, top: int | None) -> Table:
        top = top and top + self.spare
        return self._with_leaders_reconciled(super().among(known, top), top)

    def best(self, top: int | None, known: Table) -> Table:
        top = top and top + self.spare
        return self._with_leaders_reconciled(super().best(top, known), top)

    def as_shown(self, rows: Table) -> Table:
        done = rows.get(_RECONCILED, np.zeros(length(rows))) > 0
        if done.all():
            return rows
        return tables.stack([take(rows, done), self._reconciled(take(rows, ~done))])

    def _with_leaders_reconciled(self, found: Table, top: int | None) -> Table:
        """Rows for the ``top`` answers in ``found``. Those past the limit stay as they are."""
        leaders = min(filter(None, (top, self.limit)), default=None)
        if leaders is None:
            return self._reconciled(found)
        leads = tables.has_match(found, self.top_answers(found, leaders), self.head)
        rows = self._reconciled(take(found, leads))
        return rows if leaders == top else tables.stack([rows, take(found, ~leads)])

    def _reconciled(self, found: Table) -> Table:
        """``found`` with the shown scores.

        An answer's score is that of the row that the search found best, so that it does not depend
        on how many others were asked for. One of those that now scores more is left out.
        """
        answer, answers = tables.grouped(found, self.head)
        deciding = tables.largest(answer, answers, found[SCORE])[1]
        rows = found | {_RECONCILED: np.ones(length(found), bool)}
        scores = rows[SCORE] = self._restate(self.body, rows)
        return take(rows, (scores > 0) & (scores <= scores[deciding][answer]))

    def _restate(self, part: Formula, rows: Table) -> np.ndarray:
        """``[rows]``: the shown score of ``part``. Its columns in ``rows`` are replaced."""
        atoms = [a for a in walk(part) if isinstance(a, fol.Atom) and (id(a), SCORE) in rows]
        if atoms and length(rows):
            self._show(atoms, rows)
        return self._rescore(part, rows)

    def _show(self, atoms: list[fol.Atom], rows: Table) -> None:
        """Replace the scores of the predicted edges of ``atoms`` in ``rows``, all in one call."""
        assert self.cache
        check_deadline()
        scores = np.stack([rows[id(atom), SCORE] for atom in atoms])
        if (predicted := (scores > 0) & (scores < 1)).any():
            edges = np.stack([_walked(atom, rows) for atom in atoms])[predicted]
            like = self.cache.rows
            near = like.new_tensor(scores[predicted])
            scores[predicted] = self.shown(torch.from_numpy(edges).to(like.device), near).tolist()
            rows.update(zip(((id(atom), SCORE) for atom in atoms), scores, strict=True))

    def _rescore(self, part: Formula, rows: Table) -> np.ndarray:
        """``[rows]``: the score of ``part`` from those of its atoms. It replaces its columns."""
        if isinstance(part, fol.And | fol.Exists | fol.Or):
            either = isinstance(part, fol.Or)
            parts = part.parts if isinstance(part, fol.Or) else conjuncts(part)
            operator = self.logic.disjoin if either else self.logic.conjoin
            neutral = np.full(length(rows), 0.0 if either else 1.0)
            operands = [self._rescore(operand, rows) for operand in parts]
            return reduce(lambda a, b: Joiner.combine(operator, a, b), operands, neutral)
        # A part scores 0 in the rows whose witness takes another branch.
        scores = rows.get((id(part), SCORE), np.zeros(length(rows))).copy()
        if not predicts(part) or not scores.any():
            return scores
        match part:
            case fol.Not(inside):
                best = rows[id(part), "inside"] > 0
                rows[id(part), "inside"] = self._rescore(inside, rows) * best
                scores[best] = Joiner.combine(self.logic.negate, rows[id(part), "inside"][best])
            case Count() | Closure():
                self._restate_details(part, rows, scores)
        rows[id(part), SCORE] = scores
        return scores

    def _restate_details(self, part: Count | Closure, rows: Table, scores: np.ndarray) -> None:
        """Reconcile the members or the steps behind ``part``, and update its ``scores``.

        They are listed anew, in the order of a merit that each of them gets.
        """
        holds, column = scores > 0, rows[id(part), "detail"].copy()
        keys, place = np.unique(column[holds], return_inverse=True)
        owner, inner = self.details.find(keys)
        if not len(owner):
            return
        if isinstance(part, Count):
            totals, merit = self._members(part, inner, owner, len(keys))
        else:
            totals, merit = self._steps(part, inner, owner, len(keys))
        scores[holds] = totals[place]
        column[holds] = self.details.add(by_group(inner, owner, merit), place)
        rows[id(part), "detail"] = column

    def _members(
        self, count: Count, members: Table, group: np.ndarray, groups: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Reconcile ``members``, and give the count's score ``[groups]`` and their merit.

        Only the members that a witness can list are reconciled, and they stay ahead of the others.
        """
        sure, place = members[SCORE] >= 1, _places(group)
        recorded = np.bincount(group[sure], minlength=groups)
        listed = place - np.where(sure, 0, recorded[group]) < LISTED
        some = take(members, listed)
        some[SCORE] = self._restate(count.part, some)
        for key, column in some.items():
            members[key][listed] = column
        merit = members[SCORE] + listed + 2 * sure
        if isinstance(count.number, Var):  # Such a count is of recorded members alone.
            return np.ones(groups), merit
        return chance_of_count(count, recorded, group[~sure], members[SCORE][~sure]), merit

    def _steps(
        self, closure: Closure, steps: Table, path: np.ndarray, paths: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Reconcile ``steps``, and give the closure's score ``[paths]`` and their merit."""
        scores, place, totals = self._restate(closure.part, steps), _places(path), np.ones(paths)
        for depth in range(place.max() + 1):
            going, step = path[place == depth], scores[place == depth]
            totals[going] = Joiner.combine(self.logic.conjoin, totals[going], step)
        return totals, -place


def _walked(atom: fol.Atom, rows: Table) -> np.ndarray:
    """``[rows, 3]``: the edges of ``atom``, in the direction in which the search followed them."""

    def column(term: Term) -> np.ndarray:
        return rows[id(atom), term] if isinstance(term, Var) else np.full(length(rows), term)

    walked = rows[id(atom), "walked"]
    written = uninverted(walked) if isinstance(atom.relation, Var) else atom.relation
    edges = np.stack([column(atom.head), walked, column(atom.tail)], 1, dtype=np.int64)
    return np.where((walked == written)[:, None], edges, edges[:, ::-1])


def _places(group: np.ndarray) -> np.ndarray:
    """``[n]``: each item's place in its group, for a sorted ``group`` ``[n]``."""
    return np.arange(len(group)) - group.searchsorted(group)
