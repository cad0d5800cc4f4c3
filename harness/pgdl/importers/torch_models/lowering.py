"""From a live PyTorch module to a checked graph and its weights."""

import contextlib
import copy
import functools
import itertools
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import cachetools
import numpy as np
import torch

from pgdl.arrays import Array
from pgdl.backends.choice import backend_named, running_on
from pgdl.backends.tensors import Tensor
from pgdl.data.kinds import is_channels_first
from pgdl.errors import InputError, Undefined, Unsupported
from pgdl.importers import finishing
from pgdl.importers.draft import Draft
from pgdl.importers.endings import ToLogits
from pgdl.importers.keras_files.reading import summary
from pgdl.importers.torch_models import rules
from pgdl.importers.torch_models.exported import Exported
from pgdl.importers.torch_models.translation import Translation
from pgdl.network.graph import Ending, Input, Node
from pgdl.network.importing import Shape
from pgdl.network.lowered import Lowered, Origin
from pgdl.network.operations import Constant, Operation, Tensors

State = Mapping[str, Tensor]


@dataclass(frozen=True)
class TorchInput:
    name: str
    shape: Shape  # of one example, in the module's own layout
    dtype: Any = torch.float32  # PyTorch's, or its name; integers are ids


@dataclass(frozen=True)
class _Architecture:
    """A draft without its arrays, and how to make those from any module of this architecture."""

    draft: Draft
    output: int
    recipes: Sequence[Callable[[State], Array]]

    def arrays(self, state: State) -> list[Array]:
        return [recipe(state) for recipe in self.recipes]


def lower_module(
    module: torch.nn.Module, inputs: Sequence[TorchInput], reload: Callable[[], Any] | None = None
) -> Lowered:
    """Layer by layer if that gives PyTorch's own output; else as one node, which PyTorch runs; else it is refused.

    `inputs` are passed by position. `reload` gives a fresh copy of the module, where there is a better way than to
    copy it.
    """
    if any(t.device.type != "cpu" or (t.is_floating_point() and t.dtype != torch.float32) for t in _tensors_of(module)):
        module = copy.deepcopy(module).cpu().float()
    state = {key: tensor.detach().clone() for key, tensor in module.state_dict().items() if torch.is_tensor(tensor)}
    with _in_inference(module):
        lowered, architecture = _checked(module, tuple(inputs), state)
    fresh = reload or functools.partial(_copy_with, module, state)
    origin = Origin(
        model=fresh,
        logits_model=lambda: (
            fresh() if lowered.graph.ending == "logits" else _EndingInLogits(fresh(), lowered.graph.ending)
        ),
        as_arrays=functools.partial(_arrays_of, architecture, list(state)),
    )
    return replace(lowered, origin=origin)


def runs_on(module: torch.nn.Module, inputs: Sequence[TorchInput]) -> str | None:
    """None if the module takes such inputs, and else what it says of them."""
    dtype = next((t.dtype for t in _tensors_of(module) if t.is_floating_point()), torch.float32)
    device = next((t.device for t in _tensors_of(module)), "cpu")
    probes = [probe.to(device, dtype if probe.is_floating_point() else None) for probe in _probes(module, inputs)]
    try:
        with _in_inference(module), torch.no_grad():
            module(*probes)
    except Exception as error:  # a module can fail in any way on inputs that do not suit it
        return summary(error)
    return None


def _checked(module: torch.nn.Module, inputs: tuple[TorchInput, ...], state: State) -> tuple[Lowered, _Architecture]:
    if fault := runs_on(module, inputs):
        shapes = ", ".join(str(given.shape) for given in inputs)
        raise InputError(f"the model does not run on inputs of shape {shapes}: {fault} Use its own data.")
    probes, ours = _probes(module, inputs), [_our_input(module, given) for given in inputs]
    with torch.no_grad():
        output = _Classifier(module)(tuple(probe.clone() for probe in probes)).numpy()
    batches = [
        np.moveaxis(p.numpy(), 1, -1) if given.channels_moved else p.numpy()
        for p, given in zip(probes, ours, strict=True)
    ]
    whole_numbers = not all(probe.is_floating_point() for probe in probes) or _vocabulary(module) is not None
    evidence = finishing.Evidence([batch.astype(np.float32) for batch in batches], output, whole_numbers=whole_numbers)
    # The export of a module that looks alike is tried first; the check shows whether it really is.
    attempts: tuple[Callable[[], _Architecture], ...] = (
        lambda: _translated_once(module, ours, probes),
        lambda: _translated(module, ours, probes),
        lambda: _closed(module, ours, probes, output),
    )
    for attempt in attempts:
        try:
            architecture = attempt()
            draft = copy.copy(architecture.draft)
            draft.arrays = architecture.arrays(state)
            return finishing.finish(draft, architecture.output, evidence), architecture
        except (Undefined, Unsupported):
            raise
        except finishing.Mismatch as error:
            fault = f"gives {error}"
        except Exception as error:  # the export refuses many things that a module may do
            fault = f"fails: {summary(error).rstrip('.')}"
    raise Unsupported(
        f"the model cannot be read faithfully: beside PyTorch's own output, ours {fault}. In eval mode, an example's "
        "output must depend on nothing but that example and the weights"
    )


def _translated(module: torch.nn.Module, inputs: Sequence[Input], probes: Sequence[Tensor]) -> _Architecture:
    first_keys: dict[int, str] = {}  # tied weights have several
    keys = {f"module.{key}": first_keys.setdefault(id(t), key) for key, t in module.state_dict(keep_vars=True).items()}
    work = Translation(Exported(_Classifier(module), probes), inputs, keys)
    output = rules.translate(work)
    return _Architecture(work.draft, output, work.recipes)


def _likeness(module: torch.nn.Module, inputs: Sequence[Input], probes: Sequence[Tensor]) -> Hashable:
    """All that can cheaply be seen of an architecture."""
    settings = [
        (
            type(part).__qualname__,
            type(part).forward.__code__ if hasattr(type(part).forward, "__code__") else None,
            name,
            repr(value),
        )
        for part in module.modules()
        for name, value in [("", None), *vars(part).items()]
        if isinstance(value, bool | int | float | str | tuple | None)
    ]
    shapes = [(key, tuple(tensor.shape)) for key, tensor in module.named_parameters()]
    constants = [
        Constant.of(t.numpy()).digest
        for key, t in module.named_buffers()
        if "running_" not in key and "_tracked" not in key
    ]
    return tuple(settings), tuple(shapes), tuple(constants), tuple(inputs), tuple(probe.dtype for probe in probes)


_translated_once = cachetools.cached(cachetools.LRUCache(16), key=_likeness)(_translated)


def _closed(module: torch.nn.Module, inputs: Sequence[Input], probes: Sequence[Tensor], output: Array) -> _Architecture:
    keys = tuple(key for key, _ in module.named_parameters())
    draft = Draft(inputs, [])
    draft.backend = "torch"
    call = _ModuleCall(_Classifier(copy.deepcopy(module)), keys, tuple(inputs), tuple(probe.dtype for probe in probes))
    node = Node(
        "model",
        "unknown",
        call,
        tuple(draft.starts),
        output.shape[1:],
        tuple(range(len(keys))),
        description=type(module).__name__,
    )
    return _Architecture(draft, draft.add(node), [functools.partial(_array_at, key) for key in keys])


def _array_at(key: str, state: State) -> Array:
    return state[key].numpy()  # type: ignore[no-any-return]


@dataclass(frozen=True)
class _ModuleCall(Operation):
    """A whole module, for one that cannot be exported."""

    classifier: "_Classifier"
    keys: tuple[str, ...]
    inputs: tuple[Input, ...]
    dtypes: tuple[torch.dtype, ...]

    def __call__(self, inputs: Tensors, weights: Tensors) -> Tensor:
        each = zip(inputs, self.inputs, self.dtypes, strict=True)
        native = [
            (x.movedim(-1, 1) if given.channels_moved else x).to(dtype).contiguous().clone() for x, given, dtype in each
        ]
        state = {f"module.{key}": weight for key, weight in zip(self.keys, weights, strict=True)}
        return torch.func.functional_call(self.classifier.to(inputs[0].device), state, (tuple(native),))


class _Classifier(torch.nn.Module):
    """Takes a tuple of inputs, and gives one tensor."""

    def __init__(self, module: torch.nn.Module) -> None:
        super().__init__()
        self.module = module

    def forward(self, inputs: tuple[Tensor, ...]) -> Tensor:
        return _one_tensor(self.module(*inputs))


class _EndingInLogits(torch.nn.Module):
    def __init__(self, module: torch.nn.Module, ending: Ending) -> None:
        super().__init__()
        self.module, self._to_logits = module, ToLogits(ending)

    def forward(self, *inputs: Tensor) -> Tensor:
        with running_on(backend_named("torch")):
            return self._to_logits([_one_tensor(self.module(*inputs))], [])


def _one_tensor(output: Any) -> Tensor:
    if isinstance(output, Mapping):
        output = output["logits"] if "logits" in output else list(output.values())
    output = getattr(output, "logits", output)
    if isinstance(output, list | tuple):
        if len(output) != 1:
            raise Unsupported(
                f"the model has {len(output)} outputs, and a classifier has one. Wrap it to give the logits"
            )
        (output,) = output
    return output


def _our_input(module: torch.nn.Module, given: TorchInput) -> Input:
    """With its channels last, if the module takes them first."""
    shape = tuple(given.shape)
    kernels = (parameter for parameter in module.parameters() if parameter.ndim > 2 and parameter.shape[0] > 1)
    first = next((kernel for kernel in kernels if kernel.ndim == len(shape) + 1), None)
    feeds_convolution = first is not None and first.shape[1] == shape[0] and (len(shape) > 2 or shape[0] != shape[-1])
    moved = _dtype(given).is_floating_point and (feeds_convolution or is_channels_first(shape))
    return Input(given.name, (*shape[1:], shape[0]) if moved else shape, channels_moved=moved)


def _probes(module: torch.nn.Module, inputs: Sequence[TorchInput]) -> list[Tensor]:
    rng, vocabulary, probes = np.random.default_rng(0), _vocabulary(module), []
    for given in inputs:
        if "mask" in given.name:
            batch = np.minimum(finishing.id_probes(given.shape, 2, rng), 1)
        elif vocabulary is not None or not _dtype(given).is_floating_point:
            batch = finishing.id_probes(given.shape, vocabulary or 2, rng)
        else:
            batch = finishing.continuous_probes(given.shape, rng)
        probes.append(torch.from_numpy(batch).to(_dtype(given)))
    return probes


def _vocabulary(module: torch.nn.Module) -> int | None:
    tables = [part for part in module.modules() if isinstance(part, torch.nn.Embedding | torch.nn.EmbeddingBag)]
    return min((table.num_embeddings for table in tables), default=None)


def _dtype(given: TorchInput) -> torch.dtype:
    dtype = given.dtype if isinstance(given.dtype, torch.dtype) else getattr(torch, np.dtype(given.dtype).name)
    return torch.float32 if dtype.is_floating_point else dtype


def _arrays_of(architecture: _Architecture, keys: list[str], weights: Any) -> list[Array]:
    """From a state dict, or a list of its values."""
    given = weights if isinstance(weights, Mapping) else dict(zip(keys, weights, strict=False))
    if missing := [key for key in keys if key not in given]:
        raise InputError(f"the initial weights lack {missing[0]}. Give the module's whole state_dict().")
    return architecture.arrays({key: torch.as_tensor(given[key]).detach().cpu().float().clone() for key in keys})


def _copy_with(module: torch.nn.Module, state: State) -> torch.nn.Module:
    twin = copy.deepcopy(module)
    _to_inference(twin)
    twin.load_state_dict(state, strict=False)
    return twin


def _to_inference(module: torch.nn.Module) -> None:
    with contextlib.suppress(NotImplementedError):  # what torch.export made keeps the mode that it was exported in
        module.eval()


def _tensors_of(module: torch.nn.Module) -> Iterator[Tensor]:
    return itertools.chain(module.parameters(), module.buffers())


@contextlib.contextmanager
def _in_inference(module: torch.nn.Module) -> Iterator[None]:
    modes = [(part, part.training) for part in module.modules()]
    _to_inference(module)
    try:
        yield
    finally:
        for part, training in modes:
            part.training = training
