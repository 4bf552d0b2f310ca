"""Facts about known names, row by row: none is sorted, merged or left out."""

import os
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from qgraph.errors import DataError
from qgraph.io import download
from qgraph.io.readers import read
from qgraph.io.readers.files import read_file
from qgraph.io.readers.objects import read_object
from qgraph.io.readers.options import Options
from qgraph.io.readers.pyg import is_graph
from qgraph.kg.vocabulary import Names, Vocabulary


def read_in_order(source: Any, names: Vocabulary, **options: Any) -> Tensor:
    """``[rows, 3]``, in the ids of ``names``. A graph or a folder gives its splits in turn."""
    if isinstance(source, Tensor):
        sizes = source.new_tensor([names.num_entities, names.num_relations, names.num_entities])
        well_formed = source.shape[1:] == (3,) and not source.is_floating_point()
        if not well_formed or ((source < 0) | (source >= sizes)).any():
            raise DataError(
                "a tensor of facts must be [facts, 3], with the ids of the model's names"
            )
        return source.long()
    if isinstance(source, list | tuple) and not source:
        return torch.empty(0, 3, dtype=torch.long)
    path = download.locate(os.fsdecode(source)) if isinstance(source, str | os.PathLike) else None
    if is_graph(source) or (path and path.is_dir()):
        kg = read(source, **options)
        heads, relations, tails = kg.facts("test").T
        entities, kinds = kg.vocabulary.entities.names, kg.vocabulary.relations.names
        columns = [(entities, heads), (kinds, relations // 2), (entities, tails)]
    else:
        chosen = Options.of(**{k: v for k, v in options.items() if k != "labels"})
        chosen = replace(chosen, reviewed=False)  # A row is scored whatever was decided about it.
        try:
            triples = read_file(path, chosen) if path else read_object(source, chosen)
        except OSError as error:
            raise DataError(f"cannot read {error.filename or 'the data'}: {error}") from error
        for what, count in triples.skipped.items():
            if count and what.startswith("rows"):
                raise DataError(
                    f"{triples.origin} has {count:,} {what}, which would get no score: "
                    "give just the head, relation and tail of whole facts"
                )
        columns = [(c.names.to_pylist(), torch.tensor(c.codes).long()) for c in triples.columns]
    kinds_of = names.entities, names.relations, names.entities
    ids = [_ids(ours, *column) for ours, column in zip(kinds_of, columns, strict=True)]
    return torch.stack([ids[0], 2 * ids[1], ids[2]], 1)


def _ids(ours: Names, texts: list[str], codes: Tensor) -> Tensor:
    used, place = codes.unique(return_inverse=True)
    return torch.tensor([ours.find(texts[i]) for i in used.tolist()], dtype=torch.long)[place]
