"""Which part of each attribute of a batch belongs to which query, and taking those parts out."""

from collections.abc import Container, Iterable, Iterator, Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor

from qgraph.errors import QueryError
from qgraph.tensors import offsets, spans

POINTERS = ("node_scope", "edge_op", "op_parent")
"""The tensors that hold operators' numbers."""

_RULERS = {"": "sizes", "node_": "entity", "edge_": "edge_type", "op_": "op_kind", "y_": "y"}
_BY_SIZE = (
    ("entity", "node_kind", "node_scope"),
    ("edge_index", "edge_type", "edge_kind", "edge_negated", "edge_op"),
    ("op_kind", "op_parent"),
)
_BY_QUERY, _OF_PYG = ("sizes", "vocabulary", "num_answers"), ("batch", "ptr", "num_nodes")

OURS = frozenset().union(*_BY_SIZE, _BY_QUERY, _OF_PYG, ["y"])
"""The attributes that a query has unless a user adds any."""


def _from_sizes(batch: Any) -> dict[str, Tensor]:
    """The boundaries of our own attributes, in a batch that PyG has collated."""
    ends = map(offsets, batch.sizes.cpu().T)
    found = {key: cuts for keys, cuts in zip(_BY_SIZE, ends, strict=True) for key in keys}
    found |= dict.fromkeys(_BY_QUERY, torch.arange(len(batch.sizes) + 1))
    return found | ({"y": offsets(batch.num_answers.cpu())} if "num_answers" in batch else {})


def boundaries(batch: Any, skipped: Container[str] = ()) -> dict[str, Tensor]:
    """For each attribute that can be divided among the queries, where their parts start.

    One that was set on the batch is divided by its length: an entry for each query, node, edge,
    operator or answer, the first that fits, though one that the name starts with (``node_``,
    ``edge_``, ``op_``, ``y_``) comes first.
    """
    known = getattr(batch, "_boundaries", None) or _from_sizes(batch)
    rulers = {prefix: known[key] for prefix, key in _RULERS.items() if key in known}
    found = {}
    for key, value in batch.items():
        if key in _OF_PYG or key in skipped or _followed(key, batch):
            continue
        named = [cuts for prefix, cuts in rulers.items() if prefix and key.startswith(prefix)]
        options = ([known[key]] if key in known else []) + named + list(rulers.values())
        length = _length(batch, key, value)
        fitting = next((cuts for cuts in options if cuts[-1] == length), None)
        if fitting is not None:
            found[key] = fitting
        elif key in known:
            raise QueryError(f"{key} has changed its length, so it no longer fits the queries")
    return found


def _followed(key: str, batch: Any) -> bool:
    """Whether ``key`` was made by the loader's ``follow_batch``."""
    name, _, ending = key.rpartition("_")
    return ending in ("batch", "ptr") and f"{name}_batch" in batch and f"{name}_ptr" in batch


def _length(batch: Any, key: str, value: Any) -> int:
    if isinstance(value, Tensor):
        return value.size(batch.__cat_dim__(key, value) or 0) if value.dim() else -1
    return len(value) if hasattr(value, "__len__") and not isinstance(value, str | dict) else -1


def shared(batch: Any, divided: Iterable[str]) -> dict[str, Any]:
    """The attributes that belong to the batch as a whole, given those that are ``divided``."""
    taken = {*divided, *_OF_PYG}
    return {key: v for key, v in batch.items() if key not in taken and not _followed(key, batch)}


def increments(cuts: dict[str, Any]) -> dict[str, Tensor]:
    """What each query's pointers are shifted by, ``[queries]`` for each tensor of pointers."""
    nodes, ops = cuts["entity"][:-1], cuts["op_kind"][:-1]
    return {key: nodes for key in cuts if "index" in key} | dict.fromkeys(POINTERS, ops)


def take(batch: Any, cuts: dict[str, Tensor], rows: Tensor) -> tuple[dict, dict[str, Tensor]]:
    """The attributes of the queries at ``rows`` ``[n]``, end to end, and their boundaries."""
    ranges: dict[int, tuple[Tensor, Tensor, Tensor]] = {}
    for ends in cuts.values():
        if id(ends) not in ranges:
            sizes = ends[rows + 1] - ends[rows]
            ranges[id(ends)] = (*spans(ends[rows], sizes), offsets(sizes))
    new_cuts = {key: ranges[id(ends)][2] for key, ends in cuts.items()}
    before, after = increments(cuts), increments(new_cuts)
    values = {}
    for key, ends in cuts.items():
        owner, places, _ = ranges[id(ends)]
        value = batch[key]
        if isinstance(value, Tensor):
            value = value.index_select(batch.__cat_dim__(key, value) or 0, places.to(value.device))
            if key in before:
                value = value + (after[key] - before[key][rows])[owner].to(value.device)
        elif isinstance(value, Sequence):
            value = [value[place] for place in places.tolist()]
        else:
            value = value[places.numpy()]
        values[key] = value
    values["op_parent"][new_cuts["op_kind"][:-1]] = -1
    return values, new_cuts


def split(batch: Any, cuts: dict[str, Tensor], rows: Tensor) -> Iterator[dict[str, Any]]:
    """The attributes of each of the queries at ``rows`` ``[n]``, numbered from 0."""
    values, ends = take(batch, cuts, rows)
    shifts, columns = increments(ends), []
    for key, value in values.items():
        sizes = ends[key].diff()
        if isinstance(value, Tensor):
            if key in shifts:
                value = value - shifts[key].repeat_interleave(sizes).to(value.device)
            value = value.clamp(min=-1) if key == "op_parent" else value
            columns.append(value.split(sizes.tolist(), batch.__cat_dim__(key, value) or 0))
        elif ends[key] is ends["sizes"]:
            columns.append(value)
        else:
            columns.append([value[a:b] for a, b in pairwise(ends[key].tolist())])
    return (dict(zip(values, row, strict=True)) for row in zip(*columns, strict=True))


def positions(rows: Any, count: int) -> Tensor:
    """A slice, a mask or a list of positions among ``count`` as positions ``[n]``."""
    if isinstance(rows, slice):
        return torch.tensor(range(count)[rows], dtype=torch.long)
    rows = torch.as_tensor(rows).cpu().flatten()
    if rows.dtype == torch.bool:
        if len(rows) != count:
            raise QueryError(f"a mask of {len(rows)} entries does not fit {count} queries")
        return rows.nonzero()[:, 0]
    if ((rows < -count) | (rows >= count)).any():
        raise QueryError(f"a position lies outside the batch of {count} queries")
    return rows.long() % max(count, 1)
