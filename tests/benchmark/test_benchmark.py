"""Metrics, folders, the sampler and the download."""

import functools
import hashlib
import http.server
import os
import pickle
import shutil
import threading
from pathlib import Path

import numpy as np
import pytest
import torch
from reference import enumerate_assignments, random_graph, random_model

import qgraph
from qgraph import Benchmark, DataError, KnowledgeGraph, Model, ModelError, QueryBatch
from qgraph.benchmark.answers import answers
from qgraph.benchmark.patterns import NEGATED, PATTERNS, flatten, to_query
from qgraph.benchmark.sampler import sample
from qgraph.io import betae, download
from qgraph.kg.sets import Sets
from qgraph.metrics.ranks import Ranker, mean_metrics
from qgraph.tensors import dot_all, largest


def as_sets(mask):
    return Sets.of(*mask.nonzero(as_tuple=True), *mask.shape)


def plain_metrics(row, easy, hard):
    others = row[~(easy | hard)]
    ranks = np.array([1 + (others > s).sum() + (others == s).sum() / 2 for s in row[hard]])
    return [(1 / ranks).mean(), *((ranks <= k).mean() for k in (1, 3, 10))]


@pytest.mark.parametrize("buffer_rows", [1, 3, 1000])
def test_ranks_with_ties_are_brute_force(buffer_rows):
    generator = torch.Generator().manual_seed(0)
    scores = torch.randint(-6, 6, (40, 30), generator=generator) / 2
    role = torch.rand(40, 30, generator=generator) * torch.rand(40, 1, generator=generator).add(0.5)
    easy, hard = role > 0.9, role < 0.15
    hard[:, 0], easy[:, 0] = True, False
    ranker = Ranker(as_sets(easy), as_sets(hard), torch.device("cpu"))
    ranker.buffer = ranker.buffer[:buffer_rows]
    ids = torch.randperm(40, generator=generator)
    expected = [plain_metrics(scores[i].numpy(), easy[i].numpy(), hard[i].numpy()) for i in ids]
    found = mean_metrics(*ranker.ranks(ids, scores[ids]), len(ids))
    np.testing.assert_allclose(found, expected, rtol=1e-6)


@pytest.mark.parametrize("padding", [0, 5])
@pytest.mark.parametrize("buffer_rows", [1, 3, 1000])
def test_infinite_scores_tie_only_with_rivals_and_nan_never_flatters(buffer_rows, padding):
    generator = torch.Generator().manual_seed(0)
    values = torch.tensor([-torch.inf, -3e38, 0, 1e-45, 3e38, torch.inf, torch.nan])
    scores = values[torch.randint(7, (60, 12), generator=generator)]
    scores[:7] = values[:, None]
    easy, hard = torch.rand(2, 60, 12, generator=generator) < 0.3  # They may overlap.
    expected = []
    for row, answer in hard.nonzero().tolist():
        own, rivals = scores[row, answer], scores[row, ~(easy | hard)[row]]
        expected.append(1 + sum(0 if r < own else 0.5 if r == own else 1 for r in rivals))
    scores, easy, hard = (torch.nn.functional.pad(x, (0, padding)) for x in (scores, easy, hard))
    ranker = Ranker(as_sets(easy), as_sets(hard), torch.device("cpu"), entities=12)
    ranker.buffer = ranker.buffer[:buffer_rows]
    assert ranker.ranks(torch.arange(60), scores)[1].tolist() == expected


@pytest.mark.parametrize(("width", "k"), [(5, 8), (100, 3), (1237, 8), (4096, 1)])
def test_largest_is_topk(width, k):
    rows = torch.randn(9, width, generator=torch.Generator().manual_seed(0))
    assert all(map(torch.equal, largest(rows, k), rows.topk(min(k, width)), strict=True))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    out = tmp_path_factory.mktemp("sampled") / "small"
    sample(KnowledgeGraph(**vars(random_graph(0, 14, 3, 170))), out, count=8)
    return out


@pytest.fixture
def copy(folder, tmp_path):
    return Path(shutil.copytree(folder, tmp_path / "copy"))


@pytest.fixture(scope="module")
def fitted(folder):
    return Model.from_predictor(random_model(entities=14).predictor, KnowledgeGraph.load(folder))


@pytest.mark.parametrize(("split", "earlier"), [("valid", "train"), ("test", "valid")])
def test_sampled_answers_are_the_enumeration_of_assignments(folder, split, earlier):
    benchmark = Benchmark.load(folder)
    chosen, graphs = benchmark.queries(split), []
    for through in (earlier, split):
        graphs.append(np.zeros((6, 14, 14)))
        for h, r, t in benchmark.kg.facts(through).tolist():
            graphs[-1][r, h, t] = graphs[-1][r ^ 1, t, h] = 1
    assert chosen.counts == dict.fromkeys(PATTERNS, 8)
    names = [name for name in PATTERNS for _ in range(8)]
    for name, query, easy, hard in zip(
        names, chosen.tuples, chosen.easy.dense(), chosen.hard.dense(), strict=True
    ):
        formula = to_query(PATTERNS[name], flatten(query))
        before, after = (enumerate_assignments(formula, graph, None) > 0 for graph in graphs)
        assert easy.tolist() == before.tolist() and hard.tolist() == (after & ~before).tolist()
        assert name not in NEGATED or (before & ~after).any()


def test_missing_answer_files_are_derived(folder, copy):
    for file in copy.glob("*-answers.pkl"):
        file.unlink()
    read, derived = (Benchmark.load(path).queries() for path in (folder, copy))
    assert torch.equal(read.easy.dense(), derived.easy.dense())
    assert torch.equal(read.hard.dense(), derived.hard.dense())


def test_a_sampled_folder_keeps_names_labels_and_facts(tmp_path):
    facts = [(f"e {i}", "+r", f'"{(i * j) % 9}"') for i in range(12) for j in range(5)]
    kg = KnowledgeGraph.load(facts, labels={"e 1": "One\tand, only", "+r": "plus"})
    sample(kg, tmp_path / "out", ["1p"], 3)
    back = KnowledgeGraph.load(tmp_path / "out")
    assert back.vocabulary.fingerprint == kg.vocabulary.fingerprint
    assert back.vocabulary.entities.labels == {"e 1": "One\tand, only"}
    assert sorted(back.facts("test").tolist()) == sorted(kg.train.tolist())
    with pytest.raises(DataError, match="not an empty folder"):
        sample(kg, tmp_path / "out")


@pytest.mark.parametrize("method", ["var2vec", "cqd-beam", "propagate"])
def test_the_report_is_the_mean_over_answers_queries_and_patterns(folder, fitted, method):
    chosen = Benchmark.load(folder).queries()
    report = qgraph.evaluate(fitted, folder, method, recorded="train+valid")
    rows = zip(
        fitted.score(chosen.batch, method), chosen.easy.dense(), chosen.hard.dense(), strict=True
    )
    values = (
        np.array([plain_metrics(*(x.numpy() for x in row)) for row in rows])
        .reshape(14, 8, 4)
        .mean(1)
    )
    found = [
        [row[m] for m in ("mrr", "hits@1", "hits@3", "hits@10")] for row in report.patterns.values()
    ]
    np.testing.assert_allclose(found, values, atol=1e-6)
    assert (report.avg_e, report.avg_n) == pytest.approx(
        (values[:9, 0].mean(), values[9:, 0].mean())
    )


def test_methods_see_only_training_facts_by_default(folder, fitted):
    report = qgraph.evaluate(fitted, folder, "exact", split="valid", patterns="1p")
    assert report.patterns["1p"]["hits@1"] == 0 and report.avg_n is None
    assert (
        "caveat"
        in qgraph.evaluate(fitted, folder, "propagate", split="valid", patterns="1p").settings
    )
    with pytest.raises(ModelError, match="cannot count as recorded"):
        qgraph.evaluate(fitted, folder, split="valid", recorded="train+valid")


def test_a_limit_is_seeded_and_ignores_the_other_patterns(folder):
    benchmark = Benchmark.load(folder)
    alone = benchmark.queries(patterns="2in", limit=3).tuples
    assert alone == benchmark.queries(patterns=["2in", "2p"], limit=3).tuples[3:]
    assert alone != benchmark.queries(patterns="2in", limit=3, seed=1).tuples


def test_a_model_that_saw_the_test_facts_or_other_names_is_refused(folder, fitted, model):
    kg = KnowledgeGraph.load(folder)
    leaky = Model.from_predictor(fitted.predictor, KnowledgeGraph(kg.vocabulary, kg.facts("test")))
    with pytest.raises(ModelError, match=f"learned from {len(kg.test)} of the test facts"):
        qgraph.evaluate(leaky, folder)
    with pytest.raises(ModelError, match="another vocabulary: it has 7 entities"):
        qgraph.evaluate(model, folder)


NEEDED = [
    "stats.txt",
    "id2ent.pkl",
    "id2rel.pkl",
    "train.txt",
    "valid.txt",
    "test.txt",
    "test-queries.pkl",
]


@pytest.mark.parametrize("name", NEEDED)
def test_a_missing_file_is_named(copy, fitted, name):
    (copy / name).unlink()
    with pytest.raises(DataError, match=f"{name} is missing"):
        qgraph.evaluate(fitted, copy)


@pytest.mark.parametrize("keep", [0, 0.5])
@pytest.mark.parametrize("name", [*NEEDED, "test-easy-answers.pkl", "test-hard-answers.pkl"])
def test_a_truncated_file_is_named(copy, fitted, name, keep):
    content = (copy / name).read_bytes()
    (copy / name).write_bytes(content[: int(len(content) * keep)])
    with pytest.raises(DataError, match=name):
        qgraph.evaluate(fitted, copy)


@pytest.mark.parametrize("kind", ["easy", "hard"])
def test_answers_to_other_queries_are_named(copy, fitted, kind):
    shutil.copy(copy / f"valid-{kind}-answers.pkl", copy / f"test-{kind}-answers.pkl")
    with pytest.raises(DataError, match=f"test-{kind}-answers.pkl does not match"):
        qgraph.evaluate(fitted, copy)


def test_a_pickle_runs_no_code(copy):
    class Marker:
        def __reduce__(self):
            return os.mkdir, (str(copy / "ran"),)

    (copy / "test-queries.pkl").write_bytes(pickle.dumps(Marker()))
    with pytest.raises(DataError, match="unsafe: it would run"):
        QueryBatch.from_benchmark(copy)
    assert not (copy / "ran").exists()


@pytest.fixture
def archive(folder, tmp_path, monkeypatch):
    """The folder as ``NELL-betae`` in an archive on a loopback server."""
    packed = shutil.copytree(folder, tmp_path / "packed" / "data" / "NELL-betae")
    head, relation, _ = (facts := KnowledgeGraph.load(folder).train.tolist())[0]
    query, tails = (head, (relation,)), {t for h, r, t in facts if (h, r) == (head, relation)}
    betae.write_pickle(packed / "train-queries.pkl", {PATTERNS["1p"]: {query}})
    betae.write_pickle(packed / "train-answers.pkl", {query: tails})
    file = Path(
        shutil.make_archive(str(tmp_path / "served" / "KG_data"), "zip", tmp_path / "packed")
    )
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=file.parent)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setattr(
            download, "ARCHIVE_URL", f"http://127.0.0.1:{server.server_port}/{file.name}"
        )
        monkeypatch.setattr(
            download, "ARCHIVE_HASH", f"md5:{hashlib.md5(file.read_bytes()).hexdigest()}"
        )
        monkeypatch.setenv("QGRAPH_DATA", str(tmp_path / "data"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield file
        server.shutdown()


def test_a_benchmark_is_downloaded_once_by_name(archive):
    assert Benchmark.load("NELL-betae").queries().origin == "official"
    archive.unlink()
    assert len(QueryBatch.from_benchmark("NELL-betae", patterns=["2p"], limit=5)) == 5


def test_the_download_keeps_the_training_queries(archive):
    training = Benchmark.load("NELL-betae").queries("train")
    assert (training.origin, training.counts) == ("official", {"1p": 1})


@pytest.mark.parametrize("zip_kept", [True, False])
def test_an_earlier_download_gets_its_training_queries(archive, zip_kept):
    benchmark = Benchmark.load("NELL-betae")
    for file in benchmark.path.glob("train-*"):
        file.unlink()
    (benchmark.path / "downloaded.txt").write_text("address md5:0\n")
    assert benchmark.queries().origin == "official"
    (archive if zip_kept else benchmark.path.parent / archive.name).unlink()
    training = benchmark.queries("train")
    assert (training.origin, training.counts) == ("official", {"1p": 1})
    assert (benchmark.path / "train-answers.pkl").exists()


def test_queries_put_into_a_downloaded_folder_are_unverified(archive):
    benchmark = Benchmark.load("NELL-betae")
    (benchmark.path / "sampled.json").unlink()
    file = benchmark.path / "test-queries.pkl"
    betae.write_pickle(file, {PATTERNS["2p"]: betae.read_pickle(file)[PATTERNS["2p"]]})
    assert [benchmark.queries(s).origin for s in ("valid", "test")] == ["official", "unverified"]


def test_a_download_with_another_checksum_is_dropped(archive, tmp_path):
    archive.write_bytes(archive.read_bytes() + b"\0")
    with pytest.raises(DataError, match="MD5 hash"):
        Benchmark.load("NELL-betae")
    assert not list((tmp_path / "data").iterdir())


@pytest.mark.slow
def test_the_embedded_graph_has_every_pattern_in_both_splits():
    for split in ("valid", "test"):
        chosen = Benchmark.load("countries").queries(split)
        assert list(chosen.counts) == list(PATTERNS) and min(chosen.counts.values()) >= 50
        assert chosen.hard.sizes().min() >= 1


@pytest.mark.parametrize("name", ["FB15k-237-q2b", "NELL-q2b"])
@pytest.mark.slow
def test_exact_gives_the_official_query2box_hard_answers(name):
    path = Path(os.environ.get("QGRAPH_DATA") or "no data") / name
    if not path.exists():
        pytest.skip(f"set QGRAPH_DATA to a folder that holds {name}")
    chosen = Benchmark.load(path).queries()
    derived = answers(chosen.stage.after, chosen.groups).without(chosen.easy)
    assert chosen.origin == "official" and len(chosen) > 49_000
    assert torch.equal(derived.keys, chosen.hard.keys)


@pytest.mark.parametrize(("rows", "entities"), [(1, 5), (3, 512), (7, 1300), (0, 600)])
def test_the_tiled_product_is_the_plain_one(rows, entities):
    generator = torch.Generator().manual_seed(0)
    queries, table = (torch.randn(n, 6, generator=generator) for n in (rows, entities))
    torch.testing.assert_close(
        dot_all(queries, table, torch.empty(rows, entities)), queries @ table.T
    )
