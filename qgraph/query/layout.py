"""Groups of queries as the flat tensors of one disjoint union, and back.

NumPy does the work: a single question comes through here too, and its calls cost less than torch's.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from qgraph.query.group import Group
from qgraph.query.rows import POINTERS
from qgraph.query.shape import Op, Shape

NODE, EDGE, OP = range(3)
STRUCTURE = dict.fromkeys(("node_kind", "node_scope"), NODE)
STRUCTURE |= dict.fromkeys(("head", "tail", "edge_kind", "edge_op"), EDGE)
STRUCTURE |= dict.fromkeys(("op_kind", "op_parent"), OP)
"""The fields of a shape, and what each has an entry for."""

FIELDS = {"entity": NODE, "edge_type": EDGE, **STRUCTURE}
TARGETS = {"head": NODE, "tail": NODE} | dict.fromkeys(POINTERS, OP)
"""The fields that hold pointers, and what those point at."""


def negated_edges(op_kind: Tensor, op_parent: Tensor, edge_op: Tensor) -> Tensor:
    """Whether an odd number of negations stands above each edge, ``[edges]``."""
    odd, above = torch.zeros_like(edge_op, dtype=torch.bool), edge_op
    while (inner := above >= 0).any():
        odd, above = odd ^ ((op_kind[above] == Op.NOT) & inner), op_parent[above].where(inner, -1)
    return odd


@lru_cache(maxsize=4096)
def _arrays(shape: Shape) -> dict[str, np.ndarray]:
    fields = {key: torch.tensor(getattr(shape, key), dtype=torch.long) for key in STRUCTURE}
    negated = negated_edges(fields["op_kind"], fields["op_parent"], fields["edge_op"])
    return {key: value.numpy() for key, value in (fields | {"edge_negated": negated}).items()}


def _join(parts: list[np.ndarray], dtype: type = np.int64) -> np.ndarray:
    return np.concatenate([np.empty(0, dtype), *parts])


def lay_out(groups: Sequence[Group]) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
    """The tensors of a batch in the order of the queries' ids, and where each query starts in them.

    Each tensor is one gather, however many groups there are.
    """
    shapes = [_arrays(group.shape) for group in groups]
    counts = [[len(s["node_kind"]), len(s["head"]), len(s["op_kind"])] for s in shapes]
    widths = np.array(counts, np.int64).reshape(-1, 3)
    order = _join([group.ids.numpy() for group in groups]).argsort(kind="stable")
    kind = np.repeat(np.arange(len(groups)), [group.size for group in groups] or 0)
    listed, kind = widths[kind], kind[order]
    sizes = widths[kind]
    ptr = np.concatenate([np.zeros((1, 3), np.int64), sizes.cumsum(0)]).T.copy()
    in_shapes, in_groups = (widths.cumsum(0) - widths)[kind], (listed.cumsum(0) - listed)[order]

    def places(starts: np.ndarray, axis: int) -> np.ndarray:
        return (starts[:, axis] - ptr[axis, :-1]).repeat(sizes[:, axis]) + np.arange(ptr[axis, -1])

    flat = {
        "entity": _join([g.entities.numpy().ravel() for g in groups])[places(in_groups, NODE)],
        "edge_type": _join([g.relations.numpy().ravel() for g in groups])[places(in_groups, EDGE)],
    }
    at = [places(in_shapes, axis) for axis in range(3)]
    for key, axis in STRUCTURE.items():
        flat[key] = _join([shape[key] for shape in shapes])[at[axis]]
        if key in TARGETS:
            flat[key] += ptr[TARGETS[key], :-1].repeat(sizes[:, axis])
    flat["edge_index"] = np.stack([flat.pop("head"), flat.pop("tail")])
    flat["edge_negated"] = _join([shape["edge_negated"] for shape in shapes], bool)[at[EDGE]]
    flat["op_parent"][ptr[OP, :-1]] = -1
    ends = [torch.from_numpy(row) for row in ptr]
    cuts = {key: ends[FIELDS.get(key, EDGE)] for key in flat}
    return {key: torch.from_numpy(v) for key, v in (flat | {"sizes": sizes}).items()}, cuts


def take_apart(batch: Any) -> list[Group]:
    """The queries of a ``batch``, or one query, gathered by shape on the CPU."""
    sizes = batch.sizes.cpu().numpy()
    starts = sizes.cumsum(0) - sizes
    flat = {key: batch[key].cpu().numpy() for key in FIELDS if key not in ("head", "tail")}
    flat["head"], flat["tail"] = batch.edge_index.cpu().numpy()
    groups = []
    for ids in _equal_rows(sizes):
        places = [starts[ids, axis, None] + np.arange(sizes[ids[0], axis]) for axis in range(3)]
        rows = {key: flat[key][places[axis]] for key, axis in FIELDS.items()}
        for key, target in TARGETS.items():
            rows[key] = np.maximum(rows[key] - starts[ids, target, None], -1)
        for same in _equal_rows(np.concatenate([rows[key] for key in STRUCTURE], 1)):
            shape = Shape(**{key: tuple(rows[key][same[0]].tolist()) for key in STRUCTURE})
            parts = rows["entity"][same], rows["edge_type"][same], ids[same]
            groups.append(Group(shape, *map(torch.from_numpy, parts)))
    return groups


def _equal_rows(matrix: np.ndarray) -> list[np.ndarray]:
    """The positions of each distinct row of a ``matrix`` of small integers."""
    if len(matrix) < 2:
        return [np.zeros(1, np.int64)] * len(matrix)
    columns = np.ascontiguousarray(matrix.T, np.int16)
    order = np.lexsort(columns)
    return np.split(order, np.flatnonzero(np.diff(columns[:, order]).any(0)) + 1)
