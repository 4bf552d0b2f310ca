"""The command line, and what it writes for terminals, spreadsheets and notebooks."""

import csv
import io
import json
import subprocess
import sys

import pytest

import qgraph
from qgraph.benchmark.patterns import PATTERNS
from qgraph.cli import main

QUERY = "?l : borders(Germany, ?c) and speaks(?c, ?l) and not uses(?c, Euro)"


@pytest.fixture
def run(capsys):
    def call(*arguments, status=0):
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        captured = capsys.readouterr()
        assert (stop.value.code or 0) == status, captured.err
        return captured

    return call


@pytest.fixture(scope="module")
def saved(countries, tmp_path_factory):
    countries.save(folder := tmp_path_factory.mktemp("model"))
    return folder


def test_help_does_not_import_torch():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "qgraph", "--help"],
        capture_output=True,
        text=True,
    )
    assert "train" in done.stdout and "typer" in done.stderr and "torch" not in done.stderr


@pytest.mark.slow
def test_eval_with_no_arguments_prints_every_pattern():
    done = subprocess.run([sys.executable, "-m", "qgraph.eval"], capture_output=True, text=True)
    assert done.stdout.splitlines()[1].split() == ["Avg_e", "Avg_n", *PATTERNS], done.stderr


def test_eval_prints_one_json_object(run, saved):
    out = run(
        "eval",
        "--model",
        saved,
        "--method",
        "cqd-beam",
        "--patterns",
        "2i,2p",
        "--limit",
        7,
        "-o",
        "k=3",
        "--json",
    ).out
    report = json.loads(out)
    assert list(report["patterns"]) == ["2p", "2i"] and report["patterns"]["2p"]["queries"] == 7
    assert report["avg_e"] == pytest.approx(
        sum(row["mrr"] for row in report["patterns"].values()) / 2
    )
    assert report["limit"] == 7
    assert (report["avg_n"], report["options"]["k"], report["recorded"]) == (None, 3, "train")


def test_ask_gives_witnesses_as_json(run, saved):
    answers = json.loads(
        run("ask", QUERY, "--model", saved, "--top", 20, "--explain", "--json").out
    )["answers"]
    polish = next(answer for answer in answers if answer["entity"] == "Polish")
    assert polish["known"] and polish["rests_on_absence"] and polish["bindings"] == {"?c": "Poland"}
    edges = [
        (e["relation"], e["head"], e["tail"], e["known"], e["negated"]) for e in polish["witness"]
    ]
    assert edges == [
        ("borders", "Germany", "Poland", True, False),
        ("speaks", "Poland", "Polish", True, False),
        ("uses", "Poland", "Euro", False, True),
    ]


@pytest.mark.slow
def test_from_a_file_to_a_benchmark_a_model_and_a_table(run, tmp_path):
    rows = [
        f"e{i},r{j},e{(i * (j + 2) + k) % 15}"
        for i in range(15)
        for j in range(2)
        for k in range(3)
    ]
    (tmp_path / "facts.csv").write_text("\n".join(["Subject,Predicate,Object", *rows, rows[0]]))
    info = json.loads(run("info", tmp_path / "facts.csv", "--json").out)
    assert [row["facts"] for row in info.pop("by_relation")] == [45, 45]
    assert info == {
        "columns": {"head": "Subject", "relation": "Predicate", "tail": "Object"},
        "sample": ["e0", "r0", "e0"],
        "labels": {},
        "facts": 90,
        "entities": 15,
        "relations": 2,
        "splits": {},
        "skipped": {"repeated facts": 1},
    }
    run(
        "sample",
        tmp_path / "facts.csv",
        "--out",
        tmp_path / "bench",
        "--patterns",
        "2p,2in",
        "--count",
        4,
    )
    trained = run(
        "train", tmp_path / "bench", "--out", tmp_path / "model", "--dim", 8, "--epochs", 2
    )
    assert trained.out == "" and "15 entities" in trained.err
    report = json.loads(
        run("eval", "--data", tmp_path / "bench", "--model", tmp_path / "model", "--json").out
    )
    assert {name: row["queries"] for name, row in report["patterns"].items()} == {"2p": 4, "2in": 4}


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["ask", "?x : borders(Germny, ?x)"], "did you mean 'Germany'"),
        (["ask", "?x : borders(Germany ?x)"], "column 22"),
        (["ask", QUERY, "--method", "beam"], "unknown method 'beam'"),
        (["ask", QUERY, "--top", "0"], "top must be at least 1"),
        (["ask", QUERY, "-o", "k=many"], "option k takes a value like"),
        (["ask", QUERY, "-o", "top=3"], "unknown propagate option 'top'"),
        (["ask", "--file", "nowhere.txt"], "nowhere.txt"),
        (["ask"], "either a query or --file"),
        (["eval", "--patterns", "4p"], "no queries of the patterns 4p"),
        (["eval", "--split", "train"], "unknown split 'train'"),
        (["eval", "--data", "nowhere"], "nowhere is no file or folder"),
    ],
)
def test_a_mistake_names_its_cause(run, saved, arguments, cause):
    captured = run(*arguments, "--model", saved, status=1)
    assert captured.out == "" and cause in captured.err


def test_a_file_of_queries_loses_nothing_to_one_mistake(run, saved, tmp_path):
    file = tmp_path / "queries.txt"
    file.write_text(
        f"\ufeff# notes\r\n{QUERY}\r\n\r\n?x : nope(\r\n  ?x : uses(Spain, ?x) \r\n", newline=""
    )
    captured = run("ask", "--file", file, "--model", saved, "--top", 1, status=1)
    first, broken, last = map(json.loads, captured.out.splitlines())
    assert (first["query"], last["answers"][0]["entity"]) == (QUERY, "Euro")
    assert "syntax error" in broken["error"] and "line 4" in captured.err


def test_users_text_stays_text(run, tmp_path):
    names = ["<script>", "=1+1", "$x^$", "\x1b[31m[bold]red", "@SUM(1)"]
    model = qgraph.train([("a", "r", name) for name in names], dim=8, epochs=1, out=tmp_path)
    arguments = "ask", "?x : r(a, ?x)", "--model", tmp_path, "--method", "exact", "--explain"
    terminal = run(*arguments).out
    assert "\x1b" not in terminal and "\\x1b[31m[bold]red" in terminal and "<script>" in terminal
    rows = list(csv.DictReader(io.StringIO(run(*arguments, "--csv").out)))
    assert {"'=1+1", "'@SUM(1)", "<script>"} < {row["entity"] for row in rows}
    assert {a["entity"] for a in json.loads(run(*arguments, "--json").out)["answers"]} == set(names)
    answers = model.ask("?x : r(a, ?x)", "exact", explain=True)
    assert "<script>" not in answers._repr_html_() and "&lt;script&gt;" in answers._repr_html_()
    assert "$x^$" not in answers._repr_html_()
    assert set(answers.to_dataframe()["entity"]) == set(names)


# It dies by itself: a kill from outside could come after a quick training had ended.
DYING = """
import os, qgraph.cli, qgraph.training.predictor as trainer
write = trainer.write_tensors
trainer.write_tensors = lambda *arguments: (write(*arguments), os._exit(9))
qgraph.cli.main()
"""


@pytest.mark.slow
def test_training_that_is_killed_resumes(run, tmp_path):
    arguments = ["train", "countries", "--out", str(tmp_path), "--dim", "16", "--device", "cpu"]
    assert subprocess.run([sys.executable, "-c", DYING, *arguments]).returncode == 9
    assert "resuming after epoch" in run(*arguments).err
    assert qgraph.Model.load(tmp_path).settings["validation_mrr"] > 0.3
