"""The notebooks run offline from an empty cache, and each drawing shows exactly once."""

import re
from pathlib import Path

import pytest

nbclient = pytest.importorskip("nbclient")
nbformat = pytest.importorskip("nbformat")
for module in ("ipykernel", "matplotlib", "pandas"):
    pytest.importorskip(module)

NOTEBOOKS = sorted((Path(__file__).parents[1] / "notebooks").glob("*.ipynb"))


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("notebooks")

    def execute(notebook):
        resources = {"metadata": {"path": str(folder)}}
        nbclient.NotebookClient(notebook, timeout=300, resources=resources).execute()
        return [cell for cell in notebook.cells if cell.cell_type == "code"]

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(folder / "cache"))
        patch.setenv("IPYTHONDIR", str(folder / "ipython"))
        patch.delenv("MPLBACKEND", raising=False)
        yield execute


def pictures(cell):
    return sum("image/png" in output.get("data", {}) for output in cell.outputs)


def test_there_are_four_and_they_hold_no_outputs():
    assert len(NOTEBOOKS) == 4
    for path in NOTEBOOKS:
        assert not any(cell.get("outputs") for cell in nbformat.read(path, 4).cells)


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_notebook_runs(path, run):
    cells = run(nbformat.read(path, 4))
    assert sum(map(pictures, cells))
    for cell in cells:
        assert pictures(cell) == len(re.findall(r"\bdraw_\w+\(", cell.source)), cell.source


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
