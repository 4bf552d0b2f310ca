"""Evaluation time, ranking included and from a cold cache, as a multiple of the floor.

    python benchmarks/floor.py --data FB15k-237-betae --model MODEL

The floor is the bare product of one row for each atom that touches the answer. For the search
methods, the table also compares with the bare product of the distinct rows that they need. The
method "callable" is a network that looks a vector up for each query and multiplies it with the
table. Its row has only what evaluating it adds to its own time.
"""

import argparse
from types import SimpleNamespace
from typing import Any
from unittest import mock

from common import COMPLEX, floor_rows, hardware, measured, now, row_seconds
from torch import Tensor

import qgraph
from qgraph.benchmark.queries import QuerySet
from qgraph.cache import RowCache
from qgraph.display import text_table


class Lookup:
    """A callable that times itself."""

    def __init__(self, table: Tensor) -> None:
        self.table, self.seconds = table, 0.0

    def __call__(self, batch: Any) -> Tensor:
        start = now()
        scores = self.table[batch.entity[batch.ptr[1:] - 1]] @ self.table.T
        self.seconds += now() - start
        return scores


def measure(model: qgraph.Model, queries: QuerySet, method: str) -> SimpleNamespace:
    """The seconds, peak memory, floor and distinct rows of one evaluation."""
    distinct, fetch = set[int](), RowCache.fetch

    def watched(cache: RowCache, keys: Tensor) -> Any:
        if cache.width == model.vocabulary.num_entities:  # The calibrator's cache is wider.
            distinct.update(keys.flatten().tolist())
        return fetch(cache, keys)

    before, network = row_seconds(model.predictor.entities), Lookup(model.predictor.entities)
    with mock.patch.object(RowCache, "fetch", watched), measured() as run:
        if method == "callable":
            run.report = qgraph.evaluate(network, queries, device=model.device)
        else:
            run.report = qgraph.evaluate(model, queries, method)
    row = (before + row_seconds(model.predictor.entities)) / 2
    run.seconds, run.rows = run.report.seconds - network.seconds, row * len(distinct)
    run.floor = row * floor_rows(queries.groups)
    return run


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", default="FB15k-237-betae")
    parser.add_argument("--model", required=True)
    parser.add_argument("--methods", default="var2vec,propagate,cqd-beam,callable")
    parser.add_argument("--limit", type=int, help="queries a pattern")
    parser.add_argument("--device", default="auto")
    args = parser.parse_args()
    model = qgraph.Model.load(args.model, args.device)
    benchmark = qgraph.Benchmark.load(args.data)
    queries = benchmark.queries(patterns=COMPLEX, limit=args.limit)
    print(f"{args.data}, {len(queries):,} queries, {model}, {hardware(model.device)}")
    table = [["method", "seconds", "ms a query", "floor", "× floor", "× distinct rows", "peak GB"]]
    for method in args.methods.split(","):
        run = measure(model, queries, method)
        figures = run.seconds, 1000 * run.seconds / len(queries), run.floor, run.seconds / run.floor
        rows = f"{run.seconds / run.rows:.2f}" if run.rows else "-"
        table.append([method, *(f"{x:.2f}" for x in figures), rows, f"{run.gigabytes:.1f}"])
    print(text_table(table, numbers=range(1, 7)))


if __name__ == "__main__":
    main()
