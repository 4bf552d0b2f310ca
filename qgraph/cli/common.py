"""The options and steps that several commands share."""

import csv
import json
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

from typer import Option

import qgraph
from qgraph.display import printable, spreadsheet_cell
from qgraph.errors import QGraphError

ModelFolder = Annotated[Path | None, Option("--model", help="A folder that 'qgraph train' wrote.")]
MethodName = Annotated[str, Option(help="propagate, var2vec, cqd-beam, cqd-co or exact.")]
Keywords = Annotated[
    list[str] | None,
    Option("--option", "-o", metavar="KEY=VALUE", help="An option of the method, such as k=32."),
]
Patterns = Annotated[str | None, Option(help="Comma-separated, such as 2p,2in. [default: all]")]
Splits = Annotated[
    str | None, Option(help="A benchmark's name or folder. [default: the embedded one]")
]
Split = Annotated[str, Option(help="test or valid.")]
Limit = Annotated[int | None, Option(help="A seeded sample of N queries a pattern.")]
Seed = Annotated[int, Option(help="The seed of all random choices.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace a model in --out.")]
Device = Annotated[str, Option(help="auto, cpu, cuda or cuda:N.")]
Json = Annotated[bool, Option("--json", help="Print one JSON object.")]
Csv = Annotated[bool, Option("--csv", help="Print CSV.")]


def given(**values: Any) -> dict[str, Any]:
    return {key: value for key, value in values.items() if value is not None}


def one_format(as_json: bool, as_csv: bool) -> None:
    if as_json and as_csv:
        raise QGraphError("give either --json or --csv")


def write_csv(rows: Iterable[Iterable[Any]]) -> None:
    """Print ``rows``, each on one line, with text that no spreadsheet will run."""

    def cell(value: Any) -> Any:
        return spreadsheet_cell(printable(value)) if isinstance(value, str) else value

    csv.writer(sys.stdout, lineterminator="\n").writerows(map(cell, row) for row in rows)


def open_model(folder: Path | None, device: str) -> qgraph.Model:
    """The model in ``folder``, or else that of the embedded graph."""
    return qgraph.Model.load(folder, device) if folder else qgraph.Model.embedded(device)


def parse_options(pairs: list[str] | None) -> dict[str, Any]:
    options: dict[str, Any] = {}
    for pair in pairs or ():
        key, equals, value = pair.replace(" ", "").partition("=")
        if not equals:
            raise QGraphError(f"--option takes KEY=VALUE, not {pair!r}")
        options[key := key.replace("-", "_")] = value
        with suppress(ValueError):
            options[key] = json.loads(value)
    return options


def open_benchmark(data: str | None) -> qgraph.Benchmark:
    """What ``--data`` names, fetched by one process on each machine."""
    from qgraph import distributed

    with distributed.first_goes_first():
        return qgraph.Benchmark.load() if data is None else qgraph.Benchmark.load(data)
