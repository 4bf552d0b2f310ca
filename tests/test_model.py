"""A model in other programs' hands: torch's modes, pickling, memory, folders and own predictors."""

import copy
import gc
import pickle
import weakref

import pytest
import torch
from reference import random_graph, random_model
from torch import nn

import qgraph
from qgraph import KnowledgeGraph, Model, ModelError, QGraphError
from qgraph.cache import RowCache
from qgraph.cli import main
from qgraph.io.download import cache_folder
from qgraph.methods import METHODS
from qgraph.nn.predictor import LinkPredictor
from qgraph.nn.scorers import SCORERS

QUERY, OTHER = "?x : r0(e1, ?y) and r1(?y, ?x)", "?x : r2(e3, ?y) and r0(?y, ?x) and not r1(e2, ?x)"


def scores(answers):
    return pytest.approx({answer.id: answer.score for answer in answers}, rel=1e-4)


@pytest.mark.parametrize("method", METHODS)
def test_inference_mode_leaves_no_trace(model, method, tmp_path):
    model.save(tmp_path)
    with torch.inference_mode():
        loaded = Model.load(tmp_path, "cpu")
        loaded.ask(QUERY, method, explain=True)
        loaded.score(QUERY, method)
    assert {a.id: a.score for a in loaded.ask(OTHER, method)} == scores(model.ask(OTHER, method))


@pytest.mark.slow
def test_deterministic_algorithms_serve():
    torch.use_deterministic_algorithms(True)
    try:
        model = qgraph.train(random_graph(0), dim=8, epochs=2).update(add=[("e1", "r0", "new")])
        found = {method: model.ask(OTHER, method, explain=True) for method in METHODS}
    finally:
        torch.use_deterministic_algorithms(False)
    for method, answers in found.items():
        assert {a.id: a.score for a in model.to("cpu").ask(OTHER, method)} == scores(answers)


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_a_model_that_has_answered_can_be_copied(model, clone):
    answers = model.ask(QUERY, explain=True)
    assert {a.id: a.score for a in clone(model).ask(QUERY)} == scores(answers)


@pytest.mark.parametrize("method", ["propagate", "cqd-beam"])
def test_a_call_frees_its_caches_without_the_garbage_collector(model, method, monkeypatch):
    caches, create = [], RowCache.__init__

    def watched(self, *arguments):
        create(self, *arguments)
        caches.append(weakref.ref(self))

    monkeypatch.setattr(RowCache, "__init__", watched)
    gc.disable()
    try:
        model.score([QUERY, OTHER], method)
        assert caches and not any(cache() for cache in caches)
    finally:
        gc.enable()


def test_training_spares_a_finished_model(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for year in (2023, 2024):
        (tmp_path / f"sales.{year}.csv").write_text(f"head,relation,tail\nshop,sold,y{year}\n")

    def train(year, *more):
        with pytest.raises(SystemExit) as stop:
            main(["train", f"sales.{year}.csv", "--dim", "4", "--epochs", "1", *more])
        return stop.value.code, Model.load("sales-model").vocabulary.entities.names[-1]

    assert [train(2023), train(2024)] == [(0, "y2023"), (1, "y2023")]
    assert "already holds a model" in capsys.readouterr().err
    assert train(2024, "--overwrite") == (0, "y2024")


@pytest.mark.parametrize("pattern", ["model.json", "*.safetensors"])
def test_a_damaged_cached_model_is_repaired(model, pattern, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    runs = []
    monkeypatch.setattr("qgraph.model.train", lambda *_, **__: runs.append(1) or model)
    Model.embedded()
    (path,) = cache_folder().glob(f"*/{pattern}")
    path.write_bytes(path.read_bytes()[:20])
    assert [repr(Model.embedded()) for _ in range(2)] == [repr(model)] * 2 and len(runs) == 2


class Rows(nn.Module):
    """A predictor that shows no tables."""

    def __init__(self, hidden):
        super().__init__()
        self.hidden = hidden

    def forward(self, heads, relations):
        return self.hidden(heads, relations)


@pytest.fixture(scope="module")
def custom(countries):
    return Model.from_predictor(Rows(countries.predictor), "countries")


def test_any_module_serves_as_a_predictor(custom, countries):
    query = "?l : borders(Germany, ?c) and speaks(?c, ?l)"
    torch.testing.assert_close(custom.score(query, "cqd-beam"), countries.score(query, "cqd-beam"))
    assert torch.equal(custom.score(query) == 1, countries.score(query, "exact") == 1)
    own, tables = (
        qgraph.evaluate_links(m).scores["ask"]["both"]["mrr"] for m in (custom, countries)
    )
    assert own == pytest.approx(tables, abs=0.04)
    kg = KnowledgeGraph.load("countries")
    every = custom.score([f'?x : city_in("{name}", ?x)' for name in kg.vocabulary.entities.names])
    held = (kg.test[:, 1] == 2 * kg.vocabulary.relations.find("city_in")).sum()
    assert float(every[every < 1].sum()) == pytest.approx(float(held), rel=0.4)
    assert custom.ask(query, explain=True)[0].witness
    with pytest.raises(ModelError, match="needs a vector for each entity"):
        custom.ask(query, "var2vec")


@pytest.mark.slow
def test_a_predictor_that_would_not_come_back_whole_is_not_saved(custom, tmp_path):
    class Doubled(LinkPredictor):
        def forward(self, heads, relations):
            return 2 * super().forward(heads, relations)

    class Unlisted(SCORERS["distmult"]):
        pass

    small = random_model()
    tables = small.predictor.entities, small.predictor.relations
    others = Doubled(SCORERS["complex"](), *tables), LinkPredictor(Unlisted(), *tables)
    for model in (custom, *(Model.from_predictor(p, small.graph) for p in others)):
        with pytest.raises(ModelError, match="would not come back whole"):
            model.save(tmp_path)
    assert not list(tmp_path.iterdir())
    with pytest.raises(ModelError, match="cannot be solved for your own Doubled"):
        Model.from_predictor(others[0], small.graph).update(add=[("new", "r0", "e1")])
    assert (
        custom.update(add=[("Peru", "borders", "Japan")]).score_facts(
            [("Peru", "borders", "Japan")]
        )
        == 1
    )


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (lambda h, r: torch.zeros(len(h), 3), "of shape"),
        (lambda h, r: None, "not NoneType"),
        (lambda h, r: torch.full((len(h), 7), torch.nan), "NaN"),
    ],
)
def test_a_predictors_wrong_rows_are_named(rows, message):
    with pytest.raises(QGraphError, match=message):
        Model.from_predictor(Rows(rows), random_graph(0))
