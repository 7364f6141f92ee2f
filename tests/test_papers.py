"""Every function, test and study that docs/papers.md names exists."""

import functools
import re
from pathlib import Path

import hrljax

ROOT = Path(__file__).parent.parent
PAGE = (ROOT / "docs/papers.md").read_text(encoding="utf-8")
CLAIMS = [
    row.split(" | ")
    for row in PAGE.partition("## Where options do not help")[0].splitlines()
    if row.startswith("| ")
]


def quoted(column):
    names = {name for row in CLAIMS for name in re.findall(r"`(.+?)`", row[column])}
    assert len(names) > 20
    return names


def test_the_functions_exist():
    for name in quoted(1):
        *path, last = name.split(".")
        owner = functools.reduce(getattr, path, hrljax)
        assert hasattr(owner, last) or last in getattr(owner, "__annotations__", ()), name


def test_the_tests_and_studies_exist():
    sources = "".join(path.read_text(encoding="utf-8") for path in ROOT.glob("tests/**/test_*.py"))
    known = {*re.findall(r"^def (test_\w+)", sources, re.M), *hrljax.study.builtin_studies()}
    assert not (quoted(2) | set(re.findall(r"`(test_\w+)`", PAGE))) - known
    assert not [path for path in re.findall(r"`(tests/.+?)`", PAGE) if not (ROOT / path).exists()]
