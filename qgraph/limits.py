"""What stops a query that would run away: one set of budgets, and one deadline."""

from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from dataclasses import dataclass
from time import monotonic, sleep
from typing import Any

from qgraph.errors import QueryError

TIMEOUT = 30.0
"""Seconds for one query, by default."""

POLL_SECONDS = 0.05
_YOUTH = 1.0  # After so many seconds, a question gives way to newer ones.
_QUIET = 4.0  # Progress is shown after so many seconds.
_ADVICE = "Tie a variable to an entity or a kind, or write 'at least n' with count(…)"


@dataclass
class Budgets:
    """What one query may spend. A *score* is one entity in one row of scores."""

    witnesses: int = 100  # One answer may have so many.
    known_answers: int = 20_000_000  # A table that may not be cut has this limit too.
    reconciled_answers: int = 100  # The others keep the scores of the search.
    spare_answers: int = 10  # These lie beyond the top, and may enter it once they are reconciled.

    # The engine over sets of entities:
    nested_cuts: int = 4
    cut_bindings: int = 10**8  # This bounds nested cut variables together.
    quick_cut_bindings: int = 2**16  # With more, a cycle goes to joins.
    counted_bindings: int = 2**22  # With more, witnesses go uncounted.
    cut_scores: int = 2**27  # These go to the recorded bindings of cuts.
    proving_scores: int = 2**34  # These serve where every recorded binding has to be scored.
    free_scores: int = 2**28  # These go to a variable that is tied to no entity.
    negated_scores: int = 2**17  # These go to one beneath a negation.
    asking_scores: int = 2**22  # This caps those two in ``ask``, which looks back later.

    # The engine over tables of bindings. The last four grow with the option ``k``.
    numpy_bindings: int = 2**19  # So many are joined before DuckDB would have started.
    watched_bindings: int = 2**20  # One sort of more could overrun the deadline.
    duckdb_gigabytes: int = 4
    narrow_rows: int = 64  # Each atom gets so many.
    narrow_bindings: int = 2**15  # Each table keeps so many.
    wide_scores: int = 2**26  # The whole query shares these.
    wide_bindings: int = 2**18


BUDGETS = Budgets()


class Runaway(QueryError):
    """A query has met one of the limits."""

    def __init__(self, cause: str) -> None:
        super().__init__(f"{cause}. {_ADVICE}")


class TooManyRows(Runaway):
    def __init__(self, limit: int) -> None:
        super().__init__(f"the query has more bindings than the limit of {limit:,}")


class Deadline:
    """Within a ``with``, :func:`check_deadline` stops this thread's work after ``seconds``."""

    def __init__(self, seconds: float | None) -> None:
        self.seconds, self.start = seconds or float("inf"), monotonic()
        self.bar: Any = None

    def __enter__(self) -> None:
        self.token = _DEADLINE.set(self)
        _YOUNG.add(self)

    def __exit__(self, *_: object) -> None:
        _DEADLINE.reset(self.token)
        _YOUNG.discard(self)
        self.seconds = 0  # Any work that was abandoned stops at its next check.
        if self.bar is not None:
            self.bar.close()

    def check(self) -> None:
        if (elapsed := monotonic() - self.start) > self.seconds:
            raise Runaway(f"the query was stopped at its timeout of {self.seconds:g} seconds")
        if elapsed > _YOUTH:
            _YOUNG.discard(self)
            if _YOUNG:  # They would wait 5 ms for Python's lock after each of their calls of torch.
                sleep(0)
        if elapsed > _QUIET and self.seconds < 1e9:
            from qgraph.progress import progress_bar

            if self.bar is None:
                title = "answering, until the timeout at most"
                self.bar = progress_bar(title, round(self.seconds), "s", True, int(elapsed))
            self.bar.update(int(elapsed) - self.bar.n)


_YOUNG = set[Deadline]()
_DEADLINE = ContextVar[Deadline | None]("deadline", default=None)


def check_deadline() -> None:
    """Raise :class:`Runaway` if the present question has run out of time. Long loops call this."""
    if deadline := _DEADLINE.get():
        deadline.check()


@contextmanager
def off_the_clock() -> Iterator[None]:
    """Do not hold this time against the present question, as it is spent only once."""
    start = monotonic()
    yield
    if deadline := _DEADLINE.get():
        deadline.start += monotonic() - start


def result_in_time[T](job: Future[T]) -> T:
    """Wait for another thread's ``job``, while keeping the time and receiving Ctrl-C."""
    while not wait([job], POLL_SECONDS).done:
        check_deadline()
    return job.result()


def watched[T](bindings: int, work: Callable[..., T], *arguments: Any) -> T:
    """``work(*arguments)``. With many ``bindings`` it gets a thread, which can be abandoned."""
    if bindings <= BUDGETS.watched_bindings:
        return work(*arguments)
    from qgraph.tensors import no_autograd

    pool = ThreadPoolExecutor(1)
    job = pool.submit(copy_context().run, no_autograd(work), *arguments)
    pool.shutdown(wait=False)
    return result_in_time(job)
