"""Inside a worker: from an entry to the function that it names."""

import ast
import functools
import importlib.util
import pkgutil
import sys
from collections.abc import Callable
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any

from pgdl.data.examples import Data
from pgdl.errors import InputError
from pgdl.inspection.authored import importing_from_text
from pgdl.network.network import Network
from pgdl.plugins.catalogue import load_plugin
from pgdl.plugins.measure import Measure, measures_in
from pgdl.running.entries import KIT_FILE, Entry, describe, return_adapter

Loaded = Callable[[Network, Data], Any]


class EntryCode:
    """The code of entries, imported once for each location."""

    def __init__(self) -> None:
        self._measures_at = functools.cache(_measures_at)
        self._submission_at = functools.cache(_submission_at)

    def describe(self, entry: Entry) -> list[dict[str, Any]]:
        """A description of each measure in a file. A setting goes to those that have that parameter."""
        if kit_file(entry):
            return [{"kind": "kit"}]
        found = self._measures_at(entry.kind, entry.location)
        known = {key for item in found for key in item.parameters}
        descriptions = []
        for item in found:
            for_others = known - item.parameters.keys()  # a key that none has stays, and is reported
            descriptions.append(describe(item, {k: text for k, text in entry.settings.items() if k not in for_others}))
        return descriptions

    def load(self, entry: Entry) -> Loaded:
        if entry.kind == "function":
            return _returning_json(pkgutil.resolve_name(entry.location), entry.parameters)
        if entry.live:
            return entry.live
        if path := kit_file(entry):
            return self._submission_at(path)
        found = [item for item in self._measures_at(entry.kind, entry.location) if entry.name in (None, item.name)]
        if len(found) != 1:
            raise InputError(f"{entry.label}: defines {len(found)} measures where one is needed. Keep one in the file.")
        return functools.partial(found[0], **found[0].bind(entry.settings))


def kit_file(entry: Entry) -> Path | None:
    """The file that defines `complexity`, if the entry is a submission of 2020."""
    path = Path(entry.location)
    if entry.kind == "kit":
        return path / KIT_FILE if path.is_dir() else path
    return path if entry.kind == "file" and _is_kit_file(path) else None


def import_file(path: Path, name: str) -> ModuleType:
    """With its folder importable."""
    if str(path.parent) not in sys.path:
        sys.path.insert(0, str(path.parent))
    loader = SourceFileLoader(name, str(path))
    spec = importlib.util.spec_from_loader(name, loader)
    assert spec
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    loader.exec_module(module)
    return module


def measures_of_file(path: Path) -> list[Measure]:
    """For a caller that is no worker."""
    with importing_from_text({}):
        return _measures_of_file(path)


def _measures_of_file(path: Path) -> list[Measure]:
    if found := measures_in(import_file(path, "pgdl_measure_file")):
        return found
    raise InputError(f"{path}: defines no measure. Put @pgdl.measure above a function(net, data).")


def _is_kit_file(path: Path) -> bool:
    """Whether a lone file defines the kit's `complexity` and no measure."""
    tree = ast.parse(path.read_bytes(), path)
    functions = [node for node in tree.body if isinstance(node, ast.FunctionDef)]
    decorated = any("measure" in ast.unparse(mark) for node in functions for mark in node.decorator_list)
    return not decorated and any(node.name == "complexity" for node in functions)


def _measures_at(kind: str, location: str) -> list[Measure]:
    if kind == "plugin":
        return load_plugin(location).measures
    if kind == "pickle":
        from pgdl.running.shipping import unpack

        return [unpack(Path(location).read_bytes())]
    return _measures_of_file(Path(location))


def _submission_at(path: Path) -> Loaded:
    from pgdl.plugins import kit

    return kit.load_submission(path, import_file)


def _returning_json(function: Callable[..., Any], arguments: dict[str, Any]) -> Loaded:
    adapter = return_adapter(function)
    return lambda network, data: adapter.dump_json(function(network, data, **arguments)).decode()
