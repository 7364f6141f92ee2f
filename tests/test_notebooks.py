"""Each notebook runs at a small size, and is stored with the outputs of one whole run."""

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
def test_notebook(path, request):
    if path.stem == "options":  # whose kernels have 58 million entries
        request.getfixturevalue("optimised")
    cells = json.loads(path.read_text(encoding="utf-8"))["cells"]
    first, *others = ["".join(cell["source"]) for cell in cells if cell["cell_type"] == "code"]
    first, found = re.subn(r"^SIZE = 1\b", "SIZE = 0.02", first, flags=re.M)
    assert found == 1

    names = {"__name__": "__main__"}
    for number, source in enumerate([first, *others], 1):
        exec(compile(source, f"{path.name}, code cell {number}", "exec"), names)
    assert plt.get_fignums()


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_the_stored_outputs_are_fit_for_the_site(path):
    cells = json.loads(path.read_text(encoding="utf-8"))["cells"]
    code = [cell for cell in cells if cell["cell_type"] == "code"]
    assert [cell["execution_count"] for cell in code] == list(range(1, len(code) + 1))

    outputs = [output for cell in code for output in cell["outputs"]]
    assert any("image/png" in output.get("data", {}) for output in outputs)
    # Warnings and tracebacks name the paths of the machine that ran them.
    assert not [out for out in outputs if out.get("name") == "stderr" or "traceback" in out]
    texts = [out.get("text") or out["data"]["text/plain"] for out in outputs]
    assert not re.search(r"(?<![\w<])/\w+/", json.dumps(texts))
    assert path.stat().st_size < 400_000
