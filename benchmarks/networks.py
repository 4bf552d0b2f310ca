"""Train the networks for a budget of CPU time, and keep their figures in networks.jsonl.

    python benchmarks/networks.py --model MODEL [--only gqe,betae] [--out FOLDER]

MODEL is a default model of NELL-betae. With ``--only table`` nothing is run.
"""

import argparse
import json
import logging
import time
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from common import hardware
from published import NELL
from torch.utils.data import DataLoader

import qgraph
from qgraph.benchmark.patterns import PATTERNS
from qgraph.networks.loss import SoftmaxLoss
from qgraph.networks.trainer import answerable

RESULTS = Path(__file__).with_suffix(".jsonl")
TRAINING_LIMIT = 110_000  # the official training queries have 107,982 of each positive pattern
TEST_LIMIT = 1000
RUNS: dict[str, dict[str, Any]] = {
    "lmpnn": {"minutes": 10},
    "fuzzy-lmpnn": {"minutes": 5},
    "gqe": {"minutes": 6, "batch_size": 1024},
    "betae": {"minutes": 6, "batch_size": 1024},
}
FROM_SCRATCH = ("gqe", "betae")
TITLES = {
    "gqe": "GQE",
    "betae": "BetaE",
    "lmpnn": "LMPNN",
    "fuzzy-lmpnn": "LMPNN with fuzzy negation (our variant)",
    "matrix": "Var2Vec with the paper's W",
}
# Avg_e, Avg_n and each pattern on NELL995. LMPNN's are the last line of the test log in its
# authors' README, and the others are from Table 3 of Wang, Chen and Cuenca Grau (2023).
PUBLISHED = {
    "gqe": "18.6 - 32.8 11.9 9.6 27.5 35.2 14.4 18.4 8.5 8.8",
    "betae": "24.6 5.9 53.0 13.0 11.4 37.6 47.5 14.3 24.1 12.2 8.5 5.1 7.8 10.0 3.1 3.5",
    "lmpnn": "30.1 7.9 58.2 22.2 17.8 40.0 50.2 23.7 27.1 16.2 15.7 7.9 10.7 12.4 4.0 4.6",
}


def figures(report: Any) -> dict[str, Any]:
    mrr = {name: row["mrr"] for name, row in report.patterns.items()}
    origin = report.settings["origin"]
    return {"avg_e": report.avg_e, "avg_n": report.avg_n, "mrr": mrr, "origin": origin}


def train_and_test(
    name: str, benchmark: qgraph.Benchmark, model: qgraph.Model, out: Path | None
) -> dict[str, Any]:
    run = qgraph.networks.train(
        name,
        benchmark,
        model=model,
        limit=TRAINING_LIMIT,
        out=out and out / name,
        device="cpu",
        clock=time.process_time,
        **RUNS[name],
    )
    test = answerable(run.network, benchmark.queries(patterns=list(PATTERNS), limit=TEST_LIMIT))
    row = {**RUNS[name], "queries": run.queries, "history": run.history}
    return row | figures(qgraph.evaluate(run.network, test))


def epoch(benchmark: qgraph.Benchmark, model: qgraph.Model) -> dict[str, Any]:
    """CPU seconds of an epoch of LMPNN, and of the loader and the transforms within it."""
    queries, network = benchmark.queries("train").batch, qgraph.nn.LMPNN(model.predictor)
    loss = SoftmaxLoss(network, queries, model.vocabulary.num_entities, 2048)
    optimiser = torch.optim.Adam(network.parameters(), network.learning_rate, fused=True)
    seconds, transform = {"loader": 0.0, "transforms": 0.0}, network.transform

    def timed(part: str, function: Any, *arguments: Any) -> Any:
        start = time.process_time()
        result = function(*arguments)
        seconds[part] += time.process_time() - start
        return result

    start = time.process_time()
    rows: Any = range(len(queries))
    batches = timed("loader", iter, DataLoader(rows, 512, shuffle=True, collate_fn=queries.select))
    with mock.patch.object(network, "transform", lambda b: timed("transforms", transform, b)):
        while (batch := timed("loader", next, batches, None)) is not None:
            loss(batch).backward()
            optimiser.step()
            optimiser.zero_grad()
    return {"queries": len(queries), "seconds": time.process_time() - start, **seconds}


def finished() -> dict[str, dict[str, Any]]:
    lines = RESULTS.read_text("utf-8").splitlines() if RESULTS.exists() else []
    return {row["name"]: row for row in map(json.loads, lines)}


def table() -> str:
    """The figures beside the published ones, as Markdown."""
    rows = finished()
    lines = [["", "Budget", "Learned from", "Avg_e", "Avg_n", *PATTERNS]]
    lines.append(["---"] * len(lines[0]))
    for name, title in TITLES.items():
        row, budget, source = rows[name], "least squares", "training facts"
        if "history" in row:
            budget = f"{row['minutes']} min, {row['history'][-1]['epochs']:.1f} epochs"
            source = f"{row['queries']:,} training queries"
            source += ", over the frozen predictor" * (name not in FROM_SCRATCH)
        if name in PUBLISHED:
            cells = PUBLISHED[name].split()
            lines.append([f"*{title}, published*", "", "", *cells, *"-" * (16 - len(cells))])
        values = row["avg_e"], row["avg_n"], *map(row["mrr"].get, PATTERNS)
        lines.append([title, budget, source, *(f"{100 * x:.1f}" if x else "-" for x in values)])
    timing = rows["epoch"]
    loader, transforms = (timing[part] / timing["seconds"] for part in ("loader", "transforms"))
    return "\n".join(f"| {' | '.join(line)} |" for line in lines) + (
        f"\n\nAn epoch of LMPNN over {timing['queries']:,} queries takes {timing['seconds']:.0f} s."
        f" The loader has {loader:.0%} of that and the transforms {transforms:.0%}. The "
        "rest is the network with its loss and its optimiser."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model")
    parser.add_argument("--only", default=",".join(["matrix", "epoch", *RUNS, "table"]))
    parser.add_argument("--out", type=Path, help="a folder to keep the networks in")
    args = parser.parse_args()
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    for name in args.only.split(","):
        if name == "table":
            print(table())
            continue
        benchmark = qgraph.Benchmark.load(NELL)
        model: Any = None if name in FROM_SCRATCH else qgraph.Model.load(args.model, "cpu")
        if name == "matrix":
            row = figures(qgraph.evaluate(model, benchmark, limit=TEST_LIMIT, message="matrix"))
        elif name == "epoch":
            row = epoch(benchmark, model)
        else:
            row = train_and_test(name, benchmark, model, args.out)
        rows = finished() | {name: {"name": name, "hardware": hardware(), **row}}
        RESULTS.write_text("".join(f"{json.dumps(row)}\n" for row in rows.values()), "utf-8")


if __name__ == "__main__":
    main()
