"""A source's names for its rows, and the files in which kbc, CQD and QTO keep them."""

import operator
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from qgraph.errors import DataError, ModelError
from qgraph.io.betae import read_pickle
from qgraph.kg.vocabulary import Names

Ids = Sequence[str] | Mapping[str, int] | str | Path | None
"""A source's names: in its order, with their ids, or as a file that holds them."""


def read_ids(names: Names, ids: Ids) -> dict[str, int] | None:
    """The row of each of a source's names, or ``None`` if it has no names but its rows' numbers."""
    if ids is None:
        return None
    content = _read_file(Path(ids).expanduser()) if isinstance(ids, str | Path) else ids
    pairs: list[tuple[Any, Any]] = [*content.items()] if isinstance(content, Mapping) else []
    pairs = pairs or [(name, row) for row, name in enumerate(content)]
    if all(isinstance(name, int) and isinstance(row, str) for name, row in pairs):
        pairs = [(name, row) for row, name in pairs]
    try:
        rows = {str(name): operator.index(row) for name, row in pairs}
    except TypeError as error:
        raise ModelError(f"the ids of the source's {names.kind} names are not integers") from error
    if sorted(rows.values()) != list(range(len(pairs))):
        raise ModelError(
            f"the {len(pairs):,} {names.kind} names given do not have the ids 0 to "
            f"{len(pairs) - 1:,}, one each"
        )
    numbers = pairs and all(name == row for name, row in pairs)  # CQD writes such names for NELL.
    return None if numbers and not rows.keys() >= set(names.names) else rows


def _read_file(path: Path) -> Mapping[Any, Any]:
    try:
        if path.suffix in (".pickle", ".pkl"):
            return read_pickle(path)
        lines = [line for line in path.read_text("utf-8-sig").split("\n") if line.strip()]
        return {name: int(row) for name, row in (line.rsplit("\t", 1) for line in lines)}
    except DataError as error:
        raise ModelError(str(error)) from error
    except (OSError, ValueError) as error:
        form = "lines of a name, a tab and an id"
        raise ModelError(f"cannot read {path} as {form}: {error}") from error


def with_named_inverses(rows: Mapping[str, int]) -> dict[str, tuple[int, int]]:
    """The rows of each relation and its inverse: ``r`` and ``r_reverse``, or ``+r`` and ``-r``."""
    found = {}
    for name, row in rows.items():
        if (inverse := f"{name}_reverse") in rows:
            found[name] = row, rows[inverse]
            found.setdefault(inverse, (rows[inverse], row))
        elif name.startswith("+") and (inverse := f"-{name[1:]}") in rows:
            found[name[1:]] = row, rows[inverse]
    return found


def rows_of(names: Names, ids: Ids, count: int) -> Tensor:
    """``[names]``: the row of each name among a source's ``count``. Without ``ids``, its own id."""
    kind, rows = names.kind, read_ids(names, ids)
    if rows is None:
        if count != len(names):
            raise ModelError(
                f"the source has {count:,} {kind} vectors but the graph has {len(names):,} {kind} "
                "names: use the graph that it was trained on, or give the source's names"
            )
        return torch.arange(count)
    if len(rows) != count:
        raise ModelError(
            f"the source has {count:,} {kind} vectors, but {len(rows):,} {kind} names were given"
        )
    if missing := [name for name in names.names if name not in rows]:
        raise ModelError(
            f"the source lacks {len(missing):,} of the graph's {len(names):,} {kind} names, such "
            f"as {', '.join(map(repr, missing[:3]))}; its own look like {next(iter(rows), '')!r}"
        )
    return torch.tensor([rows[name] for name in names.names])
