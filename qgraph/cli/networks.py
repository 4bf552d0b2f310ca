"""``qgraph train-network`` and ``qgraph eval-network``."""

import logging
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from qgraph.cli import common
from qgraph.cli.benchmarks import ByEdges, print_report

log = logging.getLogger(__name__)


def _look_here(network: str | None) -> None:
    """Let ``module:Class`` name a file in the working folder, as ``python -m`` would."""
    if network and ":" in network:
        sys.path.append(str(Path.cwd()))


def train_network(
    network: Annotated[str, Argument(help="gqe, betae, lmpnn, fuzzy-lmpnn or module:Class.")],
    out: Annotated[Path, Option(help="The folder to keep the network in.")],
    data: common.Splits = None,
    model: Annotated[
        Path | None, Option(help="A model whose predictor the network builds on, as lmpnn does.")
    ] = None,
    option: Annotated[
        list[str] | None,
        Option("--option", "-o", metavar="KEY=VALUE", help="An argument, such as dim=64."),
    ] = None,
    patterns: common.Patterns = None,
    limit: Annotated[int | None, Option(help="The most training queries of a pattern.")] = None,
    epochs: Annotated[
        int | None, Option(help="The most epochs. [default: 10, unless --minutes is given]")
    ] = None,
    minutes: Annotated[float | None, Option(help="Stop after this long.")] = None,
    batch_size: Annotated[int | None, Option(help="Queries in a step. [default: 512]")] = None,
    learning_rate: Annotated[
        float | None, Option(help="Adam's highest rate. [default: the network's]")
    ] = None,
    negatives: Annotated[int | None, Option(help="Random entities a step. [default: 2048]")] = None,
    valid_limit: Annotated[
        int | None, Option(help="The most validation queries of a pattern. [default: 200]")
    ] = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace what --out holds.")] = False,
    seed: common.Seed = 0,
    device: common.Device = "auto",
) -> None:
    """Train a network on a benchmark's training queries."""
    from qgraph import networks

    _look_here(network)
    benchmark = common.open_benchmark(data)
    options = common.parse_options(option)
    start = common.given(model=model, options=options, device=device, seed=seed)
    queries = common.given(patterns=patterns, limit=limit, valid_limit=valid_limit)
    steps = common.given(batch_size=batch_size, learning_rate=learning_rate, negatives=negatives)
    settings = start | queries | steps | common.given(epochs=epochs, minutes=minutes)
    networks.train(network, benchmark, out=out, overwrite=overwrite, **settings)
    log.info("saved the network in %s", out)


def evaluate_network(
    folder: Annotated[Path, Argument(help="A folder that 'qgraph train-network' wrote.")],
    data: common.Splits = None,
    network: Annotated[str | None, Option(help="Your own network's module:Class.")] = None,
    split: common.Split = "test",
    patterns: common.Patterns = None,
    limit: common.Limit = None,
    seed: common.Seed = 0,
    by_edges: ByEdges = False,
    device: common.Device = "auto",
    as_json: common.Json = False,
) -> None:
    """Print the papers' table for a saved network."""
    from qgraph import evaluate, networks
    from qgraph.networks.trainer import answerable

    _look_here(network)
    benchmark = common.open_benchmark(data)
    loaded = networks.load(folder, network, benchmark, device)
    queries = benchmark.queries(split, patterns, limit, seed)
    report = evaluate(loaded, queries if patterns else answerable(loaded, queries), progress=True)
    print_report(report, by_edges, as_json)
