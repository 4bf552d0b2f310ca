"""Path rules: a path of relations from h to t speaks for ``r(h, t)``."""

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from qgraph.compiled import host, ids, in_parts, kernel
from qgraph.errors import ModelError
from qgraph.evidence import mining
from qgraph.evidence.adjacency import Adjacency
from qgraph.evidence.mining import Counts, reverse
from qgraph.evidence.source import Clue, Given, Pairs, Reasons, Source
from qgraph.evidence.walks import BACKWARD, ENTITY, FORWARD, NODE, WALKS, Trie, Walk, retrace, walk
from qgraph.kg.inverses import inverse_of
from qgraph.tensors import Draws

BUDGET = 1024
"""The edges that a row may follow at each step of its rules."""

_RULES_TRIED = 12  # So many are tried as reasons for one edge.
_ROWS, _EDGES = 32, 128  # A thread walks so many whole rows, or listed edges, at a time.

# The columns of a rule's weights. The first four are its odds, in the order of the features.
_ODDS, FORWARD_RATE, BACKWARD_RATE, SURPRISE, CONFIDENCE, IS_SHORT = 4, *range(4, 9)
# The columns of an edge's features, after the best of those odds.
BEST_AHEAD, BEST_BEHIND, ANY_RULE, SUM_AHEAD, SUM_BEHIND, SUM_WALKS, RULES, SHORT = range(4, 12)
_FEATURES = 12
_LOG_2 = np.log(np.float32(2))


class Paths(Source):
    """A relation and its inverse share their rules, so a fact has the same features from both ends,
    as far as neither walk runs out of its budget.

    Attributes:
        relation: ``[rules]``, even.
        bodies: ``[rules, steps]``, padded with -1.
        counts: ``[rules, len(Counts)]``.
    """

    name = "paths"
    pair_features = (
        *("best confidence", "best sure confidence", "best given the head", "best given the tail"),
        *("best from the head", "best from the tail"),
        *("any rule", "sum from the head", "sum from the tail", "walks", "rules", "short rules"),
    )
    rising = True
    relation: Tensor
    bodies: Tensor
    counts: Tensor

    symmetric = True
    _prepared: tuple[Trie, ndarray] | None = None
    _candidates: Tensor | None = None  # A thorough search keeps these for its folds to count.

    @classmethod
    def fit(cls, given: Given) -> Paths:
        if not given.small:
            return cls._mined(given)
        breadth, device = mining.affordable_breadth(given.facts.index), given.facts.index.device
        candidates = mining.candidates(given.facts, Draws(given.seed, device), breadth=breadth)
        found = cls._mined(given, candidates)
        found._candidates = candidates
        return found

    @classmethod
    def _mined(
        cls,
        given: Given,
        candidates: Tensor | None = None,
        relations: Tensor | None = None,
        prior: Paths | None = None,
    ) -> Paths:
        """The best of some ``candidates``, or of those that are found for ``relations``."""
        draws = Draws(given.seed, given.facts.index.device)
        if candidates is None:
            candidates = mining.candidates(given.facts, draws, relations)
        earlier = dict(prior.named_buffers()) if prior else None
        return cls(**mining.best_rules(given.facts, candidates, draws, earlier))

    def for_fold(self, given: Given) -> Source:
        return self._mined(given, self._candidates)

    def transferred(self, given: Given, share: Tensor) -> Source:
        return self._mined(given, prior=self)

    def updated(self, given: Given, new: Tensor, shaken: Tensor) -> Source:
        """In a dense graph, shaken relations keep their rules, which cost more and matter less."""
        outdated = new | shaken if mining.is_sparse(given.facts.index) else new
        if not outdated.any():
            return self
        fresh = self._mined(given, relations=2 * outdated[::2].nonzero()[:, 0])
        old, tables = ~outdated[self.relation], self.named_buffers()
        return Paths(**{k: torch.cat([v[old], getattr(fresh, k)]) for k, v in tables})

    def strength(self, features: Tensor) -> Tensor:
        return features[:, :ANY_RULE].mean(1)  # The best rules come before the sums.

    def rules(self) -> tuple[Tensor, Tensor, Tensor]:
        return self.relation, self.bodies, Counts(*self.counts.T).confidence

    def _prepare(self, given: Given) -> tuple[Trie, ndarray]:
        """The rules for both directions as a trie, and their weights ``[2 * rules, 9]``."""
        if self._prepared is not None:
            return self._prepared
        counts, bodies, relation = Counts(*self.counts.cpu().T), self.bodies.cpu(), self.relation
        (forward, backward), relations = counts.rates(), given.facts.index.num_relations
        ids(relation, relations - 1)
        ids(bodies, relations, least=-1)
        if not len(bodies) == len(relation) == len(forward):
            raise ModelError("the tables of rules do not fit together")
        both = (relation, inverse_of(relation)), (bodies, reverse(bodies)), (forward, backward)
        roots, steps, rates = map(torch.cat, both)
        cases = counts.pairs + 2, counts.pairs + 20, counts.with_head + 2, counts.with_tail + 2
        shares = (counts.hits / torch.stack(cases)).clamp(max=1)
        confidence, short = shares[0], ((bodies >= 0).sum(1) == 2) * 1e-3
        others = forward.clamp(max=1), backward.clamp(max=1), -(-confidence).log1p(), confidence
        weights = torch.stack([*(shares / (1.02 - shares)), *others, short], 1)
        self._prepared = Trie.of(roots, steps, rates, relations), host(weights.repeat(2, 1))
        return self._prepared

    def _reach(self, given: Given, heads: Tensor, relations: Tensor, tails: ndarray) -> Pairs:
        graph, (trie, weights) = given.facts.adjacency, self._prepare(given)
        rows, whole = (*given.on_host(heads, relations), tails), bool((tails < 0).any())

        def work(part: slice) -> tuple[ndarray, ndarray, ndarray]:
            state, some = Walk.empty(graph, trie, BUDGET), [x[part] for x in rows]
            most = len(some[0]) * (len(state.stops) if whole else 1)
            ends, sums = np.empty((most, 2), np.int64), np.empty((most, _FEATURES), np.float32)
            count = _reach(graph, trie, weights, *some, state, ends, sums)
            row = ends[:count, 0] + part.start
            position = row * len(graph.degree) + ends[:count, 1] if whole else row
            return row, _features(sums[:count]), position

        parts = zip(*in_parts(work, len(heads), _ROWS if whole else _EDGES), strict=True)
        return Pairs(*(given.tensor(np.concatenate(field)) for field in parts))

    def pairs(self, given: Given, heads: Tensor, relations: Tensor) -> Pairs:
        return self._reach(given, heads, relations, np.full(len(heads), -1))

    def listed(self, given: Given, edges: Tensor) -> Pairs:
        return self._reach(given, edges[:, 0], edges[:, 1], host(edges[:, 2]))

    def reasons(self, given: Given, edges: Tensor) -> Reasons:
        graph, (trie, weights) = given.facts.adjacency, self._prepare(given)
        heads, relations, hidden = given.on_host(*edges.T[:2])
        most = int(trie.rules[relations].sum())
        found, sums = np.empty((most, 3), np.int64), np.empty((most, _FEATURES), np.float32)
        paths = np.empty((most + 1, trie.depth, 3), np.int64)
        state = Walk.empty(graph, trie, BUDGET)
        rows = host(edges), np.lexsort((heads, relations)), hidden
        count = _explain(graph, trie, weights, *rows, state, found, sums, paths)
        features = _features(sums[:count])
        order = np.lexsort((-features[:, :ANY_RULE].sum(1), found[:count, 0]))
        edge = found[order, 0]
        tried = order[np.arange(count) - np.searchsorted(edge, edge) < _RULES_TRIED]
        edge, rule, steps = found[tried].T
        columns = (x.tolist() for x in (edge, weights[rule, CONFIDENCE], paths[tried], steps))
        clues = [
            Clue(place, confidence, tuple(map(tuple, path[length - 1 :: -1])))
            for place, confidence, path, length in zip(*columns, strict=True)
        ]
        return Reasons(clues, given.tensor(features[tried]))


def _features(sums: ndarray) -> ndarray:
    """Every feature is 0 without a rule, and grows with each rule and each walk."""
    features = sums * np.float32(1e3)
    features += 1
    return np.multiply(np.log(features, out=features), 0.25, out=features)


@kernel
def _add_rule(
    sums: ndarray, at: int, weights: ndarray, rule: int, mass: ndarray, stop: int
) -> None:
    """Count a ``rule`` that ends at ``stop`` into the features ``sums[at]``."""
    ahead, behind, walks = mass[stop, FORWARD], mass[stop, BACKWARD], mass[stop, WALKS]
    if rule >= len(weights) // 2:
        ahead, behind = behind, ahead
    ahead, behind = ahead * weights[rule, FORWARD_RATE], behind * weights[rule, BACKWARD_RATE]
    for best in range(_ODDS):
        sums[at, best] = max(sums[at, best], weights[rule, best])
    sums[at, BEST_AHEAD] = max(sums[at, BEST_AHEAD], ahead)
    sums[at, BEST_BEHIND] = max(sums[at, BEST_BEHIND], behind)
    sums[at, ANY_RULE] += weights[rule, SURPRISE]
    sums[at, SUM_AHEAD] += ahead
    sums[at, SUM_BEHIND] += behind
    log_walks = _LOG_2 if walks == 1 else np.log(walks + np.float32(1))
    sums[at, SUM_WALKS] += weights[rule, CONFIDENCE] * log_walks
    sums[at, RULES] += np.float32(1e-3)
    sums[at, SHORT] += weights[rule, IS_SHORT]


@kernel
def _reach(
    graph: Adjacency,
    trie: Trie,
    weights: ndarray,
    heads: ndarray,
    relations: ndarray,
    hidden: ndarray,
    tails: ndarray,
    state: Walk,
    ends: ndarray,
    sums: ndarray,
) -> int:
    """Write the (row, entity) that rules reach to ``ends``, with their ``sums``, and count them.

    A row's tail is the only entity that is wanted, unless it is -1. Neighbouring rows that differ
    only by their tails share one walk.
    """
    stops, mass, slot, count = state.stops, state.mass, state.slot, 0
    reached, shares = 0, False
    for row in range(len(heads)):
        head, relation, tail, begin = heads[row], relations[row], tails[row], count
        walked, shares = shares, row + 1 < len(heads) and not hidden.shape[1]
        shares = shares and heads[row + 1] == head and relations[row + 1] == relation
        if not walked:
            reached = walk(graph, trie, head, relation, hidden[row], -1 if shares else tail, state)
        for stop in range(reached):
            entity, rule = stops[stop, ENTITY], trie.rule[np.uint32(stops[stop, NODE])]
            if rule < 0 or (tail >= 0 and entity != tail):
                continue
            at = np.uint32(slot[np.uint32(entity)])
            if not (begin <= at < count and ends[at, 1] == entity):
                at = np.uint32(count)
                slot[np.uint32(entity)], ends[at, 0], ends[at, 1] = count, row, entity
                count += 1
                for feature in range(_FEATURES):
                    sums[at, feature] = 0
            _add_rule(sums, at, weights, np.uint32(rule), mass, np.uint32(stop))
    return count


@kernel
def _explain(
    graph: Adjacency,
    trie: Trie,
    weights: ndarray,
    edges: ndarray,
    order: ndarray,
    hidden: ndarray,
    state: Walk,
    found: ndarray,
    sums: ndarray,
    paths: ndarray,
) -> int:
    """For each rule that fires for one of ``edges``, write (edge, rule, steps) to ``found``,
    what it gives by itself to ``sums``, and its path to ``paths``. Gives their number.

    In ``order``, edges that can share a walk lie together.
    """
    stops, count, reached, head, relation = state.stops, 0, 0, -1, -1
    for edge in order:
        if hidden.shape[1] or edges[edge, 0] != head or edges[edge, 1] != relation:
            head, relation = edges[edge, 0], edges[edge, 1]
            reached = walk(graph, trie, head, relation, hidden[edge], np.int64(-1), state)
        for stop in range(reached):
            rule = trie.rule[stops[stop, NODE]]
            if stops[stop, ENTITY] != edges[edge, 2] or rule < 0:
                continue
            steps = retrace(graph, trie, hidden[edge], stop, state, paths[count])
            if steps:
                for feature in range(_FEATURES):
                    sums[count, feature] = 0
                at = np.uint32(count)
                _add_rule(sums, at, weights, np.uint32(rule), state.mass, np.uint32(stop))
                found[count, 0], found[count, 1], found[count, 2] = edge, rule, steps
                count += 1
    return count
