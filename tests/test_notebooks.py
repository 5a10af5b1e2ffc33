from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

pytestmark = pytest.mark.slow

NOTEBOOKS = sorted((Path(__file__).parents[1] / "notebooks").glob("*.ipynb"))


def outputs(notebook):
    return [output for cell in notebook.cells for output in cell.get("outputs", [])]


def figures(notebook):
    return sum("image/png" in output.get("data", {}) for output in outputs(notebook))


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_runs_and_is_saved_with_its_figures(path, tmp_path):
    notebook = nbformat.read(path, as_version=4)
    saved = figures(notebook)
    assert not [output for output in outputs(notebook) if output.get("name") == "stderr"]
    NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute()
    assert figures(notebook) == saved > 0


def test_jupyter_gets_rich_output_and_a_progress_bar():
    source = """
import slopewise.progress
import slopewise as sw
sw.progress.DELAY = 0
sw.calibrate(sw.line([1, 2, 3], [1, 2, 4], 1), trials=200)
"""
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(source)])
    *streams, result = outputs(NotebookClient(notebook).execute())
    assert "calibrating" in "".join(stream.text for stream in streams)
    assert "<table" in result.data["text/html"]


def test_each_figure_is_shown_once_and_nothing_warns():
    setup = "import slopewise as sw\nmodel = sw.line([1, 2, 3], [1, 2, 4], 1)\nfit = sw.fit(model, draws=500)\n"
    sources = [
        f"{setup}fit.plot()",
        "fit.plot();",
        "fit.plot()\nfit",
        "fit.plot('corner')",
        "figure = fit.plot()\nfigure.suptitle('title')\nfigure",
        "figure",
        "sw.compare({'first': fit, 'second': sw.fit(model, draws=500)}).plot()",
        "sw.calibrate(model, trials=50).plot()",
        "sw.plot_likelihood(model, 'slope')",
    ]
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, sources)))
    NotebookClient(notebook).execute()
    assert [figures(nbformat.v4.new_notebook(cells=[cell])) for cell in notebook.cells] == [1] * len(sources)
    assert not [output for output in outputs(notebook) if "Warning" in output.get("text", "")]
