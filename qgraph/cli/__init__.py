"""The command line. Each command imports what it needs, so that ``--help`` is instant."""

import io
import logging
import os
import sys
from collections.abc import Callable
from typing import Annotated

import typer
from typer import Option

from qgraph import __version__
from qgraph.cli import ask, benchmarks, info, networks, survey, train, updating
from qgraph.display import printable_lines
from qgraph.errors import QGraphError

log = logging.getLogger("qgraph")
app = typer.Typer(
    help="Answer logical queries over an incomplete knowledge graph.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _version(wanted: bool) -> None:
    if wanted:
        print(__version__)
        raise typer.Exit


Version = Annotated[bool, Option("--version", callback=_version, help="Print the version.")]


@app.callback()
def _start(version: Version = False) -> None:
    pass


# Each command comes with the arguments of an example for its help.
_COMMANDS: dict[str, tuple[Callable[..., None], str]] = {
    "info": (info.info, "facts.csv --labels names.csv"),
    "train": (train.train, "facts.csv --out my-model"),
    "ask": (ask.ask, '"?c : borders(Peru, ?c)" --model my-model --explain'),
    "suggest": (survey.suggest, "my-model --relation borders --top 20"),
    "audit": (survey.audit, "my-model --csv"),
    "similar": (survey.similar, "Peru --model my-model"),
    "score": (survey.score, "candidates.csv --model my-model --csv"),
    "embeddings": (survey.embeddings, "Peru Chile --model my-model"),
    "update": (updating.update, "my-model --add new.csv --remove wrong.csv"),
    "transfer": (updating.transfer, "my-model other-facts.csv --out other-model"),
    "calibrate": (updating.calibrate, "my-model"),
    "eval": (benchmarks.evaluate, "--method propagate --patterns 2p,2in"),
    "links": (benchmarks.links, "--data my-splits --model my-model --by-relation"),
    "sample": (benchmarks.sample, "facts.csv --out my-splits --count 100"),
    "import": (train.import_checkpoint, "model.pt --data my-splits --layout kbc --out my-model"),
    "train-network": (networks.train_network, "gqe --out my-gqe -o dim=32"),
    "eval-network": (networks.evaluate_network, "my-gqe --by-edges"),
}
for name, (command, example) in _COMMANDS.items():
    # A paragraph that starts with \b is not wrapped.
    app.command(name, epilog=f"\b\nExample:\n  qgraph {name} {example}")(command)


def _set_up_output() -> None:
    """Files and pipes get UTF-8, line by line. A terminal gets escapes for what it cannot show."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        encoding = sys.stdout.encoding if sys.stdout.isatty() else "utf-8"
        sys.stdout.reconfigure(encoding=encoding, errors="backslashreplace", line_buffering=True)


def main(arguments: list[str] | None = None) -> None:
    """Run a command. A user's mistake ends with its cause and status 1."""
    _set_up_output()
    log.handlers = [logging.StreamHandler()]
    log.setLevel(logging.INFO if os.environ.get("RANK", "0") == "0" else logging.ERROR)
    try:
        app(arguments, prog_name="qgraph")
    except (QGraphError, OSError, MemoryError, RuntimeError) as error:
        # When torch runs out of memory, it raises a RuntimeError with this word.
        if isinstance(error, RuntimeError) and "allocate" not in str(error):
            raise
        print(f"error: {printable_lines(str(error) or 'out of memory')}", file=sys.stderr)
        sys.exit(1)
