"""One writer at a time in a folder, across threads and processes."""

import errno
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from qgraph.errors import ModelError

_LOCK = ".qgraph-lock"
_NO_LOCKS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)
_held: set[tuple[int, int, Path]] = set()  # Each entry is a process, a thread and a lock file.


def with_retries[T](action: Callable[[], T]) -> T:
    """Windows denies access to a file for the moment that another process reads or replaces it."""
    for attempt in range(10):
        try:
            return action()
        except PermissionError:
            time.sleep(0.002 * 2**attempt)
    return action()


def _acquire(path: Path) -> ExitStack:
    """Wait for the lock on ``path``. Closing the result releases it and deletes the file."""
    from filelock import lock_descriptor, unlock_descriptor  # Readers are spared this import.

    def delete(once_closed: ExitStack | None = None) -> None:
        try:
            path.unlink()
        except OSError:  # Windows keeps a file that anyone has open, so later is safe there.
            if once_closed:
                once_closed.callback(delete)

    while True:
        with ExitStack() as stack:
            once_closed = stack.enter_context(ExitStack())
            file = stack.enter_context(with_retries(lambda: path.open("ab"))).fileno()
            try:
                lock_descriptor(file)
                stack.callback(unlock_descriptor, file)
            except OSError as error:  # Some network file systems have no locks.
                if error.errno not in _NO_LOCKS:
                    raise
            # The last holder deletes the file, and a lock on a deleted file excludes nobody.
            with suppress(FileNotFoundError):
                if os.path.samestat(os.fstat(file), path.stat()):
                    stack.callback(delete, once_closed)
                    return stack.pop_all()


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Keep all other writers out of ``folder``, so that load, change and save are one step.

    The thread that holds the lock may take it again. Readers do not wait for it, and the system
    releases it if the process dies. On a file system without locks, nobody is kept out.

    Args:
        folder: It is created if it does not exist.

    Raises:
        ModelError: The folder cannot be written to.

    Example:
        >>> import tempfile
        >>> with tempfile.TemporaryDirectory() as name, locked(Path(name)), locked(Path(name)):
        ...     print("alone")
        alone
    """
    path = Path(os.path.realpath(folder), _LOCK)
    holder = os.getpid(), threading.get_ident(), path
    if holder in _held:
        yield
        return
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        lock = _acquire(path)
    except OSError as error:
        raise ModelError(f"cannot keep a model in {folder}: {error}") from error
    with lock:
        _held.add(holder)
        try:
            yield
        finally:
            _held.remove(holder)
