"""Plans run over tables of bindings in NumPy: on the recorded facts, or with predictions.

With predictions, a table that grows past its limit loses its weakest rows. So a search is exact
until something is cut, and from then on for every answer that scores above what was cut.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import torch

from qgraph.evidence.edges import CEILING
from qgraph.joins import tables
from qgraph.joins.chances import distributions
from qgraph.joins.closures import Reachable
from qgraph.joins.details import Details, Lister, by_group
from qgraph.joins.plan import JoinOp, JoinStep, Plan
from qgraph.joins.predicted import PredictedEdges, Requests, strongest
from qgraph.joins.tables import SCORE, WAYS, WEIGHT, Table, length, take
from qgraph.kg.edges import among, spread
from qgraph.kg.inverses import inverse_of, inverted_if
from qgraph.kg.magnitudes import OPERATORS, holds
from qgraph.kg.terms import COUNTED, Universe
from qgraph.limits import BUDGETS, TooManyRows, check_deadline, watched
from qgraph.nn.logic import Logic
from qgraph.query.formula import Atom, Compare, Count, Term, Var, terms

_ENTRY = "entry"  # This column lasts only within a step.
_SMALL_PART = 1e-3  # Where many small scores add up, the threshold shrinks by this factor.


@dataclass(eq=False)
class Joiner:
    """Runs plans. Each ``JoinOp`` has a method of its name, from a table to the next.

    Attributes:
        limit: The most rows in a table. Without ``predicted``, more raise ``TooManyRows``.
        witnesses: How many to keep for each row, in columns keyed ``(id(part), what)``.
        threshold: Rows whose priority lies below it are dropped.
        details: The rows for the witnesses of counts and closures.
        share: How much of its remaining rows of scores an atom may spend in one step.
        excluded: Variables, and the sorted hashes of the bindings of theirs that are no answers.
    """

    universe: Universe
    limit: int = BUDGETS.known_answers
    predicted: PredictedEdges | None = None
    logic: Logic = Logic.named("godel")
    witnesses: int = 0
    threshold: float = 0.0
    details: Details = field(default_factory=Details)
    share: float = 1.0
    excluded: tuple[Sequence[Var], np.ndarray] | None = None

    def __post_init__(self) -> None:
        self.terms, self.edges = self.universe.terms, self.universe.terms.edges

    def run(self, plan: Plan, rows: Table | None = None) -> Table:
        rows = tables.table({}, 1) if rows is None else rows
        for step in plan:
            check_deadline()
            made = min(self.limit, length(rows) * self.terms.num_entities**2) * bool(self.predicted)
            rows = watched(max(length(rows), made), self.step, step, rows)
        return rows

    def step(self, step: JoinStep, rows: Table) -> Table:
        rows = getattr(self, step.op.name.lower())(step, rows)
        if self.witnesses and step.op in (JoinOp.LOOKUP, JoinOp.FILTER, JoinOp.COPY):
            rows = self.with_witness(step, rows, np.ones(length(rows)))
        rows = self.without_excluded(rows, step.new)
        return tables.project(rows, step.keep, max(self.witnesses, 1)) if step.merges else rows

    def inside(self, step: JoinStep) -> Joiner:
        """The search inside a negation or a count, which drops as few rows as it can."""
        inner = replace(self, witnesses=min(self.witnesses, 1))
        if self.predicted and not step.predicts:
            return replace(inner, predicted=None, limit=BUDGETS.known_answers, threshold=0.0)
        return replace(inner, threshold=self.threshold * _SMALL_PART)

    @staticmethod
    def combine(operator: Callable[..., torch.Tensor], *scores: np.ndarray) -> np.ndarray:
        return operator(*map(torch.from_numpy, scores)).numpy()

    def conjoined(self, rows: Table, scores: np.ndarray) -> Table:
        """``rows`` with one more part, and without those that it makes false."""
        if self.predicted:
            scores = self.combine(self.logic.conjoin, rows[SCORE], scores)
            scores[scores * rows[WEIGHT] < self.threshold] = 0
        rows = rows | {SCORE: scores}
        return rows if scores.all() else take(rows, scores > 0)

    def without_excluded(self, rows: Table, new: Sequence[Var]) -> Table:
        if self.excluded:
            head, hashes = self.excluded
            if any(variable in head for variable in new) and all(v in rows for v in head):
                return take(rows, ~among(hashes, hashed(rows, head))[1])
        return rows

    def within_limit(self, rows: Table, sizes: np.ndarray, slack: int = 1) -> np.ndarray:
        """``sizes`` ``[rows]``, with 0 for the weakest rows if their sum would pass the limit."""
        if sizes.sum() <= self.limit * slack:
            return sizes
        if not self.predicted:
            raise TooManyRows(self.limit)
        priority, sizes = rows[SCORE] * rows[WEIGHT], sizes.copy()
        certain, likely = (priority >= 1).nonzero()[0], (priority < 1).nonzero()[0]
        for some in certain, likely:  # Each kind has the whole limit to itself.
            some = some[np.lexsort((sizes[some], -priority[some]))]
            cut = some[sizes[some].cumsum() - sizes[some] >= self.limit]
            self.predicted.miss(priority[cut[sizes[cut] > 0]])
            sizes[cut] = 0
        return sizes

    def pairs(self, left: Table, right: Table, on: Sequence[Var]) -> tuple[Table, Table]:
        """An inner join, as two aligned tables."""
        if not on and length(left) == 1 and length(right) <= self.limit:
            return {key: column.repeat(length(right)) for key, column in left.items()}, right
        order, start, size = tables.matches(left, right, on)
        if self.predicted and size.sum() > self.limit and (right[SCORE] < 1).any():
            lists = tables.grouped(right, on)[0]  # They keep their order, so ``start`` still holds.
            order = np.lexsort((-right[SCORE], lists))
            lists, scores, priority = lists[order], right[SCORE][order], left[SCORE] * left[WEIGHT]
            first = np.minimum(start, len(order) - 1)
            sure = np.bincount(lists, scores >= 1).astype(np.int64)[lists[first]] * (priority >= 1)
            most = self.limit + int(np.minimum(sure, size).sum())
            taken = strongest(lists, scores, lists[first], priority, most, self.threshold)
            lost = (priority * scores.take(start + taken, mode="clip"))[taken < size]
            self.predicted.miss(lost[lost > self.threshold])
            size = np.minimum(taken, size)
        owner, at = spread(start, self.within_limit(left, size, 2 if self.predicted else 1))
        return take(left, owner), take(right, order[at])

    def joined(self, step: JoinStep, rows: Table, found: Table) -> Table:
        rows, found = self.pairs(rows, found, step.on)
        more = {v: found[v] for v in step.new} | {WAYS: rows[WAYS] * found[WAYS]}
        return self.conjoined(rows | tables.witness_columns(found) | more, found[SCORE])

    def column(self, rows: Table, term: Term) -> np.ndarray:
        return rows[term] if isinstance(term, Var) else np.full(length(rows), term)

    def with_witness(
        self, step: JoinStep, rows: Table, scores: np.ndarray, **more: np.ndarray
    ) -> Table:
        """``rows`` with what a witness needs of ``step``: its score and its variables' terms."""
        if not self.witnesses:
            return rows
        found = {SCORE: scores, **more} | {v: rows[v] for v in step.on + step.new}
        return rows | {(id(step.part), what): column for what, column in found.items()}

    def detail(self, rows: Lister, numbers: np.ndarray) -> np.ndarray:
        """A column by which a witness finds the ``rows`` of its number."""
        return self.details.add(rows, numbers) if self.witnesses else numbers

    def lookup(self, step: JoinStep, rows: Table) -> Table:
        assert step.rows is not None
        columns = dict(zip(step.on + step.new, step.rows.T, strict=True))
        rows, found = self.pairs(rows, tables.table(columns, len(step.rows)), step.on)
        return rows | {variable: found[variable] for variable in step.new}

    def filter(self, step: JoinStep, rows: Table) -> Table:
        head, tail = (self.column(rows, term) for term in terms(step.part))
        if not isinstance(step.part, Compare) or step.part.op == "is":
            return take(rows, (head == tail) == isinstance(step.part, Compare))
        left, right = map(self.universe.magnitudes, (head, tail))
        return take(rows, holds(step.part.op, left, right, self.universe.strict))

    def copy(self, step: JoinStep, rows: Table) -> Table:
        (other,) = (term for term in terms(step.part) if term not in step.new)
        return rows | {step.new[0]: self.column(rows, other)}

    def semi_join(self, step: JoinStep, rows: Table) -> Table:
        return self.joined(step, rows, self.run(step.plans[0], tables.distinct(rows, step.on)))

    def anti_join(self, step: JoinStep, rows: Table) -> Table:
        found = self.inside(step).run(step.plans[0], tables.distinct(rows, step.on))
        rows, best = tables.left_join(rows, found, step.on)
        rows |= tables.witness_columns(best)
        scores = self.combine(self.logic.negate, best[SCORE])
        return self.conjoined(self.with_witness(step, rows, scores, inside=best[SCORE]), scores)

    def union(self, step: JoinStep, rows: Table) -> Table:
        start, both = tables.distinct(rows, step.on), step.on + step.new
        inner = replace(self, threshold=self.threshold * _SMALL_PART)
        branches = [inner.run(plan, start) for plan in step.plans]
        found = tables.distinct(tables.stack(branches), both)
        found |= dict.fromkeys((SCORE, WAYS), np.zeros(length(found)))
        for branch in branches:
            check_deadline()
            found, one = tables.left_join(found, branch, both)
            found |= tables.witness_columns(one) | {WAYS: found[WAYS] + one[WAYS]}
            found[SCORE] = self.combine(self.logic.disjoin, found[SCORE], one[SCORE])
            if self.witnesses > 1:
                found = tables.project(found, both, self.witnesses)
        return self.joined(step, rows, found)

    def expand(self, step: JoinStep, rows: Table) -> Table:
        atom, edges, (source, target) = step.part, self.edges, step.ends
        assert isinstance(atom, Atom)
        predicted = None if atom.known else self.predicted
        if isinstance(atom.relation, Var):
            known = self.terms.relation_terms
            listed = tables.table({atom.relation: known}, len(known))
            listed[_ENTRY] = 2 * np.arange(len(known)) + step.inverse
            rows, found = self.pairs(rows, listed, [v for v in [atom.relation] if v in rows])
            rows, relation = rows | {atom.relation: found[atom.relation]}, found[_ENTRY]
        else:
            relation = np.full(length(rows), inverted_if(atom.relation, step.inverse))
        if isinstance(source, Var) and source not in rows:
            rows, relation = self.with_sources(rows, relation, source, predicted is not None)
        heads = self.column(rows, source)
        wanted = Requests(heads, relation, rows[SCORE] * rows[WEIGHT])
        if isinstance(target, Var) and target not in rows:
            start, size = edges.find(heads, relation)
            owner, at = spread(start, self.within_limit(rows, size))
            tails, scores = edges.tails[at], np.ones(len(at))
            if predicted:
                more = predicted.best(id(atom), wanted, self.limit, self.threshold, self.share)
                owner, tails, scores = map(np.append, (owner, tails, scores), more, strict=True)
            rows, relation = take(rows, owner) | {target: tails}, relation[owner]
        else:
            tails = self.column(rows, target)
            recorded = edges.contains(heads, relation, tails)
            scores = recorded.astype(float)
            if predicted:
                if predicted.is_cheaper_backwards(id(atom), heads, tails):
                    heads, relation, tails = tails, inverse_of(relation), heads
                wanted = Requests(heads, relation, wanted.priority * ~recorded)
                scores += predicted.at(id(atom), wanted, tails, self.share)
        return self.conjoined(self.with_witness(step, rows, scores, walked=relation), scores)

    def with_sources(
        self, rows: Table, relation: np.ndarray, source: Var, predicts: bool
    ) -> tuple[Table, np.ndarray]:
        """Each row with every term from which its ``relation`` ``[rows]`` may have an edge."""
        edges, entities = self.edges, self.terms.num_entities
        start = edges.relation_ptr[relation]
        size = edges.relation_ptr[relation + 1] - start
        if predicts and length(rows) * entities > self.limit and self.predicted:
            self.predicted.miss(rows[SCORE] * rows[WEIGHT])
            predicts = False
        owner, at = spread(start, self.within_limit(rows, size))
        heads = edges.pairs[at] % edges.width
        if predicts:
            row, entity = np.divmod(np.arange(length(rows) * entities), entities)
            other = heads >= entities
            owner, heads = np.append(row, owner[other]), np.append(entity, heads[other])
        rows = take(rows, owner) | {source: heads, _ENTRY: relation[owner]}
        rows = self.without_excluded(rows, [source])
        return rows, rows.pop(_ENTRY)

    def count(self, step: JoinStep, rows: Table) -> Table:
        count, start = step.part, tables.distinct(rows, step.on)
        assert isinstance(count, Count)
        by = tuple(v for v in step.on + step.new if v in step.on or v != count.number)
        members = self.inside(step).run(step.plans[0], start)
        every = members if count.needs_members else tables.stack([members, start])
        label, size = tables.grouped(every, by)
        first = np.empty(size, np.int64)
        first[label] = np.arange(len(label))
        found = tables.table({variable: every[variable][first] for variable in by}, size)
        label, sure = label[: length(members)], members[SCORE] >= 1
        recorded = np.bincount(label[sure], minlength=size)
        if isinstance(count.number, Var):
            found[count.number], step = COUNTED + recorded, step.reading(count.number)
        elif sure.all():
            found[SCORE] = OPERATORS[count.op](recorded, count.number).astype(float)
        else:
            found[SCORE] = chance_of_count(count, recorded, label[~sure], members[SCORE][~sure])
        if count.needs_members:
            found[WAYS] = np.maximum(recorded, 1.0)
        detail = self.detail(by_group(members, label, members[SCORE]), np.arange(size))
        found = self.with_witness(step, found, found[SCORE], detail=detail)
        return self.joined(step, rows, take(found, found[SCORE] > 0))

    def closure(self, step: JoinStep, rows: Table) -> Table:
        source, target = step.ends
        start = tables.distinct(rows, [source] if isinstance(source, Var) else [])
        if isinstance(source, Var):
            start = take(start, among(self.terms.nodes, start[source])[1])
        origins = self.column(start, source)
        paths = Reachable(self, step, origins, start[WEIGHT])
        origin, reached = np.divmod(paths.keys, paths.width)
        found = tables.table({}, len(origin)) | {SCORE: paths.best, _ENTRY: paths.entries}
        agree = np.ones(len(origin), bool)
        for term, column in (source, origins[origin]), (target, reached):
            agree &= (found.setdefault(term, column) if isinstance(term, Var) else term) == column
        found = found if agree.all() else take(found, agree)
        detail = self.detail(paths.steps, found.pop(_ENTRY))
        return self.joined(step, rows, self.with_witness(step, found, found[SCORE], detail=detail))


def hashed(rows: Table, variables: Sequence[Var]) -> np.ndarray:
    """``[rows]``: 64 bits for each binding of ``variables``."""
    found = np.zeros(length(rows), np.uint64)
    for variable in variables:
        found = found * np.uint64(0x9E3779B97F4A7C15) + rows[variable].astype(np.uint64)
    return found


def chance_of_count(
    count: Count, recorded: np.ndarray, group: np.ndarray, chances: np.ndarray
) -> np.ndarray:
    """``[groups]``: the chance that a count holds, given ``recorded`` and predicted members."""
    assert not isinstance(count.number, Var)
    most = max(int(count.number) + 1 - int(recorded.min(initial=0)), 1)
    known = OPERATORS[count.op](recorded, count.number)
    chance = known.astype(float)
    for some, shares in distributions(group, chances, most):
        fits = OPERATORS[count.op](recorded[some, None] + np.arange(shares.shape[1]), count.number)
        chance[some] = np.where(fits.all(1), 1, (shares * fits).sum(1))
    return np.minimum(chance, np.where(known, 1, CEILING))
