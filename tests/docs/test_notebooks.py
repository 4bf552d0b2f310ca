"""The notebooks run offline from an empty cache, and each drawing shows exactly once."""

import re
import runpy
from pathlib import Path

import pytest
import torch

nbformat = pytest.importorskip("nbformat")
for module in ("nbclient", "ipykernel", "matplotlib", "pandas"):
    pytest.importorskip(module)

ROOT = Path(__file__).parents[2]
NOTEBOOKS = sorted((ROOT / "notebooks").glob("*.ipynb"))

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("notebooks")
    execute = runpy.run_path(str(ROOT / "notebooks" / "run.py"))["execute"]
    return lambda notebook: code_cells(execute(notebook, folder))


def code_cells(notebook):
    return [cell for cell in notebook.cells if cell.cell_type == "code"]


def pictures(cell):
    return sum("image/png" in output.get("data", {}) for output in cell.outputs)


def check_pictures(cells):
    assert sum(map(pictures, cells))
    for cell in cells:
        assert pictures(cell) == len(re.findall(r"\bdraw_\w+\(", cell.source)), cell.source


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_notebook_shows_its_drawings_without_being_run(path):
    """``python notebooks/run.py`` stores them."""
    check_pictures(code_cells(nbformat.read(path, 4)))
    assert path.stat().st_size < 500_000


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_notebook_runs(path, run):
    cells = run(nbformat.read(path, 4))
    check_pictures(cells)
    if path.stem.endswith("network"):
        table = cells[-1].outputs[0].data["text/plain"]
        assert table.startswith("Net on") and float(re.search(r"MRR +(\S+)", table)[1]) > 15


def test_a_network_takes_under_40_lines_of_documented_names():
    cells = code_cells(nbformat.read(ROOT / "notebooks" / "5-your-own-network.ipynb", 4))
    code = "\n".join(cell.source for cell in cells)
    manual = "".join(page.read_text("utf-8") for page in ROOT.glob("docs/*.md"))
    names = set(".".join(re.findall(r"\b(?:qgraph|kg|batch)\.([\w.]+)", code)).split("."))
    assert sum(bool(line.strip()) for line in code.splitlines()) < 40
    assert names - set(re.findall(r"\w+", manual)) - set(dir(torch.Tensor)) == set()


def test_a_drawing_shows_once_however_it_is_called(run):
    setup = """
from functools import partial
from qgraph import KnowledgeGraph
from qgraph.viz import draw_query
draw = partial(draw_query, "?x : r(a, ?x)", KnowledgeGraph.load([("a", "r", "b")]))
"""
    calls = [
        "draw()",
        "figure = draw()",
        "display(draw())",
        "import matplotlib.pyplot as plt\ndraw(plt.subplots()[1])",
        "for ax in plt.subplots(2)[1]:\n    draw(ax)",
    ]
    cells = [nbformat.v4.new_code_cell(source) for source in [setup, *calls]]
    assert list(map(pictures, run(nbformat.v4.new_notebook(cells=cells)))) == [0, 1, 1, 1, 1, 1]
