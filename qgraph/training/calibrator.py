"""Fitting the calibrator to held-out facts, first without the embedding and then with it.

The embedding has seen all training facts, so only validation facts can teach how far to trust it.
Rules and roles are cheap to count again, so where those are few, folds of the training facts
teach the first fit too.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn

from qgraph.distributed import ALONE, Shard
from qgraph.evidence.calibrator import Calibrator
from qgraph.evidence.embedding import Embedding, Softmax
from qgraph.evidence.facts import Facts
from qgraph.evidence.links import Links
from qgraph.evidence.paths import Paths
from qgraph.evidence.popularity import Popularity
from qgraph.evidence.roles import Roles
from qgraph.evidence.source import Given, Source
from qgraph.kg import holdout
from qgraph.kg.graph import KnowledgeGraph
from qgraph.kg.index import FactIndex
from qgraph.metrics.links import LinkRanker, link_scorers
from qgraph.training.examples import Examples, collect
from qgraph.training.optimising import centre, initialise, optimise
from qgraph.training.rules import mine

_ROWS = 12_000  # with a held-out fact, in one sample
_ENOUGH = 3000  # held-out facts, with which no fold is added
_FOLDS, _FOLD = 4, 0.1  # the most folds, and the share of the facts in each
_ADAPTING = 6000, 10  # the held-out facts wanted and the most folds, in a transfer
_POOLED = 200  # the most facts of a relation that those of another graph count as
_PRIOR_STEPS = 300
_ASIDE = 1000  # validation facts by which the fit is judged, and at most a quarter of them


class Fitted(NamedTuple):
    """A ``calibrator``, its ``prior`` as in ``Weights``, and the MRRs on the facts set aside."""

    calibrator: Calibrator
    prior: Calibrator
    comparison: dict[str, float]


def count_sources(
    given: Given, linked: bool, seed: int, parent: Calibrator | None = None
) -> list[Source]:
    """The sources that need no vectors, pooled with those of a ``parent`` from another graph."""
    sources = [Roles.fit(given), Popularity.fit(given), Links.fit(given) if linked else Links()]
    if parent is None:
        return [*sources, mine(given.facts, seed)]
    theirs = {source.name: source for source in parent}
    rules, sizes, own = theirs["paths"], theirs["popularity"], sources[1]
    assert (
        isinstance(rules, Paths) and isinstance(sizes, Popularity) and isinstance(own, Popularity)
    )
    edges = nn.functional.pad(sizes.edges, (0, len(own.edges) - len(sizes.edges)))
    edges = edges / (1 + edges / _POOLED)
    share = edges / (edges + own.edges).clamp(min=1e-9)
    return [*(s.pooled(theirs[s.name], share) for s in sources), mine(given.facts, seed, rules)]


def _folds(
    given: Given,
    facts: Tensor,
    count: int,
    missing: float,
    linked: bool,
    seed: int,
    parent: Calibrator | None = None,
) -> list[Examples]:
    """Hold ``count`` parts of ``facts`` ``[n, 3]`` out in turn, as if ``missing`` were lacking.

    Only facts that always have their mirror go with it: the others show what a mirror is worth.
    """
    index, parts = given.facts.index, []
    sizes = index.num_entities, index.num_relations
    place = holdout.shuffle(facts, index.num_entities, seed, share=0.99) if count else facts
    size = math.ceil(_FOLD * len(facts))
    for fold in range(count):
        turned = (place - fold * size) % len(facts)
        held = (turned < size) & holdout.spare(facts, turned, index.num_entities)
        if held.any():
            rest = Given(given.predictor, Facts(FactIndex(facts[~held], *sizes).to(index.device)))
            sources = count_sources(rest, linked, seed + fold, parent)
            calibrator = Calibrator(sources, index.num_relations).to(index.device)
            examples = collect(calibrator, rest, facts[held], _ROWS, seed + fold)
            shift = math.log(float(held.sum() / (~held).sum()) / missing)
            parts.append(examples._replace(shift=examples.shift + shift))
    return parts


def _folds_needed(facts: int, held_out: int, enough: int = _ENOUGH, most: int = _FOLDS) -> int:
    return min(max(math.ceil((enough - held_out) / (_FOLD * facts)), 0), most, facts // 20)


def fit_calibrator(
    predictor: nn.Module, kg: KnowledgeGraph, index: FactIndex, linked: bool = True, seed: int = 0
) -> Fitted:
    """For a ``predictor`` that has seen the training facts in ``index``, and no others."""
    given, relations = Given(predictor, Facts(index)), index.num_relations
    sources = count_sources(given, linked, seed)
    scores = (Embedding if Embedding.suits(predictor) else Softmax).fit(given)
    calibrator = initialise(Calibrator([*sources, scores], relations), seed).to(index.device)
    prior = initialise(Calibrator.blank(relations), seed).to(index.device)

    place, order = holdout.shuffle(kg.valid, index.num_entities, seed).sort()
    valid, aside = kg.valid[order], int((place < min(_ASIDE, len(place) // 4)).sum())
    count = _folds_needed(len(kg.train), len(valid))
    shard = Shard.current() if len(valid) >= _ENOUGH else ALONE
    examples = collect(calibrator, given, valid, _ROWS, seed, aside, shard)
    first = examples.without_aside(shard)
    parts = _folds(
        given, kg.train, count, holdout.missing_share(len(kg.train), len(valid)), linked, seed
    )
    if len(valid) or not parts:
        parts.append(first.without_scores(len(prior.entity_features)))
    optimise(prior, Examples.join(parts), seed, most=_PRIOR_STEPS, shard=shard)

    calibrator.inherit(prior.named_parameters()).shared.data[0] = 2 * math.log(0.5)
    if not len(valid):
        centre(calibrator, examples, 2 * holdout.HELD_OUT * len(kg.train))
    optimise(calibrator, first, seed, shard=shard)
    comparison: dict[str, float] = {}
    if aside:
        known = FactIndex(torch.cat([kg.train, valid[aside:]]), index.num_entities, relations)
        ranker = LinkRanker(known.to(index.device), valid[:aside])
        comparison["facts"] = aside
        for name, scorer in link_scorers(calibrator, given).items():
            comparison[name] = ranker.mrr(scorer)
        optimise(calibrator, examples, seed + 1, effort=0.4, shard=shard)
    return Fitted(calibrator, prior, comparison)


def adapt(
    parent: Calibrator, prior: Calibrator, given: Given, facts: Tensor, missing: float, seed: int
) -> Calibrator:
    """A calibrator for other entities: the ``prior``, tuned on folds of their ``facts`` ``[n, 3]``.

    The rules are the ``parent``'s and their own, with the counts of both graphs.
    """
    index, linked = given.facts.index, parent.linked
    calibrator = prior.over(count_sources(given, linked, seed, parent), index.num_relations)
    count = _folds_needed(len(facts), 0, *_ADAPTING)
    if parts := _folds(given, facts, count, missing, linked, seed, parent):
        optimise(calibrator, Examples.join(parts), seed, 0.5, _PRIOR_STEPS)
    return calibrator
