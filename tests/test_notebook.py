import json

import nbclient
import nbformat

from helpers import ROOT


def test_the_notebook_goes_from_a_sweep_to_its_figure(tmp_path):
    notebook = nbformat.read(ROOT / "examples/sweep.ipynb", as_version=4)
    assert not any(cell.get("outputs") for cell in notebook.cells)
    nbclient.NotebookClient(notebook, timeout=900, resources={"metadata": {"path": tmp_path}}).execute()
    assert "mixup-error" in notebook.cells[-1].outputs[0].data["image/svg+xml"]
    scores = json.loads((tmp_path / "results/scores.json").read_text())["scores"]
    assert [(row["models"], row["failures"]) for row in scores] == [(12, [])] * 4
