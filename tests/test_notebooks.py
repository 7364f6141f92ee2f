"""Each notebook runs at a small size, and is stored without outputs."""

import json
import re
from pathlib import Path

import jax
import matplotlib.pyplot as plt
import pytest

NOTEBOOKS = sorted(Path(__file__).parent.parent.glob("notebooks/*.ipynb"))


@pytest.fixture(autouse=True)
def as_in_a_new_kernel(tmp_path, monkeypatch):
    """An empty folder, and float32 set globally so that a cell can turn float64 on."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(plt, "show", lambda: None)
    plt.switch_backend("agg")
    jax.config.update("jax_enable_x64", False)
    yield
    jax.config.update("jax_enable_x64", True)
    plt.close("all")


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_notebook(path):
    cells = json.loads(path.read_text(encoding="utf-8"))["cells"]
    assert not any(cell.get("outputs") for cell in cells)
    first, *others = ["".join(cell["source"]) for cell in cells if cell["cell_type"] == "code"]
    first, found = re.subn(r"^SIZE = 1\b", "SIZE = 0.02", first, flags=re.M)
    assert found == 1

    names = {"__name__": "__main__"}
    for number, source in enumerate([first, *others], 1):
        exec(compile(source, f"{path.name}, code cell {number}", "exec"), names)
    assert plt.get_fignums()
