"""Two real processes on loopback, and a second device: a simulated one, and CUDA if present."""

import json
import os
import runpy
import subprocess
import sys
from contextlib import nullcontext

import pytest
import simulated
import torch
from reference import admissible_query, any_query, queries, random_model

import qgraph
from qgraph import Model, QGraphError, distributed
from qgraph.methods import METHODS
from qgraph.training import calibrator


def torchrun(*arguments, processes=2):
    launcher = [
        "torch.distributed.run",
        f"--nproc-per-node={processes}",
        "--rdzv-backend=c10d",
        "--rdzv-endpoint=127.0.0.1:0",  # a port that was free a moment ago might be taken
        "--local-addr=127.0.0.1",
    ]
    loopback = {"GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0"}
    command = [sys.executable, "-m", *launcher, "-m", *map(str, arguments), "--device", "cpu"]
    done = subprocess.run(
        command, capture_output=True, text=True, env=os.environ | loopback, timeout=300
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.slow
def test_two_processes_give_the_metrics_of_one(countries, tmp_path):
    countries.save(tmp_path)
    report = json.loads(
        torchrun(
            "qgraph.eval", "--model", tmp_path, "--method", "propagate", "--limit", 11, "--json"
        )
    )
    alone = qgraph.evaluate(countries, "countries", "propagate", limit=11)
    assert report["processes"] == 2
    for name, row in alone.patterns.items():
        assert report["patterns"][name] == pytest.approx(row, abs=1e-4)


@pytest.mark.slow
def test_two_processes_train_as_well_as_one(tmp_path):
    torchrun("qgraph", "train", "countries", "--out", tmp_path, "--dim", 32, "--epochs", 6)
    alone = qgraph.train("countries", dim=32, epochs=6, device="cpu")
    together = Model.load(tmp_path, "cpu")
    assert together.settings["validation_mrr"] == pytest.approx(
        alone.settings["validation_mrr"], abs=0.02
    )


SHARED = """
import sys, torch, qgraph
from qgraph import distributed
from qgraph.training import calibrator
from qgraph.training.predictor import Trainer
from qgraph.training.settings import Settings

@torch.no_grad()
def trained():
    kg, tables = qgraph.KnowledgeGraph.load("countries"), []
    for negatives in (0, 100):
        settings = Settings("complex", 16, 1, 700, negatives, 0.01, 0.05, 1)
        predictor = Trainer(kg, kg.index(), settings, None).run(False)[0]
        tables += [predictor.entities, predictor.relations]
    tiny = qgraph.train([("a", "r", "b")], dim=2, epochs=2, device="cpu", minutes=9)
    calibrator._ENOUGH = 1  # so that the processes share its fit too
    return [*tables, tiny.predictor.entities], qgraph.Model.from_predictor(predictor, kg)

if __name__ == "__main__":
    with distributed.joined("cpu"):
        torch.save(trained(), f"{sys.argv[1]}/{distributed.rank()}.pt")
"""


@pytest.mark.slow
def test_three_processes_take_the_steps_of_one(tmp_path, monkeypatch):
    (tmp_path / "shared.py").write_text(SHARED)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setattr(calibrator, "_ENOUGH", calibrator._ENOUGH)  # the script changes it
    torchrun("shared", tmp_path, processes=3)
    expected, alone = runpy.run_path(str(tmp_path / "shared.py"))["trained"]()
    for rank in (0, 2):
        tables, model = torch.load(tmp_path / f"{rank}.pt", weights_only=False)
        for found, wanted in zip(tables, expected, strict=True):
            assert (found - wanted).norm() < 0.01 * wanted.norm()
    assert qgraph.evaluate_links(model).mrr == pytest.approx(
        qgraph.evaluate_links(alone).mrr, abs=0.05
    )


@pytest.mark.parametrize(
    ("device", "expected"),
    [("cuda", "cuda:1"), ("cuda:2", "cuda:3"), ("cpu", "cpu"), ("cuda:3", None)],
)
def test_each_process_gets_a_gpu_of_its_own(monkeypatch, device, expected):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 4)
    monkeypatch.setenv("LOCAL_RANK", "1")
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "2")
    with nullcontext() if expected else pytest.raises(qgraph.QGraphError, match="a GPU each"):
        assert distributed.own_device(device) == expected


@pytest.mark.slow
def test_two_processes_rank_each_fact_once(countries, tmp_path):
    countries.save(tmp_path)
    report = json.loads(torchrun("qgraph", "links", "--model", tmp_path, "--json"))
    for side, row in qgraph.evaluate_links(countries).sides.items():
        assert report["sides"][side] == pytest.approx(row, abs=1e-4)


PRECISION = """
import torch, qgraph
matmul = torch.backends.cuda.matmul
for precision in ("medium", "high", "highest"):
    torch.set_float32_matmul_precision(precision)
    qgraph.train([("a", "r", "b")], dim=2, epochs=1)
    assert torch.get_float32_matmul_precision() == precision
for precision in ("tf32", "ieee"):
    matmul.fp32_precision = precision
    qgraph.train([("a", "r", "b")], dim=2, epochs=1)
    assert matmul.fp32_precision == precision
"""


@pytest.mark.parametrize("device", ["mps", "mps:0", torch.device("mps"), "meta", "xpu"])
def test_a_type_of_device_that_is_not_supported_is_refused_at_once(model, device):
    """The data does not exist, so the refusal comes before anything is read."""
    for call in model.to, lambda device: qgraph.train("nowhere", device=device):
        with pytest.raises(QGraphError, match="runs on cpu and cuda"):
            call(device)


@pytest.mark.slow
def test_training_leaves_the_callers_precision_as_it_was():
    done = subprocess.run([sys.executable, "-c", PRECISION], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.fixture(scope="module")
def simulation():
    """Calls ``check(device, *arguments)`` in the process that has the simulated device."""
    with simulated.process() as process:
        yield lambda check, *arguments: process.submit(check, simulated.DEVICE, *arguments).result()


@pytest.fixture(params=["simulated", "cuda"])
def elsewhere(request):
    if request.param == "simulated":
        return request.getfixturevalue("simulation")
    if not torch.cuda.is_available():
        pytest.skip("needs CUDA")
    return lambda check, *arguments: check(f"cuda:{torch.cuda.device_count() - 1}", *arguments)


@pytest.fixture(scope="module")
def saved(countries, tmp_path_factory):
    countries.save(folder := tmp_path_factory.mktemp("model"))
    return folder


def mix_devices(device):
    torch.zeros(2, device=device).index_add_(0, torch.tensor([1]), torch.ones(1, device=device))


@pytest.mark.slow
def test_a_tensor_on_the_wrong_device_is_noticed(elsewhere):
    with pytest.raises(RuntimeError, match="device"):
        elsewhere(mix_devices)


def score_and_explain(device, method):
    batch = queries(any_query if method in ("propagate", "exact") else admissible_query, 20)
    options = {"steps": 10} if method == "cqd-co" else {}
    model = random_model().to(device)
    scores = model.score(batch, method, **options)
    assert scores.device == model.device == torch.device(device)
    answers = [model.ask(query, method, explain=True, **options) for query in batch[:6]]
    return scores.tolist(), [{a.entity for a in found if a.known} for found in answers]


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.slow
def test_a_device_scores_and_explains_as_the_cpu_does(elsewhere, method):
    scores, known = elsewhere(score_and_explain, method)
    expected, expected_known = score_and_explain("cpu", method)
    torch.testing.assert_close(scores, expected, atol=1e-3, rtol=1e-3)
    assert known == expected_known


def train_and_evaluate(device, folder):
    settings = {"dim": 32, "epochs": 4, "batch_size": 256, "negatives": 200, "messages": ["mlp2"]}
    model = qgraph.train("countries", device=device, out=folder, **settings)
    reports = [qgraph.evaluate(model, "countries", m, limit=30) for m in ("var2vec", "propagate")]
    return [qgraph.evaluate_links(model).mrr, *(report.avg_e for report in reports)]


@pytest.mark.slow
def test_a_device_trains_and_evaluates_as_the_cpu_does(elsewhere, tmp_path):
    figures = elsewhere(train_and_evaluate, tmp_path)
    assert figures == pytest.approx(train_and_evaluate("cpu", None), abs=0.04)
    reopened = qgraph.evaluate_links(Model.load(tmp_path, "cpu")).mrr
    assert reopened == pytest.approx(figures[0], abs=0.01)


def count_waits(device, folder, method):
    model, counts = Model.load(folder, device), []
    for limit in (10, 100):
        chosen = qgraph.Benchmark.load().queries(patterns="2p,2in,pni", limit=limit)
        simulated.Device.waits = 0
        qgraph.evaluate(model, chosen, method)
        counts.append(simulated.Device.waits)
    return counts


@pytest.mark.parametrize("method", ["var2vec", "propagate", "cqd-beam", "exact"])
@pytest.mark.slow
def test_the_host_does_not_wait_for_each_query(simulation, saved, method):
    few, many = simulation(count_waits, saved, method)
    assert 0 < many <= few + 20  # for 270 more queries, which bring a few more relations
