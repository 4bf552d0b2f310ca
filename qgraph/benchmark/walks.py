"""Filling a structure with ids, by walking backwards from an answer (Ren and Leskovec 2020)."""

import zlib
from collections.abc import Iterator

import torch
from torch import Tensor

from qgraph.benchmark.notation import structure_of
from qgraph.benchmark.patterns import MARKS, PATTERNS, Structure, is_path
from qgraph.kg.index import FactIndex
from qgraph.kg.inverses import inverse_of
from qgraph.tensors import Draws


class Walker:
    """Random walks for one pattern and split, which no other pattern's walks disturb."""

    def __init__(self, pattern: str, split: str, seed: int) -> None:
        if pattern in PATTERNS and split != "train":
            stream = 2 * (seed * len(PATTERNS) + list(PATTERNS).index(pattern)) + (split == "test")
        else:
            stream = zlib.crc32(f"{pattern} {split} {seed}".encode())
        self.structure, self.draws = structure_of(pattern), Draws(stream, torch.device("cpu"))
        self.seen: set[tuple[int, ...]] = set()

    def shuffle(self, rows: Tensor) -> Tensor:
        return rows[torch.randperm(len(rows), generator=self.draws.generator)]

    def unseen(self, leaves: Tensor) -> Tensor:
        """The distinct rows of ``leaves`` ``[n, leaves]`` that no earlier call was given."""
        fresh = [row for row in dict.fromkeys(map(tuple, leaves.tolist())) if row not in self.seen]
        self.seen.update(fresh)
        return torch.tensor(fresh, dtype=torch.long).view(len(fresh), leaves.shape[1])

    def walk(self, count: int, graph: FactIndex, indexes: Iterator[FactIndex]) -> Tensor:
        """The queries ``[n, leaves]`` that ``count`` walks from entities of ``graph`` give.

        Each hop takes its edges from the next of ``indexes``, the hops at the answer first.
        """
        connected = graph.degree.nonzero()[:, 0]
        targets = connected[self.draws.below(torch.full((count,), len(connected)))]
        leaves, usable = self._ground(self.structure, targets, indexes)
        return leaves[usable]

    def _within(self, bounds: Tensor, ranges: Tensor) -> Tensor:
        """A random position in each of the ``ranges`` ``[n]`` that ``bounds`` delimits."""
        start = bounds[ranges]
        return start + self.draws.below(bounds[ranges + 1] - start)

    def _ground(
        self, part: Structure, targets: Tensor, indexes: Iterator[FactIndex]
    ) -> tuple[Tensor, Tensor]:
        """Leaves ``[n, leaves]`` that lead to ``targets`` ``[n]``, and which of them are usable."""
        usable = torch.ones_like(targets, dtype=torch.bool)
        if not is_path(part):
            branches: list[Tensor] = []
            for branch in part:
                if branch == ("u",):
                    branches.append(torch.full_like(targets, MARKS["u"])[:, None])
                    continue
                leaves, good = self._ground(branch, targets, indexes)
                for other in branches:
                    if other.shape == leaves.shape:
                        good &= (other != leaves).any(1)
                branches.append(leaves)
                usable &= good
            return torch.cat(branches, 1), usable
        columns: list[Tensor] = []
        following = torch.full_like(targets, -1)
        for symbol in reversed(part[1]):
            if symbol == "n":
                columns.insert(0, torch.full_like(targets, MARKS["n"]))
                continue
            index = next(indexes)
            usable &= (connected := index.degree[targets] > 0)
            targets = torch.where(connected, targets, index.heads[0])
            pair = index.pairs_by_head[self._within(index.head_ptr, targets)]
            targets = index.tails[self._within(index.pair_ptr, pair)]
            relation = inverse_of(index.pairs[pair] // index.num_entities)
            usable &= relation != inverse_of(following)  # A walk may not go straight back.
            columns.insert(0, following := relation)
        if part[0] == "e":
            return torch.stack([targets, *columns], 1), usable
        leaves, good = self._ground(part[0], targets, indexes)
        return torch.cat([leaves, torch.stack(columns, 1)], 1), usable & good


def one_hop_queries(index: FactIndex) -> Tensor:
    """``[pairs, 2]``: every head and relation that has an edge, ordered by head."""
    pairs = index.pairs[index.pairs_by_head]
    return torch.stack([pairs % index.num_entities, pairs // index.num_entities], 1)


def rows_at_once(index: FactIndex) -> int:
    """How many queries to answer together, so that hubs cannot fill the memory."""
    return max(2**27 // index.num_entities, 16)
