"""Queries whose hard answers are balanced by how many edges they need predicted.

Under the usual protocol nearly every hard answer needs a single edge, so that a complex query
measures little more than link prediction (Gregucci et al.).
"""

import logging
from collections.abc import Iterator

import torch
from torch import Tensor

from qgraph.benchmark.answers import take_rows, unite
from qgraph.benchmark.held_out import TRIES, Sample, Sampler
from qgraph.benchmark.missing import missing_edges
from qgraph.benchmark.notation import structure_of
from qgraph.benchmark.patterns import Structure, flatten, is_path, to_group
from qgraph.benchmark.walks import Walker
from qgraph.kg.sets import Sets
from qgraph.tensors import offsets

log = logging.getLogger(__name__)

_WALKS = 2**12  # So many are made for each choice of the hops that take held-out edges.
_CHOICES_PER_ROUND = 8
_PATIENCE = 3  # The search ends after so many rounds in a row without a new query.


class BalancedSampler(Sampler):
    """Draws each query for one number of missing edges. Its other answers count as easy.

    Every number that the graph allows has equally many queries and equally many hard answers.
    """

    def draw(self, pattern: str, count: int) -> Sample:
        """Up to ``count`` distinct queries. The rarest number of edges may allow fewer."""
        structure, split = structure_of(pattern), self.stage.split
        most = _most_edges(structure)
        if most < 2:
            return super().draw(pattern, count)
        walker, parts = Walker(pattern, split, self.seed), list[Sample]()
        taken: set[tuple[int, ...]] = set()
        share = -(-count // most)
        for edges in range(most, 0, -1):  # The rarest comes first, as it limits the others.
            walker.seen = set(taken)
            found = self._needing(walker, edges, share)
            if not found:
                log.info("%s %s: found no answer that needs %d edges", split, pattern, edges)
                share = share if parts else -(-count // max(edges - 1, 1))
                continue
            parts.append(found)
            taken.update(map(tuple, found.leaves.tolist()))
            share = len(found.leaves)
        if not parts:
            nothing = torch.empty(0, len(flatten(structure)), dtype=torch.long)
            return self.answered(structure, nothing)
        total = min(count, share * len(parts))  # If it does not divide, shares differ by one.
        sizes = [len(range(i, total, len(parts))) for i in range(len(parts))]
        parts = [_first(part, size) for part, size in zip(parts, sizes, strict=True) if size]
        quota = min(len(part.hard.keys) for part in parts)
        return _join([_subsample(part, max(quota, len(part.leaves)), walker) for part in parts])

    def _needing(self, walker: Walker, edges: int, count: int) -> Sample | None:
        """Up to ``count`` queries, with only those hard answers that need ``edges`` edges."""
        structure, parts = walker.structure, []
        found = tried = idle = 0
        while found < count and tried < TRIES * max(count, 100) and idle < _PATIENCE:
            walks = [self._walk(walker, edges) for _ in range(_CHOICES_PER_ROUND)]
            size = min(max(4 * (count - found), tried // 2, 256), 2**14)
            fresh = walker.unseen(walker.shuffle(torch.cat(walks))[:size])
            tried, idle = tried + size, 0 if len(fresh) else idle + 1
            drawn = self.answered(structure, self.qualified(structure, fresh))
            if len(drawn.leaves):
                needed = missing_edges(self.stage, [to_group(structure, drawn.leaves)], drawn.hard)
                drawn = _keep(drawn, needed == edges)
                parts.append(_take(drawn, drawn.hard.sizes().nonzero()[:, 0]))
                found += len(parts[-1].leaves)
        return _first(_join(parts), min(found, count)) if found else None

    def _walk(self, walker: Walker, edges: int) -> Tensor:
        """Walks on which a random choice of ``edges`` hops take held-out edges."""
        stage, negated = self.stage, list(_hops(walker.structure))
        asserted = torch.tensor([hop for hop, under in enumerate(negated) if not under])
        held = walker.shuffle(asserted)[:edges].tolist()
        indexes = [
            stage.added if hop in held else stage.after if under else stage.before
            for hop, under in enumerate(negated)
        ]
        return walker.walk(_WALKS, indexes[0], iter(indexes))


def _hops(structure: Structure, negated: bool = False) -> Iterator[bool]:
    """Whether each hop is negated, in the order in which a walk takes them."""
    if not is_path(structure):
        for branch in structure:
            yield from () if branch == ("u",) else _hops(branch, negated)
        return
    for symbol in reversed(structure[1]):
        negated ^= symbol == "n"
        if symbol == "r":
            yield negated
    yield from () if structure[0] == "e" else _hops(structure[0], negated)


def _most_edges(structure: Structure, negated: bool = False) -> int:
    """The most edges that an answer can need. It takes only one branch of a union."""
    if not is_path(structure):
        branches = [_most_edges(branch, negated) for branch in structure if branch != ("u",)]
        return max(branches) if (structure[-1] == ("u",)) != negated else sum(branches)
    start, steps = structure
    inner = 0 if start == "e" else _most_edges(start, negated ^ bool(steps.count("n") % 2))
    return inner + sum(not under for under in _hops(("e", steps), negated))


def _take(sample: Sample, rows: Tensor) -> Sample:
    return Sample(sample.leaves[rows], take_rows(sample.easy, rows), take_rows(sample.hard, rows))


def _first(sample: Sample, count: int) -> Sample:
    return _take(sample, torch.arange(count))


def _join(parts: list[Sample]) -> Sample:
    leaves, easy, hard = zip(*parts, strict=True)
    return Sample(torch.cat(leaves), Sets.join(easy), Sets.join(hard))


def _keep(sample: Sample, kept: Tensor) -> Sample:
    """Make easy all the hard answers but the ``kept`` ones ``[answers]``."""
    hard, moved = (sample.hard._replace(keys=sample.hard.keys[mask]) for mask in (kept, ~kept))
    return Sample(sample.leaves, unite(sample.easy, moved), hard)


def _subsample(sample: Sample, quota: int, walker: Walker) -> Sample:
    """Keep ``quota`` random hard answers, a query's second only once each query has its first."""
    row = sample.hard.listed()[0]
    order = walker.shuffle(torch.arange(len(row)))
    order = order[row[order].argsort(stable=True)]
    turn = torch.arange(len(row)) - offsets(sample.hard.sizes())[row]
    kept = torch.zeros_like(row, dtype=torch.bool)
    kept[order[turn.argsort(stable=True)[:quota]]] = True
    return _keep(sample, kept)
