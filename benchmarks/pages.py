"""Writing docs/results.md and docs/tables.md from the finished cells."""

import re
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from statistics import mean, stdev
from typing import Any

import published
from cells import CONTROLS, GRAPHS, Q2B, SEEDS, VARIANTS, Cell, Row, finished
from published import FB15K, FB237

from qgraph.benchmark.patterns import NEGATED, PATTERNS

Table = list[list[Any]]
HERE = Path(__file__).parent
DEVICES = {"cpu": "CPU", "cuda": "GPU"}
FACTS, BOTH = "training facts", "training and validation facts"
HEADLINES = {
    "Var2Vec with the paper's W": (FACTS, "var2vec", "message=matrix"),
    "`var2vec`, our grounded variant": (FACTS, "var2vec", ""),
    "`propagate` with QTO's rule": (FACTS, *VARIANTS["propagate, QTO's rule"]),
    "`propagate`, calibrated on training facts": (FACTS, "propagate", "unaided"),
    "the same with `--no-linked`": (FACTS, "propagate", "unaided,unlinked"),
    "`propagate`": (BOTH, "propagate", ""),
    "`propagate --no-linked`": (BOTH, "propagate", "unlinked"),
}


def figures(row: Row, metric: str = "mrr") -> list[Any]:
    """In percent: Avg_e, Avg_n or None, and then each pattern."""
    values = {n: 100 * found[metric] for n, found in row["patterns"].items() if n in PATTERNS}
    groups = [[v for n, v in values.items() if (n in NEGATED) == side] for side in (0, 1)]
    return [*(mean(group) if group else None for group in groups), *values.values()]


def averages(row: Row) -> str:
    return "{:.1f} / {:.1f}".format(*figures(row))


def setup(row: Row) -> str:
    return f"{row['dim']}{' GPU' * (row['device'] != 'cpu')}{'†' * ('version' not in row)}"


def markdown(header: list[Any], rows: Table) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)


class Page:
    """Each public method writes the table that has its name in the templates."""

    def __init__(self) -> None:
        self.done = finished()
        self.setups = sorted({(r["dim"], r["device"].split(":")[0]) for r in self.done.values()})

    def _find(self, data: str, *fields: Any, **more: Any) -> list[Row]:
        cells = (Cell(data, dim, *fields, **more)._replace(device=d) for dim, d in self.setups)
        return [self.done[cell.key] for cell in cells if cell.key in self.done]

    def _ours(
        self, title: str, data: str, *fields: str, metric: str = "mrr", **more: str
    ) -> Iterator[list[Any]]:
        for row in self._find(data, *fields, **more):
            texts = ["-" if x is None else f"{x:.1f}" for x in figures(row, metric)]
            yield [title, setup(row), f"{row['origin']}, {row['limit'] or 'all'}", *texts]

    def headline(self) -> str:
        rows = [[f"*{x}*" if x else "" for x in row] for row in published.BEST]
        for title, (source, method, variant) in HEADLINES.items():
            found = [self._find(data, method, variant) for data in GRAPHS]
            largest = [
                max(some, key=lambda r: ("version" in r, r["dim"]), default=None) for some in found
            ]
            cells = ["" if row is None else f"{averages(row)} ({setup(row)})" for row in largest]
            rows.append([title, source, *cells])
        return markdown(["", "Learns from", "NELL995", "FB15k-237", "FB15k"], rows)

    def seeds(self) -> str:
        rows = []
        for (title, (_, method, variant)), device in product(HEADLINES.items(), DEVICES):
            cells = []
            for data in GRAPHS:
                keys = (
                    Cell(data, 256, method, variant, seed=s, device=device).key
                    for s in range(SEEDS)
                )
                runs = [figures(self.done[key])[:2] for key in keys if key in self.done]
                spreads = (f"{mean(x):.1f} ± {stdev(x):.1f}" for x in zip(*runs, strict=True))
                cells.append(" / ".join(spreads) if len(runs) == SEEDS else "")
            rows += [[title, DEVICES[device], *cells]] * any(cells)
        return markdown(["", "Trained on", "NELL995", "FB15k-237", "FB15k"], rows)

    def _table(self, rows: Table, negation: bool = False) -> str:
        names = [name for name in PATTERNS if negation or name not in NEGATED]
        rows = [["", "dim", "queries", "Avg_e", "Avg_n", *names], *rows]
        rows = [(row + ["-"] * 14)[: len(rows[0])] for row in rows]
        header, *rows = (row if negation else row[:4] + row[5:] for row in rows)
        return markdown(header, rows)

    def _paper(self, title: str, figures: str | None) -> Table:
        return (
            [[f"*{title}, published*", 2000, "official, all", *figures.split()]] if figures else []
        )

    def table_3(self) -> str:
        parts = []
        for data in GRAPHS:
            rows = []
            for title, (method, variant) in VARIANTS.items():
                name = title.removesuffix(", the paper's W")
                own = variant in ("", "message=matrix") and "variant" not in title
                rows += self._paper(name, published.TABLE_3.get((data, method)) if own else None)
                rows += self._ours(title, data, method, variant)
            rows += self._ours("propagate, `--no-linked`", data, "propagate", "unlinked")
            rows += self._ours(
                "propagate, calibrated on training facts", data, "propagate", "unaided"
            )
            rows += self._ours("the same, `--no-linked`", data, "propagate", "unaided,unlinked")
            rows += self._ours("propagate, QTO's rule, linked pairs masked", data, "masked")
            parts.append(f"### {data}\n\n{self._table(rows, negation=True)}")
        return "\n\n".join(parts)

    def query2box(self) -> str:
        rows = []
        for data in Q2B:
            for method in ("cqd-beam", "cqd-co"):
                rows += self._paper(f"{data}, {method}", published.CQD.get((data, method)))
                rows += self._ours(f"{data}, {method}", data, method, metric="hits@3")
        return self._table(rows)

    def _ablation(self, figures: dict[str, str], **change: str) -> str:
        rows = []
        for data in GRAPHS:
            rows += [
                *self._paper(data, figures[data]),
                *self._ours(f"{data}, `grounded` variant", data, "var2vec", **change),
            ]
        return self._table(rows)

    def table_4(self) -> str:
        return self._ablation(published.TABLE_4_DISTMULT, scorer="distmult")

    def table_5(self) -> str:
        return self._ablation(published.TABLE_5_GODEL, variant="t_norm=godel")

    def table_6(self) -> str:
        rows = []
        for name, (figures, minutes) in published.TABLE_6.items():
            rows += self._paper(f"{name}, {minutes} min", figures)
            for found in self._find(FB15K, "var2vec", f"message={name}")[-1:]:
                title = f"{name}, {found['training'][name]:.0f} s"
                rows += self._ours(title, FB15K, "var2vec", f"message={name}")
        return self._table(rows)

    def controls(self) -> str:
        rows = [
            row
            for (title, control), data in product(CONTROLS.items(), GRAPHS)
            for row in self._ours(f"{title}, {data}", data, *control)
        ]
        return self._table(rows, negation=True)

    def figure_4(self) -> str:
        def each(row: Row) -> float:
            return row["seconds"] / sum(found["queries"] for found in row["patterns"].values())

        fitted = {"var2vec": "composed", "cqd-co": "", "cqd-beam": ""}
        rows = []
        for data, (dim, device), method in product((FB15K, FB237), self.setups, fitted):
            cells = (Cell(data, dim, name, device=device) for name in (method, "var2vec", "cqd-co"))
            row, base, slowest = (self.done.get(cell.key) for cell in cells)
            if row and base and slowest:
                training = row["training"]["predictor"] + row["training"].get(fitted[method], 0)
                times = (
                    f"{training:.0f}",
                    f"{1000 * each(row):.2f}",
                    f"{each(row) / each(base):.1f}",
                )
                paper = published.FIGURE_4.get(method, "-") if data == FB15K else "-"
                rows.append([data, method, setup(row), *times, paper])
        header = ["", "", "dim", "training, s", "ms a query", "× Var2Vec", "published"]
        return markdown(header, rows)

    def hardware(self) -> str:
        return "; ".join(sorted({row["hardware"] for row in self.done.values()}))

    def write(self) -> None:
        for name in ("results", "tables"):
            template = (HERE / f"{name}.template.md").read_text("utf-8")
            text = re.sub(r"\{\{(\w+)\}\}", lambda match: getattr(self, match[1])(), template)
            (HERE.parent / "docs" / f"{name}.md").write_text(text, "utf-8")
