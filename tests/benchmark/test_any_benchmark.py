"""Structures beyond the papers' 14, labels, published answers, and edges to predict."""

import hashlib
import json
import os
import random
import shutil
from collections import Counter
from itertools import product
from pathlib import Path
from statistics import fmean

import numpy as np
import pytest
import torch
from reference import any_query, enumerate_assignments, queries, random_graph, random_model
from reference import variables as variables_of

import qgraph
from qgraph import Benchmark, DataError, Model, QGraphError
from qgraph.benchmark.answers import Stage, answers, empty_sets
from qgraph.benchmark.missing import missing_edges
from qgraph.benchmark.notation import name_of, structure_of
from qgraph.benchmark.patterns import NEGATED, PATTERNS, flatten, to_query
from qgraph.benchmark.sampler import Sampler, sample
from qgraph.cli import main
from qgraph.io import betae
from qgraph.methods import METHODS
from qgraph.query.formula import And, Atom, Different, Exists, Not, Var, atoms, parts
from qgraph.query.group import Group
from qgraph.query.shape import encode

SIZE = 14
OTHERS = ["4p", "4i", "2u-DM", "up-DM", "(2p&1pn)2p", "3u"]
A, N = ("e", ("r",)), ("e", ("r", "n"))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    out = tmp_path_factory.mktemp("sampled") / "small"
    sample(random_graph(0, SIZE, 3, 130), out, [*PATTERNS, *OTHERS], count=4)
    return out


@pytest.fixture
def copy(folder, tmp_path):
    return Path(shutil.copytree(folder, tmp_path / "copy"))


def by_id(batch, size=SIZE):
    return torch.arange(size).float().expand(len(batch), -1)


def graphs(kg):
    """The adjacency before and after the test split."""
    size = kg.vocabulary.num_entities
    tables = np.zeros((2, kg.vocabulary.num_relations, size, size))
    for table, through in zip(tables, ("valid", "test"), strict=True):
        for h, r, t in kg.facts(through).tolist():
            table[r, h, t] = table[r ^ 1, t, h] = 1
    return tables


def random_structure(rng, depth):
    steps = tuple(rng.choice("rrn") for _ in range(rng.randrange(1, 4)))
    if not depth or (draw := rng.random()) < 0.3:
        return "e", ("r", *steps[1:])
    if draw < 0.6:
        return random_structure(rng, depth - 1), steps
    branches = tuple(random_structure(rng, depth - 1) for _ in range(rng.randrange(2, 4)))
    return branches + (("u",),) * (draw > 0.8)


def test_every_structure_has_a_name_that_leads_back_to_it():
    rng = random.Random(0)
    for structure in (random_structure(rng, 3) for _ in range(500)):
        assert structure_of(name_of(structure)) == structure
    named = [("e", ("r",) * 4), (A,) * 4, (A, A, A, ("u",)), (A, N, N), ((N, N), ("n",))]
    assert list(map(name_of, named)) == ["4p", "4i", "3u", "1p&1pn&1pn", "2u-DM"]


@pytest.mark.parametrize("name", ["", "0p", "1i", "n", "2p&", "(2p", "2p)", "()1p", "1p&1p|1p"])
def test_a_name_of_no_structure_is_refused(name):
    with pytest.raises(QGraphError, match="unknown pattern"):
        structure_of(name)


def test_other_structures_are_drawn_with_the_right_answers(folder):
    benchmark = Benchmark.load(folder)
    tables = graphs(benchmark.kg)
    for name in OTHERS:
        chosen = benchmark.queries(patterns=name)
        assert len(chosen) == 4
        for query, hard in zip(chosen.tuples, chosen.hard.dense(), strict=True):
            formula = to_query(structure_of(name), flatten(query))
            before, after = (enumerate_assignments(formula, table, None) > 0 for table in tables)
            assert hard.tolist() == (after & ~before).tolist()


@pytest.mark.slow
def test_a_seed_draws_what_it_drew_in_version_0_2():
    sampler = Sampler(random_graph(0, SIZE, 3, 130), "test", seed=3)
    drawn = json.dumps([sampler.draw(name, 20).leaves.tolist() for name in PATTERNS])
    assert hashlib.sha256(drawn.encode()).hexdigest()[:16] == "be7b36e0c0ab9edb"


def test_every_structure_is_evaluated_and_the_averages_stay_the_papers(folder):
    report, usual = (qgraph.evaluate(by_id, folder, patterns=p) for p in (None, list(PATTERNS)))
    assert list(report.patterns) == [*PATTERNS, *OTHERS]
    assert (report.avg_e, report.avg_n) == (usual.avg_e, usual.avg_n)
    assert f"In neither average: {', '.join(OTHERS)}." in repr(report)
    assert "average" not in repr(usual) and "covers" not in repr(usual)
    some = qgraph.evaluate(by_id, folder, patterns="4p,2u-dm,2in")
    assert (some.avg_e, some.avg_n) == (some.patterns["4p"]["mrr"], some.patterns["2in"]["mrr"])
    assert "Avg_e covers 4p, not the papers' 9." in repr(some)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.slow
def test_every_method_answers_the_other_structures(folder, method):
    model = Model.from_predictor(random_model(entities=SIZE).predictor, Benchmark.load(folder).kg)
    assert list(qgraph.evaluate(model, folder, method, patterns=OTHERS).patterns) == OTHERS


def test_a_key_that_is_no_structure_is_named(copy):
    betae.write_pickle(copy / "test-queries.pkl", {("e", ("x",)): {(0, (0,))}})
    with pytest.raises(DataError, match=r"\('e', \('x',\)\), which is no structure"):
        Benchmark.load(copy).queries()


@pytest.mark.slow
def test_a_text_file_may_use_any_label(tmp_path):
    folder = shutil.copytree(Benchmark.load("countries").path, tmp_path / "own")
    labels = {"2p": "Two hops, or so", "2i": "mixed {0}", "2in": "mixed {0}"}
    rows = [
        line.split("\t") for line in (folder / "test-queries.tsv").read_text("utf-8").splitlines()
    ]
    text = "".join(f"{labels[name]}\t{query}\r\n" for name, query in rows if name in labels)
    (folder / "test-queries.tsv").write_bytes(text.encode())

    def scores(batch):
        return by_id(batch, 908)

    report, usual = (qgraph.evaluate(scores, data) for data in (folder, "countries"))
    assert report.avg_e == usual.patterns["2p"]["mrr"] and report.settings["origin"] == "unverified"
    assert report.avg_n == pytest.approx(fmean(usual.patterns[n]["mrr"] for n in ("2i", "2in")))
    assert "Avg_n covers mixed {0}" in repr(report)
    assert Benchmark.load(folder).queries(patterns="Two hops, or so").counts == {labels["2p"]: 100}


@pytest.mark.parametrize("easy_file", [True, False])
def test_published_answers_win_where_the_graph_bears_them_out(folder, copy, easy_file):
    files = [copy / f"test-{kind}-answers.pkl" for kind in ("easy", "hard")]
    easy, hard = map(betae.read_pickle, files)
    ranked = {query: {min(members)} for query, members in hard.items()}
    assert ranked != hard
    betae.write_pickle(files[0], {q: easy[q] | hard[q] - ranked[q] for q in hard})
    betae.write_pickle(files[1], ranked)
    if not easy_file:
        files[0].unlink()
    moved, usual = (Benchmark.load(path).queries() for path in (copy, folder))
    assert moved.hard.members()[1].tolist() == [min(hard[query]) for query in moved.tuples]
    assert torch.equal(moved.batch.y, usual.batch.y)


@pytest.mark.parametrize("fault", ["answers dropped", "rivals filtered", "wrong answers"])
def test_answer_files_that_the_graph_contradicts_are_refused(copy, fault):
    files = [copy / f"test-{kind}-answers.pkl" for kind in ("easy", "hard")]
    easy, hard = map(betae.read_pickle, files)
    file, content = {
        "answers dropped": (files[1], {q: {min(hard[q])} for q in hard}),
        "rivals filtered": (files[0], {q: set(range(SIZE)) - hard[q] for q in hard}),
        "wrong answers": (files[1], {q: set(range(SIZE)) - easy[q] for q in hard}),
    }[fault]
    betae.write_pickle(file, content)
    with pytest.raises(DataError, match=file.name):
        qgraph.evaluate(by_id, copy)


def cheapest_witness(query, before, after):
    """For each entity, the fewest new facts on any assignment, or infinity."""
    everywhere, size = variables_of(query.body), before.shape[1]

    def cost(formula, bound, quantify=True):
        inside = variables_of(formula)
        own = [v for v in set(inside) - set(bound) if inside.count(v) == everywhere.count(v)]
        below = parts(formula)
        own = [v for v in own if all(variables_of(p).count(v) < inside.count(v) for p in below)]
        if own and quantify:
            choices = product(range(size), repeat=len(own))
            return min(
                cost(formula, bound | dict(zip(own, c, strict=True)), False) for c in choices
            )
        if isinstance(formula, Atom | Different):
            head, tail = (bound.get(t, t) for t in (formula.head, formula.tail))
            if isinstance(formula, Different):
                return 0 if head != tail else np.inf
            edge = formula.relation, head, tail
            return 0 if before[edge] else 1 if after[edge] else np.inf
        costs = [cost(part, bound) for part in below]
        if isinstance(formula, Not):
            return 0 if costs[0] == np.inf else np.inf
        return sum(costs) if isinstance(formula, And | Exists) else min(costs)

    return np.array([cost(query.body, {Var("x"): x}) for x in range(size)])


def negates_twice(formula, below=False):
    inside = isinstance(formula, Not)
    return (below and inside) or any(
        negates_twice(part, below or inside) for part in parts(formula)
    )


@pytest.mark.slow
def test_the_edges_to_predict_are_those_of_the_cheapest_witness():
    whole = random_graph(1, 5, 3, 30)
    kg = qgraph.KnowledgeGraph(whole.vocabulary, whole.train[:13], test=whole.train[13:])
    stage, tables, seen = Stage(kg, "test"), graphs(kg), Counter()
    formulas = queries(lambda rng: any_query(rng, 5), 150)
    for query in (q for q in formulas if not negates_twice(q.body) and len([*atoms(q.body)]) < 7):
        groups = [Group.gather([encode(query)], [0])]
        everything = empty_sets(1, 5).complement()
        expected = np.nan_to_num(cheapest_witness(query, *tables), posinf=-1).tolist()
        assert missing_edges(stage, groups, everything).tolist() == expected
        seen.update(expected)
    assert min(seen[number] for number in (-1, 0, 1, 2)) >= 5


@pytest.mark.slow
def test_the_edges_to_predict_are_the_published_counts_on_nell():
    """From "reduction statistics" in april-tools/is-cqa-complex, added up by number of edges."""
    path = Path(os.environ.get("QGRAPH_DATA") or "no data") / "NELL-betae"
    if not path.exists():
        pytest.skip("set QGRAPH_DATA to a folder that holds NELL-betae")
    chosen = Benchmark.load(path).queries(patterns="3p,pi,up")
    edges = missing_edges(chosen.stage, chosen.groups, chosen.hard)
    pieces = edges.split(chosen.hard.sizes().view(3, -1).sum(1).tolist())
    counts = [part.bincount().tolist() for part in pieces]
    assert counts == [[0, 66940, 3015, 105], [0, 23465, 23525, 423], [0, 75188, 1009]]


def test_shapes_that_alternate_in_a_file_are_run_together_and_stay_in_order():
    chosen = Benchmark.load("countries").queries(patterns="2p,ip,pin", limit=15)
    stage, groups = chosen.stage, chosen.groups
    assert len(groups) > len({group.shape for group in groups}) + 10
    alone = [answers(stage.after, [group]) for group in groups]
    together = answers(stage.after, groups)
    assert torch.equal(together.dense(), torch.cat([sets.dense() for sets in alone]))
    edges = [missing_edges(stage, [group], sets) for group, sets in zip(groups, alone, strict=True)]
    assert torch.equal(missing_edges(stage, groups, together), torch.cat(edges))


@pytest.mark.slow
def test_the_mrr_by_edges_is_the_mean_over_answers_then_queries(tmp_path):
    names = [*NEGATED, "2p", "2i", "pi", "ip"]
    sample(random_graph(0, SIZE, 3, 70), tmp_path / "sparse", names, count=25)
    benchmark = Benchmark.load(tmp_path / "sparse")
    report, tables = qgraph.evaluate(by_id, benchmark), graphs(benchmark.kg)
    found = report.by_edges().patterns
    assert any(len(found[name]) > 1 for name in names)
    for name in names:
        chosen, means = benchmark.queries(patterns=name), {}
        for query, easy, hard in zip(
            chosen.tuples, chosen.easy.dense(), chosen.hard.dense(), strict=True
        ):
            edges = cheapest_witness(to_query(PATTERNS[name], flatten(query)), *tables)
            rank = 1 + (~(easy | hard)).flip(0).cumsum(0).flip(0).numpy()
            for number in set(edges[hard.numpy()]):
                means.setdefault(number, []).append(
                    (1 / rank[hard.numpy() & (edges == number)]).mean()
                )
        expected = {number: fmean(values) for number, values in means.items()}
        assert {n: row["mrr"] for n, row in found[name].items()} == pytest.approx(expected)


@pytest.mark.slow
def test_a_balanced_sample_has_equal_shares_and_loses_no_answer(tmp_path):
    most = {"2p": 2, "3p": 3, "pi": 3, "2u": 1, "up": 2, "pin": 2, "up-DM": 2}
    sample("countries", tmp_path / "out", list(most), count=12, balance=True)
    chosen = Benchmark.load(tmp_path / "out").queries()
    found = qgraph.evaluate(lambda batch: by_id(batch, 908), chosen).by_edges().patterns
    for name, rows in found.items():
        assert list(rows) == list(range(1, most[name] + 1))
        assert {row["queries"] for row in rows.values()} == {12 // most[name]}
        assert len({row["answers"] for row in rows.values()}) == 1
    before, after = (
        answers(i, chosen.groups).dense() for i in (chosen.stage.before, chosen.stage.after)
    )
    assert torch.equal(chosen.easy.dense() ^ chosen.hard.dense(), before | after)


@pytest.mark.slow
def test_the_commands_balance_and_report_by_edges(tmp_path, capsys):
    def run(*words):
        with pytest.raises(SystemExit) as stop:
            main([str(word) for word in words])
        assert not stop.value.code
        return capsys.readouterr().out

    data, model = tmp_path / "data", tmp_path / "model"
    run("sample", "countries", "--out", data, "--patterns", "2p,4i", "--count", 8, "--balance")
    qgraph.train(data, out=model, dim=4, epochs=1, progress=False)
    command = "eval", "--data", data, "--model", model, "--by-edges"
    by_edges = json.loads(run(*command, "--json"))["by_edges"]
    assert {n: row["queries"] for n, row in by_edges["4i"].items()} == dict.fromkeys("1234", 2)
    assert "4 edges" in run(*command)
