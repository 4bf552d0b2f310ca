"""Tensors from a file of ``torch.save``, without importing or calling anything that it names.

``torch.load`` either runs a file's code or, with ``weights_only``, rejects the whole file for one
unknown object. Here every class and function becomes an inert record, tensors included, and the
wanted tensors are then built from their records.
"""

import pickle
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any

import torch
from torch import Tensor

from qgraph.errors import ModelError

_OLD_MAGIC = 0x1950A86A20F9469CFC6C  # It opens the format that torch wrote before 1.6.
_WRAPPERS = ("model_state_dict", "state_dict")
_TYPES = {
    "FloatStorage": torch.float32,
    "DoubleStorage": torch.float64,
    "HalfStorage": torch.float16,
    "BFloat16Storage": torch.bfloat16,
    "LongStorage": torch.int64,
    "IntStorage": torch.int32,
    "ShortStorage": torch.int16,
    "CharStorage": torch.int8,
    "ByteStorage": torch.uint8,
    "BoolStorage": torch.bool,
}


class _Record(dict):
    """Takes whatever a pickle does to an object, and keeps only its arguments and items."""

    arguments: tuple[Any, ...] = ()
    __hash__ = object.__hash__  # type: ignore[assignment]

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        self.arguments = arguments

    def __call__(self, *arguments: Any) -> _Record:
        return _Record()

    __setstate__ = append = extend = add = __call__


class _Inert(pickle.Unpickler):
    def __init__(self, file: IO[bytes]) -> None:
        super().__init__(file, encoding="latin1")
        self.storages: dict[str, str] = {}

    def find_class(self, module: str, name: str) -> Any:
        return type(name, (_Record,), {})

    def persistent_load(self, saved: Any) -> Any:
        if saved[0] != "storage":
            return _Record
        self.storages[saved[2]] = saved[1].__name__
        return saved[2]


def read_checkpoint(path: Path) -> tuple[str | None, dict[str, Tensor | None]]:
    """CQD's ``factorizer_name``, if any, and a saved state dict, which may lie inside another dict.

    Only the values of its ``embeddings`` are built, each ``[rows, dim]``. The others are ``None``.
    """
    try:
        with path.open("rb") as file:
            zipped = file.read(4) == b"PK\x03\x04"
            file.seek(0)
            saved, storage = _open_zip(file) if zipped else _open_old(file)
            if not isinstance(saved, dict):
                saved = {}
            name = saved.get("factorizer_name")
            state = next((saved[key] for key in _WRAPPERS if key in saved), saved)
            return None if name is None else str(name)[:50], {
                key: _matrix(value, storage) if key.startswith("embeddings.") else None
                for key, value in state.items()
                if isinstance(key, str)
            }
    except OSError as error:
        raise ModelError(f"cannot read {path}: {error.strerror or error}") from error
    except Exception as error:  # Damaged pickles raise nearly anything.
        raise ModelError(f"{path} is damaged or not a PyTorch checkpoint: {error}") from error


def _open_zip(file: IO[bytes]) -> tuple[Any, Callable[[str], Tensor]]:
    archive = zipfile.ZipFile(file)
    folder = archive.namelist()[0].partition("/")[0]
    reader = _Inert(archive.open(f"{folder}/data.pkl"))

    def storage(key: str) -> Tensor:
        content = bytearray(archive.read(f"{folder}/data/{key}"))
        return torch.frombuffer(content, dtype=_TYPES[reader.storages[key]])

    return reader.load(), storage


def _open_old(file: IO[bytes]) -> tuple[Any, Callable[[str], Tensor]]:
    """Five pickles, the last of them the storages' keys, then each storage's length and bytes."""
    if _Inert(file).load() != _OLD_MAGIC:
        raise ValueError("torch.save did not write it")
    _Inert(file).load()
    _Inert(file).load()
    reader = _Inert(file)
    state, places = reader.load(), {}
    for key in _Inert(file).load():
        dtype = _TYPES[reader.storages[key]]
        size = int.from_bytes(file.read(8), "little") * dtype.itemsize
        places[key] = file.tell(), size, dtype
        file.seek(size, 1)

    def storage(key: str) -> Tensor:
        start, size, dtype = places[key]
        file.seek(start)
        return torch.frombuffer(bytearray(file.read(size)), dtype=dtype)

    return state, storage


def _matrix(record: Any, storage: Callable[[str], Tensor]) -> Tensor | None:
    if type(record).__name__.startswith("_rebuild_parameter"):
        record = record.arguments[0]
    if type(record).__name__ not in ("_rebuild_tensor", "_rebuild_tensor_v2"):
        return None
    key, offset, shape, strides = record.arguments[:4]
    values = storage(key)
    table = values.as_strided(shape, strides, offset)
    if table.dim() != 2 or not table.is_floating_point() or not 0 < table.numel() <= len(values):
        raise ValueError("an embedding table is not a matrix of real numbers")
    return table
