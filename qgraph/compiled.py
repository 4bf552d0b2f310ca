"""Loops over the recorded facts, compiled by Numba. They run on the host, whatever the device."""

import hashlib
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

import numba
import numpy as np
import torch
from numba.extending import is_jitted
from torch import Tensor

from qgraph.errors import ModelError

# Without its runtime, Numba counts no references to arrays, which slows inner loops.
_OPTIONS: Any = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True, "_nrt": False}


def kernel[T](function: Callable[..., T]) -> Callable[..., T]:
    """Compile ``function`` on its first call, and keep the machine code on disk.

    It can make no array, so the caller hands in room for the results.

    Numba only notices changes to the function's own file. So the name under which the code is kept
    has a digest of that file and of the kernels that it imports.
    """
    source = Path(function.__code__.co_filename)
    others = sorted(x.py_func.__qualname__ for x in function.__globals__.values() if is_jitted(x))
    digest = hashlib.sha256(source.read_bytes() + " ".join(others).encode())
    function.__qualname__ += f"_{digest.hexdigest()[:8]}"
    compiled: Any = numba.njit(**_OPTIONS)(function)
    with suppress(RuntimeError):  # with no folder to write to, each process compiles for itself
        compiled.enable_caching()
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
    if (threads := min(torch.get_num_threads(), len(parts) // 2)) < 2:
        return list(map(work, parts))
    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(work, parts))
