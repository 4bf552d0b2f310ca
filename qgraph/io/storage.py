"""A model's folder: ``model.json`` and the one file of tensors that it names.

New tensors go to a new file, and replacing ``model.json`` switches to them in one step. So a crash
at any point leaves either the old model or the new one, whole. Writers hold the folder's lock.
Readers write nothing, and start again if a save overtakes them.
"""

import json
import os
import re
import shutil
import uuid
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor
from xxhash import xxh3_128

from qgraph.errors import ModelError
from qgraph.io.lineage import Lineage
from qgraph.io.locking import locked, with_retries

__all__ = ["discard", "load", "locked", "prepare", "read_tensors", "save", "write_tensors"]

FORMAT = 4
CHECKPOINT = "checkpoint-{}.safetensors"
_MANIFEST = "model.json"
_SCRATCH = ".qgraph-partial"  # This is a folder, since safetensors adds temporary files of its own.
_OWN_KEYS = ("qgraph_format", "weights", "checksum")
_LEFT_OVER = re.compile(  # Format 1 left temporary files that end in .part.
    r"weights-[0-9a-f]{12}\.safetensors(\.part)?"
    r"|(checkpoint-[0-9a-f]{12}\.safetensors|model\.json)\.part"
)


def _replace(path: Path, write: Callable[[Path], object]) -> None:
    partial = path.parent / _SCRATCH / path.name
    with locked(path.parent):
        try:
            partial.parent.mkdir(exist_ok=True)
            partial.touch()
            mode = partial.stat().st_mode  # Only its owner can read what safetensors writes.
            write(partial)
            partial.chmod(mode)
            with partial.open("rb+") as file:
                os.fsync(file.fileno())
            with_retries(lambda: partial.replace(path))
        except (OSError, SafetensorError) as error:
            raise ModelError(f"cannot write {path}: {error}") from error
        finally:
            shutil.rmtree(partial.parent, ignore_errors=True)


def _plain(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}


def _tensor_checksum(tensors: Mapping[str, Tensor]) -> str:
    digest = xxh3_128()
    for name, tensor in sorted(tensors.items()):
        digest.update(f"{name} {tensor.dtype} {list(tensor.shape)}".encode())
        if tensor.numel():
            digest.update(tensor.as_strided([tensor.numel()], [1]).view(torch.uint8).numpy().data)
    return digest.hexdigest()


def _manifest_checksum(manifest: Mapping[str, Any]) -> str:
    """Hash the content and not the text, whose line ends a copy to another system may change."""
    content = {key: value for key, value in manifest.items() if key != "checksum"}
    return xxh3_128(json.dumps(content, sort_keys=True).encode()).hexdigest()


def _not_finite(tensors: Mapping[str, Tensor]) -> str:
    """The names of the tensors that hold NaN or infinity."""
    return ", ".join(
        name
        for name, tensor in tensors.items()
        if tensor.is_floating_point()
        and tensor.numel()
        and not torch.stack(tensor.aminmax()).isfinite().all()
    )


def write_tensors(path: Path, tensors: Mapping[str, Tensor]) -> str:
    """Write a file that appears only once it is whole, and return the checksum that it holds."""
    plain = _plain(tensors)
    checksum = _tensor_checksum(plain)
    _replace(path, lambda partial: save_file(plain, partial, {"checksum": checksum}))
    return checksum


def read_tensors(path: Path, checksum: str | None = None) -> dict[str, Tensor]:
    """Copy what :func:`write_tensors` wrote into memory, so that the file is free to be replaced.

    Raises:
        ModelError: The file is missing or truncated, or fails ``checksum``, by default its own.
    """
    try:
        with safe_open(path, "pt") as file:
            names, own = file.keys(), (file.metadata() or {}).get("checksum")
            tensors = {name: file.get_tensor(name).clone() for name in names}
    except (OSError, SafetensorError, RuntimeError) as error:
        if "allocate" in str(error):  # Memory ran out, and the file may be sound.
            raise
        if not os.path.lexists(path):
            raise ModelError(f"{path} is missing") from None
        raise ModelError(f"{path} is truncated or damaged: {error}") from error
    if (expected := checksum or own) and expected != _tensor_checksum(tensors):
        raise ModelError(f"{path} is damaged: its checksum does not match")
    return tensors


def _read_manifest(folder: Path) -> dict[str, Any]:
    path = folder / _MANIFEST
    try:
        manifest = json.loads(with_retries(path.read_bytes))
    except FileNotFoundError, NotADirectoryError:
        raise ModelError(f"{folder} is not a model: there is no {path}") from None
    except OSError as error:
        raise ModelError(f"cannot read {path}: {error}") from error
    except (ValueError, RecursionError) as error:
        raise ModelError(f"{path} is truncated or damaged: {error}") from error
    version = manifest.get("qgraph_format") if isinstance(manifest, dict) else None
    if type(version) is not int or version < 1:
        raise ModelError(f"{path} was not written by qgraph")
    if version > FORMAT:
        raise ModelError(
            f"{folder} has format {version}, and this qgraph reads up to {FORMAT}: upgrade qgraph"
        )
    return manifest


def _clear(folder: Path, weights: str | None) -> None:
    """Delete what earlier saves left, except ``weights``. The lock shows that they have ended."""
    shutil.rmtree(folder / _SCRATCH, ignore_errors=True)
    for path in folder.iterdir():
        if _LEFT_OVER.fullmatch(path.name) and path.name != weights:
            with suppress(OSError):  # Windows keeps a file that is being read until a later save.
                path.unlink()


def _revision(folder: Path) -> str | None:
    """What tells the model in ``folder`` from every other save: the name of its ``weights``."""
    return _read_manifest(folder).get("weights") if (folder / _MANIFEST).exists() else None


def discard(folder: Path) -> None:
    """Give up the model in a ``folder`` of qgraph's own cache, even one that cannot be read."""
    (folder / _MANIFEST).unlink(missing_ok=True)


def prepare(folder: Path, overwrite: bool = False, lineage: Lineage | None = None) -> None:
    """Make sure, before the work begins, that :func:`save` can keep a model in ``folder``.

    Args:
        overwrite: Whether a finished model there may be replaced.
        lineage: That of the model to be saved, if it must not undo a later save.

    Raises:
        ModelError: The folder cannot be written to, or it holds a model that may not be replaced,
            or it holds a ``model.json`` that this qgraph cannot read.
    """
    with locked(folder):
        if not (folder / _MANIFEST).exists():
            return
        try:
            revision = _revision(folder)
        except ModelError as error:
            raise ModelError(f"{error}; it is left as it is: choose another folder") from error
    if not overwrite:
        raise ModelError(
            f"{folder} already holds a model: choose another folder, or replace it with "
            "--overwrite (overwrite=True in Python)"
        )
    if lineage:
        lineage.check(folder, revision)


def save(
    folder: Path,
    manifest: Mapping[str, Any],
    tensors: Mapping[str, Tensor],
    *,
    overwrite: bool = True,
    lineage: Lineage | None = None,
    force: bool = False,
) -> None:
    """Keep a model in ``folder``. If this fails, the model that was there stays whole.

    Args:
        manifest: Whatever JSON can hold. ``qgraph_format``, ``weights`` and ``checksum`` are set.
        overwrite: Whether a finished model there may be replaced.
        lineage: The model's. It records this save and, but for ``force``, may forbid it.

    Raises:
        ModelError: As :func:`prepare`, or a tensor holds NaN or infinity.

    Example:
        >>> import tempfile
        >>> with tempfile.TemporaryDirectory() as name:
        ...     save(Path(name), {"names": ["a"]}, {"vectors": torch.ones(1, 2)})
        ...     manifest, tensors = load(Path(name))
        >>> manifest["names"], tensors
        (['a'], {'vectors': tensor([[1., 1.]])})
    """
    plain = _plain(tensors)
    if names := _not_finite(plain):
        raise ModelError(f"the model is not saved: there is NaN or infinity in {names}")
    weights = f"weights-{uuid.uuid4().hex[:12]}.safetensors"
    content = {key: value for key, value in manifest.items() if key not in _OWN_KEYS}
    content = {"qgraph_format": FORMAT, "weights": weights} | json.loads(json.dumps(content))
    with locked(folder):
        prepare(folder, overwrite, None if force else lineage)
        try:
            checksum = {"weights": write_tensors(folder / weights, plain)}
            content["checksum"] = checksum | {"manifest": _manifest_checksum(content)}
            text = json.dumps(content, indent=1).encode()
            _replace(folder / _MANIFEST, lambda partial: partial.write_bytes(text))
        finally:
            # Only the folder knows on which side of the switch an interruption fell.
            with suppress(ModelError):
                revision = _revision(folder)
                if lineage and revision == weights:
                    lineage.record(folder, weights)
                _clear(folder, revision)


def _weights(folder: Path, manifest: dict[str, Any]) -> dict[str, Tensor]:
    path, checksum = folder / Path(str(manifest.get("weights"))).name, manifest.get("checksum")
    if manifest["qgraph_format"] == 1 and checksum is None:
        tensors = read_tensors(path)
        if names := _not_finite(tensors):
            raise ModelError(f"{path} is damaged: there is NaN or infinity in {names}")
        return tensors
    if not isinstance(checksum, dict) or checksum.get("manifest") != _manifest_checksum(manifest):
        raise ModelError(
            f"the files of {folder} do not fit together: {_MANIFEST} is damaged or was edited, "
            "for its checksum does not match"
        )
    return read_tensors(path, str(checksum.get("weights")))


def load(folder: Path) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """The manifest and the tensors of the model in ``folder``, in any format up to ``FORMAT``.

    The folder may be read-only, or in the middle of a save. No file stays open or mapped.

    Raises:
        ModelError: There is no model, or it is damaged, or a later qgraph wrote it.
    """
    manifest = _read_manifest(folder)
    while True:
        try:
            return manifest, _weights(folder, manifest)
        except ModelError:
            tried, manifest = manifest, _read_manifest(folder)
            if manifest.get("weights") == tried.get("weights"):
                raise
