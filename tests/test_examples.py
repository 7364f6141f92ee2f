"""The examples in the docstrings, the README and the docs run as they are written."""

import doctest
import functools
import importlib
import re
import shutil
from pathlib import Path

import jax
import numpy as np
import pytest
import typer.main

import hrljax
from hrljax.cli.app import app
from tests.test_notebooks import as_in_a_new_kernel  # noqa: F401

NAMES = {"hj": hrljax, "hrljax": hrljax, "jax": jax, "np": np}
ROOT = Path(__file__).parent.parent
STORED = ROOT / "tests/release/stored/0.1.0"
MODULES = [
    ".".join(path.relative_to(ROOT).with_suffix("").parts)
    for path in sorted((ROOT / "hrljax").rglob("*.py"))
    if ">>>" in path.read_text(encoding="utf-8")
]
PAGES = {
    path.stem: path.read_text(encoding="utf-8")
    for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
}
WITH_EXAMPLES = [page for page, text in PAGES.items() if "```python" in text and page != "README"]


def run(page):
    examples = re.findall(r"```python\n(.*?)```", PAGES[page], re.S)
    assert examples
    exec(compile("\n".join(examples), f"the examples of {page}.md", "exec"), {})


@pytest.mark.parametrize("module", MODULES)
def test_docstring(module):
    failed, attempted = doctest.testmod(importlib.import_module(module), extraglobs=NAMES)
    assert attempted
    assert not failed


def test_the_readme_prints_what_it_says(capsys):
    run("README")
    said = re.search(r"# about (\S+), of the (\S+) possible", PAGES["README"]).groups()
    printed = capsys.readouterr().out.split()
    np.testing.assert_allclose(np.array(printed, float), np.array(said, float), atol=0.3)


@pytest.mark.parametrize("page", WITH_EXAMPLES)
def test_page(page, monkeypatch):
    short_search = functools.partial(hrljax.discovery.by_gradient, steps=2)
    monkeypatch.setattr(hrljax.discovery, "by_gradient", short_search)
    # The files that the pages expect a reader to have.
    Path("runs/a").mkdir(parents=True)
    shutil.copy(STORED / "offline.nc", "runs/a/results.nc")
    for name in ("log.csv", "next_year.csv"):
        shutil.copy(STORED / "log.csv", name)
    run(page)


def test_every_page_names_only_what_exists():
    text = "\n".join(PAGES.values())
    names = set(re.findall(r"\bhj\.([\w.]*\w)", text))
    assert len(names) > 50
    for name in names:
        functools.reduce(getattr, name.split("."), hrljax)

    commands = typer.main.get_command(app).commands
    lines = re.findall(r"(?:^|`)hrljax ([a-z]+) ([^`#\n]*)", text, re.M)
    calls = [(word, rest) for word, rest in lines if word in commands]
    assert len(calls) > 20
    for word, rest in calls:
        flags = {flag for p in commands[word].params for flag in (*p.opts, *p.secondary_opts)}
        assert set(re.findall(r"(?<!\S)--?[a-z][\w-]*", rest)) <= {*flags, "--help"}, rest


def test_the_readme_lists_every_page_and_notebook():
    linked = set(re.findall(r"\]\(((?:docs|notebooks)/[^)#]+)", PAGES["README"]))
    present = [*ROOT.glob("docs/*.md"), *ROOT.glob("notebooks/*.ipynb")]
    assert not {path.relative_to(ROOT).as_posix() for path in present} - linked


def test_the_sites_menu_names_no_page_twice():
    pages = re.findall(r"\S+\.md$", (ROOT / "mkdocs.yml").read_text(encoding="utf-8"), re.M)
    assert len(pages) == len(set(pages)) > len(PAGES)
