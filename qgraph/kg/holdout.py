"""Which facts to hold out, so that what stays does not give them away."""

import logging

import torch
from torch import Tensor

from qgraph.display import printable
from qgraph.kg.inverses import uninverted
from qgraph.kg.vocabulary import Vocabulary
from qgraph.tensors import offsets, spans

log = logging.getLogger(__name__)

HELD_OUT = 0.05
"""The share of facts that is held out, and so taken to be missing, where the data has no split."""

MIRRORED = 0.8
"""Two relations mirror each other if each has at least this share of the other's pairs."""

_PARALLEL = 64  # At most so many facts between two entities are compared with each other.
_NAMED = 5


def missing_share(train: int, valid: int) -> float:
    """How many facts count as missing for each training fact, given the sizes of the splits."""
    return valid / train if valid else HELD_OUT


def mirror_groups(facts: Tensor, num_entities: int, share: float = MIRRORED) -> Tensor:
    """``[n]``: a label that each of ``facts`` ``[n, 3]`` shares with those that restate it.

    These are its reverse, where a relation is stored in both directions, and the same pair under
    a relation that is an inverse or a copy of its own.
    """
    count, label = len(facts), torch.arange(len(facts))
    heads, relations, tails = facts.T
    ends = torch.minimum(heads, tails) * num_entities + torch.maximum(heads, tails)
    ends, order = ends.sort()
    _, size = ends.unique_consecutive(return_counts=True)
    start, size = offsets(size)[:-1].repeat_interleave(size), size.repeat_interleave(size)
    several = (size > 1).nonzero()[:, 0]
    owner, other = spans(start[several], size[several].clamp(max=_PARALLEL))
    first, second = order[several[owner]], order[other]
    first, second = first[first != second], second[first != second]
    width = int(relations.max()) + 2 if count else 0
    kinds = relations[first] * width + relations[second] + (heads[first] != heads[second])
    kinds, kind, shared = kinds.unique(return_inverse=True, return_counts=True)
    sizes = relations[heads != tails].bincount(minlength=width)
    larger = torch.maximum(sizes[kinds // max(width, 1)], sizes[uninverted(kinds % max(width, 1))])
    twins = (shared >= share * larger)[kind]
    first, second = first[twins], second[twins]
    while not torch.equal(label[first], label[second]):
        label.scatter_reduce_(0, first, label[second], "amin")
        label.scatter_reduce_(0, second, label[first], "amin")
    return label


def shuffle(facts: Tensor, num_entities: int, seed: int, share: float = MIRRORED) -> Tensor:
    """``[n]``: each fact's place in a random order, which it shares with its mirrors."""
    order = torch.randperm(len(facts), generator=torch.Generator().manual_seed(seed))
    return order.argsort()[mirror_groups(facts, num_entities, share)]


def spare(facts: Tensor, place: Tensor, num_entities: int) -> Tensor:
    """``[n]``: whether a fact's entities and relation all have a fact with a later ``place``."""
    symbols = facts + torch.tensor([0, num_entities, 0])
    last = torch.zeros(int(symbols.max()) + 1, dtype=torch.long)
    last.scatter_reduce_(0, symbols.flatten(), place.repeat_interleave(3), "amax")
    needed = (last[symbols] == place[:, None]).any(1)
    return ~torch.zeros_like(needed).index_fill_(0, place[needed], True)[place]


def earliest(free: Tensor, place: Tensor, count: int) -> Tensor:
    """``[n]``: the first ``count`` of the mask ``free`` by ``place``, and any that share theirs."""
    first = place[free].sort().values[:count]
    return free & (place <= first[-1]) if len(first) else torch.zeros_like(free)


def choose_held_out(facts: Tensor, names: Vocabulary, count: int, seed: int) -> Tensor:
    """``[n]``: a mask of about ``count`` of ``facts`` ``[n, 3]``, each along with its mirrors.

    Every entity and relation keeps a fact. Relations that can spare none are logged.
    """
    place = shuffle(facts, names.num_entities, seed)
    free = spare(facts, place, names.num_entities)
    if not free.any():
        log.warning("no fact can be held out, as each is the only one of an entity or relation")
        return free
    sizes = facts[:, 1].bincount(minlength=names.num_relations)
    spared = facts[free, 1].bincount(minlength=names.num_relations)
    if lacking := ((sizes > 0) & (spared == 0)).nonzero()[:, 0].tolist():
        shown = ", ".join(printable(names.relation_label(r)) for r in lacking[:_NAMED])
        shown += f" and {len(lacking) - _NAMED:,} more relations" if lacking[_NAMED:] else ""
        log.warning(
            "no fact of %s could be held out, as each is the last one of an entity or of the "
            "relation: no figure covers those facts",
            shown,
        )
    return earliest(free, place, count)
