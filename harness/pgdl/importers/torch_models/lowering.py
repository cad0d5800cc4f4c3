"""From a live PyTorch module to a checked graph and its weights."""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from pgdl.arrays import Array
from pgdl.backends.tensors import Tensor
from pgdl.data.kinds import is_channels_first
from pgdl.errors import InputError, Undefined, Unsupported
from pgdl.importers import finishing
from pgdl.importers.keras_files.reading import summary
from pgdl.importers.torch_models import blueprints, modules
from pgdl.importers.torch_models.blueprints import Blueprint
from pgdl.importers.torch_models.modules import State
from pgdl.network.graph import Input
from pgdl.network.importing import Shape
from pgdl.network.lowered import Lowered, Origin

# Another module's export that is nearly right, but for some constant, must not pass. A miss only costs an export.
_LOOKALIKE_TOLERANCE = 3e-5


@dataclass(frozen=True)
class TorchInput:
    name: str
    shape: Shape  # of one example, in the module's own layout
    dtype: Any = torch.float32  # PyTorch's, or its name; integers are ids


def lower_module(
    module: torch.nn.Module, inputs: Sequence[TorchInput], reload: Callable[[], Any] | None = None
) -> Lowered:
    """Layer by layer if that gives PyTorch's own output; else as one node, which PyTorch runs; else it is refused.

    `inputs` are passed by position. `reload` gives a fresh copy of the module, where there is a better way than to
    copy it.
    """
    if not all(map(_is_float32_on_cpu, modules.tensors_of(module))):
        module = modules.copy_of(module).cpu().float()
    if fault := fault_on(module, inputs):
        shapes = ", ".join(str(given.shape) for given in inputs)
        raise InputError(f"the model does not run on inputs of shape {shapes}: {fault} Use its own data.")
    with modules.in_inference(module):
        state = {key: value.detach().clone() for key, value in module.state_dict().items() if torch.is_tensor(value)}
        lowered, blueprint = _checked(module, inputs, state)
    fresh, ending = reload or functools.partial(modules.copy_with, module, state), lowered.graph.ending

    def logits_model() -> torch.nn.Module:
        return fresh() if ending == "logits" else modules.EndingInLogits(fresh(), ending)

    as_arrays = functools.partial(_arrays_of, blueprint, list(state))
    return replace(lowered, origin=Origin(fresh, logits_model, as_arrays=as_arrays))


def fault_on(module: torch.nn.Module, inputs: Sequence[TorchInput]) -> str | None:
    """What goes wrong when the module is given such inputs; None if it takes them."""
    dtype = next((tensor.dtype for tensor in modules.tensors_of(module) if tensor.is_floating_point()), torch.float32)
    device = next((tensor.device for tensor in modules.tensors_of(module)), "cpu")
    probes = [probe.to(device, dtype if probe.is_floating_point() else None) for probe in _probes(module, inputs)]
    try:
        with modules.in_inference(module), torch.no_grad():
            rows = len(modules.scores_in(module(*probes)))
    except Unsupported:
        raise
    except Exception as error:  # a module can fail in any way on inputs that do not suit it
        return summary(error)
    # `x.view(-1, n)` runs on inputs of many a wrong size, and a convolution takes a batch of grey images for one image.
    return None if rows == finishing.PROBES else f"it gives {rows} rows of scores for {finishing.PROBES} examples."


def _is_float32_on_cpu(tensor: Tensor) -> bool:
    return bool(tensor.device.type == "cpu" and (tensor.dtype == torch.float32 or not tensor.is_floating_point()))


def _checked(module: torch.nn.Module, inputs: Sequence[TorchInput], state: State) -> tuple[Lowered, Blueprint]:
    probes, ours = _probes(module, inputs), [_our_input(module, given) for given in inputs]
    own = _own_output(module, ours, probes)
    for make, tolerance in _attempts(module, ours, probes, own.output.shape[1:]):
        try:
            blueprint = make()
            lowered = finishing.finish(blueprint.filled(state), blueprint.output, replace(own, tolerance=tolerance))
        except (Undefined, Unsupported):
            raise
        except finishing.Misreading as error:
            fault = f"gives {error}"
        except Exception as error:  # the export refuses many things that a module may do
            fault = f"fails: {summary(error).rstrip('.')}"
        else:
            return lowered, blueprint
    raise Unsupported(
        f"the model cannot be read faithfully: beside PyTorch's own output, ours {fault}. In eval mode, an example's "
        "output must depend on nothing but that example and the weights"
    )


def _attempts(
    module: torch.nn.Module, inputs: Sequence[Input], probes: Sequence[Tensor], output_shape: Shape
) -> Iterator[tuple[Callable[[], Blueprint], float]]:
    """The ways to a blueprint, the best first, each with the tolerance of its check."""
    if blueprints.has_lookalike(module, inputs, probes):
        yield lambda: blueprints.of_lookalike(module, inputs, probes), _LOOKALIKE_TOLERANCE
        yield lambda: blueprints.translated(module, inputs, probes), finishing.TOLERANCE
    else:  # the module is its own lookalike, and its translation is kept for those that follow
        yield lambda: blueprints.of_lookalike(module, inputs, probes), finishing.TOLERANCE
    yield lambda: blueprints.closed(module, inputs, probes, output_shape), finishing.TOLERANCE


def _own_output(module: torch.nn.Module, inputs: Sequence[Input], probes: Sequence[Tensor]) -> finishing.OwnOutput:
    with torch.no_grad():
        output = modules.scores_in(module(*(probe.clone() for probe in probes)))
    batches = [
        (probe.movedim(1, -1) if given.channels_moved else probe).float().numpy()
        for probe, given in zip(probes, inputs, strict=True)
    ]
    whole_numbers = not all(probe.is_floating_point() for probe in probes) or vocabulary_of(module) is not None
    return finishing.OwnOutput(batches, output.numpy(), whole_numbers=whole_numbers)


def _our_input(module: torch.nn.Module, given: TorchInput) -> Input:
    """With its channels last, if the module takes them first."""
    shape = tuple(given.shape)
    if _dtype(given).is_floating_point and (is_channels_first(shape) or _feeds_convolution(module, shape)):
        return Input(given.name, (*shape[1:], shape[0]), channels_moved=True)
    return Input(given.name, shape)


def _feeds_convolution(module: torch.nn.Module, shape: Shape) -> bool:
    """Whether the module's first kernel of that rank has a channel for each step along the first axis."""
    if len(shape) == 1 or (len(shape) == 2 and shape[0] == shape[1]):  # in a square, the sizes tell nothing
        return False
    # A table of positions has that rank too, with a first axis of 1.
    kernels = (weight for weight in module.parameters() if weight.ndim == len(shape) + 1 and len(weight) > 1)
    first = next(kernels, None)
    return first is not None and first.shape[1] == shape[0]


def _probes(module: torch.nn.Module, inputs: Sequence[TorchInput]) -> list[Tensor]:
    rng, vocabulary, probes = np.random.default_rng(0), vocabulary_of(module), []
    for given in inputs:
        if "mask" in given.name:
            batch = np.minimum(finishing.id_probes(given.shape, 2, rng), 1)
        elif vocabulary is not None or not _dtype(given).is_floating_point:
            batch = finishing.id_probes(given.shape, vocabulary or 2, rng)
        else:
            batch = finishing.continuous_probes(given.shape, rng)
        probes.append(torch.from_numpy(batch).to(_dtype(given)))
    return probes


def vocabulary_of(module: torch.nn.Module) -> int | None:
    """The rows of its smallest embedding; None if it has none."""
    sizes = (getattr(part, "num_embeddings", None) for part in module.modules())
    return min((size for size in sizes if isinstance(size, int)), default=None)


def _dtype(given: TorchInput) -> torch.dtype:
    dtype = given.dtype if isinstance(given.dtype, torch.dtype) else getattr(torch, np.dtype(given.dtype).name)
    return torch.float32 if dtype.is_floating_point else dtype


def _arrays_of(blueprint: Blueprint, keys: list[str], weights: Any) -> list[Array]:
    """From a state dict, or a list of its values."""
    given = weights if isinstance(weights, Mapping) else dict(zip(keys, weights, strict=False))
    if missing := [key for key in keys if key not in given]:
        raise InputError(f"the initial weights lack {missing[0]}. Give the module's whole state_dict().")
    return blueprint.arrays({key: torch.as_tensor(given[key]).detach().cpu().float().clone() for key in keys})
