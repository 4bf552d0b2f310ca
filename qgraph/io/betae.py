"""The files of a folder in the layout of the BetaE release (Ren and Leskovec 2020)."""

import pickle
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from pyarrow import csv, parquet
from torch import Tensor

from qgraph.errors import DataError
from qgraph.kg.graph import SPLITS, KnowledgeGraph
from qgraph.kg.index import decode, encode, with_inverses
from qgraph.kg.inverses import is_inverse
from qgraph.kg.values import Values
from qgraph.kg.vocabulary import Vocabulary

_CONTAINERS = {("collections", "defaultdict"): defaultdict, ("builtins", "set"): set}
_COLUMNS = ["head", "relation", "tail"]
_VALUES = "values.parquet"


class _ContainersOnly(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        key = ("builtins" if module == "__builtin__" else module, name)
        if key not in _CONTAINERS:
            raise pickle.UnpicklingError(f"it would run {module}.{name}")
        return _CONTAINERS[key]


def read_pickle(path: Path) -> dict[Any, Any]:
    """A pickled dict of plain containers. No code in the file runs."""
    try:
        with path.open("rb") as file:
            content = _ContainersOnly(file).load()
    except FileNotFoundError:
        raise DataError(f"{path} is missing") from None
    except Exception as error:  # Damaged pickles raise nearly anything.
        raise DataError(f"{path} is truncated, damaged or unsafe: {error}") from error
    if not isinstance(content, dict):
        raise DataError(f"{path} should hold a dict, not a {type(content).__name__}")
    return content


def write_pickle(path: Path, content: Mapping[Any, Any]) -> None:
    path.write_bytes(pickle.dumps(content, protocol=4))


def is_betae(folder: Path) -> bool:
    """Whether ``folder`` has any of the files that mark this layout."""
    return any((folder / name).is_file() for name in ("id2ent.pkl", "id2rel.pkl", "ent2id.pkl"))


def read_graph(folder: Path) -> KnowledgeGraph:
    """The graph of a folder, with its ids unchanged."""
    try:
        stats = (folder / "stats.txt").read_text().split()
        num_entities, num_relations = int(stats[1]), int(stats[3])
    except (OSError, ValueError, IndexError) as error:
        cause = "is missing or lacks 'numentity: N' and 'numrelations: R'"
        raise DataError(f"{folder / 'stats.txt'} {cause}") from error
    entities = _read_names(folder / "id2ent.pkl", num_entities)
    relations = _read_names(folder / "id2rel.pkl", num_relations)[::2]
    vocabulary = Vocabulary.of(entities, [name.removeprefix("+") for name in relations])
    splits, seen, repeated = [], np.empty(0, np.int64), 0
    for split in SPLITS:
        keys = _read_facts(folder / f"{split}.txt", vocabulary)
        fresh = np.setdiff1d(keys, seen, assume_unique=True)
        repeated += len(keys) - len(fresh)
        seen = np.concatenate([seen, fresh])
        splits.append(decode(torch.from_numpy(fresh), num_entities))
    train, valid, test = splits
    skipped = {"repeated facts": repeated} if repeated else {}
    values = Values(file.read_bytes() if (file := folder / _VALUES).exists() else None)
    return KnowledgeGraph(vocabulary, train, valid, test, skipped, values=values)


def _read_names(path: Path, count: int) -> list[str]:
    names = read_pickle(path)
    if len(names) != count or not all(i in names for i in range(count)):
        raise DataError(f"{path} has {len(names)} ids, which are not the {count} of stats.txt")
    return [str(names[i]) for i in range(count)]


def _read_facts(path: Path, vocabulary: Vocabulary) -> np.ndarray:
    """The sorted keys of a split's facts, without the inverses that the file must also hold."""
    try:
        table = csv.read_csv(
            path,
            csv.ReadOptions(column_names=_COLUMNS),
            csv.ParseOptions(delimiter="\t"),
            csv.ConvertOptions(column_types=dict.fromkeys(_COLUMNS, pa.int64()), null_values=[]),
        )
    except FileNotFoundError:
        raise DataError(f"{path} is missing") from None
    except (OSError, pa.ArrowException) as error:
        raise DataError(f"{path} is truncated or is not rows of three ids: {error}") from error
    facts = torch.from_numpy(np.stack([column.to_numpy() for column in table.columns], 1))
    size = vocabulary.num_entities
    if ((facts < 0) | (facts >= torch.tensor([size, vocabulary.num_relations, size]))).any():
        raise DataError(f"{path} has ids beyond the counts in stats.txt")

    def forward(rows: Tensor) -> Tensor:
        keys = np.sort(encode(rows[~is_inverse(rows[:, 1])], size).numpy())
        return torch.from_numpy(keys).unique_consecutive()

    keys = forward(facts)
    if not torch.equal(keys, forward(with_inverses(facts)[len(facts) :])):
        raise DataError(f"{path} is truncated or mismatched: some facts lack their inverses")
    return keys.numpy()


def write_graph(folder: Path, kg: KnowledgeGraph) -> None:
    """Write ``kg`` so that :func:`read_graph` gives it back."""
    entities, relations = kg.vocabulary.entities, kg.vocabulary.relations
    signed = [sign + name for name in relations.names for sign in "+-"]
    (folder / "stats.txt").write_text(f"numentity: {len(entities)}\nnumrelations: {len(signed)}")
    for kind, names in (("ent", entities.names), ("rel", signed)):
        write_pickle(folder / f"id2{kind}.pkl", dict(enumerate(names)))
        write_pickle(folder / f"{kind}2id.pkl", {name: i for i, name in enumerate(names)})
    for split in SPLITS:
        table = pa.table(list(with_inverses(getattr(kg, split)).T.contiguous().numpy()), _COLUMNS)
        options = csv.WriteOptions(include_header=False, delimiter="\t")
        csv.write_csv(table, folder / f"{split}.txt", options)
    for own in (entities, relations):  # Each has its own file, as a name may be of both kinds.
        if own.labels:
            table = pa.table({"name": list(own.labels), "label": list(own.labels.values())})
            parquet.write_table(table, folder / f"{own.kind}_labels.parquet")
    if kg.values:
        (folder / _VALUES).write_bytes(kg.values.to_bytes())
