"""PyG's ``Data`` and ``HeteroData``. Their nodes have no names, so the numbers serve."""

from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from torch import Tensor

from qgraph.errors import DataError
from qgraph.io.readers.triples import Triples
from qgraph.kg.graph import MASKS, KnowledgeGraph
from qgraph.kg.index import encode
from qgraph.kg.inverses import is_inverse
from qgraph.kg.values import Values
from qgraph.kg.vocabulary import Vocabulary


def is_graph(source: Any) -> bool:
    """Whether ``source`` is PyG data or a graph of our own, and so no table."""
    return isinstance(source, KnowledgeGraph) or hasattr(type(source), "edge_stores")


def read_pyg(data: Any) -> dict[str, Triples] | KnowledgeGraph:
    """The triples of each split, or the graph that ``to_pyg`` was called on.

    A typed node is named ``type:number``.
    """
    origin = f"the {type(data).__name__}"
    if hasattr(type(data), "edge_types"):
        return {"train": Triples.of(origin, _typed_edges(data, origin))}
    if "train_edge_index" in data:  # RelLinkPredDataset keeps its splits so.
        splits = {s: _edges(data, f"{s}_", origin) for s in MASKS if f"{s}_edge_index" in data}
    else:
        splits = _divide(data, _edges(data, "", origin))
    if getattr(data, "has_inverses", False) is True:
        splits = {split: _forward(facts) for split, facts in splits.items()}
    names = getattr(data, "vocabulary", None)
    if isinstance(names, Vocabulary) and names.num_entities == data.num_nodes:
        kg, values = _with_names(splits, names, origin), getattr(data, "literals", None)
        return replace(kg, values=values) if isinstance(values, Values) else kg
    return {split: Triples.of(origin, map(pa.array, facts.T)) for split, facts in splits.items()}


def _forward(facts: np.ndarray) -> np.ndarray:
    """``[facts, 3]``: each fact once, from edges where type ``2k + 1`` is the inverse of ``2k``."""
    facts = np.where(is_inverse(facts[:, 1:2]), facts[:, ::-1], facts) // [1, 2, 1]
    return facts[np.sort(np.unique(facts, axis=0, return_index=True)[1])]


def _with_names(splits: dict[str, np.ndarray], names: Vocabulary, origin: str) -> KnowledgeGraph:
    """The graph of facts in the ids of ``names``, which keep their order."""
    facts = np.concatenate(list(splits.values())) * [1, 2, 1]
    sizes = [names.num_entities, names.num_relations, names.num_entities]
    if ((facts < 0) | (facts >= sizes)).any():
        raise DataError(f"{origin} has nodes or edge types that its vocabulary lacks")
    keys = encode(torch.from_numpy(facts), names.num_entities).numpy()
    fresh = np.zeros(len(facts), bool)
    fresh[np.unique(keys, return_index=True)[1]] = True
    within = np.repeat(list(splits), [len(part) for part in splits.values()])
    kept = {split: torch.from_numpy(facts[fresh & (within == split)]) for split in splits}
    skipped = {} if fresh.all() else {"repeated facts": int((~fresh).sum())}
    return KnowledgeGraph(names, **kept, skipped=skipped)  # type: ignore[arg-type]


def _numbers(store: Any, key: str, shape: tuple[int, ...], origin: str) -> Any:
    """An attribute as a NumPy array of integers. In ``shape``, -1 is any size."""
    value = getattr(store, key, None)
    if (
        not isinstance(value, Tensor)
        or value.is_floating_point()
        or value.layout != torch.strided
        or value.dim() != len(shape)
        or any(size not in (-1, found) for size, found in zip(shape, value.shape, strict=True))
    ):
        sizes = ", ".join("edges" if size < 0 else str(size) for size in shape)
        raise DataError(f"{origin} needs {key}, an integer tensor of shape [{sizes}]")
    return value.cpu().long().numpy()


def _edges(data: Any, prefix: str, origin: str) -> np.ndarray:
    heads, tails = _numbers(data, f"{prefix}edge_index", (2, -1), origin)
    relations = _numbers(data, f"{prefix}edge_type", heads.shape, origin)
    return np.stack([heads, relations, tails], 1)


def _divide(data: Any, facts: np.ndarray) -> dict[str, np.ndarray]:
    """Split by masks over the edges, as in WordNet18RR. Masks over the nodes are not splits."""
    masks = {
        split: data[key].cpu().bool().numpy()
        for split, key in MASKS.items()
        if key in data and getattr(data[key], "shape", None) == (len(facts),)
    }
    if "train" not in masks:
        return {"train": facts}
    return {split: facts[mask] for split, mask in masks.items()}


def _typed_edges(data: Any, origin: str) -> list[pa.ChunkedArray]:
    heads, relations, tails = [], [], []
    for (source, relation, target), store in data.edge_items():
        ends = _numbers(store, "edge_index", (2, -1), f"{relation!r} in {origin}")
        heads.append(_typed(source, ends[0]))
        relations.append(pa.repeat(relation, ends.shape[1]))
        tails.append(_typed(target, ends[1]))
    return [pa.chunked_array(chunks, pa.string()) for chunks in (heads, relations, tails)]


def _typed(node_type: str, numbers: Any) -> pa.Array:
    return pc.binary_join_element_wise(node_type, pa.array(numbers).cast(pa.string()), ":")
