"""Every notebook runs with no GPU, and is saved with its plots."""

import re
from pathlib import Path

import nbformat
import pytest

from notebooks.refresh import FOLDER, run

NOTEBOOKS = sorted(FOLDER.glob("*.ipynb"))
# The saved pictures show the defaults; this reaches the sliders' two ends.
SLIDE = """
import lab

for draw, choices in lab.panels:
    for end in (0, -1):
        draw(**{name: values[end] for name, values in choices.items()})
"""


def pictures(notebook):
    shown = [output.get("data", {}) for cell in notebook.cells for output in cell.get("outputs", ())]
    return sum("image/png" in data or "<img" in data.get("text/html", "") for data in shown)


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_runs_and_draws_the_plots_that_it_was_saved_with(path: Path, monkeypatch, tmp_path):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setenv("GPUSIM_HOME", str(tmp_path))
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    notebook = nbformat.read(path, as_version=4)
    saved = pictures(notebook)
    notebook.cells.append(nbformat.v4.new_code_cell(SLIDE))
    run(notebook)
    assert pictures(notebook) == saved > 0


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_opens_with_a_prediction_and_answers_each_of_its_exercises(path: Path):
    cells = [cell.source for cell in nbformat.read(path, as_version=4).cells]
    assert "**Predict.**" in cells[0]
    exercises = next(cell for cell in cells if cell.startswith("## Exercises"))
    asked = re.findall(r"^(\d)\. ", exercises, re.MULTILINE)
    assert len(asked) >= 2 and re.findall(r"lab\.answer\(\s*(\d)", "".join(cells)) == asked


def test_moving_a_slider_redraws_the_picture_in_place():
    cells = [
        "import ipywidgets, lab\n"
        "sliders = []\n"
        "ipywidgets.Widget.on_widget_constructed(sliders.append)\n"
        "lab.knobs(lambda size=1: f'size {size}', size=[1, 2, 3])",
        "sliders[-1].value = 3",
    ]
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(cell) for cell in cells])
    run(notebook)
    assert notebook.cells[0].outputs[0].data["text/plain"] == "'size 3'"
