"""JSON and TOML files, with errors that name the file."""

import json
import re
import tomllib
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from pgdl.errors import InputError

MAX_BYTES = 64 * 2**20
MAX_NESTING = 64


def read_json(path: Path) -> Any:
    try:
        return _shallow(json.loads(_contents(path), object_pairs_hook=_without_repeats))
    except (ValueError, RecursionError, OSError) as error:
        raise InputError(f"{path}: cannot be read as JSON ({error}). Correct or restore the file.") from None


def read_toml(path: Path) -> Any:
    try:
        return _shallow(tomllib.loads(_contents(path).decode("utf-8-sig")))
    except (ValueError, RecursionError, OSError) as error:
        raise InputError(f"{path}: cannot be read as TOML in UTF-8 ({error}). Correct the file.") from None


def lower_keys(value: Any) -> Any:
    """An object with its keys in lower case; anything else as it is."""
    if not isinstance(value, dict):
        return value
    return _without_repeats([(key.strip().lower(), item) for key, item in value.items()])


def is_debris(name: str) -> bool:
    """What archivers and editors leave behind: `__MACOSX`, `.DS_Store`, `._*`, and other hidden files."""
    return name.startswith(".") or name in ("__MACOSX", "__pycache__")


def natural(name: str) -> list[Any]:
    """A sort key under which `model_9` comes before `model_10`."""
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"([0-9]{1,18})", name))] + [-1, name]


def children(folder: Path) -> list[Path]:
    """What a folder holds, without debris, in an order that does not depend on the file system."""
    if not folder.is_dir():
        return []
    return sorted((p for p in folder.iterdir() if not is_debris(p.name)), key=lambda p: natural(p.name))


def a_few(names: Iterable[str], most: int = 5) -> str:
    names = list(names)
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")


def _contents(path: Path) -> bytes:
    with path.open("rb") as file:
        contents = file.read(MAX_BYTES + 1)
    if len(contents) > MAX_BYTES:
        raise ValueError(f"it is larger than the limit of {MAX_BYTES >> 20} MB")
    return contents


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(result := dict(pairs)) < len(pairs):
        raise InputError(f"the key {Counter(key for key, _ in pairs).most_common(1)[0][0]!r} appears twice")
    return result


def _shallow(document: Any) -> Any:
    level = [document]
    for _ in range(MAX_NESTING):
        level = [
            item
            for parent in level
            if isinstance(parent, dict | list)
            for item in (parent.values() if isinstance(parent, dict) else parent)
        ]
    if level:
        raise ValueError(f"it is nested deeper than the limit of {MAX_NESTING} levels")
    return document
