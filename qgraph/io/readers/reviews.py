"""Review sheets: tables with a column of decisions, where only an accepted row is a fact."""

import re
from collections.abc import Sequence

import numpy as np

from qgraph.errors import DataError
from qgraph.io.readers import spellings
from qgraph.io.readers.spellings import NO, YES
from qgraph.io.readers.triples import Column, Peek, show

REJECTED_ROWS, UNDECIDED_ROWS = "rows marked rejected", "rows without a decision"
_ACCEPT, _REJECT, _UNDECIDED = "accept(ed)?|approved?", "reject(ed)?", "|pending|undecided"
_WORDS = f"{_ACCEPT}|{_REJECT}|{_UNDECIDED}"


def find_decisions(
    first: Sequence[str], words: Sequence[str], spare: Sequence[int], peek: Peek, where: str
) -> list[int]:
    """Which of the ``spare`` columns hold decisions, given the ``words`` that head the table."""

    def holds(column: int, telling: str, usual: str = _WORDS) -> bool:
        """Whether some cell is ``telling``, and most are ``usual``. A few may be mistyped."""
        cells = [cell.lower() for cell in peek(column) if cell]
        found = [cell for cell in cells if re.fullmatch(usual, cell)]
        return 2 * len(found) > len(cells) and any(re.fullmatch(telling, cell) for cell in found)

    found, verdicts = [], f"{_WORDS}|{YES}|{NO}"
    for i in spare:
        if (
            spellings.DECISIONS.fullmatch(words[i])
            or (spellings.REVIEWS.fullmatch(words[i]) and holds(i, verdicts, verdicts))
            or (not any(words) and holds(i, f"{_ACCEPT}|{_REJECT}"))
        ):
            found.append(i)
        elif holds(i, f"accept|{_REJECT}"):  # It may be a paper that was rejected, not the row.
            raise DataError(
                f"{where}: the column {show(first[i : i + 1])} accepts or rejects. If only the "
                "accepted rows are facts, name it 'decision'. If all are, take the column out"
            )
    return found


def read_decisions(column: Column, name: str | int, origin: str) -> tuple[np.ndarray, np.ndarray]:
    """Which rows are rejected, and which have no decision yet, both ``[rows]``."""
    accepted, rejected = column.matches(f"{_ACCEPT}|{YES}"), column.matches(f"{_REJECT}|{NO}")
    undecided = column.matches(_UNDECIDED)
    if (odd := ~(accepted | rejected | undecided)).any():
        raise DataError(
            f"{origin}: the column {name!r} says which rows are facts, but it holds "
            f"{show(column.take(odd).names[:3].to_pylist())}: write accept or reject there, or "
            "leave the cell empty. If it means something else, rename the column"
        )
    return rejected, undecided
