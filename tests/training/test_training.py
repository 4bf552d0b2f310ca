"""Scorers, the trainer, the calibrator and saved models."""

import json
from dataclasses import replace

import pytest
import torch
from reference import random_graph
from torch.nn.functional import cross_entropy

import qgraph
from qgraph import KnowledgeGraph, Model, ModelError, QGraphError
from qgraph.distributed import ALONE
from qgraph.evidence.edges import LearnedEdges
from qgraph.evidence.facts import Facts
from qgraph.evidence.source import Given
from qgraph.io import storage
from qgraph.kg.index import with_inverses
from qgraph.nn.predictor import LinkPredictor
from qgraph.nn.scorers import SCORERS
from qgraph.training.batches import Batches
from qgraph.training.examples import collect
from qgraph.training.gradients import adagrad, gradients
from qgraph.training.predictor import Trainer
from qgraph.training.settings import Settings

QUERY = "?l : borders(Germany, ?c) and speaks(?c, ?l) and not uses(?c, Euro)"


def complex_(x):
    return torch.complex(*x.chunk(2))


def hamilton(p, q):
    (a, b, c, d), (e, f, g, h) = p.chunk(4), q.chunk(4)
    parts = [a * e - b * f - c * g - d * h, a * f + b * e + c * h - d * g]
    return torch.cat([*parts, a * g - b * h + c * e + d * f, a * h + b * g - c * f + d * e])


FORMULAS = {
    "complex": lambda h, r, t: (complex_(h) * complex_(r) * complex_(t).conj()).sum().real,
    "distmult": lambda h, r, t: (h * r * t).sum(),
    "transe": lambda h, r, t: 9 - (h + r - t).norm(),
    "rotate": lambda h, r, t: 9 - (complex_(h) * complex_(r).sgn() - complex_(t)).abs().norm(),
    "quate": lambda h, r, t: hamilton(h, r) @ t,
}


def tables(seed=0):
    generator = torch.Generator().manual_seed(seed)
    return torch.randn(7, 8, generator=generator), torch.randn(6, 8, generator=generator)


@pytest.mark.parametrize("name", SCORERS)
def test_a_scorer_is_its_formula(name):
    scorer, (e, r) = SCORERS[name](), tables()
    expected = torch.tensor([[[FORMULAS[name](h, v, t) for t in e] for v in r] for h in e])
    close = {"atol": 1e-4, "rtol": 1e-4}
    heads, relations = torch.arange(7), torch.arange(7) % 6
    torch.testing.assert_close(
        LinkPredictor(scorer, e, r)(heads, relations), expected[heads, relations], **close
    )
    pairs = scorer.match_pairs(scorer.compose(e, r[relations]), e.flip(0))
    torch.testing.assert_close(pairs, expected[heads, relations, heads.flip(0)], **close)
    torch.testing.assert_close(
        scorer.match_relations(e, e.flip(0), r), expected[heads, :, heads.flip(0)], **close
    )


@pytest.mark.parametrize("name", SCORERS)
def test_the_trainers_gradient_is_autograds_on_the_plain_loss(name):
    scorer, index, settings = (
        SCORERS[name](),
        random_graph(0).index(),
        Settings(name, 8, n3=0.05, relation_loss=2),
    )
    (batch,) = Batches(index, 1000, 0, ALONE).epoch(0)
    with torch.no_grad():
        _, *found = gradients(LinkPredictor(scorer, *tables()), batch, settings, ALONE)

    e, r = (table.requires_grad_() for table in tables())
    heads, relations, tails = with_inverses(random_graph(0).train).T
    loss = cross_entropy(
        scorer.match(scorer.compose(e[heads], r[relations]), e), tails, reduction="sum"
    )
    for vectors in (e[heads], r[relations], e[tails]):
        loss += 0.05 * vectors.view(len(heads), scorer.components, -1).norm(dim=1).pow(3).sum()
    rows = batch.rows
    scores = scorer.match_relations(e[rows.heads], e[rows.partners], r)
    loss += (
        2 * cross_entropy(scores, rows.relations, reduction="none") @ rows.row.bincount().float()
    )
    torch.testing.assert_close(found, list(torch.autograd.grad(loss, [e, r])), atol=1e-3, rtol=1e-3)


def test_mixed_precision_gives_nearly_the_gradients_of_float32():
    index, settings = random_graph(0).index(), Settings("complex", 8, n3=0.05, relation_loss=2)
    (batch,) = Batches(index, 1000, 3, ALONE).epoch(0)
    arguments = LinkPredictor(SCORERS["complex"](), *tables()), batch, settings, ALONE
    exact, mixed = (gradients(*arguments, narrow)[1:] for narrow in (False, True))
    for wanted, found in zip(exact, mixed, strict=True):
        assert found.dtype == torch.float32 and 0 < (found - wanted).norm() < 0.03 * wanted.norm()


@pytest.mark.parametrize("rows", [slice(None), slice(1, None, 2)])
def test_adagrad_is_its_formula_also_on_a_share_of_the_rows(rows):
    values, squares = torch.ones(4, 3), torch.full((4, 3), 9.0)
    adagrad(values[rows], squares[rows], torch.full_like(values[rows], 4).contiguous(), 0.5)
    expected = torch.ones(4, 3).index_fill_(0, torch.arange(4)[rows], 1 - 0.5 * 4 / 5)
    torch.testing.assert_close(values, expected)
    assert squares.sum() == 9 * 12 + 16 * values[rows].numel()


@pytest.mark.parametrize(
    ("scorer", "dim", "native", "expected"),
    [("complex", 512, True, True), ("complex", 512, False, False)]
    + [("complex", 8, True, False), ("transe", 512, True, False)],
)
def test_bfloat16_needs_a_processor_for_it_and_a_large_dot_product(
    monkeypatch, scorer, dim, native, expected
):
    monkeypatch.setattr("qgraph.training.predictor.has_bfloat16", lambda device: native)
    kg = KnowledgeGraph.load("countries")
    assert (
        Trainer(kg, kg.index(), Settings(scorer, dim, 1, 512, 0, 0.3, 0.05, 0.25), None).mixed
        == expected
    )


def test_rows_that_stand_for_others_give_the_relation_loss_on_average(monkeypatch):
    predictor, settings = LinkPredictor(SCORERS["complex"](), *tables()), Settings(relation_loss=2)
    batches = [next(Batches(random_graph(0).index(), 1000, 0, ALONE).epoch(s)) for s in range(300)]

    def mean(settings):
        return sum(gradients(predictor, batch, settings, ALONE)[2] for batch in batches) / 300

    without, exact = mean(Settings()), mean(settings)
    monkeypatch.setattr("qgraph.training.gradients._RELATIONS_A_ROW", 3)
    assert 0 < (mean(settings) - exact).norm() < 0.1 * (exact - without).norm()


@pytest.mark.slow
@pytest.mark.parametrize("negatives", [0, 200])
def test_mixed_precision_learns_as_well_as_float32(negatives):
    kg, found = KnowledgeGraph.load("countries"), []
    for mixed in (False, True):
        settings = Settings("complex", 32, 6, 100, negatives, 0.3, 0.05, 0.25)
        trainer = Trainer(kg, kg.index(), settings, None)
        trainer.mixed = mixed
        with torch.no_grad():
            found.append(trainer.run(False)[1]["validation_mrr"])
    assert found[0] > 0.5 and found[1] == pytest.approx(found[0], abs=0.04)


def test_an_epoch_has_each_fact_once_and_an_unbiased_softmax():
    kg = KnowledgeGraph.load("countries")
    facts, totals = [], []
    for rows, _, correction, *_ in Batches(kg.index(), 8, 60, ALONE).epoch(0):
        facts += torch.stack(
            [rows.heads[rows.row], rows.relations[rows.row], rows.tails], 1
        ).tolist()
        totals.append(correction.exp().sum())
    assert sorted(facts) == sorted(with_inverses(kg.train).tolist())
    assert float(torch.stack(totals).mean()) == pytest.approx(908, rel=0.03)


@pytest.mark.parametrize("name", SCORERS)
@pytest.mark.slow
def test_every_scorer_learns(name):
    model = qgraph.train("countries", scorer=name, dim=32, epochs=8, negatives=200, progress=False)
    assert model.settings["validation_mrr"] > 0.2  # Chance is below 0.01.


def same(first, second):
    a, b = first.weights.state_dict(), second.weights.state_dict()
    return a.keys() == b.keys() and all(torch.equal(a[key], b[key]) for key in a)


@pytest.mark.slow
def test_the_seed_decides_and_test_facts_do_not():
    kg, options = random_graph(0, 14, 3, 150), {"dim": 8, "epochs": 2, "device": "cpu"}
    with_test = replace(kg, test=kg.train[:9].flip(1) * torch.tensor([1, 0, 1]))
    first = qgraph.train(kg, **options)
    assert same(first, qgraph.train(with_test, **options))
    assert not same(first, qgraph.train(kg, seed=1, **options))
    assert not len(qgraph.train(with_test, **options).graph.test)


@pytest.mark.slow
def test_an_interrupted_run_resumes_to_the_same_model(tmp_path, monkeypatch):
    kg, options = (
        random_graph(0, 14, 3, 150),
        {"dim": 8, "epochs": 5, "batch_size": 1000, "device": "cpu"},
    )
    steps, step = [], Trainer.step

    def counted(self, batch, rate):
        steps.append(rate)
        if len(steps) == 4:
            raise KeyboardInterrupt
        step(self, batch, rate)

    whole = qgraph.train(kg, **options)
    monkeypatch.setattr(Trainer, "step", counted)
    monkeypatch.setattr("qgraph.training.predictor._SLOW_WRITE_SECONDS", 1e9)  # Disks can stall.
    with pytest.raises(KeyboardInterrupt):
        qgraph.train(kg, out=tmp_path, **options)
    qgraph.train(kg, out=tmp_path, **options)
    assert len(steps) == 6  # Only the broken epoch is done twice.
    assert same(Model.load(tmp_path, "cpu"), whole)
    assert len(list(tmp_path.iterdir())) == 2


@pytest.mark.slow
def test_training_stops_once_validation_falls(monkeypatch):
    values = iter([0.2, 0.5, 0.4, 0.3, 0.5])
    monkeypatch.setattr("qgraph.metrics.links.LinkRanker.mrr_by_pair", lambda *_: next(values))
    settings = qgraph.train(random_graph(0), dim=8, epochs=20, patience=2).settings
    assert (settings["epochs_run"], settings["epoch_kept"]) == (4, 2)


@pytest.mark.parametrize("facts", [1, 2, 12])
def test_a_tiny_graph_trains_and_keeps_every_fact_known(facts):
    triples = [(f"e{i % 4}", "r", f"e{(i * 3 + i // 4 + 1) % 5}") for i in range(facts)]
    model = qgraph.train(triples, dim=8, epochs=2)
    for head in {h for h, _, _ in triples}:
        known = {a.entity for a in model.ask(f"?x : r({head}, ?x)") if a.known}
        assert known == {t for h, _, t in triples if h == head}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"dim": 7}, "dim that 2 divides"),
        ({"scorer": "x"}, "unknown scorer"),
        ({"epoch": 1}, "unknown setting"),
        ({"epochs": 0}, "at least 1"),
        ({"dim": 10**9}, "parameters"),
        ({"device": "cuda:99"}, "cannot use the device"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(QGraphError, match=message):
        qgraph.train(random_graph(0), **settings)


@torch.no_grad()
def all_edges(model, index):
    """``[relations * entities, entities]`` of calibrated scores."""
    keys = torch.arange(index.num_relations * index.num_entities)
    out = torch.empty(len(keys), index.num_entities)
    edges = LearnedEdges(model.weights.calibrator, Given(model.predictor, Facts(index)))
    edges(keys % index.num_entities, keys // index.num_entities, out)
    return out


@torch.no_grad()
@pytest.mark.slow
def test_the_calibrators_sample_estimates_the_loss_over_all_edges(countries):
    index, held = countries.graph.index(), with_inverses(countries.graph.valid)
    scores = all_edges(countries, index)
    target = torch.zeros_like(scores)
    target[held[:, 1] * 908 + held[:, 0], held[:, 2]] = 1
    exact = torch.nn.functional.binary_cross_entropy(
        scores[scores < 1], target[scores < 1], reduction="sum"
    )
    calibrator, given = countries.weights.calibrator, Given(countries.predictor, Facts(index))
    estimates = []
    for seed in range(4):
        examples = collect(calibrator, given, countries.graph.valid, 1000, seed)
        logits = examples.held_out_logits(calibrator, examples.logits(calibrator))
        losses = torch.nn.functional.binary_cross_entropy_with_logits(
            logits, examples.held_out.float(), reduction="none"
        )
        estimates.append(float(losses @ (examples.weight * examples.row_weight[examples.row])))
    assert sum(estimates) / 4 == pytest.approx(float(exact), rel=0.04)


def test_predicted_scores_add_up_to_the_facts_held_out(countries):
    """The test split is as large as the validation split, and the calibrator has not seen it."""
    scores = all_edges(countries, countries.graph.index())
    test = with_inverses(KnowledgeGraph.load("countries").test)
    at_test = scores[test[:, 1] * 908 + test[:, 0], test[:, 2]]
    assert float(scores[scores < 1].sum()) == pytest.approx(len(test), rel=0.25)
    likely = (scores > 0.1) & (scores < 1)
    assert float((at_test > 0.1).sum()) == pytest.approx(float(scores[likely].sum()), rel=0.35)


@pytest.mark.slow
def test_default_settings_answer_the_embedded_graph_well(countries):
    fast, accurate = (qgraph.evaluate(countries, "countries", m) for m in ("var2vec", "propagate"))
    assert accurate.avg_e > fast.avg_e > 0.5 and accurate.avg_n > fast.avg_n > 0.2


def test_a_saved_model_answers_as_before(countries, tmp_path):
    countries.save(tmp_path)
    loaded = Model.load(tmp_path, "cpu")
    assert same(loaded, countries) and loaded.settings == countries.settings
    countries.to("cpu")  # This drops cached rows, whose rounding depends on their batch.
    for method in ("propagate", "var2vec"):
        assert loaded.ask(QUERY, method, explain=True) == countries.ask(QUERY, method, explain=True)


@pytest.mark.parametrize("surviving_writes", [0, 1])
def test_a_crash_while_saving_leaves_the_old_model(
    model, countries, tmp_path, monkeypatch, surviving_writes
):
    model.save(tmp_path)
    allowed = iter(range(surviving_writes))
    with monkeypatch.context() as patch, pytest.raises(StopIteration):
        patch.setattr(storage.os, "fsync", lambda _: next(allowed))
        countries.save(tmp_path)
    assert same(Model.load(tmp_path, "cpu"), model)
    countries.save(tmp_path)
    assert len(list(tmp_path.iterdir())) == 2


def test_saving_spares_what_is_not_ours(model, tmp_path):
    (tmp_path / "model.json").write_text('{"layers": 3}')
    with pytest.raises(ModelError, match="not written by qgraph"):
        model.save(tmp_path)
    assert (tmp_path / "model.json").read_text() == '{"layers": 3}'


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda manifest, weights: manifest.unlink(), "is not a model"),
        (lambda manifest, weights: manifest.write_text("{"), "model.json is truncated"),
        (lambda manifest, weights: weights.unlink(), "safetensors is missing"),
        (
            lambda manifest, weights: weights.write_bytes(weights.read_bytes()[:-9]),
            "safetensors is truncated",
        ),
        (lambda manifest, weights: edit(manifest, qgraph_format=99), "upgrade qgraph"),
        (
            lambda manifest, weights: edit(manifest, entities={"names": ["a"]}),
            "do not fit together",
        ),
    ],
)
def test_a_damaged_model_is_named(model, tmp_path, damage, message):
    model.save(tmp_path)
    damage(tmp_path / "model.json", next(tmp_path.glob("*.safetensors")))
    with pytest.raises(ModelError, match=message):
        Model.load(tmp_path)


def edit(manifest, **changes):
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | changes))
