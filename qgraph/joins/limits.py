"""What stops a query that would run away."""

from time import monotonic
from typing import Any

from qgraph.errors import QueryError

TIMEOUT = 30.0
"""Seconds for one query, by default."""

MAX_ROWS = 20_000_000
"""The most known answers, and the most bindings in a table that may not be cut."""

_QUIET = 4.0  # seconds before progress is shown
_ADVICE = "Tie a variable to an entity or a kind, or write 'at least n' with count(…)"


class Runaway(QueryError):
    """A query has met one of the limits."""

    def __init__(self, cause: str) -> None:
        super().__init__(f"{cause}. {_ADVICE}")


class TooManyRows(Runaway):
    def __init__(self, limit: int = MAX_ROWS) -> None:
        super().__init__(f"the query has more bindings than the limit of {limit:,}")


class Clock:
    """Keeps one query within ``seconds``, and shows a slow one's progress. Use it in a ``with``."""

    def __init__(self, seconds: float | None = TIMEOUT) -> None:
        self.seconds, self.start = seconds or float("inf"), monotonic()
        self.bar: Any = None

    def __enter__(self) -> Clock:
        return self

    def __exit__(self, *_: object) -> None:
        if self.bar is not None:
            self.bar.close()

    @property
    def elapsed(self) -> float:
        return monotonic() - self.start

    def check(self) -> None:
        """Raise :class:`Runaway` once the time is up."""
        if (elapsed := self.elapsed) > self.seconds:
            raise Runaway(f"the query was stopped at its timeout of {self.seconds:g} seconds")
        if elapsed > _QUIET and self.seconds < 1e9:
            from qgraph.progress import progress_bar

            if self.bar is None:
                title = "answering, until the timeout at most"
                self.bar = progress_bar(title, round(self.seconds), "s", True, int(elapsed))
            self.bar.update(int(elapsed) - self.bar.n)
