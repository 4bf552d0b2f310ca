"""Making a benchmark from any graph."""

import json
import logging
import tempfile
from collections import defaultdict
from pathlib import Path
from typing import Any

from qgraph.benchmark.answers import EARLIER
from qgraph.benchmark.balance import BalancedSampler
from qgraph.benchmark.held_out import Sampler
from qgraph.benchmark.notation import Patterns, select_patterns, structure_of
from qgraph.benchmark.patterns import fill
from qgraph.benchmark.published import answer_files
from qgraph.errors import DataError, at_least
from qgraph.io import betae
from qgraph.kg.graph import KnowledgeGraph

log = logging.getLogger(__name__)

HELD_OUT = 0.1


def with_splits(kg: KnowledgeGraph, seed: int = 0) -> KnowledgeGraph:
    """Hold out validation and test facts wherever ``kg`` has none."""
    count = max(round(len(kg.train) * HELD_OUT), 1)
    for split in ("test", "valid"):
        if not len(getattr(kg, split)):
            kg = kg.hold_out(split, count, seed)
        if not len(getattr(kg, split)):
            raise DataError(
                f"no {split} fact can be held out, as each is the only one of an entity or relation"
            )
    return kg


def sample(
    kg: Any,
    out: str | Path,
    patterns: Patterns = None,
    count: int = 500,
    seed: int = 0,
    balance: bool = False,
) -> dict[str, dict[str, int]]:
    """Make a benchmark in the BetaE layout. The folder appears only once it is whole.

    Args:
        kg: A graph, or anything that :meth:`KnowledgeGraph.load` takes. A tenth of its facts is
            held out for each of ``valid`` and ``test`` that it lacks.
        out: A new or empty folder.
        patterns: Names such as ``2p``, ``4i`` or ``(2p&1pn)1p``. The default is the papers' 14.
        count: The queries for each pattern and split. A small graph may have fewer.
        seed: Decides the held-out facts and the queries.
        balance: Give each pattern equally many queries and hard answers for each number of edges
            that an answer needs predicted. A query's other answers count as easy.

    Returns:
        The number of queries by split and pattern.

    Raises:
        DataError: ``out`` is in use, or the graph is too small to give any query.

    Example:
        >>> from tempfile import TemporaryDirectory
        >>> with TemporaryDirectory() as folder:
        ...     sample("countries", f"{folder}/longer", "2p,4p", count=10)
        {'valid': {'2p': 10, '4p': 10}, 'test': {'2p': 10, '4p': 10}}
    """
    names, out = select_patterns(patterns), Path(out)
    at_least(1, count=count)
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise DataError(f"{out} exists and is not an empty folder: choose another place")
    kg, counts = with_splits(KnowledgeGraph.load(kg), seed), {}
    out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=out.parent) as scratch:
        folder = Path(scratch, "benchmark")
        folder.mkdir()
        betae.write_graph(folder, kg)
        for split in EARLIER:
            sampler = (BalancedSampler if balance else Sampler)(kg, split, seed)
            counts[split] = _write_split(folder, sampler, names, count)
        if not any(n for found in counts.values() for n in found.values()):
            raise DataError("the graph is too small to give any query of these patterns")
        record = {"seed": seed, "balance": balance, "queries": counts}
        (folder / "sampled.json").write_text(json.dumps(record))
        folder.replace(out)
    return counts


def _write_split(folder: Path, sampler: Sampler, names: list[str], count: int) -> dict[str, int]:
    counts, split = {}, sampler.stage.split
    listed, easy, hard = (defaultdict[Any, set](set) for _ in range(3))
    for name in names:
        structure, drawn = structure_of(name), sampler.draw(name, count)
        queries = [fill(structure, iter(row)) for row in drawn.leaves.tolist()]
        counts[name] = found = len(queries)
        if found < count:
            log.info("%s %s: found %d of the %d queries asked for", split, name, found, count)
        if queries:
            listed[structure] = set(queries)
            for table, sets in ((easy, drawn.easy), (hard, drawn.hard)):
                members = sets.members()[1].split(sets.sizes().tolist())
                table.update(zip(queries, (set(m.tolist()) for m in members), strict=True))
    files = folder / f"{split}-queries.pkl", *answer_files(folder, split)
    for file, content in zip(files, (listed, easy, hard), strict=True):
        betae.write_pickle(file, content)
    return counts
