"""`Fragment`: a few of PyTorch's own operations, as one node of our graph."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from pgdl.backends.tensors import Tensor
from pgdl.importers.torch_models.layouts import SiteLayout
from pgdl.network.operations import Constant, Operation, Tensors


@dataclass(frozen=True)
class FromInput:
    position: int
    layout: SiteLayout
    dtype: torch.dtype


@dataclass(frozen=True)
class FromWeight:
    position: int


@dataclass(frozen=True)
class FromCall:
    position: int


@dataclass(frozen=True)
class PerExample:
    """This many times the number of examples."""

    multiple: int


@dataclass(frozen=True)
class AtenCall:
    """Its arguments are plain values, constants, the records above, and tuples of these."""

    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: tuple[tuple[str, Any], ...]


@dataclass(frozen=True)
class Fragment(Operation):
    calls: tuple[AtenCall, ...]
    result: Any
    layout: SiteLayout | None  # None for an expression of weights alone, which has no examples

    def __call__(self, inputs: Tensors, weights: Tensors) -> Tensor:
        device = next((tensor.device for tensor in (*inputs, *weights)), torch.device("cpu"))
        results: list[Any] = []

        def value(item: Any) -> Any:
            match item:
                case FromCall(position):
                    return results[position]
                case FromInput(position, layout, dtype):
                    return layout.to_native(inputs[position]).to(dtype)
                case FromWeight(position):
                    return weights[position]
                case PerExample(multiple):
                    return multiple * len(inputs[0])
                case Constant(array):
                    return torch.from_numpy(array).to(device)
                case torch.device():
                    return device
                case tuple():
                    return list(map(value, item))
            return item

        for call in self.calls:
            results.append(call.function(*map(value, call.args), **{name: value(item) for name, item in call.kwargs}))
        return self.layout.to_site(value(self.result)) if self.layout else value(self.result)


def name_of(function: Any) -> str:
    """As "relu" for `aten.relu_.default`."""
    name = str(getattr(function, "__name__", function)).partition(".")[0]
    return name if name.endswith("__") else name.removesuffix("_")


def writes_in_place(function: Any) -> bool:
    return bool(getattr(getattr(function, "_schema", None), "is_mutable", False))


def without_side_effects(function: Any) -> Any:
    """The twin of an operation that leaves its input alone, and takes it in any order in memory."""
    name = name_of(function)
    if name in ("view", "_unsafe_view") and function is not torch.ops.aten.view.dtype:
        return torch.ops.aten.reshape.default
    if name == "view_as":
        return torch.ops.aten.reshape_as.default
    if not writes_in_place(function):
        return function
    has_twin = hasattr(torch.ops.aten, name) and name != "copy"
    return getattr(torch.ops.aten, name) if has_twin else _InPlaceOnCopy(function)


@dataclass(frozen=True)
class _InPlaceOnCopy:
    function: Callable[..., Any]

    def __call__(self, first: Tensor, *args: Any, **kwargs: Any) -> Any:
        return self.function(first.clone(), *args, **kwargs)
