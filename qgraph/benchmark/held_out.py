"""Validation and test queries, drawn by the protocol of Ren and Leskovec (2020)."""

from itertools import repeat
from typing import NamedTuple

import torch
from torch import Tensor

from qgraph.benchmark.answers import Stage, answers, empty_sets
from qgraph.benchmark.patterns import Structure, has_negation, to_group
from qgraph.benchmark.walks import Walker, one_hop_queries, rows_at_once
from qgraph.kg.graph import KnowledgeGraph
from qgraph.kg.sets import Sets
from qgraph.query.group import Group

MAX_HARD = 100
"""The most hard answers of a query, and the most easy answers that a new fact may take from it."""

TRIES = 400
"""The walks for each query wanted, before a pattern counts as exhausted."""


class Sample(NamedTuple):
    """``leaves`` is ``[n, leaves]``, a flattened query in each row."""

    leaves: Tensor
    easy: Sets
    hard: Sets


class Sampler:
    """Draws an answer and walks backwards from it, over the facts known with a split.

    A query is kept if the split gives it 1 to ``MAX_HARD`` new answers and, where it has a
    negation, takes an answer away too.
    """

    def __init__(self, kg: KnowledgeGraph, split: str, seed: int = 0) -> None:
        self.stage, self.seed = Stage(kg, split), seed

    def draw(self, pattern: str, count: int) -> Sample:
        """Up to ``count`` distinct queries. A small graph may not have that many."""
        walker = Walker(pattern, self.stage.split, self.seed)
        structure, index, kept = walker.structure, self.stage.after, []
        found, tried, size = 0, 0, max(min(2 * count, 2**14), 256)
        while found < count and tried < TRIES * max(count, 100):
            if pattern == "1p":  # Every pair of the split is to be as likely as any other.
                leaves = walker.shuffle(one_hop_queries(self.stage.added))[: 2 * count]
            else:
                leaves = walker.walk(size, index, repeat(index))
            fresh = walker.unseen(leaves)
            kept.append(self.qualified(structure, fresh))
            found, tried = found + len(kept[-1]), tried + size
            if not len(fresh):
                break
        return self.answered(structure, torch.cat(kept)[:count])

    def answered(self, structure: Structure, leaves: Tensor) -> Sample:
        """The queries ``leaves`` ``[n, leaves]`` with their answers."""
        if not len(leaves):
            nothing = empty_sets(0, self.stage.after.num_entities)
            return Sample(leaves, nothing, nothing)
        easy, full = self._answers(to_group(structure, leaves))
        return Sample(leaves, easy, full.without(easy))

    def _answers(self, group: Group) -> tuple[Sets, Sets]:
        return answers(self.stage.before, [group]), answers(self.stage.after, [group])

    def qualified(self, structure: Structure, leaves: Tensor) -> Tensor:
        """The rows of ``leaves`` ``[n, leaves]`` that the protocol keeps."""
        if not len(leaves):
            return leaves
        verdicts = []
        for block in leaves.split(rows_at_once(self.stage.after)):
            easy, full = self._answers(group := to_group(structure, block))
            gained = full.without(easy).sizes()
            lost = easy.sizes() + gained - full.sizes()
            fits = (gained > 0) & (torch.maximum(gained, lost) <= MAX_HARD)
            verdicts.append(fits & (lost > 0) if has_negation(group.shape) else fits)
        return leaves[torch.cat(verdicts)]
