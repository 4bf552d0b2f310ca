"""Fitting the calibrator to held-out facts, first without the embedding and then with it.

The embedding has seen all training facts, so only validation facts can teach how far to trust it.
Rules and roles are cheap to count again, so where those are few, folds teach the first fit too.
"""

import math
from collections.abc import Sequence
from functools import partial
from itertools import permutations
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from qgraph.distributed import ALONE, Shard
from qgraph.evidence.calibrator import COUNTED, Calibrator
from qgraph.evidence.embedding import Embedding, Softmax
from qgraph.evidence.facts import Facts
from qgraph.evidence.popularity import Popularity
from qgraph.evidence.source import Given, Source
from qgraph.kg import holdout
from qgraph.kg.graph import KnowledgeGraph
from qgraph.kg.index import FactIndex
from qgraph.training import folds
from qgraph.training.checks import Check, Comparison, interval
from qgraph.training.examples import ROWS, Examples, collect
from qgraph.training.folds import Fold, Folds
from qgraph.training.optimising import centre, initialise, optimise, rank_losses

_ENOUGH, _MOST_FOLDS = 3000, 4  # Folds are added until enough facts are held out.
_ENOUGH_IN_TRANSFER, _MOST_FOLDS_IN_TRANSFER = 6000, 10
_POOLED = 200  # A relation's facts in another graph count as at most so many.
_PRIOR_STEPS = 300
_ASIDE = 1000  # So many validation facts judge the fit, but at most a quarter of them.
_EDGES_A_ROW = 50  # A tuning samples one row for every so many edges of the graph.
_TUNING_STEPS, _TUNING_BATCH = (200, 400), 128  # A large sample gets more steps, within these.

# The rest are for small graphs.
_SMALL_FACTS = range(20, 4000)
_FEW = 200  # Fewer validation facts leave too much to chance.
_TURNS, _MOST_ROUNDS = 6000, 5  # Rounds are added until facts have been held out so many times.
_STEADY: Any = {"effort": 0.6, "most": 500, "batch": 1024}  # This descent has little noise.
_FIRMNESS = 4  # The Gaussian prior is so many times as firm.
_EMBEDDING_SHARES = 0.15, 0.4
_LEAST_GAIN = 0.1  # A smaller gain in a fact's log loss is not worth an embedding's randomness.


class Fitted(NamedTuple):
    """A ``calibrator``, its ``prior`` as in ``Weights``, and how it ranks held-out facts."""

    calibrator: Calibrator
    prior: Calibrator
    comparison: Comparison


def is_small(kg: KnowledgeGraph) -> bool:
    """Whether a graph is one for :func:`fit_across_folds`."""
    return 0 < len(kg.valid) < _FEW and len(kg.train) + len(kg.valid) in _SMALL_FACTS


def _fresh_prior(sources: list[Source], index: FactIndex) -> Calibrator:
    names = [source.name for source in sources]
    return initialise(Calibrator.blank(names, index.num_relations)).to(index.device)


def _with_scores(given: Given, sources: list[Source]) -> Calibrator:
    scores = (Embedding if Embedding.suits(given.predictor) else Softmax).fit(given)
    index = given.facts.index
    return initialise(Calibrator([*sources, scores], index.num_relations)).to(index.device)


def _start_from(prior: Calibrator, calibrator: Calibrator) -> None:
    calibrator.inherit(prior.named_parameters(), prior.columns())
    calibrator.shared.data[0] = 2 * math.log(0.5)


def _for_fold(sources: list[Source], given: Given) -> list[Source]:
    return [source.for_fold(given) for source in sources]


def _joined(some: list[Fold]) -> Examples:
    return Examples.join([fold.examples for fold in some])


def fit_calibrator(given: Given, kg: KnowledgeGraph, added: Sequence[type[Source]] = ()) -> Fitted:
    """A calibrator, with any ``added`` sources, for a predictor trained on the ``given`` facts."""
    index, seed = given.facts.index, given.seed
    sources = [kind.fit(given) for kind in (*COUNTED, *added)]
    calibrator, prior = _with_scores(given, sources), _fresh_prior(sources, index)

    place, order = holdout.shuffle(kg.valid, index.num_entities, seed).sort()
    valid, aside = kg.valid[order], int((place < min(_ASIDE, len(place) // 4)).sum())
    shard = Shard.current() if len(valid) >= _ENOUGH else ALONE
    examples = collect(calibrator, given, valid, seed=seed, aside=aside, shard=shard)
    first = examples.without_aside(shard)
    count = folds.needed(len(kg.train), _ENOUGH - len(valid), _MOST_FOLDS)
    missing = holdout.missing_share(len(kg.train), len(valid))
    some = Folds(kg.train, given, missing, partial(_for_fold, sources)).draw(count, seed)
    parts = [fold.examples for fold in some]
    if len(valid) or not parts:
        parts.append(first.without_scores())
    optimise(prior, Examples.join(parts), seed, most=_PRIOR_STEPS, shard=shard)

    _start_from(prior, calibrator)
    if not len(valid):
        centre(calibrator, examples, 2 * holdout.HELD_OUT * len(kg.train))
    optimise(calibrator, first, seed, shard=shard)
    check = Check()
    if aside:
        others = torch.cat([kg.train, valid[aside:]])
        known = FactIndex(others, index.num_entities, index.num_relations).to(index.device)
        check.add(calibrator, given, known, valid[:aside])
        optimise(calibrator, examples, seed + 1, effort=0.4, shard=shard)
    return Fitted(calibrator, prior, check.result())


def fit_across_folds(
    given: Given, kg: KnowledgeGraph, added: Sequence[type[Source]] = ()
) -> Fitted:
    """A calibrator for a small graph, where a handful of validation facts would decide everything.

    Every fact is held out in turn, several times over, and the rules are then counted in all facts.
    The embedding joins them only if the validation facts clearly show that it helps.
    """
    index, seed, facts = given.facts.index, given.seed, kg.facts("valid")
    whole = given._replace(facts=Facts.of(kg, "valid", index.device), small=True)
    sources = [kind.fit(whole) for kind in (*COUNTED, *added)]
    missing = holdout.missing_share(len(kg.train), len(kg.valid))
    every = Folds(facts, whole, missing, partial(_for_fold, sources))
    rounds = min(math.ceil(_TURNS / len(facts)), _MOST_ROUNDS)
    seeds = [(seed * _MOST_ROUNDS + number) * folds.ROUND for number in range(rounds)]
    checked = every.draw(folds.ROUND, seeds[0], holdout.MIRRORED)
    if len(checked) < 2:
        return fit_calibrator(given, kg, added)
    further = [fold for other in seeds[1:] for fold in every.draw(folds.ROUND, other)]
    prior = _fresh_prior(sources, index)
    firmness = _FIRMNESS * rounds  # A fact is no more evidence for being held out again.
    optimise(prior, _joined(checked + further), seed, firmness=firmness, **_STEADY)

    embedded = _with_scores(given, _for_fold(sources, given))
    examples = collect(embedded, given, kg.valid, seed=seed)
    calibrator = prior.over(sources, index.num_relations)
    if embeds := _embedding_helps(prior, examples):
        _start_from(prior, embedded)
        optimise(embedded, examples, seed, firmness=_FIRMNESS)
        assert embedded.scores
        calibrator = embedded.over([*sources, embedded.scores], index.num_relations)

    (validation := Check()).add(embedded, given, index, kg.valid)
    raw, comparison = validation.result(), _cross_check(checked, index, seed)
    comparison["intervals"]["raw"] = raw["intervals"]["raw"]
    comparison |= {"raw": raw["raw"], "raw_facts": raw["facts"], "embeds": embeds}
    return Fitted(calibrator, prior, comparison)


def _embedding_helps(prior: Calibrator, examples: Examples) -> bool:
    """Whether a share of the embedding's score surely lifts held-out facts above their rivals."""
    logits = examples.without_scores().logits(prior)
    without = rank_losses(examples, logits)
    rows = examples.row[examples.held_out]
    for share in _EMBEDDING_SHARES:
        gains = without - rank_losses(examples, logits.lerp(examples.score, share))
        low, _ = interval(gains, rows)
        if low > _LEAST_GAIN:
            return True
    return False


def _cross_check(some: list[Fold], index: FactIndex, seed: int) -> Comparison:
    """Rank each half of ``some`` folds by a calibrator that was fitted to the other half."""
    check = Check()
    for taught, judged in permutations([some[::2], some[1::2]]):
        weights = _fresh_prior(taught[0].sources, index)
        optimise(weights, _joined(taught), seed, most=_PRIOR_STEPS // 3, firmness=_FIRMNESS)
        for fold in judged:
            calibrator = weights.over(fold.sources, index.num_relations)
            check.add(calibrator, fold.given, fold.given.facts.index, fold.held)
    return check.result() | {"folds": len(some)}


def adapt(
    parent: Calibrator, prior: Calibrator, given: Given, facts: Tensor, missing: float
) -> Calibrator:
    """A calibrator for other entities: the ``prior``, tuned on folds of their ``facts`` ``[n, 3]``.

    The rules are the ``parent``'s and their own, with the counts of both graphs.
    """
    popularity = parent.sources[Popularity.name]
    assert isinstance(popularity, Popularity)

    def pooled(given: Given) -> list[Source]:
        own = given.facts.index.edge_ptr.diff()
        earlier = nn.functional.pad(popularity.edges, (0, len(own) - len(popularity.edges)))
        earlier = earlier / (1 + earlier / _POOLED)
        share = earlier / (earlier + own).clamp(min=1e-9)
        kept = [old.transferred(given, share) for old in parent if old is not parent.scores]
        return kept + [kind.fit(given) for kind in COUNTED if kind.name not in parent.sources]

    calibrator = prior.over(pooled(given), given.facts.index.num_relations)
    count = folds.needed(len(facts), _ENOUGH_IN_TRANSFER, _MOST_FOLDS_IN_TRANSFER)
    if some := Folds(facts, given, missing, pooled).draw(count, given.seed):
        optimise(calibrator, _joined(some), given.seed, 0.5, _PRIOR_STEPS)
    return calibrator


def tune(calibrator: Calibrator, given: Given, valid: Tensor, changed: float, seed: int) -> None:
    """Move a fitted ``calibrator`` towards the facts ``valid`` ``[n, 3]``, in a brief fit.

    It gets up to twice as far if the share of the facts that have ``changed`` is over a third.
    """
    rows = min(len(given.facts.index.tails) // _EDGES_A_ROW, ROWS)
    examples, effort = collect(calibrator, given, valid, rows, seed), min(max(3 * changed, 1), 2)
    fewest, most = _TUNING_STEPS
    steps = min(max(rows // 10, fewest), most)
    optimise(calibrator, examples, seed, effort, steps, batch=_TUNING_BATCH)
