from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

ROOT = Path(__file__).parents[1]


def outputs(notebook):
    return [output for cell in notebook.cells for output in cell.get("outputs", [])]


def pictures(notebook):
    return sum("image/png" in output.get("data", {}) for output in outputs(notebook))


@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.stem)
def test_a_notebook_runs_and_is_saved_with_its_pictures(path, monkeypatch, dataset):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    monkeypatch.delenv("MPLBACKEND", raising=False)
    notebook = nbformat.read(path, as_version=4)
    if "dataset" in notebook.metadata:
        dataset(notebook.metadata.dataset)
    saved = pictures(notebook)
    NotebookClient(notebook).execute()
    assert pictures(notebook) == saved > 0
    assert not any("Warning" in output.get("text", "") for output in outputs(notebook))
