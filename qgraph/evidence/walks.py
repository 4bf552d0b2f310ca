"""Walking many rules at once over the recorded facts, at a bounded cost for each head."""

from typing import NamedTuple

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from qgraph.compiled import kernel
from qgraph.evidence.adjacency import Adjacency, count_hidden, find_pair, inverse_role, locate
from qgraph.tensors import offsets

_GRADES = 96  # Priority has so many grades, three to each halving.


class Trie(NamedTuple):
    """Sequences of relations, merged where they begin alike. Node ``i`` is the ``i``-th root.

    Each field but the last two is ``[nodes]``.

    Attributes:
        relation: The step that leads to a node.
        first, children: Where a node's children lie.
        rule: The sequence that ends there, or -1.
        worth, worth_below: The best worth of the sequences through the node, with and without it.
        rules: ``[roots]``, how many sequences each has.
    """

    relation: ndarray
    first: ndarray
    children: ndarray
    rule: ndarray
    worth: ndarray
    worth_below: ndarray
    rules: ndarray
    depth: int

    @classmethod
    def of(cls, root: Tensor, bodies: Tensor, worth: Tensor, roots: int) -> Trie:
        """From distinct ``bodies`` ``[rules, steps]``, padded with -1, each with its ``root``."""
        root, bodies, worth = root.cpu(), bodies.cpu(), worth.cpu()
        relation, parent = [root.new_full((roots,), -1)], [root.new_full((roots,), -1)]
        node, count, visited = root.clone(), roots, []
        width = int(bodies.max()) + 1 if len(bodies) else 1
        for step in bodies.T:
            going = (step >= 0).nonzero()[:, 0]
            keys, place = (node[going] * width + step[going]).unique(return_inverse=True)
            relation.append(keys % width)
            parent.append(keys // width)
            node[going] = place + count
            visited.append((going, node[going]))
            count += len(keys)
        parents = torch.cat(parent)
        children = torch.bincount(parents[roots:], minlength=count)
        rule = torch.full_like(parents, -1).index_put_((node,), torch.arange(len(node)))
        best = worth.new_zeros(count)
        for going, nodes in visited:
            best.scatter_reduce_(0, nodes, worth[going], "amax")
        below = torch.zeros_like(best).scatter_reduce_(0, parents[roots:], best[roots:], "amax")
        first = offsets(children)[:-1] + roots
        ids = (x.int().numpy() for x in (torch.cat(relation), first, children, rule))
        sizes = root.bincount(minlength=roots).numpy()
        return cls._make([*ids, best.numpy(), below.numpy(), sizes, bodies.shape[1]])


ENTITY, NODE, FIRST_MOVE, LAST_MOVE, _BEFORE, _EARLIER = range(6)
FORWARD, BACKWARD, WALKS = range(3)
SOURCE, CHILD, START, SIZE, WAYS = range(5)


class Walk(NamedTuple):
    """The memory of one walk. A *stop* is an entity that it reaches at a node of the trie.

    Attributes:
        stops: ``[n, 6]``: ``ENTITY``, ``NODE``, the range of the moves to that node, and the two
            entities before it if all its walks agree on them.
        mass: ``[n, 3]``. ``FORWARD`` is the chance that a walker who takes each edge of the next
            relation alike ends at a stop. ``BACKWARD`` is the same for one who starts there, walks
            the other way and ends at the head. ``WALKS`` is their number.
        moves: ``[m, 5]``: from a ``SOURCE`` stop to a ``CHILD`` of its node, along the ``SIZE``
            edges from ``START`` on, of which ``WAYS`` are not hidden.
        slot: ``[entities]``, each one's latest stop. It is never cleared, so it must be checked.
        cost, gain, chosen, spent: Room for :func:`afford`.
    """

    stops: ndarray
    mass: ndarray
    moves: ndarray
    slot: ndarray
    cost: ndarray
    gain: ndarray
    chosen: ndarray
    spent: ndarray
    budget: int

    @classmethod
    def empty(cls, graph: Adjacency, trie: Trie, budget: int) -> Walk:
        """For walks that look up and follow at most ``budget`` edges at each step."""
        most = trie.depth * budget + 1
        stops, moves = np.empty((most, 6), np.int32), np.empty((most, 5), np.int32)
        mass, slot = np.empty((most, 3), np.float32), np.zeros(len(graph.degree), np.int32)
        cost, chosen = np.empty((2, budget), np.int32)
        gain, spent = np.empty(budget, np.float32), np.empty(_GRADES, np.int64)
        return cls(stops, mass, moves, slot, cost, gain, chosen, spent, budget)


@kernel
def afford(gain: ndarray, cost: ndarray, count: int, budget: int, spent: ndarray) -> None:
    """Of the first ``count`` items, keep those with the most ``gain`` for their ``cost`` that fit
    the ``budget``, and set the others' cost to 0. Nothing is sorted but the histogram ``spent``.
    """
    total = 0
    for at in range(count):
        cost[at] *= cost[at] <= budget
        total += cost[at]
    if total <= budget:
        return
    grade = gain.view(np.int32)  # A float's bits are about its logarithm.
    for at in range(count):
        gain[at] /= np.float32(max(cost[at], 1))
    for at in range(count):
        grade[at] = min(max((0x3F800000 - grade[at]) * 3 >> 23, 0), _GRADES - 1)
    for at in range(_GRADES):
        spent[at] = 0
    for at in range(count):
        spent[np.uint32(grade[at])] += cost[at]
    last = 0
    while spent[last] <= budget:
        budget -= spent[last]
        last += 1
    for at in range(count):  # The last grade gets what is left, in the items' order.
        kept = (grade[at] < last) | ((grade[at] == last) & (cost[at] <= budget))
        budget -= cost[at] * (kept & (grade[at] == last))
        cost[at] *= kept


@kernel
def _plan_moves(
    graph: Adjacency, trie: Trie, hidden: ndarray, low: int, high: int, made: int, state: Walk
) -> int:
    """Add to the ``made`` moves those worth making from the stops ``low`` to ``high``."""
    stops, mass, moves, _, cost, gain, chosen, spent, budget = state
    first, role, start, size, _, _, _, marks, shift = graph
    for at in range(low, high):
        node = np.uint32(stops[at, NODE])
        cost[at - low] = trie.children[node]
        gain[at - low] = trie.worth_below[node] * mass[at, FORWARD]
    afford(gain, cost, high - low, budget, spent)
    sources = 0
    for at in range(low, high):
        chosen[sources] = at
        sources += cost[at - low] > 0
    count = begin = 0
    while begin < sources:
        node, end = stops[chosen[begin], NODE], begin + 1
        while end < sources and stops[chosen[end], NODE] == node:
            end += 1
        for child in range(trie.first[node], trie.first[node] + trie.children[node]):
            relation, worth = trie.relation[child], trie.worth[child]
            for place in range(begin, end):
                source = np.uint32(chosen[np.uint32(place)])
                entity = stops[source, ENTITY]
                pair = find_pair(marks, shift, first, role, entity, relation)
                if pair >= 0:
                    at, ways = np.uint32(made + count), size[pair]
                    moves[at, SOURCE], moves[at, CHILD] = source, child
                    moves[at, START], moves[at, SIZE] = start[pair], ways
                    if len(hidden):
                        ways = max(ways - count_hidden(hidden, entity, relation, -1), 0)
                    cost[count], gain[count] = ways, worth * mass[source, FORWARD]
                    count += 1
        begin = end
    afford(gain, cost, count, budget, spent)
    planned = made
    for at in range(count):
        for field in range(WAYS):
            moves[np.uint32(planned), field] = moves[np.uint32(made + at), field]
        moves[np.uint32(planned), WAYS] = cost[at]
        planned += cost[at] > 0
    return planned


@kernel
def _move(
    graph: Adjacency,
    trie: Trie,
    hidden: ndarray,
    target: int,
    low: int,
    high: int,
    count: int,
    limit: int,
    state: Walk,
) -> int:
    """Make the moves ``low`` to ``high``, all to one node, and add to the ``count`` stops."""
    stops, mass, moves, slot = state.stops, state.mass, state.moves, state.slot
    tails, in_degree = graph.tails, graph.in_degree
    head, node, begin = stops[0, ENTITY], moves[low, CHILD], count
    back, narrow = inverse_role(trie.relation[node]), target >= 0 and trie.children[node] == 0
    for move in range(low, high):
        source = np.uint32(moves[move, SOURCE])
        start, size = np.int64(moves[move, START]), np.int64(moves[move, SIZE])
        if narrow:
            start = locate(tails, start, size, target)
            size = np.int64(start >= 0)
        origin = stops[source, ENTITY]
        before, earlier = stops[source, _BEFORE], stops[source, _EARLIER]
        forward = mass[source, FORWARD] / np.float32(moves[move, WAYS])
        backward, walks = mass[source, BACKWARD], mass[source, WALKS]
        for edge in range(start, start + size):
            entity, ways_back = tails[np.uint64(edge)], in_degree[np.uint64(edge)]
            if (entity == head) | (entity == origin) | (entity == before) | (entity == earlier):
                continue
            if len(hidden):
                if count_hidden(hidden, entity, back, origin):
                    continue
                ways_back -= count_hidden(hidden, entity, back, -1)
            at = np.uint32(slot[np.uint32(entity)])
            if begin <= at < count and stops[at, ENTITY] == entity:
                mass[at, FORWARD] += forward
                mass[at, BACKWARD] += backward / np.float32(ways_back)
                mass[at, WALKS] += walks
                stops[at, _BEFORE] = -1
                if stops[at, _EARLIER] != before:
                    stops[at, _EARLIER] = -1
            elif count < limit:
                at = np.uint32(count)
                slot[np.uint32(entity)] = count
                count += 1
                stops[at, ENTITY], stops[at, NODE] = entity, node
                stops[at, FIRST_MOVE], stops[at, LAST_MOVE] = low, high
                stops[at, _BEFORE], stops[at, _EARLIER] = origin, before
                mass[at, FORWARD], mass[at, WALKS] = forward, walks
                mass[at, BACKWARD] = backward / np.float32(ways_back)
    return count


@kernel
def walk(
    graph: Adjacency, trie: Trie, head: int, root: int, hidden: ndarray, target: int, state: Walk
) -> int:
    """Follow the sequences beneath ``root`` from ``head``, and give the number of stops.

    Walks that meet go on as one. None returns to its head, and none enters an entity that all
    of those it stands for came from, or began with: so no fact can vouch for itself. Each step
    takes the most promising edges first, as if those in ``hidden`` ``[m, 3]`` were not there.
    A ``target`` other than -1 spares the work of last steps to any other entity.
    """
    stops, mass, moves = state.stops, state.mass, state.moves
    stops[0, ENTITY], stops[0, NODE], stops[0, _BEFORE], stops[0, _EARLIER] = head, root, -1, -1
    mass[0, FORWARD] = mass[0, BACKWARD] = mass[0, WALKS] = 1
    low, count, made = np.int64(0), np.int64(1), np.int64(0)
    for _ in range(trie.depth):
        planned, low = _plan_moves(graph, trie, hidden, low, count, made, state), count
        while made < planned:
            end = made + 1
            while end < planned and moves[end, CHILD] == moves[made, CHILD]:
                end += 1
            limit = low + state.budget  # This is met only if a hidden edge was never there.
            count, made = _move(graph, trie, hidden, target, made, end, count, limit, state), end
    return count


@kernel
def retrace(
    graph: Adjacency, trie: Trie, hidden: ndarray, stop: int, state: Walk, path: ndarray
) -> int:
    """Write the strongest way to ``stop`` that visits no entity twice, and give its steps, or 0.

    ``path`` ``[depth, 3]`` gets its edges from the last to the first.
    """
    stops, moves, steps = state.stops, state.moves, 0
    while stop:
        entity, relation = stops[stop, ENTITY], trie.relation[stops[stop, NODE]]
        path[steps, 1], path[steps, 2] = relation, entity
        best, strongest = -1, np.float32(-1)
        for move in range(stops[stop, FIRST_MOVE], stops[stop, LAST_MOVE]):
            source = moves[move, SOURCE]
            strength = state.mass[source, FORWARD] / moves[move, WAYS]
            origin = stops[source, ENTITY]
            if strength <= strongest or count_hidden(hidden, origin, relation, entity):
                continue
            fresh = locate(graph.tails, moves[move, START], moves[move, SIZE], entity) >= 0
            for step in range(steps + 1):
                fresh &= path[step, 2] != origin
            if fresh:
                best, strongest = source, strength
        if best < 0:
            return 0
        path[steps, 0], stop, steps = stops[best, ENTITY], best, steps + 1
    return steps
