"""The manual's examples run, and what earlier releases saved still opens."""

import json
import re
import sys
import types
from pathlib import Path

import pytest
import torch

import qgraph
from qgraph.methods import METHODS
from qgraph.nn.scorers import SCORERS

ROOT = Path(__file__).parents[2]


def run_examples(page, monkeypatch):
    module = types.ModuleType("example")
    monkeypatch.setitem(sys.modules, "example", module)
    for code in re.findall(r"```python\n(.*?)```", (ROOT / page).read_text("utf-8"), re.S):
        exec(code, vars(module))
    return module


@pytest.mark.slow
def test_the_tutorial(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    page = run_examples("docs/tutorial.md", monkeypatch)
    shown = capsys.readouterr().out
    described = re.search(
        r"(1,904 facts.*?)\.\.\.", (ROOT / "docs/tutorial.md").read_text("utf-8"), re.S
    )
    assert described[1] in shown and "1  Euro " in shown and "1  Europe" in shown
    comparison = page.model.settings["comparison"]
    assert comparison["ask"] > comparison["popularity"]
    assert all(row["ask"] > row["popularity"] for row in page.report.relations)
    assert (page.answers[0].entity, page.answers[0].known) == ("South America", False)
    assert page.cited and set(page.cited) <= set(page.rows) and re.search("Colombia +Panama", shown)
    means = page.bins[["score", "true"]].mean()
    assert means["true"].iloc[0] < means["score"].iloc[-1] < means["true"].iloc[-1]
    assert "in_continent(Peru, Asia)" in [edge.atom for edge in page.doubtful]


@pytest.mark.slow
def test_the_python_page(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    example = run_examples("docs/python.md", monkeypatch)
    assert example.scores.shape == (100, 908) and example.answers[0].known


def test_the_readmes_first_prediction_proves_true(countries):
    query = re.search(r"qgraph ask '(.*?)'", (ROOT / "README.md").read_text("utf-8"))[1]
    (edge,) = countries.ask(query, explain=True)[0].witness.edges
    test = (ROOT / "datasets/countries/test.tsv").read_text("utf-8").splitlines()
    assert not edge.known and f"{edge.head}\t{edge.relation}\t{edge.tail}" in test
    assert edge.reasons[0].kind == "path" and edge.reasons[0].facts[0].relation == "borders"


def test_the_page_on_updating(monkeypatch, capsys):
    run_examples("docs/updating.md", monkeypatch)
    shown = capsys.readouterr().out
    assert (
        "1  Europe" in shown
        and "because borders(Atlantis, Portugal)" in shown
        and "1  West" in shown
    )


@pytest.mark.slow
def test_the_recipes(monkeypatch):
    monkeypatch.chdir(ROOT)
    found = run_examples("docs/recipes.md", monkeypatch)
    test = [
        line.split("\t") for line in (ROOT / "datasets/countries/test.tsv").open(encoding="utf-8")
    ]
    test = {(head, relation, tail.strip()) for head, relation, tail in test}
    assert test & {(a.entities[0], "uses", a.entities[1]) for a in found.pairs}
    assert found.cities[0].entity == "Brussels"
    assert "France" in {a.entity for a in found.large if a.known}
    assert {"English", "French"} < {a.entity for a in found.widespread if a.known}
    assert len(test & {(e.head, e.relation, e.tail) for e in found.missing}) >= 7
    assert "in_continent(Peru, Asia)" in [edge.atom for edge in found.doubtful[:3]]
    assert {"Chile", "Bolivia", "Ecuador"} & {n.entity for n in found.alike}


@pytest.mark.slow
def test_the_page_on_whole_graphs(monkeypatch):
    assert run_examples("docs/survey.md", monkeypatch).vectors.shape == (2, 256)


@pytest.mark.slow
def test_the_page_on_extending(monkeypatch):
    monkeypatch.setitem(SCORERS, "shifted", None)
    monkeypatch.setitem(METHODS, "cautious", None)
    spelling = run_examples("docs/extending.md", monkeypatch).spelling
    (edge,) = spelling.ask("?x : has_capital(Gibraltar, ?x)", explain=True)[0].witness.edges
    assert edge.tail == "Gibraltar City" and "spelling" in {why.kind for why in edge.reasons}
    model = qgraph.train([("a", "r", "b"), ("b", "r", "c")], scorer="shifted", dim=4, epochs=1)
    raw = model.predictor(torch.tensor([0]), torch.tensor([0]))
    torch.testing.assert_close(
        model.score("?x : r(a, ?x)", "cautious", offset=1), (raw - 1).sigmoid()
    )


@pytest.mark.parametrize("page", ["README.md", *sorted(ROOT.glob("docs/*.md"))], ids=str)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```", "", (ROOT / page).read_text("utf-8"), flags=re.S)
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
        path = (ROOT / page).parent / target if target else ROOT / page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", path.read_text("utf-8").lower())
            assert anchor in {re.sub(r"[^\w-]", "", h.replace(" ", "-")) for h in headings}, target


def test_a_model_of_format_1_opens_whole():
    """The folder and its scores were written by the first release, and must never be rewritten."""
    folder = ROOT / "tests" / "format-1"
    model, saved = (
        qgraph.Model.load(folder, "cpu"),
        json.loads((folder / "scores.json").read_text()),
    )
    assert model.vocabulary.entities.labels == {"e0": "Zero"}
    for row in saved:
        scores = model.score(row["query"], row["method"], **row["options"])[0]
        assert scores.tolist() == pytest.approx(row["scores"], rel=1e-3, abs=1e-7)


@pytest.mark.parametrize("name", ["format-2", "format-3"])
@pytest.mark.slow
def test_a_model_of_a_later_format_opens_whole(name, tmp_path):
    """The folders and scores were written by 0.3.0 and 0.4.0, and must never be rewritten."""
    folder = ROOT / "tests" / name
    (old := qgraph.Model.load(folder, "cpu")).save(tmp_path)
    saved, options = json.loads((folder / "scores.json").read_text()), {"k": 12, "prune": 0}
    for model in (old, qgraph.Model.load(tmp_path, "cpu")):
        for method, rows in saved.items():
            for query, expected in rows.items():
                scores = model.score(query, method, **options if method == "propagate" else {})
                assert scores[0].tolist() == pytest.approx(expected, rel=1e-3, abs=1e-5)
    newer = old.update(add=[("e1", "r9", f"new{i}") for i in range(12)])
    assert newer.ask("?x : r9(?x, new3)")[0].entity == "e1" and len(newer.audit(top=2)) == 2
    assert old.transfer([("a", "r0", "b")]).ask("?x : r0(a, ?x)")[0].entity == "b"
