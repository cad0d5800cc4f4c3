"""Sending a measure from the caller's Python to a worker, so that it computes there what it would here.

Pickle sends a module, and each function and class that can be imported, by name alone. The worker imports those, and
gets what their files say. So we also send what they hold now, and the worker assigns that over what it imported.
"""

import contextlib
import enum
import io
import pickle
import sys
from collections.abc import Iterator
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

import cloudpickle

from pgdl.errors import InputError
from pgdl.inspection.authored import is_authored_module, names_in
from pgdl.plugins.measure import Measure
from pgdl.progress import note

_LOOKUPS_BY_TEXT = {"getattr", "globals", "vars", "eval", "__dict__"}
_STATE_OF_A_FUNCTION = ("__code__", "__defaults__", "__kwdefaults__")


class _Assignment(NamedTuple):
    target: Any  # a module, a class or a function
    attribute: str
    value: Any


def pack(item: Measure) -> bytes:
    return pack_function(item, item.function, item.name)


def pack_function(item: object, function: object, title: str) -> bytes:
    """`item` is the function, or holds it."""
    home = getattr(function, "__module__", None) or ""
    with _unimportable_modules_by_value():
        survey = _Survey(home.partition(".")[0])
        if error := survey.try_to_pickle(item):
            raise InputError(
                f"{title} cannot be sent to a worker ({error}). Make what it uses inside it, or pass debug=True."
            )
        assignments = []
        while candidates := survey.new_assignments():
            for assignment in candidates:
                target, name, _ = assignment
                if survey.try_to_pickle(assignment) is None:
                    assignments.append(assignment)
                elif isinstance(target, ModuleType) and name in survey.names:
                    note(f"{target.__name__}.{name} cannot be sent to a worker, which gets what importing it gives.")
        return bytes(cloudpickle.dumps((item, assignments)))


def unpack(packed: bytes) -> Any:
    item, assignments = pickle.loads(packed)
    for target, attribute, value in assignments:
        setattr(target, attribute, value)
    return item


class _Survey(cloudpickle.Pickler):  # type: ignore[misc]
    """Pickles things only to find the author's modules, classes and functions that they refer to by name."""

    def __init__(self, home_package: str) -> None:
        super().__init__(_Discard(), protocol=5, buffer_callback=lambda _: None)
        self.names: set[str] = set()  # all that the author's code mentions
        self._holders: dict[int, Any] = {}  # the modules, classes and functions, by id
        self._listed: set[tuple[int, str]] = set()  # their attributes that `new_assignments` has given
        # The measure's own package is the author's even if it is installed.
        self._home = None if home_package in ("pgdl", *sys.stdlib_module_names) else home_package

    def try_to_pickle(self, value: Any) -> Exception | None:
        try:
            self.dump(value)
        except Exception as error:  # pickling runs whatever the objects define
            self.clear_memo()
            return error
        return None

    def new_assignments(self) -> list[_Assignment]:
        """The present state of all that has been found, less what was given before. Pickling it may find more."""
        assignments = []
        for holder in list(self._holders.values()):
            for name, value in _present_state(holder, self.names).items():
                if (id(holder), name) not in self._listed:
                    self._listed.add((id(holder), name))
                    assignments.append(_Assignment(holder, name, value))
        return assignments

    def reducer_override(self, value: Any) -> Any:
        by_value = super().reducer_override(value)
        if isinstance(value, ModuleType):
            self._meet_module(value.__name__)
        elif (
            callable(value) and hasattr(value, "__qualname__") and self._is_authors(getattr(value, "__module__", None))
        ):
            if isinstance(value, FunctionType):
                names = names_in(value.__code__)
                self.names |= names
                for name in sorted(names):  # it may import these as it runs, and names from them
                    self._meet_module(name)
                    self._meet_module(f"{value.__globals__.get('__package__')}.{name}")
            if by_value is NotImplemented and "<locals>" not in value.__qualname__:
                self._meet_module(value.__module__)
                self._holders[id(value)] = value
        return by_value

    def _is_authors(self, module: str | None) -> bool:
        return is_authored_module(module) or str(module).partition(".")[0] == self._home

    def _meet_module(self, name: str) -> None:
        by_value = name == "__main__" or name.partition(".")[0] in cloudpickle.list_registry_pickle_by_value()
        if name in sys.modules and self._is_authors(name) and not by_value:
            self._holders[id(sys.modules[name])] = sys.modules[name]


class _Discard(io.RawIOBase):
    def write(self, contents: Any) -> int:
        return memoryview(contents).nbytes


def _present_state(holder: Any, names: set[str]) -> dict[str, Any]:
    """Of a module, only what code that mentions these names could read: the rest may be large."""
    attributes = {name: value for name, value in getattr(holder, "__dict__", {}).items() if _is_state(name, value)}
    if isinstance(holder, ModuleType):
        any_name = not names.isdisjoint(_LOOKUPS_BY_TEXT)
        return {
            name: value for name, value in attributes.items() if name in names or (any_name and not callable(value))
        }
    if isinstance(holder, FunctionType):
        return attributes | {name: getattr(holder, name) for name in _STATE_OF_A_FUNCTION}
    if isinstance(holder, type):
        return {} if isinstance(holder, enum.EnumType) else attributes  # an enumeration's members cannot be assigned
    return {name: value for name, value in attributes.items() if name == "__wrapped__"}  # as from functools.cache


def _is_state(name: str, value: Any) -> bool:
    """Python's own attributes are not, though special methods are."""
    return not (name.startswith("__") and name.endswith("__")) or isinstance(value, FunctionType)


@contextlib.contextmanager
def _unimportable_modules_by_value() -> Iterator[None]:
    """A module that was loaded from a path, or whose file is gone, cannot be sent by its name."""
    registered = cloudpickle.list_registry_pickle_by_value()
    with contextlib.ExitStack() as undo:
        for name, module in list(sys.modules.items()):
            if "." in name or name == "__main__" or name in registered or not is_authored_module(name):
                continue
            if module.__name__ == name and not any(finder.find_spec(name, None) for finder in sys.meta_path):
                cloudpickle.register_pickle_by_value(module)
                undo.callback(cloudpickle.unregister_pickle_by_value, module)
        yield
