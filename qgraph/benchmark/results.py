"""The rank of every hard answer of an evaluation, from which all its figures follow."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from qgraph.benchmark.answers import Stage
from qgraph.benchmark.missing import missing_edges
from qgraph.benchmark.queries import QuerySet
from qgraph.metrics.ranks import METRICS, mean_metrics
from qgraph.query.shape import Encoded
from qgraph.query.spelling import spell_query

Row = dict[str, float]


class Results:
    """``rank`` ``[answers]`` is in the order of ``queries.hard``.

    This keeps neither the easy answers nor an index, so that many reports fit in memory.
    """

    def __init__(self, queries: QuerySet, rank: Tensor) -> None:
        self.kg, self.split = queries.stage.kg, queries.split
        self.groups, self.counts, self.hard = queries.groups, queries.counts, queries.hard
        self.rank, self.num_easy = rank, queries.easy.sizes()
        self.query, self.entity = self.hard.members()
        self.sizes = list(self.counts.values())

    def by_pattern(self, chosen: Tensor | slice = slice(None)) -> dict[str, Row]:
        """Means over a query's ``chosen`` answers, then over the queries that have any."""
        values = mean_metrics(self.query[chosen], self.rank[chosen], self.hard.rows)
        parts = (rows[~rows[:, 0].isnan()] for rows in values.split(self.sizes))
        return {
            name: {"queries": len(rows), **dict(zip(METRICS, rows.mean(0).tolist(), strict=True))}
            for name, rows in zip(self.counts, parts, strict=True)
            if len(rows)
        }

    def by_edges(self) -> dict[str, dict[int, Row]]:
        """:meth:`by_pattern` for the answers that need each number of edges predicted."""
        edges = missing_edges(Stage(self.kg, self.split), self.groups, self.hard)
        pattern = torch.repeat_interleave(torch.tensor(self.sizes))[self.query]
        found: dict[str, dict[int, Row]] = {name: {} for name in self.counts}
        for number in edges[edges >= 0].unique().tolist():
            counts = pattern[edges == number].bincount(minlength=len(found)).tolist()
            totals = dict(zip(found, counts, strict=True))
            for name, row in self.by_pattern(edges == number).items():
                found[name][number] = {"answers": totals[name], **row}
        return found

    def by_query(self) -> dict[str, Any]:
        """Columns with one entry for each query."""
        values = mean_metrics(self.query, self.rank, self.hard.rows).T.numpy()
        sizes = {"easy": self.num_easy.numpy(), "hard": self.hard.sizes().numpy()}
        return {**self._describe(), **sizes, **dict(zip(METRICS, values, strict=True))}

    def by_answer(self) -> dict[str, Any]:
        """Columns with one entry for each hard answer."""
        label = self.kg.vocabulary.entities.label
        return {
            **{key: column[self.query.numpy()] for key, column in self._describe().items()},
            "answer": [label(entity) for entity in self.entity.tolist()],
            "rank": self.rank.numpy(),
        }

    def _describe(self) -> dict[str, np.ndarray]:
        texts = [
            spell_query(Encoded(group.shape, tuple(nodes), tuple(edges)), self.kg.vocabulary)
            for group in self.groups
            for nodes, edges in zip(group.entities.tolist(), group.relations.tolist(), strict=True)
        ]
        names = np.array(list(self.counts), dtype=object)
        return {"pattern": names.repeat(self.sizes), "query": np.array(texts, dtype=object)}
