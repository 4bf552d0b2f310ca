"""Progress on standard error: a bar on a terminal, and elsewhere a plain line now and then."""

import sys
from time import monotonic
from typing import Any

from tqdm import tqdm

from qgraph import distributed

_FIRST_PAUSE, _LONGEST_PAUSE = 2.0, 30.0  # These are seconds.
_LINE = "{desc}: {percentage:.0f}% ({n_fmt}/{total_fmt}) in {elapsed}, {remaining} left{postfix}"


class _Lines(tqdm):
    """For logs: no control characters, and pauses that double, so that quick work says nothing."""

    def __init__(self, **options: Any) -> None:
        self._pause, self._last_line = _FIRST_PAUSE, monotonic()
        super().__init__(bar_format=_LINE, **options)

    def display(self, msg: str | None = None, pos: int | None = None) -> bool:
        if msg is None and monotonic() - self._last_line >= self._pause:
            self._pause, self._last_line = min(2 * self._pause, _LONGEST_PAUSE), monotonic()
            print(self, file=self.fp, flush=True)
        return False  # There is nothing for tqdm to erase.

    def clear(self, nolock: bool = False) -> None:
        """Lines stay."""


def progress_bar(title: str, total: int, unit: str, show: bool, initial: int = 0) -> tqdm:
    """A tqdm that counts from ``initial`` to ``total``. Only the first process shows it."""
    silent = not show or distributed.rank() > 0 or sys.stderr is None
    kind = tqdm if silent or sys.stderr.isatty() else _Lines
    return kind(desc=title, total=total, unit=unit, initial=initial, leave=False, disable=silent)
