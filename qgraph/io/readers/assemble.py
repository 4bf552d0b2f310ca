"""From names to ids: one vocabulary, and splits that are distinct and disjoint."""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import reduce
from operator import or_

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch

from qgraph.errors import DataError
from qgraph.io.readers import limits
from qgraph.io.readers.rdf import embed
from qgraph.io.readers.triples import Triples
from qgraph.kg.graph import SPLITS, KnowledgeGraph
from qgraph.kg.index import decode, encode
from qgraph.kg.iris import ABSOLUTE, local_name
from qgraph.kg.values import EMBEDDED, Values, best_labels
from qgraph.kg.vocabulary import Vocabulary


def assemble(splits: Mapping[str, Triples], learned: Sequence[str] = ("train",)) -> KnowledgeGraph:
    """The graph of ``splits``, with the names of the ``learned`` ones in an order of its own."""
    skipped = sum((triples.skipped for triples in splits.values()), Counter[str]())
    train, naming = splits["train"], [splits[split] for split in learned if split in splits]
    if not any(len(triples) or triples.values for triples in naming):
        found = "".join(f"; skipped {what}: {n:,}" for what, n in train.skipped.items() if n)
        raise DataError(f"there are no facts in {train.origin}{found}")
    entities = _sorted([column.names for triples in naming for column in triples.columns[::2]])
    relations = _sorted([triples.columns[1].names for triples in naming])
    limits.check_ids(len(entities), len(relations))

    facts, earlier = {}, list[np.ndarray]()
    for split in filter(splits.__contains__, SPLITS):
        columns = zip(splits[split].columns, (entities, relations, entities), strict=True)
        ids = np.stack([column.ids(names) for column, names in columns], 1, dtype=np.int64)
        known = (ids >= 0).all(1)
        skipped[f"{split} facts with an entity or relation not in train"] = int((~known).sum())
        ids[:, 1] *= 2
        keys = np.sort(encode(torch.from_numpy(ids), len(entities)).numpy()[known])
        fresh = np.diff(keys, prepend=-1) > 0
        for seen in filter(len, earlier):
            fresh &= seen.take(seen.searchsorted(keys), mode="clip") != keys
        skipped["repeated facts"] += int((~fresh).sum())
        earlier.append(keys[fresh])
        facts[split] = decode(torch.from_numpy(earlier[-1]), len(entities))

    labels = reduce(or_, (triples.default_labels for triples in naming))
    vocabulary = Vocabulary.of(entities.to_pylist(), relations.to_pylist(), labels)
    headings = dict(zip(("head", "relation", "tail"), train.headings, strict=False))
    rows = [row for split in SPLITS[:2] if split in splits for row in splits[split].values]
    if "test" in splits:
        skipped["test literals"] = sum(row[1] != EMBEDDED for row in splits["test"].values)
    rest = {"skipped": dict(+skipped), "columns": headings, "values": Values.of(rows)}
    return KnowledgeGraph(vocabulary, **(facts | rest))  # type: ignore[arg-type]


def with_literals_embedded(kg: KnowledgeGraph) -> KnowledgeGraph:
    """A graph of values alone, as if it had been read with the ``literals`` option."""
    rows = kg.values.rows()
    names = {name: local_name(name) for row in rows for name in row[:2] if ABSOLUTE.match(name)}
    facts, values = embed(rows, {*names, *(row[0] for row in rows)})
    triples = Triples.of_rows("a graph that has only labels", facts, range(3))
    triples.default_labels, triples.values = names | best_labels(rows), values if facts else []
    return assemble({"train": triples})


def _sorted(parts: list[pa.Array]) -> pa.Array:
    """The distinct names by code point, or by value if all are numbers, so that ids stay ids."""
    names = pa.chunked_array(parts).unique()
    keys = {"name": names}
    if pc.all(pc.ascii_is_decimal(names)).as_py():
        keys = {"digits": pc.binary_length(names), **keys}
    return names.take(pc.sort_indices(pa.table(keys), [(key, "ascending") for key in keys]))
