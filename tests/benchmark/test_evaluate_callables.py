"""Training queries, and evaluating a user's own callable."""

import shutil
from functools import partial

import numpy as np
import pytest
import torch
from reference import enumerate_assignments, random_graph, random_model
from torch import nn

import qgraph
from qgraph import Benchmark, DataError, KnowledgeGraph, Model, ModelError, QGraphError, QueryBatch
from qgraph.benchmark.patterns import PATTERNS
from qgraph.benchmark.sampler import sample
from qgraph.io import betae
from qgraph.query.batch import unbatch
from qgraph.query.formula import Query, Var
from qgraph.query.spelling import to_formula

SIZE = 14


@pytest.fixture(scope="module")
def benchmark(tmp_path_factory):
    out = tmp_path_factory.mktemp("sampled") / "small"
    sample(random_graph(0, SIZE, 3, 170), out, count=6)
    return Benchmark.load(out)


@pytest.fixture(scope="module")
def fitted(benchmark):
    return Model.from_predictor(random_model(entities=SIZE).predictor, benchmark.kg)


def listed(batch):
    return [part.tolist() for part in batch.y.split(batch.num_answers.tolist())]


def test_drawn_training_queries_have_the_answers_of_the_training_facts(benchmark):
    graph = np.zeros((6, SIZE, SIZE))
    for h, r, t in benchmark.kg.train.tolist():
        graph[r, h, t] = graph[r ^ 1, t, h] = 1
    batch = QueryBatch.from_benchmark(benchmark.path, "train", [*PATTERNS, "4p"], limit=9)
    assert len(set(unbatch(batch))) == 15 * 9
    for query, answers in zip(unbatch(batch), listed(batch), strict=True):
        formula = Query(Var("x"), to_formula(query, query.shape.root, {}))
        assert (
            answers and answers == enumerate_assignments(formula, graph, None).nonzero()[0].tolist()
        )


def test_training_queries_are_seeded_and_blind_to_held_out_facts(benchmark):
    blind = Benchmark(benchmark.path, KnowledgeGraph(benchmark.kg.vocabulary, benchmark.kg.train))
    first, same = (b.queries("train", limit=20) for b in (benchmark, blind))
    assert list(first.counts) == ["1p", "2p", "3p", "2i", "3i", "2in", "3in", "inp", "pin", "pni"]
    assert unbatch(first.batch) == unbatch(same.batch) and listed(first.batch) == listed(same.batch)
    assert unbatch(first.batch)[20:40] == unbatch(benchmark.queries("train", "2p", 20).batch)
    assert unbatch(first.batch) != unbatch(benchmark.queries("train", limit=20, seed=1).batch)


def test_a_graph_too_small_for_a_pattern_says_so(tmp_path):
    (tmp_path / "facts.tsv").write_text("a\tr\tb\nc\tr\td\n")
    tiny = Benchmark.load(tmp_path / "facts.tsv")
    assert tiny.queries("train").counts == {"1p": 4}
    with pytest.raises(DataError, match="no query of the patterns 2i"):
        tiny.queries("train", "2i")


def test_a_folders_training_queries_are_used_and_must_not_know_later_facts(benchmark, tmp_path):
    folder = shutil.copytree(benchmark.path, tmp_path / "copy")
    easy, hard = (betae.read_pickle(folder / f"valid-{k}-answers.pkl") for k in ("easy", "hard"))
    queries = sorted(betae.read_pickle(folder / "valid-queries.pkl")[PATTERNS["2p"]])
    betae.write_pickle(folder / "train-queries.pkl", {PATTERNS["2p"]: set(queries)})
    betae.write_pickle(folder / "train-answers.pkl", easy)
    own = Benchmark.load(folder)
    assert listed(own.queries("train").batch) == [sorted(easy[query]) for query in queries]
    mixed = own.queries("train", "2p,ip", limit=8)
    assert mixed.counts == {"2p": 6, "ip": 8}
    assert listed(mixed.batch)[6:] == listed(benchmark.queries("train", "ip", 8).batch)
    betae.write_pickle(folder / "train-answers.pkl", {q: easy[q] | hard[q] for q in queries})
    with pytest.raises(DataError, match="train-answers.pkl does not match"):
        listed(own.queries("train").batch)


@pytest.mark.parametrize("split", ["valid", "test"])
def test_y_holds_the_easy_and_the_hard_answers(benchmark, split):
    queries = benchmark.queries(split)
    both = queries.easy.dense() | queries.hard.dense()
    assert listed(queries.batch) == [row.nonzero()[:, 0].tolist() for row in both]


@pytest.mark.parametrize("batch_size", [None, 1, 11])
def test_a_callable_gets_the_figures_of_the_method_that_it_wraps(benchmark, fitted, batch_size):
    def wrapper(batch):
        assert batch.y is None and "num_answers" not in batch and not torch.is_grad_enabled()
        return fitted.score(batch, "exact")

    queries = benchmark.queries()
    assert queries.batch.y is not None
    report = qgraph.evaluate(wrapper, queries, batch_size=batch_size)
    expected = qgraph.evaluate(fitted, queries, "exact", recorded="train+valid")
    assert report.patterns == expected.patterns
    assert repr(report).startswith("wrapper on the sampled test queries of small: ")
    assert "scorer" not in report.to_dict()


class Table(nn.Module):
    def __init__(self, rows):
        super().__init__()
        self.rows, self.frozen, self.modes = nn.Parameter(rows), nn.Dropout().eval(), set()

    def forward(self, batch, scale=None):
        self.modes.add(self.training)
        return self.rows.expand(len(batch), -1)


@pytest.mark.parametrize("rows", [1, 6])
def test_a_module_is_left_as_it_was(benchmark, rows):
    values = torch.arange(SIZE * rows).float().view(rows, SIZE)
    net = Table(values.clone())
    names = [
        qgraph.evaluate(function, benchmark, patterns="2p").method
        for function in (net, net.forward, partial(net, scale=2))
    ]
    assert names == ["Table", "Table.forward", "Table"]
    assert torch.equal(net.rows, values) and net.modes == {False}
    with pytest.raises(ModelError):
        qgraph.evaluate(net, "countries", patterns="2p", limit=6)
    assert net.training and not net.frozen.training


@pytest.mark.parametrize(
    "row",
    [
        *(torch.arange(SIZE).to(t) for t in (torch.half, torch.bfloat16, torch.uint8)),
        1 + torch.arange(SIZE).double() * 1e-12,
        torch.arange(SIZE).int() + 2**30,
        torch.arange(SIZE) > 6,
    ],
    ids=lambda row: str(row.dtype),
)
def test_any_dtype_is_ranked_without_rounding(benchmark, row):
    plain = row.double().unique(return_inverse=True)[1].float()
    found, expected = (
        qgraph.evaluate(lambda batch, x=x: x.expand(len(batch), -1), benchmark)
        for x in (row, plain)
    )
    assert found.patterns == expected.patterns


def test_a_numpy_array_serves_as_scores(benchmark):
    row = np.arange(SIZE)[::-1]
    found = qgraph.evaluate(lambda batch: np.broadcast_to(row, (len(batch), SIZE)), benchmark)
    expected = qgraph.evaluate(lambda batch: -torch.arange(SIZE).expand(len(batch), -1), benchmark)
    assert found.patterns == expected.patterns


def test_a_batch_is_no_benchmark(benchmark):
    with pytest.raises(DataError, match="a name or a folder, not a"):
        qgraph.evaluate(len, benchmark.queries().batch)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda batch: torch.zeros(SIZE, len(batch)), r"the shape \[14, 6\].* is \[6, 14\]"),
        (lambda batch: torch.zeros(SIZE), r"the shape \[14\]"),
        (lambda batch: (torch.zeros(len(batch), SIZE), None), "returned a tuple"),
        ("model-folder", "takes a Model, or a callable"),
        (Table, "takes a Model, or a callable"),
    ],
)
def test_anything_but_scores_is_refused(benchmark, function, message):
    with pytest.raises(ModelError, match=message):
        qgraph.evaluate(function, benchmark, patterns="2p")


@pytest.mark.parametrize("setting", [{"method": "exact"}, {"recorded": "train+valid"}, {"k": 3}])
def test_a_callable_refuses_a_methods_settings(benchmark, setting):
    with pytest.raises(QGraphError, match="a Model|option for a callable"):
        qgraph.evaluate(Table(torch.zeros(SIZE)), benchmark, **setting)


def test_a_model_is_not_evaluated_on_facts_that_it_records(benchmark, fitted):
    with pytest.raises(ModelError, match="records the validation facts"):
        qgraph.evaluate(fitted.score, benchmark, split="valid")
    with pytest.raises(ModelError, match="records the answers of training queries"):
        qgraph.evaluate(fitted, benchmark, split="train")


def test_chosen_queries_honour_patterns_and_limit_and_refuse_another_split(benchmark, fitted):
    choice = {"split": "valid", "patterns": "2in,2p", "limit": 3, "seed": 5}
    expected, queries = qgraph.evaluate(fitted, benchmark, **choice), benchmark.queries("valid")
    for _ in range(2):  # The second time, the answers have been read already.
        report = qgraph.evaluate(fitted, queries, **choice)
        assert (report.patterns, report.settings) == (expected.patterns, expected.settings)
        assert queries.hard.rows == 14 * 6
    with pytest.raises(QGraphError, match="these are valid queries"):
        qgraph.evaluate(fitted, queries, split="test")
    with pytest.raises(DataError, match="no queries of the patterns 4p"):
        qgraph.evaluate(fitted, queries, patterns="4p")


def test_each_query_and_answer_has_a_row(benchmark, fitted):
    report = qgraph.evaluate(fitted, benchmark, "exact", recorded="train+valid")
    queries, answers = report.to_dataframe("query"), report.to_dataframe("answer")
    means = queries.groupby("pattern", sort=False)["mrr"].mean()
    assert means.tolist() == pytest.approx(report.to_dataframe()["mrr"].tolist())
    for row in queries[::5].itertuples():
        own = answers[answers["query"] == row.query]
        assert (len(own), (1 / own["rank"]).mean()) == (row.hard, pytest.approx(row.mrr))
        assert fitted.score(row.query, "exact").sum() == row.easy


def test_the_caption_names_changed_options_and_our_variants(benchmark, fitted):
    def caption(method, **options):
        return repr(qgraph.evaluate(fitted, benchmark, method, patterns="2p", **options))

    assert "(our variant: the grounded message, not the paper's W) on the" in caption("var2vec")
    assert caption("var2vec", message="grounded").startswith("var2vec (our variant")
    assert caption("var2vec", message="matrix").startswith("var2vec (message=matrix) on the")
    assert "variant" not in caption("var2vec", message="matrix")
    assert caption("propagate", k=3).startswith("propagate (k=3) on the")
