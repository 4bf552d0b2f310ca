"""A file of queries in, JSON Lines or CSV out."""

import json
import logging
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import Any

from qgraph.asking.answers import FIELDS, Answers
from qgraph.cli.common import write_csv
from qgraph.display import printable, printable_lines
from qgraph.errors import DataError, QueryError

log = logging.getLogger(__name__)

MAX_BYTES = 2**28
_COLUMNS = ("query", "rank", *FIELDS, "explanation", "num_witnesses")


def read(path: Path) -> list[tuple[int, str]]:
    """Each query with its line number. Empty lines and those that start with ``#`` are skipped."""
    if path.stat().st_size > MAX_BYTES:
        raise DataError(f"{path} is larger than {MAX_BYTES >> 20} MB")
    try:
        lines = [line.strip() for line in path.read_text("utf-8-sig").split("\n")]
    except UnicodeDecodeError as error:
        raise DataError(f"{path} is not UTF-8 text: save it as UTF-8 ({error})") from error
    queries = [(n, line) for n, line in enumerate(lines, 1) if line and not line.startswith("#")]
    if not queries:
        raise DataError(f"{path} holds no queries")
    return queries


def as_json(answers: Answers, plan: bool) -> str:
    more = {"plan": asdict(answers.plan)} if plan and answers.plan else {}
    return json.dumps(answers.to_dict() | more)


def answer_all(
    answer: Callable[[str], Answers], queries: Sequence[tuple[int, str]], as_csv: bool, plan: bool
) -> None:
    """Print the answers of every query that can be answered, and then raise if any could not."""
    failed, columns = 0, dict.fromkeys(_COLUMNS)
    # The header has to wait for the variables of the last query.
    with SpooledTemporaryFile(2**26, "w+", encoding="ascii") as rows:
        for number, query in queries:
            try:
                answers = answer(query)
            except QueryError as error:
                failed += 1
                log.error("line %d: %s", number, printable_lines(str(error)))
                if not as_csv:
                    print(json.dumps({"query": query, "error": str(error)}))
                continue
            if not as_csv:
                print(as_json(answers, plan))
                continue
            for note in answers.notes:
                log.warning("line %d: %s", number, printable(note))
            if plan:
                log.info("line %d: %s", number, answers.plan)
            for rank, record in enumerate(answers.records(), 1):
                why = "; ".join(map(str.strip, record.get("explanation", "").split("\n")))
                columns |= dict.fromkeys(record)
                row = record | {"query": query, "rank": rank, "explanation": why}
                print(json.dumps(row), file=rows)
        if as_csv:
            rows.seek(0)
            write_csv([columns])
            write_csv(_cells(json.loads(row), columns) for row in rows)
    if failed:
        raise QueryError(f"{failed} of {len(queries)} queries could not be answered")


def _cells(record: dict[str, Any], columns: Iterable[str]) -> list[Any]:
    """A record has no ``?x.id`` where the name is the same as the label under ``?x``."""
    return [record.get(name, record.get(name.removesuffix(".id"))) for name in columns]
