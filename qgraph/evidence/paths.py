"""Path rules: a path of relations from h to t speaks for ``r(h, t)``."""

from typing import NamedTuple

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from qgraph.compiled import host, ids, in_parts, kernel
from qgraph.errors import ModelError
from qgraph.evidence.adjacency import Adjacency
from qgraph.evidence.source import Clue, Given, Pairs, Reasons, Source
from qgraph.evidence.walks import BACKWARD, ENTITY, FORWARD, NODE, WALKS, Trie, Walk, retrace, walk

BUDGET = 1024
"""The edges that a row may follow at each step of its rules."""

_RULES_TRIED = 12  # as reasons for one edge
_ROWS, _EDGES = 32, 128  # that a thread walks at a time: whole rows, or listed edges
_FEATURES = 12
_LOG_2 = np.log(np.float32(2))


class Counts(NamedTuple):
    """What was seen of some rules. Each field is ``[rules]``, and a fact is a *hit*.

    Attributes:
        pairs, hits: The pairs that the path joins.
        with_head, with_tail: Those whose head, or whose tail, has an edge of the relation.
        forward, forward_hits, backward, backward_hits: The mass of the walks, as in a ``Walk``.
    """

    pairs: Tensor
    hits: Tensor
    with_head: Tensor
    with_tail: Tensor
    forward: Tensor
    backward: Tensor
    forward_hits: Tensor
    backward_hits: Tensor

    @property
    def confidence(self) -> Tensor:
        """The share of hits, which stays low until there are a few pairs to go by."""
        return self.hits / (self.pairs + 2)

    def rates(self) -> tuple[Tensor, Tensor]:
        """The share of the forward and of the backward mass that ends at a hit."""
        prior = 1 + 2 / self.pairs.clamp(min=1e-9)
        return self.forward_hits / (self.forward * prior + 1e-20), self.backward_hits / (
            self.backward * prior + 1e-20
        )


def reverse(bodies: Tensor) -> Tensor:
    """The paths ``[n, steps]``, padded with -1, as they are walked from their other end."""
    steps = torch.arange(bodies.shape[1], device=bodies.device)
    place = (bodies >= 0).sum(1, keepdim=True) - 1 - steps
    return torch.where(place >= 0, bodies.gather(1, place.clamp(min=0)) ^ 1, -1)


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

    def __init__(self, **tables: Tensor) -> None:
        super().__init__(**tables)
        self._prepared: tuple[Trie, ndarray] | None = None

    def grown(self, fresh: Source, new: Tensor) -> Source:
        assert isinstance(fresh, Paths)
        old, added = ~new[self.relation], new[fresh.relation]
        tables = self.named_buffers()
        return Paths(**{k: torch.cat([v[old], getattr(fresh, k)[added]]) for k, v in tables})

    def rules(self) -> tuple[Tensor, Tensor, Tensor]:
        return self.relation, self.bodies, Counts(*self.counts.T).confidence

    def _prepare(self, given: Given) -> tuple[Trie, ndarray]:
        """The rules for both directions as a trie, and their weights ``[2 * rules, 9]``."""
        if self._prepared is None:
            counts, bodies, relation = (
                Counts(*self.counts.cpu().T),
                self.bodies.cpu(),
                self.relation,
            )
            forward, backward = counts.rates()
            ids(relation, given.facts.index.num_relations - 1)
            ids(bodies, given.facts.index.num_relations, least=-1)
            if not len(bodies) == len(relation) == len(forward):
                raise ModelError("the tables of rules do not fit together")
            trie = Trie.of(
                torch.cat([relation, relation + 1]),
                torch.cat([bodies, reverse(bodies)]),
                torch.cat([forward, backward]),
                given.facts.index.num_relations,
            )
            sizes = counts.pairs + 2, counts.pairs + 20, counts.with_head + 2, counts.with_tail + 2
            shares = torch.stack([*(counts.hits / n for n in sizes), forward, backward]).clamp(
                max=1
            )
            short = ((bodies >= 0).sum(1) == 2) * 1e-3
            others = torch.stack([-(-shares[0]).log1p(), shares[0], short])
            weights = torch.cat([shares[:4] / (1.02 - shares[:4]), shares[4:], others])
            self._prepared = trie, host(weights.repeat(1, 2).T)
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
        paths, state = (
            np.empty((most + 1, trie.depth, 3), np.int64),
            Walk.empty(graph, trie, BUDGET),
        )
        rows = host(edges), np.lexsort((heads, relations)), hidden
        count = _explain(graph, trie, weights, *rows, state, found, sums, paths)
        features = _features(sums[:count])
        order = np.lexsort((-features[:, :6].sum(1), found[:count, 0]))
        edge = found[order, 0]
        tried = order[np.arange(count) - np.searchsorted(edge, edge) < _RULES_TRIED]
        edge, rule, steps = found[tried].T
        columns = (x.tolist() for x in (edge, weights[rule, 7], paths[tried], steps))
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
    ahead, behind = ahead * weights[rule, 4], behind * weights[rule, 5]
    for best in range(4):
        sums[at, best] = max(sums[at, best], weights[rule, best])
    sums[at, 4], sums[at, 5] = max(sums[at, 4], ahead), max(sums[at, 5], behind)
    sums[at, 6] += weights[rule, 6]
    sums[at, 7] += ahead
    sums[at, 8] += behind
    sums[at, 9] += weights[rule, 7] * (_LOG_2 if walks == 1 else np.log(walks + np.float32(1)))
    sums[at, 10] += np.float32(1e-3)
    sums[at, 11] += weights[rule, 8]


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
