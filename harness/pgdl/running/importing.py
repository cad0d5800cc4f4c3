"""Inside a worker: from an entry to the function that it names."""

import ast
import pickle
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

from pgdl.errors import InputError
from pgdl.plugins.catalogue import load_plugin
from pgdl.plugins.measure import Measure, measures_in
from pgdl.running.entries import KIT_FILE, Entry, describe

_offered: dict[tuple[str, str], list[Measure]] = {}


def describe_file(entry: Entry) -> list[dict[str, Any]]:
    """A description of each measure in a file. A setting goes to those that have that parameter."""
    if is_kit_file(Path(entry.location)):
        return [{"kind": "kit"}]
    found = _measures(entry)
    known = {key for item in found for key in item.parameters}
    return [
        describe(item, {k: text for k, text in entry.settings.items() if k in item.parameters or k not in known})
        for item in found
    ]


def is_kit_file(path: Path) -> bool:
    """Whether a lone file defines the kit's `complexity` and no measure."""
    tree = ast.parse(path.read_bytes(), path)
    functions = [node for node in tree.body if isinstance(node, ast.FunctionDef)]
    decorated = any("measure" in ast.unparse(mark) for node in functions for mark in node.decorator_list)
    return not decorated and any(node.name == "complexity" for node in functions)


def load_measure(entry: Entry) -> Callable[..., Any]:
    found = [item for item in _measures(entry) if entry.name in (None, item.name)]
    if len(found) != 1:
        raise InputError(f"{entry.label}: defines {len(found)} measures where one is needed. Keep one in the file.")
    values = found[0].bind(entry.settings)
    return lambda net, data: found[0](net, data, **values)


def kit_file(entry: Entry) -> Path | None:
    path = Path(entry.location)
    if entry.kind == "kit":
        return path / KIT_FILE if path.is_dir() else path
    return path if entry.kind == "file" and is_kit_file(path) else None


def import_file(path: Path, name: str) -> ModuleType:
    """With its folder importable, and from its text: bytecode goes stale on an edit within the same second."""
    if str(path.parent) not in sys.path:
        sys.path.insert(0, str(path.parent))
    module = sys.modules[name] = ModuleType(name)
    module.__file__ = str(path)
    exec(compile(path.read_bytes(), path, "exec", dont_inherit=True), vars(module))
    return module


def measures_of_file(path: Path) -> list[Measure]:
    if found := measures_in(import_file(path, "pgdl_measure_file")):
        return found
    raise InputError(f"{path}: defines no measure. Put @pgdl.measure above a function(net, data).")


def _measures(entry: Entry) -> list[Measure]:
    key = entry.location, entry.source
    if key not in _offered:
        if entry.kind == "plugin":
            _offered[key] = load_plugin(entry.location).measures
        elif entry.kind == "pickle":
            _offered[key] = [pickle.loads(Path(entry.location).read_bytes())]
        else:
            _offered[key] = measures_of_file(Path(entry.location))
    return _offered[key]
