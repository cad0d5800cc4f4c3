"""A digest, the same in every worker, of a function with all that it takes from around it, or of any value."""

import contextlib
import functools
import hashlib
import io
import pickle
import sys
import uuid
from collections.abc import Callable, Iterable
from types import CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import cachetools
import numpy as np

from pgdl.data.examples import Data
from pgdl.data.rows import Rows, digest_of_array
from pgdl.inspection.authored import is_authored_module, names_in


def identify(value: Any, stand_in: Callable[[Any], Any] = lambda _: None) -> str:
    """Two values with one digest behave alike. Two that behave alike nearly always have one digest.

    `stand_in` is asked about every object in the value. What it gives, unless that is None, is described instead.
    """
    module = getattr(value, "__module__", None) if callable(value) else None
    return _Describer(home_package=str(module).partition(".")[0], stand_in=stand_in).digest(value)


class _Describer:
    """It looks inside the code of the author's modules and of the home package. A library's is known by its name."""

    def __init__(self, home_package: str, stand_in: Callable[[Any], Any]) -> None:
        self._home, self._stand_in = home_package, stand_in
        self._met: dict[int, tuple[int, Any]] = {}  # by id: the order, and the object, so that no other gets its id

    def digest(self, value: Any) -> str:
        return hashlib.sha256(repr(self._describe(value)).encode()).hexdigest()

    def _describe(self, value: Any) -> Any:
        if value is None or type(value) in (bool, int, float, complex, str, bytes):
            return value
        if isinstance(value, Data | Rows):
            return type(value).__name__, value.identity
        if type(value) is np.ndarray and value.ndim and not value.dtype.hasobject:
            return "array", digest_of_array(value)
        if type(value) is tuple:
            return tuple(map(self._describe, value))
        if type(value) in (set, frozenset):
            return "set", sorted(map(self.digest, value))
        if isinstance(value, CodeType):
            return value.co_code, value.co_names, value.co_varnames, self._describe(value.co_consts)
        if id(value) in self._met:  # it may contain itself
            return "again", self._met[id(value)][0]
        self._met[id(value)] = len(self._met), value
        if (other := self._stand_in(value)) is not None:
            return "stands in", self._describe(other)
        if type(value) in (list, dict):
            return type(value).__name__, self._describe(tuple(value.items() if type(value) is dict else value))
        return self._describe_object(value)

    def _describe_object(self, value: Any) -> Any:
        if isinstance(value, ModuleType):
            return "module", value.__name__
        if isinstance(value, FunctionType):
            return self._describe_function(value)
        if isinstance(value, MethodType):
            return self._describe((value.__func__, value.__self__))
        if isinstance(value, staticmethod | classmethod):
            return self._describe(value.__func__)
        if isinstance(value, property | functools.cached_property):
            return self._describe(value.fget if isinstance(value, property) else value.func)
        if isinstance(value, type):
            return self._describe_class(value)
        if callable(value) and "__wrapped__" in getattr(value, "__dict__", ()):  # as from functools.cache or per_task
            return self._describe((type(value), value.__wrapped__))
        return self._describe_state(value)

    def _describe_function(self, function: FunctionType) -> Any:
        name = function.__module__, function.__qualname__
        enclosed = []
        for cell in function.__closure__ or ():
            with contextlib.suppress(ValueError):  # not yet assigned
                enclosed.append(cell.cell_contents)
        own = function.__defaults__, function.__kwdefaults__, tuple(enclosed)
        if not self._is_open(function.__module__):
            return name, self._describe(own)
        names = sorted(names_in(function.__code__))
        used = {name: function.__globals__[name] for name in names if name in function.__globals__}
        imported = [sys.modules.get(name) for name in names]  # it may import them as it runs
        attributes = self._attributes_of_modules([*used.values(), *enclosed, *imported], names)
        return name, self._describe((function.__code__, own, vars(function), used, attributes))

    def _attributes_of_modules(self, values: Iterable[Any], names: list[str]) -> dict[str, Any]:
        """What `helper.SCALE` or `package.helper.SCALE` could stand for in code that mentions these names."""
        found: dict[str, Any] = {}
        modules = list(values)
        while modules:
            if isinstance(module := modules.pop(), ModuleType) and self._is_open(module.__name__):
                new = {f"{module.__name__}.{name}": vars(module)[name] for name in names if name in vars(module)}
                modules += [value for name, value in new.items() if name not in found]
                found |= new
        return found

    def _describe_class(self, kind: type) -> Any:
        name = kind.__module__, kind.__qualname__
        if not self._is_open(kind.__module__):
            return name
        members = {key: item for key, item in vars(kind).items() if key[:2] != "__" or isinstance(item, FunctionType)}
        members.pop("_abc_impl", None)
        return name, self._describe((kind.__bases__, members))

    def _describe_state(self, value: Any) -> Any:
        """By its pickle, in which the functions, classes and data that it holds are described as they are here."""
        describer, stream = self, io.BytesIO()

        class Pickler(pickle.Pickler):
            def persistent_id(self, inner: Any) -> str | None:
                is_special = isinstance(inner, FunctionType | type | ModuleType | Data | Rows)
                if is_special or describer._stand_in(inner) is not None:
                    return describer.digest(inner)
                if hasattr(type(inner), "get_weights"):  # the pickle of a Keras model holds the time of day
                    return describer.digest((type(inner), inner.get_config(), inner.get_weights()))
                return None

        try:
            Pickler(stream).dump(value)
        except Exception:  # pickling runs whatever the objects define
            is_plain = isinstance(value, SimpleNamespace) or self._is_open(type(value).__module__)
            if is_plain and hasattr(value, "__dict__"):
                return self._describe((type(value), vars(value)))
            return "only itself", _named(value)[0]
        return hashlib.sha256(stream.getbuffer()).hexdigest()

    def _is_open(self, module: str | None) -> bool:
        return is_authored_module(module) or str(module).partition(".")[0] == self._home


@cachetools.cached(cachetools.LRUCache(256), key=id)
def _named(value: Any) -> tuple[str, Any]:
    """A name that no other object has in any process. The cache holds the object too, so its id is not reused."""
    return uuid.uuid4().hex, value
