"""The examples in the docstrings, the README and the model's page run as they are written."""

import doctest
import importlib
import re
from pathlib import Path

import jax
import numpy as np
import pytest

import hrljax

NAMES = {"hj": hrljax, "hrljax": hrljax, "jax": jax, "np": np}
ROOT = Path(__file__).parent.parent
MODULES = [
    ".".join(path.relative_to(ROOT).with_suffix("").parts)
    for path in sorted((ROOT / "hrljax").rglob("*.py"))
    if ">>>" in path.read_text(encoding="utf-8")
]


@pytest.mark.usefixtures("float32")
@pytest.mark.parametrize("module", MODULES)
def test_docstring(module):
    failed, attempted = doctest.testmod(importlib.import_module(module), extraglobs=NAMES)
    assert attempted
    assert not failed


@pytest.mark.usefixtures("float32")
@pytest.mark.parametrize("page", ["README.md", "docs/model.md"])
def test_page(page):
    examples = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.S)
    assert examples
    exec("\n".join(examples), {})
