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
from typing import Any, NamedTuple, cast

import cloudpickle

from pgdl.errors import InputError
from pgdl.plugins.authored import is_authored_module, names_in
from pgdl.plugins.measure import Measure
from pgdl.progress import note

_STATE_OF_A_FUNCTION = ("__code__", "__defaults__", "__kwdefaults__")


class _Assignment(NamedTuple):
    target: Any  # a module, a class or a function
    attribute: str
    value: Any


def pack(item: Measure) -> bytes:
    home = getattr(item.function, "__module__", None) or ""
    with _unimportable_modules_by_value():
        survey = _Survey(home.partition(".")[0])
        if error := survey.try_to_pickle(item):
            raise InputError(
                f"{item.name} cannot be sent to a worker ({error}). Make what it uses inside it, or pass debug=True."
            )
        assignments, left_behind = [], []
        while survey.unvisited:
            for assignment in _present_state(survey.unvisited.pop()):
                if survey.try_to_pickle(assignment) is None:
                    assignments.append(assignment)
                elif isinstance(assignment.target, ModuleType):
                    left_behind.append(assignment)
        for module, name, _ in left_behind:
            if name in survey.names:
                note(f"{module.__name__}.{name} cannot be sent to a worker, which gets what importing it gives.")
        return bytes(cloudpickle.dumps((item, assignments)))


def unpack(packed: bytes) -> Measure:
    item, assignments = pickle.loads(packed)
    for target, attribute, value in assignments:
        setattr(target, attribute, value)
    return cast(Measure, item)


class _Survey(cloudpickle.Pickler):  # type: ignore[misc]
    """Pickles things only to find the author's modules, classes and functions that they refer to by name."""

    def __init__(self, home_package: str) -> None:
        super().__init__(_Discard(), protocol=5, buffer_callback=lambda _: None)
        self.unvisited: list[Any] = []
        self.names: set[str] = set()  # all that the author's code mentions
        self._seen: dict[int, Any] = {}
        # The measure's own package is the author's even if it is installed.
        self._home = None if home_package in ("pgdl", *sys.stdlib_module_names) else home_package

    def try_to_pickle(self, value: Any) -> Exception | None:
        try:
            self.dump(value)
        except Exception as error:  # pickling runs whatever the objects define
            self.clear_memo()
            return error
        return None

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
            if by_value is NotImplemented:
                self._meet_module(value.__module__)
                self._meet(value)
        return by_value

    def _is_authors(self, module: str | None) -> bool:
        return is_authored_module(module) or str(module).partition(".")[0] == self._home

    def _meet_module(self, name: str) -> None:
        by_value = name == "__main__" or name.partition(".")[0] in cloudpickle.list_registry_pickle_by_value()
        if name in sys.modules and self._is_authors(name) and not by_value:
            self._meet(sys.modules[name])

    def _meet(self, holder: Any) -> None:
        if id(holder) not in self._seen:
            self._seen[id(holder)] = holder
            self.unvisited.append(holder)


class _Discard(io.RawIOBase):
    def write(self, contents: Any) -> int:
        return memoryview(contents).nbytes


def _present_state(holder: Any) -> list[_Assignment]:
    if isinstance(holder, enum.EnumType):
        return []  # its members cannot be assigned
    attributes = {name: value for name, value in getattr(holder, "__dict__", {}).items() if _is_state(name, value)}
    if isinstance(holder, FunctionType):
        attributes |= {name: getattr(holder, name) for name in _STATE_OF_A_FUNCTION}
    elif not isinstance(holder, ModuleType | type):
        return []
    return [_Assignment(holder, name, value) for name, value in attributes.items()]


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
