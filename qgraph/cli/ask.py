"""``qgraph ask``."""

import json
import re
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from qgraph.cli.common import (
    Device,
    Json,
    Method,
    ModelFolder,
    Options,
    one_format,
    open_model,
    parse_options,
)
from qgraph.errors import QGraphError
from qgraph.joins.limits import TIMEOUT


def ask(
    query: Annotated[
        str | None, Argument(help="Such as '?x : borders(France, ?x)', or SPARQL.")
    ] = None,
    model: ModelFolder = None,
    method: Method = "propagate",
    top: Annotated[
        str | None, Option(metavar="N", help="How many answers, or 'all'. [default: LIMIT, or 10]")
    ] = None,
    explain: Annotated[bool, Option("--explain", help="Give each answer's best witness.")] = False,
    witnesses: Annotated[int, Option(help="Give this many witnesses for each answer.")] = 0,
    new: Annotated[bool, Option("--new", help="Leave out the known answers.")] = False,
    as_json: Json = False,
    as_csv: Annotated[bool, Option("--csv", help="Print CSV.")] = False,
    file: Annotated[Path | None, Option(help="One query a line. Prints JSON Lines or CSV.")] = None,
    timeout: Annotated[float, Option(help="Seconds after which joins are stopped.")] = TIMEOUT,
    option: Options = None,
    device: Device = "auto",
) -> None:
    """Answer a query. Without --model, it is about the embedded graph of countries."""
    if (query is None) == (file is None):
        raise QGraphError("give either a query or --file")
    one_format(as_json, as_csv)
    if top not in (None, "all") and not re.fullmatch("-?[0-9]{1,18}", top or ""):
        raise QGraphError(f"--top takes a number or 'all', not {top!r}")
    from qgraph.cli import questions

    lines = questions.read(file) if file else [(1, query or "")]
    loaded = open_model(model, device)
    wanted = "auto" if top is None else None if top == "all" else int(top)
    settings: dict[str, Any] = {
        "method": method,
        "top": wanted,
        "explain": witnesses or explain,
        "new": new,
    }
    settings |= {"timeout": timeout, "options": parse_options(option)}
    if file or as_csv:
        questions.answer_all(loaded, lines, as_csv, settings)
    else:
        answers = questions.answer(loaded, query or "", settings)
        print(json.dumps(answers.to_dict()) if as_json else answers)
