"""The queries of one split, with their answers."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from qgraph.benchmark.answers import Stage, take_rows, unite
from qgraph.benchmark.notation import Patterns, select_patterns
from qgraph.benchmark.patterns import Structure, has_negation
from qgraph.benchmark.published import easy_and_hard
from qgraph.errors import DataError, at_least
from qgraph.kg.sets import Sets
from qgraph.query.group import Group

if TYPE_CHECKING:
    from qgraph.benchmark.folder import Benchmark
    from qgraph.query.batch import QueryBatch


@dataclass(eq=False, repr=False)
class QuerySet:
    """The queries of one split, pattern after pattern. :meth:`Benchmark.queries` makes one.

    Answers are read or derived on first use, which raises ``DataError`` if the files disagree.

    Attributes:
        groups: The queries, in order, as runs of one shape.
        counts: The number of queries of each pattern, in order.
        origin: ``official``, ``sampled`` or ``unverified``: see :meth:`Benchmark.origin`.
        tuples: The queries as they stand in the folder's pickles, if they come from there.
        limit, seed: How the queries were chosen.

    Example:
        >>> from qgraph import Benchmark
        >>> queries = Benchmark.load("countries").queries("valid", "2p,2in", limit=5)
        >>> queries
        QuerySet(10 sampled valid queries of countries: 2p, 2in)
        >>> queries.hard.dense().shape
        torch.Size([10, 908])
        >>> torch.equal(queries.batch.num_answers, queries.easy.sizes() + queries.hard.sizes())
        True
    """

    benchmark: Benchmark
    stage: Stage
    groups: list[Group]
    counts: dict[str, int]
    origin: str
    tuples: list[Structure] | None
    limit: int | None
    seed: int
    _known: tuple[Sets, Sets] | None = None

    def __len__(self) -> int:
        return sum(self.counts.values())

    def __repr__(self) -> str:
        return (
            f"QuerySet({len(self):,} {self.origin} {self.split} queries of "
            f"{self.benchmark.name}: {', '.join(self.counts)})"
        )

    @property
    def split(self) -> str:
        """``train``, ``valid`` or ``test``."""
        return self.stage.split

    @cached_property
    def batch(self) -> QueryBatch:
        """The queries as a PyG batch. ``y`` holds all the answers of each, easy and hard."""
        from qgraph.query.batch import QueryBatch

        fingerprint = self.stage.kg.vocabulary.fingerprint
        return QueryBatch.from_groups(self.groups, fingerprint, unite(self.easy, self.hard))

    @property
    def easy(self) -> Sets:
        """For each query, the answers that hold before the split: none for a training query."""
        return self._answers()[0]

    @property
    def hard(self) -> Sets:
        """For each query, the answers that hold with the split and are not easy."""
        return self._answers()[1]

    def _answers(self) -> tuple[Sets, Sets]:
        if self._known is None:
            self._known = easy_and_hard(self.benchmark.path, self.stage, self.groups, self.tuples)
        return self._known

    @property
    def negated(self) -> list[str]:
        """The patterns that have a query with a negated atom."""
        names = np.repeat(list(self.counts), list(self.counts.values()))
        found = {names[int(group.ids[0])] for group in self.groups if has_negation(group.shape)}
        return [name for name in self.counts if name in found]

    def select(
        self, patterns: Patterns = None, limit: int | None = None, seed: int = 0
    ) -> QuerySet:
        """Some of these queries.

        Args:
            patterns: The patterns to keep. The default is all.
            limit: Keep a sample, drawn with ``seed``, of this many queries a pattern.

        Returns:
            Those queries, in their order here.

        Raises:
            DataError: There is no query of one of the ``patterns``.

        Example:
            >>> from qgraph import Benchmark
            >>> Benchmark.load("countries").queries().select(["pi", "1p"], limit=3).counts
            {'1p': 3, 'pi': 3}
        """
        at_least(1, limit=limit)
        wanted = select_patterns(patterns, self.counts)
        require_patterns(wanted, self.counts, repr(self))
        chosen, first = {}, 0
        for name, count in self.counts.items():
            if name in wanted:
                chosen[name] = torch.from_numpy(subset(count, name, limit, seed)) + first
            first += count
        rows = torch.cat(list(chosen.values()))
        if len(rows) == len(self):
            return self
        narrowed = any(len(ids) < self.counts[name] for name, ids in chosen.items())
        return replace(
            self,
            groups=take_queries(self.groups, rows),
            counts={name: len(ids) for name, ids in chosen.items()},
            tuples=self.tuples and [self.tuples[row] for row in rows.tolist()],
            limit=limit if narrowed else self.limit,
            seed=seed if narrowed else self.seed,
            _known=self._known and (take_rows(self.easy, rows), take_rows(self.hard, rows)),
        )


def take_queries(groups: Sequence[Group], rows: Tensor) -> list[Group]:
    """The queries at the sorted positions ``rows`` ``[n]``, numbered afresh."""
    starts = np.cumsum([0, *(group.size for group in groups)])
    cuts = np.searchsorted(rows.numpy(), starts)
    taken = []
    for i in np.flatnonzero(np.diff(cuts)).tolist():
        group = groups[i].take(rows[cuts[i] : cuts[i + 1]] - starts[i])
        taken.append(group._replace(ids=torch.arange(cuts[i], cuts[i + 1])))
    return taken


def subset(count: int, pattern: str, limit: int | None, seed: int) -> np.ndarray:
    """The sorted positions of a sample that does not depend on which other patterns are chosen."""
    generator = np.random.RandomState([seed % 2**32, zlib.crc32(pattern.encode())])
    return np.sort(generator.permutation(count)[:limit])


def require_patterns(wanted: Sequence[str], present: dict, where: object) -> None:
    if lacking := [name for name in wanted if name not in present]:
        raise DataError(f"{where} has no queries of the patterns {', '.join(lacking)}")
