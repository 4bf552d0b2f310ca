"""The options of every command that reads a graph."""

import inspect
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

Data = Annotated[str, Argument(help="A file of triples, a folder of splits or a benchmark's name.")]
Reading = dict[str, Any]
"""The reading options that were given, as arguments for :meth:`KnowledgeGraph.load`."""


def _options(
    *,
    columns: Annotated[
        str | None, Option(help="Head, relation and tail columns, as 'a,b,c' or '0,2,1'.")
    ] = None,
    labels: Annotated[Path | None, Option(help="A file that gives names a readable label.")] = None,
    header: Annotated[
        bool | None, Option(help="Whether the table has a header. [default: recognised]")
    ] = None,
    separator: Annotated[str | None, Option(help="One character, 'tab' or 'space'.")] = None,
    literals: Annotated[bool, Option("--literals", help="Embed RDF literals as entities.")] = False,
    encoding: Annotated[
        str | None, Option(help="Such as windows-1252, gbk or utf-16-le. [default: UTF-8]")
    ] = None,
    sheet: Annotated[str | None, Option(help="The sheet of an xlsx workbook.")] = None,
) -> None:
    """The options of :meth:`KnowledgeGraph.load`, for typer to read."""


READING_OPTIONS = inspect.signature(_options).parameters


def takes_reading_options(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the reading options. Its first argument becomes those that were given."""
    own = list(inspect.signature(command).parameters.values())[1:]
    options = list(READING_OPTIONS.values())

    @wraps(command)
    def run(**arguments: Any) -> None:
        chosen = {o.name: v for o in options if (v := arguments.pop(o.name)) is not o.default}
        command(chosen, **arguments)

    run.__signature__ = inspect.Signature([*own, *options])  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in (*own, *options)}
    return run
