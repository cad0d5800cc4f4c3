"""`Measure`: a name, typed parameters and a function."""

import contextlib
import inspect
import json
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from types import ModuleType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin, overload

from pgdl.errors import InputError, suggestion

Function = Callable[..., Any]


@dataclass(frozen=True)
class Measure:
    """A function of a network and its training data whose larger values predict a larger gap."""

    name: str
    function: Function
    unlabelled: bool | Mapping[str, Any] = False

    def __call__(self, *arguments: Any, **parameters: Any) -> Any:
        return self.function(*arguments, **parameters)

    @property
    def doc(self) -> str:
        return inspect.getdoc(self.function) or ""

    @property
    def parameters(self) -> dict[str, inspect.Parameter]:
        """All but the network and the data."""
        rest = list(inspect.signature(self.function).parameters.values())[2:]
        return {p.name: p for p in rest if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)}

    def bind(self, settings: Mapping[str, str]) -> dict[str, Any]:
        """Every parameter's value: the text of `settings` as the declared type, or else the default."""
        for key in settings.keys() - self.parameters.keys():
            raise InputError(f"{self.name} has no parameter {key!r}; {suggestion(key, self.parameters)}")
        values = {}
        for key, parameter in self.parameters.items():
            if key not in settings and parameter.default is parameter.empty:
                raise InputError(f"{self.name} has no default for {key}. Write {self.name}:{key}=VALUE.")
            values[key] = self._parse(parameter, settings[key]) if key in settings else parameter.default
        return values

    def wants_unlabelled(self, values: Mapping[str, Any]) -> bool:
        if isinstance(self.unlabelled, bool):
            return self.unlabelled
        return all(values[key] == value for key, value in self.unlabelled.items())

    def _parse(self, parameter: inspect.Parameter, text: str) -> Any:
        import pydantic

        kind = parameter.annotation
        if isinstance(kind, str):
            kind = eval(kind, inspect.unwrap(self.function).__globals__)
        elif kind is parameter.empty:
            kind = type(parameter.default) if parameter.default not in (None, parameter.empty) else None
        readings: list[Any] = [text]
        with contextlib.suppress(ValueError):
            readings.insert(0, json.loads("null" if text.lower() == "none" else text))
        if kind is None:
            return readings[0]
        adapter = pydantic.TypeAdapter(kind, config={"allow_inf_nan": False})
        for reading in readings:
            try:
                return adapter.validate_python(reading)
            except pydantic.ValidationError as error:
                wanted = ", or ".join(problem["msg"].removeprefix("Input should be ") for problem in error.errors())
        wanted = wanted.replace(", unable to parse string as an integer", "").split(", unable")[0]
        raise InputError(f"{self.name}: {parameter.name}={text} should be {wanted}.")


@overload
def measure(function: Function, /) -> Measure: ...
@overload
def measure(
    *, name: str | None = None, unlabelled: bool | Mapping[str, Any] = False
) -> Callable[[Function], Measure]: ...
def measure(
    function: Function | None = None, /, *, name: str | None = None, unlabelled: bool | Mapping[str, Any] = False
) -> Measure | Callable[[Function], Measure]:
    """Make `function(net, data, *, parameters...)` a measure, named after it with hyphens.

    `unlabelled=True` asks for `data.unlabelled`, which puts the measure outside the competition's rule;
    `unlabelled={"inputs": "test"}` asks only when the parameters have those values.
    """

    def make(function: Function) -> Measure:
        title = name or getattr(function, "__name__", "measure").strip("_<>").replace("_", "-")
        if not re.fullmatch(r"\w[\w.-]*", title) or title == "all":
            raise InputError(f"{title!r} cannot name a measure. Use letters, digits and hyphens, and not 'all'.")
        try:
            inspect.signature(function).bind_partial("net", "data")
        except TypeError:
            raise InputError(f"the measure {title} must take two arguments first: (net, data).") from None
        return Measure(title, function, unlabelled)

    return make if function is None else make(function)


def type_name(kind: Any) -> str:
    """An annotation as it reads on a command line."""
    origin, arguments = get_origin(kind), get_args(kind)
    if origin is Annotated:
        return type_name(arguments[0])
    if origin in (Literal, Union, UnionType):
        return " | ".join(str(item) if origin is Literal else type_name(item) for item in arguments)
    names = {type(None): "none", inspect.Parameter.empty: "", bool: "true | false"}
    return names.get(kind, getattr(kind, "__name__", str(kind)))


def measures_in(module: ModuleType) -> list[Measure]:
    """The measures at a module's top level, less those that it only imports from another package."""
    package = module.__name__.partition(".")[0]
    found = {id(item): item for item in vars(module).values() if isinstance(item, Measure)}
    return [item for item in found.values() if item.function.__module__.partition(".")[0] == package]
