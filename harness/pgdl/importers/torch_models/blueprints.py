"""`Blueprint`: a module's architecture as a draft, made once for all the checkpoints that share it."""

import copy
import functools
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import cachetools
import torch

from pgdl.arrays import Array
from pgdl.backends.tensors import Tensor
from pgdl.importers.draft import Draft
from pgdl.importers.torch_models import rules
from pgdl.importers.torch_models.exported import Exported
from pgdl.importers.torch_models.modules import Classifier, State, copy_of, plain_attention
from pgdl.importers.torch_models.translation import Translation, is_statistic
from pgdl.network.graph import Input, Node
from pgdl.network.operations import Constant, Operation, Tensors


@dataclass(frozen=True)
class Blueprint:
    """A draft without its arrays, and how to make each of those from a module's state."""

    draft: Draft
    output: int
    recipes: Sequence[Callable[[State], Array]]

    def arrays(self, state: State) -> list[Array]:
        return [recipe(state) for recipe in self.recipes]

    def filled(self, state: State) -> Draft:
        draft = copy.copy(self.draft)
        draft.arrays = self.arrays(state)
        return draft


def translated(module: torch.nn.Module, inputs: Sequence[Input], probes: Sequence[Tensor]) -> Blueprint:
    """Operation by operation."""
    first_keys: dict[int, str] = {}  # a tied weight has several
    state_keys = {
        f"module.{key}": first_keys.setdefault(id(tensor), key)
        for key, tensor in module.state_dict(keep_vars=True).items()
    }
    work = Translation(Exported(Classifier(module), probes), inputs, state_keys)
    output = rules.translate(work)
    return Blueprint(work.draft, output, work.recipes)


def _likeness(module: torch.nn.Module, inputs: Sequence[Input], probes: Sequence[Tensor]) -> Hashable:
    """All that can cheaply be seen of an architecture."""
    parts = tuple(map(_settings, module.modules()))
    shapes = tuple((key, tuple(tensor.shape)) for key, tensor in module.named_parameters())
    constants = tuple(_digest(buffer) for key, buffer in module.named_buffers() if not is_statistic(key))
    return parts, shapes, constants, tuple(inputs), tuple(probe.dtype for probe in probes)


def _settings(part: torch.nn.Module) -> Hashable:
    code = getattr(getattr(part, "forward", None), "__code__", None)
    attributes = tuple((name, _setting(value)) for name, value in vars(part).items())
    return type(part).__qualname__, code, attributes


def _setting(value: Any) -> Hashable:
    """An attribute that the export would build in: a plain value, a tensor, or a list of them."""
    if isinstance(value, list | tuple):
        return tuple(map(_setting, value))
    if torch.is_tensor(value):
        return _digest(value)
    return repr(value) if isinstance(value, bool | int | float | str) else None


def _digest(tensor: Tensor) -> str:
    return Constant.of(tensor.detach().cpu().double().numpy()).digest


@cachetools.cached(cachetools.LRUCache(16), key=_likeness)
def of_lookalike(module: torch.nn.Module, inputs: Sequence[Input], probes: Sequence[Tensor]) -> Blueprint:
    """The translation of the first module that looked like this one. Only a check shows whether it serves."""
    return translated(module, inputs, probes)


def has_lookalike(module: torch.nn.Module, inputs: Sequence[Input], probes: Sequence[Tensor]) -> bool:
    return _likeness(module, inputs, probes) in (of_lookalike.cache or ())


def closed(
    module: torch.nn.Module, inputs: Sequence[Input], probes: Sequence[Tensor], output_shape: tuple[int, ...]
) -> Blueprint:
    """As one node, which PyTorch runs."""
    keys = tuple(key for key, _ in module.named_parameters())
    dtypes = tuple(probe.dtype for probe in probes)
    draft = Draft(inputs, [])
    draft.backend = "torch"
    node = Node(
        name="model",
        kind="unknown",
        operation=_ModuleCall(Classifier(copy_of(module)), keys, tuple(inputs), dtypes, output_shape),
        inputs=tuple(draft.starts),
        shape=output_shape,
        weights=tuple(range(len(keys))),
        description=type(module).__name__,
    )
    return Blueprint(draft, draft.add(node), [functools.partial(_array_at, key) for key in keys])


def _array_at(key: str, state: State) -> Array:
    array: Array = state[key].numpy()
    return array


@dataclass(frozen=True)
class _ModuleCall(Operation):
    classifier: Classifier
    keys: tuple[str, ...]
    inputs: tuple[Input, ...]
    dtypes: tuple[torch.dtype, ...]
    output_shape: tuple[int, ...]

    def __call__(self, inputs: Tensors, weights: Tensors) -> Tensor:
        native = []
        for x, given, dtype in zip(inputs, self.inputs, self.dtypes, strict=True):
            in_own_order = x.movedim(-1, 1) if given.channels_moved else x
            # A copy in PyTorch's usual order in memory: the module may write to it, or call `view`.
            native.append(in_own_order.to(dtype).clone(memory_format=torch.contiguous_format))
        state = {f"module.{key}": weight for key, weight in zip(self.keys, weights, strict=True)}
        with plain_attention():
            output = torch.func.functional_call(self.classifier.to(inputs[0].device), state, (tuple(native),))
        return output.reshape(len(inputs[0]), *self.output_shape)  # `squeeze()` takes a lone example's axis too
