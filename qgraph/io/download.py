"""Finding a benchmark by its name, and fetching the official archive when it is absent."""

import hashlib
import os
import shutil
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import platformdirs

from qgraph.errors import DataError

_PACKAGE = Path(__file__).resolve().parents[1]  # A wheel has datasets/ inside, a clone beside it.
_HOME = _PACKAGE if (_PACKAGE / "datasets").is_dir() else _PACKAGE.parent
EMBEDDED = _HOME / "datasets/countries"
ARCHIVE_URL = "http://snap.stanford.edu/betae/KG_data.zip"
ARCHIVE_HASH = "md5:d54f92e2e6a64d7f525b8fe366ab3f50"
_RECEIPT = "downloaded.txt"
_TRAINING = "train-queries.pkl"
OFFICIAL = tuple(f"{g}-{q}" for g in ("FB15k", "FB15k-237", "NELL") for q in ("betae", "q2b"))


def cache_folder() -> Path:
    """The user's cache folder for qgraph."""
    return platformdirs.user_cache_path("qgraph")


def locate(source: str | Path) -> Path:
    """An existing path as it is, or else the folder of the benchmark with that name."""
    path, name = Path(source).expanduser(), str(source)
    if not name:
        raise DataError("the name of the data is empty")
    if os.path.exists(path):
        return path
    if name == EMBEDDED.name:
        return EMBEDDED
    root = Path(os.environ.get("QGRAPH_DATA") or cache_folder()).expanduser()
    if not os.path.exists(root / name):
        if name not in OFFICIAL:
            raise DataError(
                f"{name} is no file or folder, here or in {root}, and none of the benchmarks "
                f"{', '.join((EMBEDDED.name, *OFFICIAL))}"
            )
        with _unpacked(name, root, f"{name} is not in {root}") as whole:
            whole.rename(root / name)  # The folder appears under its name only once it is whole.
    return root / name


def checksum(file: Path) -> str:
    """The file's SHA-256."""
    with file.open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()


def downloaded(file: Path) -> bool:
    """Whether a ``file`` of queries is as it was unpacked from the official archive."""
    listed = _receipt(file.parent)
    return listed is not None and (not listed or checksum(file) in listed)


def _receipt(folder: Path) -> list[str] | None:
    """The checksums of a downloaded folder's queries, where it has them."""
    if not (folder / _RECEIPT).exists():
        return None
    return (folder / _RECEIPT).read_text().split()[2::2]


def add_training_queries(folder: Path) -> None:
    """Complete a folder that was downloaded without its training queries."""
    if _receipt(folder) != [] or folder.name not in OFFICIAL or (folder / _TRAINING).exists():
        return
    with _unpacked(folder.name, folder.parent, f"{folder} lacks {_TRAINING}") as whole:
        # The queries follow their answers, so that an interruption cannot leave them without.
        for file in [*sorted(whole.glob("train-*")), whole / _RECEIPT]:
            file.replace(folder / file.name)


@contextmanager
def _unpacked(name: str, root: Path, need: str) -> Iterator[Path]:
    """The archive's folder ``name`` in a temporary place, with a receipt for its queries."""
    import pooch

    try:
        root.mkdir(parents=True, exist_ok=True)
        file = pooch.retrieve(ARCHIVE_URL, ARCHIVE_HASH, "KG_data.zip", root, progressbar=True)
        with zipfile.ZipFile(file) as archive, tempfile.TemporaryDirectory(dir=root) as scratch:
            members = [m for m in archive.infolist() if Path(m.filename).parent.name == name]
            if not members:
                raise ValueError("the archive has no such folder")
            folder = Path(scratch, name)
            folder.mkdir()
            for member in members:
                target = folder / Path(member.filename).name
                if not member.is_dir():
                    with archive.open(member) as packed, target.open("wb") as out:
                        shutil.copyfileobj(packed, out)
            lines = [f"{checksum(file)} {file.name}\n" for file in folder.glob("*-queries.pkl")]
            (folder / _RECEIPT).write_text(f"{ARCHIVE_URL} {ARCHIVE_HASH}\n{''.join(lines)}")
            yield folder
    except (OSError, ValueError, zipfile.BadZipFile) as error:
        raise DataError(f"{need}, and fetching it from {ARCHIVE_URL} failed: {error}") from error
