"""Digests of everything that decides a result."""

import contextlib
import functools
import hashlib
import importlib.metadata
import json
import os
import platform
import site
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from pgdl.errors import InputError
from pgdl.formats.archives import MAX_MEMBERS

_BORROWED = [folder for folder in sys.path if folder.endswith("-packages")]  # through a .pth file, as pipx does
LIBRARY_FOLDERS = tuple(map(Path, sorted({*site.getsitepackages(), site.getusersitepackages(), *_BORROWED})))


def of_value(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=repr).encode()).hexdigest()


def of_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def of_files(paths: Iterable[Path], digest: Callable[[Path], str] = of_file) -> str:
    """Their contents, and their names relative to one another, which can be class labels."""
    paths = list(paths)
    root = os.path.commonpath([path.parent for path in paths]) if paths else ""
    return of_value([(str(path.relative_to(root)), digest(path)) for path in paths])


def files_below(folder: Path, suffix: str = "") -> list[Path]:
    found = []
    for parent, folders, names in os.walk(folder):
        folders[:] = sorted(name for name in folders if not name.startswith(".") and name != "__pycache__")
        found += [Path(parent, name) for name in sorted(names) if name.endswith(suffix)]
        if len(found) > MAX_MEMBERS:
            raise InputError(f"{folder}: holds over {MAX_MEMBERS:,} files. Give the measure a folder of its own.")
    return [path for path in found if path.is_file()]


def fingerprint(path: Path) -> str:
    """Of a file that a measure read. A library's is its time, since its `__init__.py` stands for all of it."""
    try:
        if path == Path():  # for code that opened a relative path
            return str(Path.cwd())
        if any(map(path.is_relative_to, LIBRARY_FOLDERS)):
            return str(path.stat().st_mtime_ns)
        return of_file(path) if path.is_file() else "absent"
    except OSError:
        return "absent"


def of_environment() -> str:
    """Changes when any package is installed, removed or upgraded."""
    return of_value([sorted(path.name for path in folder.glob("*.dist-info")) for folder in LIBRARY_FOLDERS])


@functools.cache
def versions() -> dict[str, str]:
    found = {"python": platform.python_version()}
    for name in ("pgdl", "tensorflow", "keras", "numpy", "scipy", *(["jax"] if backend() == "jax" else [])):
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            found[name] = importlib.metadata.version(name)
    return found


def backend() -> str:
    """Workers are told this explicitly, so that `~/.keras/keras.json` cannot change it unseen."""
    return os.environ.get("KERAS_BACKEND") or "tensorflow"


def of_package(name: str) -> str:
    """The source of an imported package or module."""
    module = sys.modules[name]
    if not hasattr(module, "__path__"):
        return of_file(Path(module.__file__ or ""))
    return of_files(file for folder in module.__path__ for file in files_below(Path(folder), ".py"))
