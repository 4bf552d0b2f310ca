"""``qgraph ask``."""

import re
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from qgraph.cli import common
from qgraph.errors import QGraphError
from qgraph.limits import TIMEOUT


def ask(
    query: Annotated[
        str | None, Argument(help="Such as '?x : borders(France, ?x)', or SPARQL.")
    ] = None,
    model: common.ModelFolder = None,
    method: common.MethodName = "propagate",
    top: Annotated[
        str | None, Option(metavar="N", help="How many answers, or 'all'. [default: LIMIT, or 10]")
    ] = None,
    explain: Annotated[bool, Option("--explain", help="Give each answer's best witness.")] = False,
    witnesses: Annotated[int, Option(help="Give this many witnesses for each answer.")] = 0,
    new: Annotated[bool, Option("--new", help="Leave out the known answers.")] = False,
    plan: Annotated[bool, Option("--plan", help="Say what ran, and what was cut.")] = False,
    as_json: common.Json = False,
    as_csv: common.Csv = False,
    file: Annotated[Path | None, Option(help="One query a line. Prints JSON Lines or CSV.")] = None,
    timeout: Annotated[float, Option(help="Seconds after which a query is stopped.")] = TIMEOUT,
    option: common.Keywords = None,
    device: common.Device = "auto",
) -> None:
    """Answer a query. Without --model, it is about the embedded graph of countries."""
    if (query is None) == (file is None):
        raise QGraphError("give either a query or --file")
    common.one_format(as_json, as_csv)
    if top not in (None, "all") and not re.fullmatch("-?[0-9]{1,18}", top or ""):
        raise QGraphError(f"--top takes a number or 'all', not {top!r}")
    from qgraph import methods
    from qgraph.cli import questions

    lines = questions.read(file) if file else [(1, query or "")]
    loaded = common.open_model(model, device)
    wanted = "auto" if top is None else None if top == "all" else int(top)
    options = common.parse_options(option)
    methods.check(method, options)
    arguments: dict[str, Any] = {"top": wanted, "explain": witnesses or explain, "new": new}
    answer: Any = partial(loaded.ask, method=method, timeout=timeout, **arguments, **options)
    if file or as_csv:
        questions.answer_all(answer, lines, as_csv, plan)
    elif as_json:
        print(questions.as_json(answer(query or ""), plan))
    else:
        answers = answer(query or "")
        print(f"{answers}\n\n{answers.plan}" if plan else answers)
