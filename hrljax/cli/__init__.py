"""The `hrljax` command. Commands import the library when they run, so that `--help` is quick."""

from hrljax.cli.app import app, main

__all__ = ["app", "main"]
