"""Transitive closures: paths of any length, extended by one step in each round.

A pair of an origin and a term that it reaches is one key, ``origin's place * width + term``.
"""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from qgraph.joins import tables
from qgraph.joins.plan import JoinStep
from qgraph.joins.tables import SCORE, WEIGHT, Table, length, take
from qgraph.kg.edges import among, spread
from qgraph.kg.inverses import inverted_if
from qgraph.limits import BUDGETS, TooManyRows, check_deadline
from qgraph.query.formula import Atom, Closure, Var

if TYPE_CHECKING:
    from qgraph.joins.search import Joiner

_ORIGIN, _ENTRY = Var("#origin"), ("entry",)
# An entry is its round times this, plus its row in that round.
_ROUND = 2 ** BUDGETS.known_answers.bit_length()


class Reachable:
    """The terms that a closure's ``step`` reaches from ``origins`` ``[n]``.

    Attributes:
        keys: ``[pairs]``, sorted.
        best, entries: ``[pairs]``, the score of the best path, and what :meth:`steps` finds it by.
    """

    def __init__(
        self, search: Joiner, step: JoinStep, origins: np.ndarray, weights: np.ndarray
    ) -> None:
        assert isinstance(step.part, Closure)
        self.search, self.step, self.closure, self.weights = search, step, step.part, weights
        self.here, self.there = step.part.variables[:: -1 if step.inverse else 1]
        self.width = len(search.terms.names) + len(search.universe.own)
        self.rounds: list[Table] = []
        first = np.arange(len(origins)) * self.width + origins
        self.keys = first[:0] if step.part.least else first
        if not search.predicted and not search.witnesses:
            self.breadth_first(first)
        self.best, self.entries = np.ones(len(self.keys)), np.zeros_like(self.keys)
        if search.predicted or search.witnesses:
            inner = replace(search, share=0.8, witnesses=min(search.witnesses, 1), excluded=None)
            start = self.frontier(first, np.ones(len(first)), np.zeros_like(first))
            self.relax(start, replace(inner, predicted=None, limit=BUDGETS.known_answers))
            if search.predicted and step.predicts:  # A predicted step may extend any recorded path.
                reached = self.frontier(self.keys, self.best, self.entries)
                self.relax(tables.stack([start, reached]), inner)

    def moves(self, terms: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The ends of recorded steps, and the start and size there of each of ``terms`` ``[n]``."""
        edges, plan = self.search.edges, self.step.plans[0]
        match self.closure.part:
            case Atom(int(relation)) if plan[0].ends == (self.here, self.there):
                walked = inverted_if(relation, plan[0].inverse)
                return edges.tails, *edges.find(terms, np.array(walked))
        rows = tables.table({self.here: terms}, len(terms))
        found = self.search.run(plan, tables.distinct(rows, [self.here]))
        order, start, size = tables.matches(rows, found, [self.here])
        return found[self.there][order], start, size

    def breadth_first(self, frontier: np.ndarray) -> None:
        """Breadth first over the recorded facts, with neither scores nor paths."""
        while len(frontier):
            check_deadline()
            terms = frontier % self.width
            ends, start, size = self.moves(terms)
            if size.sum() + len(self.keys) > self.search.limit:
                raise TooManyRows(self.search.limit)
            owner, at = spread(start, size)
            reached = np.sort((frontier - terms)[owner] + ends[at])
            reached = reached[np.append(True, reached[1:] != reached[:-1])[: len(reached)]]
            frontier = reached[~among(self.keys, reached)[1]]
            # A stable sort only has to merge the two sorted runs.
            self.keys = np.sort(np.append(self.keys, frontier), kind="stable")

    def frontier(self, keys: np.ndarray, scores: np.ndarray, entries: np.ndarray) -> Table:
        origin, term = np.divmod(keys, self.width)
        rows = tables.table({_ORIGIN: origin, self.here: term}, len(keys))
        return rows | {SCORE: scores.copy(), WEIGHT: self.weights[origin], _ENTRY: entries.copy()}

    def relax(self, frontier: Table, inner: Joiner) -> None:
        """Bellman-Ford: only a pair whose path has just improved is extended."""
        search, here = self.search, self.here
        while length(frontier):
            moves = inner.run(self.step.plans[0], tables.distinct(frontier, [here]))
            frontier, moves = search.pairs(frontier, moves, [here])
            frontier |= tables.witness_columns(moves) | {here: moves[self.there]}
            frontier = tables.project(search.conjoined(frontier, moves[SCORE]), [_ORIGIN, here])
            keys = frontier[_ORIGIN] * self.width + frontier[here]
            (place, seen), scores = among(self.keys, keys), frontier[SCORE]
            better = ~seen & self.has_room(scores * frontier[WEIGHT] * ~seen, scores >= 1)
            better[seen] = scores[seen] > self.best[place[seen]]
            rows = better.nonzero()[0]
            rows = rows[keys[rows].argsort()]
            keys, place, seen, scores = keys[rows], place[rows], seen[rows], scores[rows]
            witnesses = tables.witness_columns(frontier) if search.witnesses else {}
            self.rounds.append(take(witnesses, rows))
            entries = len(self.rounds) * _ROUND + np.arange(len(rows))
            self.best[place[seen]], self.entries[place[seen]] = scores[seen], entries[seen]
            self.keys = np.insert(self.keys, place[~seen], keys[~seen])
            self.best = np.insert(self.best, place[~seen], scores[~seen])
            self.entries = np.insert(self.entries, place[~seen], entries[~seen])
            frontier = self.frontier(keys, scores, entries)

    def has_room(self, priority: np.ndarray, certain: np.ndarray) -> np.ndarray:
        """``[n]``: which new pairs may join. Those with score 1 have a limit, the rest a cutoff."""
        search, held = self.search, self.best >= 1
        if (full := held.sum() > search.limit) and not search.predicted:
            raise TooManyRows(search.limit)
        others = self.best[~held] * self.weights[self.keys[~held] // self.width]
        others, most = np.append(others, priority[~certain]), max(search.limit // 4, self.width)
        cutoff = np.partition(others, -most - 1)[-most - 1] if len(others) > most else 0
        room = np.where(certain, not full, priority > cutoff)
        if search.predicted:
            search.predicted.miss(priority[~room])
        return room

    def steps(self, entries: np.ndarray) -> tuple[np.ndarray, Table]:
        """Lists the steps of the paths at ``entries`` ``[n]``, each from its head to its tail."""
        entries, owners, found = entries.copy(), [entries[:0]], [tables.table({}, 0)]
        while entries.any():  # A path's earlier steps lie in earlier rounds.
            rounds, rows = np.divmod(entries, _ROUND)
            latest = (rounds == rounds.max()).nonzero()[0]
            step = take(self.rounds[rounds.max() - 1], rows[latest])
            entries[latest] = step[_ENTRY]
            owners.append(latest)
            found.append(tables.table({}, len(latest)) | step)
        direction = 1 if self.step.inverse else -1
        owner, steps = np.concatenate(owners[::direction]), tables.stack(found[::direction])
        order = owner.argsort(kind="stable")
        return owner[order], take(steps, order)
