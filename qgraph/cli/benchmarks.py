"""``qgraph eval`` and ``qgraph sample``."""

import json
import logging
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from qgraph.cli.common import (
    Device,
    Json,
    Method,
    ModelFolder,
    Options,
    Patterns,
    Split,
    Splits,
    open_benchmark,
    open_or_train,
    parse_options,
)
from qgraph.cli.reading import Data, Reader, reads_graphs
from qgraph.errors import choose

log = logging.getLogger(__name__)

Seed = Annotated[int, Option(help="The seed of all random choices.")]
ByEdges = Annotated[
    bool, Option("--by-edges", help="Add the MRR by how many edges an answer needs predicted.")
]


def evaluate(
    data: Splits = None,
    model: ModelFolder = None,
    method: Method = "var2vec",
    split: Split = "test",
    patterns: Patterns = None,
    limit: Annotated[int | None, Option(help="A seeded sample of N queries a pattern.")] = None,
    seed: Seed = 0,
    recorded: Annotated[str, Option(help="What methods see: train or train+valid.")] = "train",
    by_edges: ByEdges = False,
    option: Options = None,
    device: Device = "auto",
    as_json: Json = False,
) -> None:
    """Print the papers' table for a benchmark. Without --model, one is trained first."""
    import qgraph
    from qgraph import distributed, methods
    from qgraph.benchmark.answers import EARLIER
    from qgraph.nn.messages import MESSAGES

    options = parse_options(option)
    methods.check(method, options)
    choose("split", split, EARLIER)
    with distributed.joined(device) as device:
        first, benchmark = distributed.rank() == 0, open_benchmark(data)
        queries = benchmark.queries(split, patterns, limit, seed)
        wanted = [name for name in MESSAGES if name == options.get("message")]
        loaded = open_or_train(model, benchmark.kg, device, seed=seed, messages=wanted)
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


@reads_graphs
def sample(
    read: Reader,
    data: Data,
    out: Annotated[Path, Option(help="A new folder for the benchmark.")],
    patterns: Patterns = None,
    count: Annotated[int, Option(help="Queries for each pattern and split.")] = 500,
    seed: Seed = 0,
    balance: Annotated[
        bool,
        Option("--balance", help="Equally many answers for each number of edges to predict."),
    ] = False,
) -> None:
    """Make a benchmark from a graph, holding out facts if it has no splits."""
    from qgraph.benchmark import sampler

    counts = sampler.sample(read(data), out, patterns, count, seed, balance)
    valid, test = (sum(counts[split].values()) for split in ("valid", "test"))
    log.info("wrote %d validation and %d test queries to %s", valid, test, out)
