"""Two real processes on loopback, and CUDA where there is one."""

import json
import os
import socket
import subprocess
import sys

import pytest
import torch
from reference import admissible_query, any_query, queries, random_model

import qgraph
from qgraph import Model

cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")


def torchrun(*arguments):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    launcher = [
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--master-addr=127.0.0.1",
        f"--master-port={port}",
    ]
    loopback = {"GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0"}
    command = [sys.executable, "-m", *launcher, "-m", *map(str, arguments), "--device", "cpu"]
    done = subprocess.run(
        command, capture_output=True, text=True, env=os.environ | loopback, timeout=300
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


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


def test_two_processes_train_as_well_as_one(tmp_path):
    torchrun("qgraph", "train", "countries", "--out", tmp_path, "--dim", 32, "--epochs", 6)
    alone = qgraph.train("countries", dim=32, epochs=6, device="cpu")
    together = Model.load(tmp_path, "cpu")
    assert together.settings["validation_mrr"] == pytest.approx(
        alone.settings["validation_mrr"], abs=0.02
    )


@cuda
@pytest.mark.parametrize("method", ["propagate", "exact", "cqd-beam", "var2vec", "cqd-co"])
def test_cuda_scores_and_explains_as_the_cpu_does(method):
    batch = queries(any_query if method in ("propagate", "exact") else admissible_query, 30)
    options = {"steps": 10} if method == "cqd-co" else {}
    here, there = random_model(), random_model().to(f"cuda:{torch.cuda.device_count() - 1}")
    scores = there.score(batch, method, **options)
    assert scores.device == there.device
    torch.testing.assert_close(
        scores.cpu(), here.score(batch, method, **options), atol=1e-3, rtol=1e-3
    )
    for query in batch:
        found, expected = (m.ask(query, method, explain=True, **options) for m in (there, here))
        assert {a.entity for a in found if a.known} == {a.entity for a in expected if a.known}


@cuda
def test_cuda_trains_and_evaluates(countries, tmp_path):
    model = qgraph.train("countries", device="cuda", out=tmp_path, messages=["mlp2"])
    expected = qgraph.evaluate(countries, "countries", "propagate").avg_e
    for trained in (model, Model.load(tmp_path, "cpu")):
        assert qgraph.evaluate(trained, "countries", "propagate").avg_e == pytest.approx(
            expected, abs=0.03
        )
