"""Files that are either whole or absent, and that say so when they are damaged."""

import io
import json
import os
import uuid
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np

from hrljax.study.errors import StudyError

FORMAT_VERSION = 1


class DamagedFileError(Exception):
    """A file's bytes are not those that were written."""


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turn a full disk, or any other failure to write, into an error with the cure."""
    try:
        yield
    except OSError as error:
        raise StudyError(
            f"Cannot write {path}: {error.strerror or error}. Nothing saved earlier is lost: "
            "free some space or fix the folder, and run the same command again."
        ) from error


def write_atomically(path: Path, content: bytes | memoryview) -> None:
    """Replace a file in one step, so that a reader or a crash never meets half of it."""
    scratch = path.with_name(f".{uuid.uuid4().hex}.tmp")
    with writing(path):
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with scratch.open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            scratch.replace(path)
        finally:
            if scratch.exists():
                scratch.unlink()


def check_version(path: Path, version: Any) -> None:
    """Refuse a file that a later release wrote."""
    if not isinstance(version, Integral):
        raise StudyError(f"{path}: format_version = {version!r} must be a whole number.")
    if int(version) > FORMAT_VERSION:
        raise StudyError(
            f"{path} has format version {version}, and this hrljax reads up to {FORMAT_VERSION}. "
            "Upgrade hrljax: pip install --upgrade hrljax"
        )


def write_arrays(stem: Path, header: dict[str, Any], arrays: dict[str, Any]) -> Path:
    """Save arrays as `stem-CHECKSUM.npz`."""
    buffer = io.BytesIO()
    np.savez(buffer, header=json.dumps({"format_version": FORMAT_VERSION, **header}), **arrays)
    content = buffer.getvalue()
    path = stem.with_name(f"{stem.name}-{zlib.crc32(content):08x}.npz")
    write_atomically(path, content)
    return path


def read_arrays(path: Path) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """The header and arrays that `write_arrays` saved."""
    content = path.read_bytes()
    if not content or not path.stem.endswith(f"-{zlib.crc32(content):08x}"):
        raise DamagedFileError(path)
    with np.load(io.BytesIO(content), allow_pickle=False) as archive:
        header = json.loads(str(archive["header"]))
        check_version(path, header["format_version"])
        return header, {name: archive[name] for name in archive.files if name != "header"}
