"""Loops over the recorded facts, compiled by Numba. They run on the host, whatever the device."""

import hashlib
import pickle
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from contextvars import copy_context
from pathlib import Path
from typing import Any

import numba
import numpy as np
import torch
from numba.core import caching, config, serialize
from numba.core.compiler_lock import global_compiler_lock
from numba.extending import is_jitted
from torch import Tensor

from qgraph.errors import ModelError
from qgraph.limits import check_deadline, off_the_clock

settings: Any = config
# Without its runtime, Numba counts no references to arrays, which slows inner loops.
_OPTIONS: Any = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True, "_nrt": False}


class _SealedCode(caching.CompileResultCacheImpl):
    """Stores machine code with its digest, since damaged code would crash or compute wrongly."""

    def reduce(self, cres: Any) -> tuple[bytes, bytes]:
        content = serialize.dumps(super().reduce(cres))
        return content, hashlib.sha256(content).digest()

    def rebuild(self, target_context: Any, payload: tuple[bytes, bytes]) -> Any:
        content, digest = payload
        if hashlib.sha256(content).digest() != digest:
            raise ValueError("the stored code does not match its digest")
        return super().rebuild(target_context, pickle.loads(content))


class _Store(caching.FunctionCache):
    """Numba's cache on disk, which may cost a compilation when it fails, but never an answer."""

    _impl_class = _SealedCode

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        try:
            return super().load_overload(sig, target_context)
        except Exception:  # A damaged pickle can raise almost anything.
            with suppress(OSError):
                self.flush()
            return None

    def save_overload(self, sig: Any, data: Any) -> None:
        with suppress(Exception):  # The disk may be full, or a damaged index read-only.
            super().save_overload(sig, data)


@contextmanager
def _compiling() -> Iterator[None]:
    """Suspend ``NUMBA_DISABLE_JIT``, which then still holds for the user's own functions.

    Kernels cannot run as plain Python, where NumPy's narrow integers would overflow.
    """
    with off_the_clock(), global_compiler_lock:
        disabled, settings.DISABLE_JIT = settings.DISABLE_JIT, 0
        try:
            yield
        finally:
            settings.DISABLE_JIT = disabled


def kernel[T](function: Callable[..., T]) -> Callable[..., T]:
    """Compile ``function`` on its first call, and keep the machine code on disk.

    It can make no array, so the caller hands in room for the results.

    Numba only notices changes to the function's own file. So the name under which the code is kept
    has a digest of that file, of the kernels that it imports, and of ``NUMBA_BOUNDSCHECK``.
    """
    source = Path(function.__code__.co_filename)
    others = sorted(x.py_func.__qualname__ for x in function.__globals__.values() if is_jitted(x))
    digest = hashlib.sha256(source.read_bytes() + f"{others} {settings.BOUNDSCHECK}".encode())
    function.__qualname__ += f"_{digest.hexdigest()[:8]}"
    with _compiling():
        compiled: Any = numba.njit(**_OPTIONS)(function)
    compiled.compile = _compiling()(compiled.compile)
    with suppress(RuntimeError):  # With no folder to write to, each process compiles.
        compiled._cache = _Store(function)
    return compiled


def host(values: Tensor) -> np.ndarray:
    """``values`` as a contiguous array. On the CPU it shares their memory where it can."""
    return np.ascontiguousarray(values.cpu().numpy())


def ids(values: Tensor, count: int, least: int = 0) -> np.ndarray:
    """:func:`host` for ids below ``count``. They are checked here, since no kernel checks one."""
    found = host(values.long())
    if found.size and not least <= found.min() <= found.max() < count:
        raise ModelError(f"the ids {found.min()} to {found.max()} do not fit a table of {count}")
    return found


def in_parts[T](work: Callable[[slice], T], count: int, size: int) -> list[T]:
    """``work`` on each slice of ``size`` of ``count`` items, on as many threads as torch has."""
    parts = [slice(start, start + size) for start in range(0, max(count, 1), size)]

    def in_time(part: slice) -> T:
        check_deadline()
        return work(part)

    if (threads := min(torch.get_num_threads(), len(parts) // 2)) < 2:
        return list(map(in_time, parts))
    with ThreadPoolExecutor(threads) as pool:
        jobs = [pool.submit(copy_context().run, in_time, part) for part in parts]
        return [job.result() for job in jobs]
