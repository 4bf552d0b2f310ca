"""``qgraph eval``, ``links`` and ``sample``: the commands for benchmarks."""

import json
import logging
from pathlib import Path
from typing import Annotated, Any

from typer import Option

import qgraph
from qgraph.cli import common
from qgraph.cli.reading import Data, Reading, takes_reading_options
from qgraph.errors import choose

log = logging.getLogger(__name__)

ByEdges = Annotated[
    bool, Option("--by-edges", help="Add the MRR by how many edges an answer needs predicted.")
]


def _open_or_train(
    folder: Path | None, kg: qgraph.KnowledgeGraph, device: str, **settings: Any
) -> qgraph.Model:
    if folder:
        return qgraph.Model.load(folder, device)
    log.info("no --model was given, so one is trained first")
    return qgraph.train(kg, device=device, **settings)


def evaluate(
    data: common.Splits = None,
    model: common.ModelFolder = None,
    method: common.MethodName = "var2vec",
    split: common.Split = "test",
    patterns: common.Patterns = None,
    limit: common.Limit = None,
    seed: common.Seed = 0,
    recorded: Annotated[str, Option(help="What methods see: train or train+valid.")] = "train",
    by_edges: ByEdges = False,
    option: common.Keywords = None,
    device: common.Device = "auto",
    as_json: common.Json = False,
) -> None:
    """Print the papers' table for a benchmark. Without --model, one is trained first."""
    from qgraph import distributed, methods
    from qgraph.benchmark.answers import EARLIER
    from qgraph.nn.messages import MESSAGES

    options = common.parse_options(option)
    methods.check(method, options)
    choose("split", split, EARLIER)
    with distributed.joined(device) as device:
        first, benchmark = distributed.rank() == 0, common.open_benchmark(data)
        queries = benchmark.queries(split, patterns, limit, seed)
        wanted = [name for name in MESSAGES if name == options.get("message")]
        loaded = _open_or_train(model, benchmark.kg, device, seed=seed, messages=wanted)
        report = qgraph.evaluate(
            loaded, queries, method, recorded=recorded, progress=True, **options
        )
    if first:
        print_report(report, by_edges, as_json)


def print_report(report: Any, by_edges: bool, as_json: bool) -> None:
    edges = report.by_edges() if by_edges else None
    if as_json:
        print(json.dumps(report.to_dict() | ({"by_edges": edges.patterns} if edges else {})))
    else:
        print(f"{report}\n\n{edges}" if edges else report)


def links(
    data: common.Splits = None,
    model: common.ModelFolder = None,
    split: common.Split = "test",
    relation: Annotated[
        list[str] | None, Option(help="Rank only this one. May be repeated.")
    ] = None,
    by_relation: Annotated[bool, Option("--by-relation", help="A row for each.")] = False,
    recorded: Annotated[
        str, Option(help="The facts that paths follow: train, or valid too.")
    ] = "train",
    raw_only: Annotated[bool, Option("--raw-only", help="Rank by raw scores alone.")] = False,
    device: common.Device = "auto",
    as_json: common.Json = False,
) -> None:
    """Rank held-out facts by ask's scores, raw scores and popularity.

    Without --model, one is trained first.
    """
    from qgraph import distributed
    from qgraph.benchmark.links import evaluate_links, held_out

    with distributed.joined(device) as device:
        kg = common.open_benchmark(data).kg
        held_out(kg, split)  # A split that cannot be ranked is refused before any training.
        loaded = _open_or_train(model, kg, device)
        shown = common.given(relations=relation, by_relation=by_relation, raw_only=raw_only)
        report = evaluate_links(loaded, kg, split=split, recorded=recorded, **shown)
        if distributed.rank() == 0:
            print(json.dumps(report.to_dict()) if as_json else report)


@takes_reading_options
def sample(
    reading: Reading,
    data: Data,
    out: Annotated[Path, Option(help="A new folder for the benchmark.")],
    patterns: common.Patterns = None,
    count: Annotated[int, Option(help="Queries for each pattern and split.")] = 500,
    seed: common.Seed = 0,
    balance: Annotated[
        bool, Option("--balance", help="Equally many answers for each number of edges to predict.")
    ] = False,
) -> None:
    """Make a benchmark from a graph, holding out facts if it has no splits."""
    from qgraph.benchmark import sampler

    kg = qgraph.KnowledgeGraph.load(data, **reading)
    counts = sampler.sample(kg, out, patterns, count, seed, balance)
    valid, test = (sum(counts[split].values()) for split in ("valid", "test"))
    log.info("wrote %d validation and %d test queries to %s", valid, test, out)
