"""The contracts of scorers, methods and sources of evidence, as checks to run on your own.

Each raises ``AssertionError`` at the first clause that does not hold.
"""

from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from torch.testing import assert_close

from qgraph.errors import QueryError
from qgraph.evidence.embedding import Scores
from qgraph.evidence.facts import Facts, Hidden
from qgraph.evidence.source import DenseSource, Given, Pairs, Source
from qgraph.kg.graph import KnowledgeGraph
from qgraph.kg.index import FactIndex, decode
from qgraph.kg.vocabulary import Vocabulary
from qgraph.model import Model
from qgraph.nn.predictor import LinkPredictor
from qgraph.nn.scorers import ComplEx, Scorer
from qgraph.tensors import no_autograd

__all__ = ["check_method", "check_scorer", "check_source", "example_facts"]

_SIZE, _RELATIONS = 12, 6
_ROWS = torch.arange(_RELATIONS * _SIZE) % _SIZE, torch.arange(_RELATIONS * _SIZE) // _SIZE
_CLOSE: dict[str, Any] = {"atol": 1e-4, "rtol": 1e-3}
_QUERIES = [
    "?x : r0(e1, ?x)",
    "?x : r1(?x, e2)",
    "?x : r0(e1, ?y) and r1(?y, ?x)",
    "?x : r0(e3, ?x) and r2(e4, ?x)",
    "?x : r0(e3, ?x) or r2(e4, ?x)",
    "?x : r1(e5, ?x) and not r2(e4, ?x)",
    "?x : r0(?x, ?y) and r1(?y, ?z) and r2(?z, ?x)",
]


def _tables(dim: int) -> tuple[Tensor, Tensor]:
    generator = torch.Generator().manual_seed(0)
    vectors = torch.randn(_SIZE + _RELATIONS, dim, generator=generator) / 2
    return vectors[:_SIZE], vectors[_SIZE:]


@cache
def _graph() -> KnowledgeGraph:
    keys = torch.randperm(3 * _SIZE**2, generator=torch.Generator().manual_seed(0))
    facts = decode(keys[:90], _SIZE) * torch.tensor([1, 2, 1])
    names = Vocabulary.of([f"e{i}" for i in range(_SIZE)], ["r0", "r1", "r2"])
    return KnowledgeGraph(names, facts[15:], facts[:15])


def check_scorer(scorer: Scorer) -> None:
    """Check that all the ways in which a ``scorer`` gives a fact's score agree.

    Raises:
        AssertionError: They do not. The message says which.

    >>> check_scorer(ComplEx())
    """
    entities, relations = _tables(4 * scorer.components)
    tails, own = entities.flip(0), relations.repeat(2, 1)
    query = scorer.compose(entities, own)
    rows, scores = scorer.match(query, tails), scorer.match_pairs(query, tails)
    assert_close(rows.diagonal(), scores, **_CLOSE, msg="match and match_pairs differ")
    scorer.match(query, tails, out := torch.empty_like(rows))
    assert_close(out, rows, **_CLOSE, msg="match does not write its scores to out")

    each = [scorer.compose(entities, relation.expand_as(entities)) for relation in relations]
    expected = torch.stack([scorer.match_pairs(query, tails) for query in each], 1)
    found = scorer.match_relations(entities, tails, relations)
    message = "match_relations is off by more than a constant in each row"
    assert_close(found - found[:, :1], expected - expected[:, :1], **_CLOSE, msg=message)
    if scorer.linear:
        summed = scorer.match(query + query.flip(0), tails)
        assert_close(summed, rows + rows.flip(0), **_CLOSE, msg="match is not linear")
    if (inverse := scorer.invert(own)) is not None:
        back = scorer.match_pairs(scorer.compose(tails, inverse), entities)
        assert_close(back, scores, **_CLOSE, msg="invert changes the score")

    with torch.enable_grad():
        leaves = [entities.clone().requires_grad_(), own.clone().requires_grad_()]
        gradients = torch.autograd.grad(scorer.match(scorer.compose(*leaves), tails).sum(), leaves)
        (penalty,) = torch.autograd.grad(scorer.n3(leaves[0]).sum(), leaves[0])
    assert all(g.isfinite().all() and g.any() for g in gradients), "no usable gradient"
    found = scorer.n3_gradient(entities, torch.ones(_SIZE))
    assert_close(found, penalty, **_CLOSE, msg="n3_gradient is not that of n3")


def check_method(name: str, **options: Any) -> None:
    """Check the method with that ``name`` in ``METHODS``, under some ``options``.

    It may refuse a query. Otherwise its scores lie in 0..1, do not depend on the batch, and leave
    the weights alone; and ``ask`` shows the known answers first, each with a witness.

    Raises:
        AssertionError: One of these does not hold. The message says which.

    >>> check_method("cqd-beam", k=2)
    """
    model, taken, alone = Model.from_predictor(example_facts().predictor, _graph()), [], []
    before = {key: value.clone() for key, value in model.weights.state_dict().items()}
    for query in _QUERIES:
        try:
            scores = model.score(query, name, **options)
        except QueryError:
            continue
        assert scores.shape == (1, _SIZE), "there must be a score for each entity"
        assert ((scores >= 0) & (scores <= 1)).all(), f"a score of {query} is not in 0..1"
        answers = model.ask(query, name, top=_SIZE, explain=True, **options)
        known = answers[: int(model.score(query, "exact").sum())]
        assert all(a.known and (a.witness or a.proof) for a in known), "a known answer is lost"
        taken.append(query)
        alone.append(scores)
    assert taken, "every query was refused"
    for block in (None, 2):
        together = model.score(taken, name, **options | {"block": block})
        assert_close(together, torch.cat(alone), **_CLOSE, msg="the batch changes the scores")
    assert_close(dict(model.weights.state_dict()), before, msg="the weights were changed")


@no_autograd
def check_source(source: Source | type[Source]) -> None:
    """Check a class of ``source``, or one that was fitted to :func:`example_facts`.

    Its features are finite, as many as their names, and the same however they are asked for. It
    comes back from its tables alone, honours hidden facts, and its reasons are recorded facts.

    Raises:
        AssertionError: One of these does not hold. The message says which.

    >>> from qgraph.evidence.calibrator import SOURCES
    >>> check_source(SOURCES["roles"])
    """
    given, index = example_facts(), _graph().index()
    source = source.fit(given) if isinstance(source, type) else source
    again = type(source)(**{name: table.clone() for name, table in source.named_buffers()})
    edges = torch.cartesian_prod(*map(torch.arange, (_SIZE, _RELATIONS, _SIZE)))
    edges = edges[~index.contains(edges) & (edges[:, 0] != edges[:, 2])]
    position = (edges[:, 1] * _SIZE + edges[:, 0]) * _SIZE + edges[:, 2]
    speaks = source.entity_features or source.pair_features or isinstance(source, Scores)
    assert speaks, "the source names no feature"
    if source.entity_features:
        _check_features(features := source.entities(given, *_ROWS), source.entity_features)
        backwards = again.entities(given, *(ids.flip(0) for ids in _ROWS)).flip(0)
        assert_close(backwards, features, **_CLOSE, msg="a feature depends on other rows")
        if source.by_profile:
            members, profile = given.facts.profiles
            alike = features.view(_RELATIONS, _SIZE, -1)[:, members[profile]].flatten(0, 1)
            bare = given.edges(*_ROWS) == 0
            assert_close(alike[bare], features[bare], **_CLOSE, msg="a profile's entities differ")
    if isinstance(source, Scores):
        rows = torch.empty(_RELATIONS * _SIZE, _SIZE)
        _check_features(source.rows(given, *_ROWS, rows), source.row_features)
        expected = rows.take(position)
        assert_close(source.edges(given, edges)[0], expected, **_CLOSE, msg="edges and rows differ")
    if source.pair_features:
        _check_features(in_rows := _in_rows(source, given).flatten(0, 1), source.pair_features)
        assert not source.rising or (in_rows >= 0).all(), "a rising feature is below 0"
        listed = _summed(again.listed(given, edges), len(edges))
        assert_close(listed, in_rows[position], **_CLOSE, msg="a feature depends on other rows")
        clues, alone = again.reasons(given, edges)
        assert alone.shape == (len(clues), len(source.pair_features)), "a clue has no features"
        for edge, confidence, path, describer in clues:
            assert not path or index.contains(torch.tensor(path)).all(), "a reason is not recorded"
            if not describer:
                stops = [int(edges[edge, 0]), *(tail for _, _, tail in path)]
                assert [step[0] for step in path] + [int(edges[edge, 2])] == stops, "a broken path"
                assert listed[edge].any(), "a clue is not in pairs"
                assert 0 <= confidence <= 1, "a confidence is not in 0..1"
    _check_hiding(source)


def _check_features(features: Tensor, names: tuple[str, ...]) -> None:
    assert not isinstance(names, str), f"the names of features must be a tuple, as in ({names!r},)"
    assert features.shape[1:] == (len(names),), f"{list(features.shape)} does not fit {names}"
    assert features.isfinite().all(), "a feature is not finite"


def _check_hiding(source: Source) -> None:
    """Every fact is hidden from some rows. They must be as in a graph that lacks those facts."""
    facts, row = _graph().train, torch.arange(_RELATIONS * _SIZE)
    parts = list(facts.split(7))
    padded = pad_sequence(parts, batch_first=True, padding_value=-1)
    hiding = example_facts()._replace(hidden=Hidden.of(padded[row % len(parts)]))
    for number in range(len(parts)):
        rest = FactIndex(torch.cat(parts[:number] + parts[number + 1 :]), _SIZE, _RELATIONS)
        both = hiding, example_facts()._replace(facts=Facts(rest))
        own, message = row % len(parts) == number, "hiding facts is not like removing them"
        if source.entity_features:
            found, expected = (source.entities(given, *_ROWS)[own] for given in both)
            assert_close(found, expected, **_CLOSE, msg=message)
        if source.pair_features:
            found, expected = (_in_rows(source, given)[own] for given in both)
            assert_close(found, expected, **_CLOSE, msg=message)


def _in_rows(source: Source, given: Given) -> Tensor:
    """``[rows, entities, features]`` of all pairs."""
    if isinstance(source, DenseSource):
        return source.rows(given, *_ROWS)[..., None]
    return _summed(source.pairs(given, *_ROWS), _RELATIONS * _SIZE**2).unflatten(0, (-1, _SIZE))


def _summed(pairs: Pairs, count: int) -> Tensor:
    features = pairs.features if pairs.group is None else pairs.features[pairs.group]
    return features.new_zeros(count, *features.shape[1:]).index_add_(0, pairs.position, features)


def example_facts() -> Given:
    """The small graph and the predictor that :func:`check_source` uses.

    >>> example_facts().facts.index.num_entities
    12
    """
    predictor = LinkPredictor(ComplEx(), *_tables(8)).requires_grad_(False)
    return Given(predictor, Facts(_graph().index()), None, _graph().vocabulary)
