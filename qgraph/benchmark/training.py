"""Training queries for a folder that has none, drawn from the training facts alone."""

from itertools import repeat

import torch
from torch import Tensor

from qgraph.benchmark.answers import answers, empty_sets, take_rows
from qgraph.benchmark.patterns import flatten, to_group
from qgraph.benchmark.walks import Walker, one_hop_queries, rows_at_once
from qgraph.kg.index import FactIndex
from qgraph.kg.sets import Sets

TRAINING_PATTERNS = ("1p", "2p", "3p", "2i", "3i", "2in", "3in", "inp", "pin", "pni")
"""Those of the official training queries. The other four test how a network generalises."""

TRAINING_QUERIES = 10_000
"""The queries that are drawn for each pattern, unless a limit is given."""

MAX_ANSWERS = 1_000
"""The most answers of a query with several atoms. Queries through hubs would fill the memory."""

_EXHAUSTED = 0.02  # Drawing ends once a smaller share of a round's walks gives a new query.


def draw_training(index: FactIndex, pattern: str, count: int, seed: int) -> tuple[Tensor, Sets]:
    """Up to ``count`` distinct queries ``[n, leaves]`` that ``index`` answers, and the answers."""
    walker = Walker(pattern, "train", seed)
    if pattern == "1p":
        leaves = walker.shuffle(one_hop_queries(index))[:count]
        return leaves, answers(index, [to_group(walker.structure, leaves)])
    kept = [torch.empty(0, len(flatten(walker.structure)), dtype=torch.long)]
    found, wanted = [empty_sets(0, index.num_entities)], count
    while wanted:
        walks, before = max(min(4 * wanted, 2**15), 2**10), wanted
        fresh = walker.unseen(walker.walk(walks, index, repeat(index)))
        while wanted and len(fresh):
            size = min(wanted + wanted // 4 + 64, rows_at_once(index))
            leaves, fresh = fresh[:size], fresh[size:]
            sets = answers(index, [to_group(walker.structure, leaves)])
            sizes = sets.sizes()
            rows = ((sizes > 0) & (sizes <= MAX_ANSWERS)).nonzero()[:wanted, 0]
            kept.append(leaves[rows])
            found.append(take_rows(sets, rows))
            wanted -= len(rows)
        if before - wanted < _EXHAUSTED * min(walks, 4 * before):
            break
    return torch.cat(kept), Sets.join(found)
