"""The result of an evaluation, as the papers' table, JSON or a DataFrame."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any

from qgraph.benchmark.patterns import DE_MORGAN, NEGATED, PATTERNS
from qgraph.benchmark.results import Results
from qgraph.display import html_table, printable, text_table
from qgraph.errors import QGraphError, choose, require
from qgraph.metrics.ranks import METRICS


class Captioned(ABC):
    """Prints as a table beneath a caption, in a terminal or a notebook."""

    @abstractmethod
    def _table(self) -> list[list[str]]: ...

    @abstractmethod
    def _caption(self) -> list[str]: ...

    def __repr__(self) -> str:
        table = self._table()
        caption = map(printable, self._caption())
        return "\n".join([*caption, text_table(table, numbers=range(1, len(table[0])))])

    def _repr_html_(self) -> str:
        return html_table(self._table(), " ".join(self._caption()))


def title(metric: str) -> str:
    return "MRR" if metric == "mrr" else metric.capitalize()


def percent(value: float | None) -> str:
    return "-" if value is None else f"{100 * value:.1f}"


@dataclass(repr=False)
class Report(Captioned):
    """What :func:`qgraph.evaluate` found. It prints as the papers' table.

    Attributes:
        method: The name of the method or of the callable.
        patterns: For each pattern, its number of ``queries`` and its metrics in 0..1.
        seconds: The time from loaded queries to metrics, with planning and filling caches.
        settings: The data, the model and the options.

    Example:
        >>> import qgraph, torch
        >>> def indifferent(batch):
        ...     return torch.zeros(len(batch), 908)
        >>> report = qgraph.evaluate(indifferent, "countries", patterns="2p,2in")
        >>> report.patterns["2p"]["queries"], round(report.avg_e, 3)
        (100, 0.002)
    """

    method: str
    patterns: dict[str, dict[str, float]]
    seconds: float
    settings: dict[str, Any]
    _results: Results | None = field(default=None, compare=False)

    def averaged(self, negated: bool) -> list[str]:
        """The patterns that Avg_n covers if ``negated``, and otherwise those of Avg_e.

        These are the papers' patterns, so that the figure stays comparable. Only where none of them
        was evaluated do the others take their place, and never the De Morgan forms.

        Example:
            >>> import qgraph, torch
            >>> report = qgraph.evaluate(lambda batch: torch.ones(len(batch), 908), limit=2)
            >>> report.averaged(negated=True)
            ['2in', '3in', 'inp', 'pin', 'pni']
        """
        negations = self.settings.get("negated", NEGATED)
        names = [n for n in self.patterns if (n in negations) == negated and n not in DE_MORGAN]
        return [name for name in names if name in PATTERNS] or names

    def average(self, negated: bool, metric: str = "mrr") -> float | None:
        """A metric's mean over the patterns :meth:`averaged`.

        Args:
            negated: Whether to average the patterns with negation, or those without.
            metric: ``mrr``, ``hits@1``, ``hits@3`` or ``hits@10``.

        Returns:
            The mean in 0..1, or None if no such pattern was evaluated.

        Raises:
            QGraphError: There is no such metric.

        Example:
            >>> import qgraph, torch
            >>> report = qgraph.evaluate(lambda batch: torch.ones(len(batch), 908), limit=2)
            >>> report.average(negated=False, metric="hits@10")
            0.0
        """
        choose("metric", metric, dict.fromkeys(METRICS))
        values = [self.patterns[name][metric] for name in self.averaged(negated)]
        return fmean(values) if values else None

    @property
    def avg_e(self) -> float | None:
        """The mean MRR of the patterns without negation."""
        return self.average(False)

    @property
    def avg_n(self) -> float | None:
        """The mean MRR of the patterns with negation."""
        return self.average(True)

    def to_dict(self) -> dict[str, Any]:
        """The figures and settings, as ``qgraph eval --json`` prints them.

        Example:
            >>> import qgraph, torch
            >>> report = qgraph.evaluate(lambda batch: torch.ones(len(batch), 908), limit=2)
            >>> report.to_dict()["split"], report.to_dict()["patterns"]["2p"]["queries"]
            ('test', 2)
        """
        return {
            "method": self.method,
            "patterns": self.patterns,
            "avg_e": self.avg_e,
            "avg_n": self.avg_n,
            "averaged": {"avg_e": self.averaged(False), "avg_n": self.averaged(True)},
            "seconds": self.seconds,
            **self.settings,
        }

    def to_dataframe(self, by: str = "pattern") -> Any:
        """The results as a pandas DataFrame.

        Args:
            by: What a row stands for. A ``pattern`` has its metrics. A ``query`` has its pattern,
                its text, its numbers of easy and hard answers and its metrics, in the order of the
                batch. A hard ``answer`` has its query and its rank.

        Returns:
            A DataFrame. Patterns are its index, or else a column.

        Example:
            >>> import qgraph, torch
            >>> report = qgraph.evaluate(lambda batch: torch.rand(len(batch), 908), limit=2)
            >>> frame = report.to_dataframe("query")
            >>> len(frame), list(frame.columns[:5])
            (28, ['pattern', 'query', 'easy', 'hard', 'mrr'])
        """
        rows = {"pattern": None, "query": Results.by_query, "answer": Results.by_answer}
        columns, frame = choose("kind of row", by, rows), require("pandas", "viz").DataFrame
        if columns is None:
            return frame.from_dict(self.patterns, orient="index")
        return frame(columns(self._ranks()))

    def by_edges(self) -> EdgeReport:
        """The metrics by how many edges an answer needs predicted, on its easiest witness.

        Returns:
            An :class:`EdgeReport`, which prints as a table.

        Example:
            >>> import qgraph, torch
            >>> report = qgraph.evaluate(lambda batch: torch.rand(len(batch), 908), patterns="2p")
            >>> list(report.by_edges().patterns["2p"])
            [1, 2]
        """
        return EdgeReport(self.method, self._ranks().by_edges())

    def _ranks(self) -> Results:
        if self._results is None:
            raise QGraphError("only a report that evaluate made has the ranks of single answers")
        return self._results

    def _table(self) -> list[list[str]]:
        rows = [["", "Avg_e", "Avg_n", *self.patterns]]
        for metric in METRICS:
            values = [self.average(False, metric), self.average(True, metric)]
            values += [row[metric] for row in self.patterns.values()]
            rows.append([title(metric), *map(percent, values)])
        counts = [str(row["queries"]) for row in self.patterns.values()]
        return [*rows, ["queries", "", "", *counts]]

    def _caption(self) -> list[str]:
        settings = self.settings
        notes = [f"{key}={value}" for key, value in settings.get("changed", {}).items()]
        notes += [f"our variant: {settings['variant']}"] if "variant" in settings else []
        name = f"{self.method} ({', '.join(notes)})" if notes else self.method
        model = "{scorer}, dim {dim}, {recorded} facts recorded, " if "scorer" in settings else ""
        where = f"on the {{origin}} {{split}} queries of {{data}}: {model}".format(**settings)
        lines = [f"{name} {where}{self.seconds:.1f} s"]
        if settings["origin"] == "unverified":
            lines.append("Not known to be the official queries: not the published experiment.")
        if "caveat" in settings:
            lines.append(f"Optimistic: {settings['caveat']}.")
        return lines + self._coverage()

    def _coverage(self) -> list[str]:
        """What the averages cover, unless they are the papers' own and leave nothing out."""
        lines, left = [], list(self.patterns)
        for label, negated in (("Avg_e", False), ("Avg_n", True)):
            names = self.averaged(negated)
            left = [name for name in left if name not in names]
            papers = {name for name in PATTERNS if (name in NEGATED) == negated}
            if names and set(names) != papers:
                lines.append(f"{label} covers {', '.join(names)}, not the papers' {len(papers)}.")
        if left:
            lines.append(f"In neither average: {', '.join(left)}.")
        return lines


@dataclass(repr=False)
class EdgeReport(Captioned):
    """Metrics by how many edges an answer needs predicted. It prints the MRR.

    Attributes:
        patterns: For each pattern and each number of edges, how many hard ``answers`` need that
            many, how many ``queries`` have such answers, and the metrics in 0..1. These are means
            over a query's answers of that kind, then over those queries.

    Example:
        >>> import qgraph, torch
        >>> report = qgraph.evaluate(lambda batch: torch.ones(len(batch), 908), limit=2)
        >>> report.by_edges().patterns["1p"][1]["queries"]
        2
    """

    method: str
    patterns: dict[str, dict[int, dict[str, float]]]

    def to_dataframe(self) -> Any:
        """A pandas DataFrame with one row for each pattern and number of edges.

        Example:
            >>> import qgraph, torch
            >>> report = qgraph.evaluate(lambda batch: torch.ones(len(batch), 908), limit=2)
            >>> int(report.by_edges().to_dataframe().loc[("1p", 1), "queries"])
            2
        """
        rows = {(n, k): row for n, found in self.patterns.items() for k, row in found.items()}
        frame = require("pandas", "viz").DataFrame.from_dict(rows, orient="index")
        return frame.rename_axis(["pattern", "edges"])

    def _table(self) -> list[list[str]]:
        rows = [["", *self.patterns]]
        for number in sorted({number for found in self.patterns.values() for number in found}):
            cells = [found.get(number, {}) for found in self.patterns.values()]
            label = f"{number} edge{'s' * (number != 1)}"
            rows.append([label, *(percent(cell.get("mrr")) for cell in cells)])
            rows.append(["  answers", *(str(cell.get("answers", "-")) for cell in cells)])
        return rows

    def _caption(self) -> list[str]:
        return [f"{self.method}: MRR by how many edges an answer needs predicted"]
