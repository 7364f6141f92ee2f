"""Users' own modules and data files, which live in the study file's folder."""

import ast
import hashlib
import importlib
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from hrljax.study.errors import StudyError
from hrljax.study.spec import ROLES, Study

REFERENCE = re.compile(r"[A-Za-z_][\w.]*:[A-Za-z_][\w.]*")
PATH_KEYS = ("path", "file")  # arguments that name a file, relative to the study's folder
TEXT_KEYS = ("label", "id", *PATH_KEYS)  # text that may hold a colon and yet names no code

# The folder that is on `sys.path` now, with the digests of the files that it was put there for.
_active: dict[str, dict[str, str]] = {}


def is_reference(key: str, value: Any) -> bool:
    """Whether a table's value names code, as `my_module:name`."""
    return isinstance(value, str) and key not in TEXT_KEYS and bool(REFERENCE.fullmatch(value))


def user_files(study: Study) -> dict[str, bytes]:
    """By relative path, the data files and local modules that a study uses, imports included."""
    entries = list(_entries("", [getattr(study, role) for role in ROLES]))
    files = {}
    for key, value in entries:
        if key in PATH_KEYS and isinstance(value, str) and (study.folder / value).is_file():
            files[value] = (study.folder / value).read_bytes()
    waiting = [value.partition(":")[0] for key, value in entries if is_reference(key, value)]
    while waiting:
        for path in _sources(study.folder, waiting.pop().partition(".")[0]):
            name = path.relative_to(study.folder).as_posix()
            if name not in files:
                files[name] = path.read_bytes()
                waiting += _imports(files[name], path)
    return files


def digests(files: dict[str, bytes]) -> dict[str, str]:
    """A short fingerprint of each file."""
    return {name: hashlib.sha256(files[name]).hexdigest()[:16] for name in sorted(files)}


def activate(study: Study) -> None:
    """Make a study's modules importable, in place of those of any earlier study or edit."""
    files = user_files(study)
    wanted = {str(study.folder): digests(files)}
    if not _top_modules(files) or (wanted == _active and str(study.folder) in sys.path):
        return
    for folder, names in _active.items():
        sys.path[:] = [entry for entry in sys.path if entry != folder]
        _forget(_top_modules(names))
    _active.clear()
    for name in _top_modules(files):
        origin = getattr(sys.modules.get(name), "__file__", None)
        foreign = origin and not Path(origin).resolve().is_relative_to(study.folder.resolve())
        if foreign or name in sys.stdlib_module_names:
            raise StudyError(f"Python has another module called {name!r}. Rename yours.")
    _forget(_top_modules(files))
    _active.update(wanted)
    sys.path.insert(0, str(study.folder))
    importlib.invalidate_caches()


def _forget(modules: set[str]) -> None:
    for name in [name for name in sys.modules if name.partition(".")[0] in modules]:
        del sys.modules[name]


def _top_modules(files: dict[str, Any]) -> set[str]:
    return {Path(name).parts[0].removesuffix(".py") for name in files if name.endswith(".py")}


def _entries(key: str, value: Any) -> Iterator[tuple[str, Any]]:
    """Every plain value under the key that it belongs to, looking through lists and sweeps."""
    if isinstance(value, dict):
        for inner, item in value.items():
            yield from _entries(key if inner == "sweep" else inner, item)
    elif isinstance(value, list):
        for item in value:
            yield from _entries(key, item)
    else:
        yield key, value


def _sources(folder: Path, module: str) -> list[Path]:
    if module == "hrljax":  # a study file may sit in a checkout of the library
        return []
    if (folder / f"{module}.py").is_file():
        return [folder / f"{module}.py"]
    return sorted((folder / module).rglob("*.py"))


def _imports(source: bytes, path: Path) -> Iterator[str]:
    try:
        tree = ast.parse(source, str(path))
    except SyntaxError as error:
        raise StudyError(f"{path}, line {error.lineno}: {error.msg}") from None
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            yield node.module
