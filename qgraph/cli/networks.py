"""``qgraph train-network`` and ``qgraph eval-network``."""

import logging
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from qgraph.cli.benchmarks import ByEdges, Seed, print_report
from qgraph.cli.common import (
    Device,
    Json,
    Patterns,
    Split,
    Splits,
    given,
    open_benchmark,
    parse_options,
)

log = logging.getLogger(__name__)


def _look_here(network: str | None) -> None:
    """Let ``module:Class`` name a file in the working folder, as ``python -m`` would."""
    if network and ":" in network:
        sys.path.append(str(Path.cwd()))


def train_network(
    network: Annotated[str, Argument(help="gqe, betae, lmpnn, fuzzy-lmpnn or module:Class.")],
    out: Annotated[Path, Option(help="The folder to keep the network in.")],
    data: Splits = None,
    model: Annotated[
        Path | None, Option(help="A model whose predictor the network builds on, as lmpnn does.")
    ] = None,
    option: Annotated[
        list[str] | None,
        Option("--option", "-o", metavar="KEY=VALUE", help="An argument, such as dim=64."),
    ] = None,
    patterns: Patterns = None,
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
    seed: Seed = 0,
    device: Device = "auto",
) -> None:
    """Train a network on a benchmark's training queries."""
    from qgraph import networks

    _look_here(network)
    networks.train(
        network,
        open_benchmark(data),
        model=model,
        options=parse_options(option),
        patterns=patterns,
        limit=limit,
        epochs=epochs,
        minutes=minutes,
        out=out,
        overwrite=overwrite,
        device=device,
        seed=seed,
        **given(
            batch_size=batch_size,
            learning_rate=learning_rate,
            negatives=negatives,
            valid_limit=valid_limit,
        ),
    )
    log.info("saved the network in %s", out)


def evaluate_network(
    folder: Annotated[Path, Argument(help="A folder that 'qgraph train-network' wrote.")],
    data: Splits = None,
    network: Annotated[str | None, Option(help="Your own network's module:Class.")] = None,
    split: Split = "test",
    patterns: Patterns = None,
    limit: Annotated[int | None, Option(help="A seeded sample of N queries a pattern.")] = None,
    seed: Seed = 0,
    by_edges: ByEdges = False,
    device: Device = "auto",
    as_json: Json = False,
) -> None:
    """Print the papers' table for a saved network."""
    from qgraph import evaluate, networks
    from qgraph.networks.trainer import answerable

    _look_here(network)
    benchmark = open_benchmark(data)
    loaded = networks.load(folder, network, benchmark, device)
    queries = benchmark.queries(split, patterns, limit, seed)
    report = evaluate(loaded, queries if patterns else answerable(loaded, queries), progress=True)
    print_report(report, by_edges, as_json)
