"""MkDocs hooks for the pages that docs/ does not hold: the README, notebooks and API reference."""

import importlib
from pathlib import Path
from types import ModuleType

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

import hrljax

ROOT = Path(__file__).parent.parent
MODULES = ["hrljax"] + [
    f"hrljax.{name}" for name in hrljax.__all__ if isinstance(getattr(hrljax, name), ModuleType)
]


def on_config(config: MkDocsConfig) -> None:
    config.nav.append({"API reference": [{name: f"api/{name}.md"} for name in MODULES]})


def on_files(files: Files, config: MkDocsConfig) -> None:
    # The README lies one folder above the pages, so its links are moved down.
    readme = (ROOT / "README.md").read_text(encoding="utf-8").replace("](docs/", "](")
    files.append(File.generated(config, "index.md", content=readme))
    for path in sorted(ROOT.glob("notebooks/*.ipynb")):
        files.append(File.generated(config, f"notebooks/{path.name}", abs_src_path=str(path)))
    for name in MODULES:
        files.append(File.generated(config, f"api/{name}.md", content=reference(name)))


def on_page_markdown(markdown: str, **_: object) -> str:
    return markdown.replace("](../notebooks/", "](notebooks/")


def reference(module_name: str) -> str:
    """The page of one module: an entry for each name in its `__all__`."""
    module = importlib.import_module(module_name)
    names = [name for name in module.__all__ if not isinstance(getattr(module, name), ModuleType)]
    entries = [f"::: {module_name}.{name}" for name in sorted(names, key=str.lower)]
    return "\n\n".join([f"# {module_name}", module.__doc__.splitlines()[0], *entries])
