"""The options and steps that several commands share."""

import csv
import json
import logging
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from qgraph.display import printable, spreadsheet_cell
from qgraph.errors import QGraphError

if TYPE_CHECKING:
    from qgraph import Benchmark, KnowledgeGraph, Model

log = logging.getLogger(__name__)
ModelFolder = Annotated[Path | None, Option("--model", help="A folder that 'qgraph train' wrote.")]
Method = Annotated[str, Option(help="propagate, var2vec, cqd-beam, cqd-co or exact.")]
Options = Annotated[
    list[str] | None,
    Option("--option", "-o", metavar="KEY=VALUE", help="An option of the method, such as k=32."),
]
Patterns = Annotated[str | None, Option(help="Comma-separated, such as 2p,2in. [default: all]")]
Splits = Annotated[
    str | None, Option(help="A benchmark's name or folder. [default: the embedded one]")
]
Split = Annotated[str, Option(help="test or valid.")]
Device = Annotated[str, Option(help="auto, cpu, cuda or cuda:N.")]
Json = Annotated[bool, Option("--json", help="Print one JSON object.")]
Csv = Annotated[bool, Option("--csv", help="Print CSV.")]
BY_DATA = "[default: by the data]"


def given(**values: Any) -> dict[str, Any]:
    return {key: value for key, value in values.items() if value is not None}


def one_format(as_json: bool, as_csv: bool) -> None:
    if as_json and as_csv:
        raise QGraphError("give either --json or --csv")


def write_csv(rows: Iterable[Iterable[Any]]) -> None:
    """Print ``rows``, each on one line, with text that no spreadsheet will run."""

    def cell(value: Any) -> Any:
        if not isinstance(value, str):
            return value
        return spreadsheet_cell(printable(value))

    csv.writer(sys.stdout, lineterminator="\n").writerows(map(cell, row) for row in rows)


def open_model(folder: Path | None, device: str) -> Model:
    """The model in ``folder``, or else that of the embedded graph."""
    from qgraph import Model

    return Model.load(folder, device) if folder else Model.embedded(device)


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


def open_benchmark(data: str | None) -> Benchmark:
    """What ``--data`` names, fetched by one process on each machine."""
    from qgraph import Benchmark, distributed

    with distributed.first_goes_first():
        return Benchmark.load() if data is None else Benchmark.load(data)


def open_or_train(folder: Path | None, kg: KnowledgeGraph, device: str, **settings: Any) -> Model:
    from qgraph import Model, train

    if folder:
        return Model.load(folder, device)
    log.info("no --model was given, so one is trained first")
    return train(kg, device=device, **settings)
