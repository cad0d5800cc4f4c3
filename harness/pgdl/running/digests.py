"""Digests of everything that decides a result."""

import contextlib
import functools
import hashlib
import importlib.metadata
import json
import os
import platform
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from pgdl.backends.startup import chosen_backend
from pgdl.errors import InputError
from pgdl.formats.archives import MAX_MEMBERS
from pgdl.inspection.authored import LIBRARY_FOLDERS

_ALWAYS_USED = ("pgdl", "tensorflow", "keras", "tf_keras", "numpy", "scipy")


def of_value(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=repr).encode()).hexdigest()


def of_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def of_files(paths: Iterable[Path]) -> str:
    """Their contents, and their names relative to one another."""
    paths = list(paths)
    root = os.path.commonpath([path.parent for path in paths]) if paths else ""
    return of_value([(str(path.relative_to(root)), of_file(path)) for path in paths])


def files_below(folder: Path, suffix: str = "", *, hidden_too: bool = False) -> list[Path]:
    """In a fixed order, and without what Python and git keep there."""

    def is_wanted(name: str) -> bool:
        return name not in ("__pycache__", ".git") and (hidden_too or not name.startswith("."))

    found = []
    for parent, folders, names in os.walk(folder):
        folders[:] = sorted(filter(is_wanted, folders))
        found += [Path(parent, name) for name in sorted(names) if name.endswith(suffix)]
        if len(found) > MAX_MEMBERS:
            raise InputError(f"{folder}: holds over {MAX_MEMBERS:,} files. Give the measure a folder of its own.")
    return [path for path in found if path.is_file()]


def files_at(places: Iterable[str | Path]) -> list[Path]:
    """Each place that is a file, and the files below each that is a folder."""
    files = []
    for place in map(Path, places):
        files += files_below(place, hidden_too=True) if place.is_dir() else [place]
    return files


def places_of_package(name: str) -> list[str]:
    """The folders of an imported package, or the file of a module."""
    module = sys.modules[name]
    return list(module.__path__) if hasattr(module, "__path__") else [module.__file__ or ""]


def of_harness() -> str:
    return of_files(files_below(Path(__file__).parents[1], ".py"))


def of_libraries() -> str:
    """Changes when any package is installed, removed or upgraded."""
    return of_value([sorted(path.name for path in folder.glob("*.dist-info")) for folder in LIBRARY_FOLDERS])


def versions(backend: str = "") -> dict[str, str]:
    """Of Python and the libraries that compute results on this back end, by default the chosen one."""
    names = dict.fromkeys([*_ALWAYS_USED, backend or chosen_backend()])
    return {"python": platform.python_version()} | {name: version for name in names if (version := _version(name))}


@functools.cache
def _version(distribution: str) -> str | None:
    with contextlib.suppress(importlib.metadata.PackageNotFoundError):
        return importlib.metadata.version(distribution)
    return None
