"""From a live Keras model to a checked graph and its weights."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from keras import tree

from pgdl.arrays import Array
from pgdl.backends.choice import backend_named, keras_backend, running_on
from pgdl.backends.interface import Backend
from pgdl.errors import InputError, Undefined, Unsupported
from pgdl.importers import finishing
from pgdl.importers.draft import Draft
from pgdl.importers.keras_files.reading import summary
from pgdl.importers.keras_models import copying, dialects
from pgdl.importers.keras_models.walk import Walk
from pgdl.network.graph import Input
from pgdl.network.importing import Shape
from pgdl.network.lowered import Lowered, Origin

_LOOKUPS = ("Embedding", "CategoryEncoding", "Hashing", "IntegerLookup", "OneHot", "Take", "TakeAlongAxis")
_HALF_PRECISION_TOLERANCE = 3e-2


@dataclass(frozen=True)
class _KerasInput:
    name: str
    shape: Shape
    dtype: str


class _Walked(NamedTuple):
    lowered: Lowered
    is_random: bool  # the model itself keeps a layer in training mode, as for Monte Carlo dropout


def lower_keras_model(model: Any, shapes: tuple[Shape, ...], reload: Callable[[], Any] | None = None) -> Lowered:
    """Layer by layer if that gives Keras's own output; else as one node, which Keras runs; else it is refused.

    `reload` gives a fresh copy of the model, where there is a better way than to clone it.
    """
    declared = _declared_inputs(model, shapes)
    with running_on(_backend_of(model)), dialects.in_float32(model):
        own = _own_output(model, declared)
        lowered, is_random = _checked(model, declared, own)
        example = _packed(model, _tensors(model, declared, own.probes))
    own_arrays = lowered.weights.unfolded[: len(model.weights)]
    fresh = reload or functools.partial(copying.clone, model, own_arrays, example, None if is_random else own)
    return replace(lowered, origin=Origin(fresh, lambda: copying.ending_in_logits(fresh(), lowered.graph)))


def _checked(model: Any, declared: Sequence[_KerasInput], own: finishing.OwnOutput) -> _Walked:
    for closed in (False, True):
        try:
            return _walked(model, declared, own, closed=closed)
        except (Undefined, Unsupported):
            raise
        except finishing.Misreading as error:
            fault = f"gives {error}"
        except Exception as error:  # a layer that is called outside its model can fail in any way
            fault = f"fails: {summary(error).rstrip('.')}"
    raise Unsupported(
        f"the model cannot be read faithfully: beside Keras's own output, ours {fault}. Its output must depend on "
        "nothing but its inputs and weights: take out any layer that is random or keeps state in inference"
    )


def _walked(model: Any, declared: Sequence[_KerasInput], own: finishing.OwnOutput, *, closed: bool) -> _Walked:
    draft = Draft([Input(given.name, given.shape) for given in declared], map(np.array, model.get_weights()))
    draft.fixed_arrays.update(position for position, weight in enumerate(model.weights) if "moving_" in weight.name)
    tensors = _tensors(model, declared, own.probes)
    walk = Walk(model, draft, tensors)
    (output,) = tree.flatten(walk.call(model, (_packed(model, tensors),), {}, closed=closed))
    if walk.forces_training:  # Keras's own output is then not that of inference
        own = replace(own, output=dialects.to_array(output))
    return _Walked(finishing.finish(draft, walk.node_of(output), own), walk.forces_training)


def _own_output(model: Any, declared: Sequence[_KerasInput]) -> finishing.OwnOutput:
    """Keras's own output on continuous probes, or on ids where the model may look its inputs up."""
    parts = [part for layer in dialects.layers_in(model) for part in (layer, *getattr(layer, "operations", ()))]
    vocabulary = min((part.input_dim for part in parts if dialects.builtin_name(part) == "Embedding"), default=2)
    may_look_up = any(dialects.builtin_name(part) in _LOOKUPS for part in parts)
    may_look_up |= any("float" not in given.dtype for given in declared)
    for whole_numbers in (True,) if may_look_up else (False, True):
        rng = np.random.default_rng(0)
        if whole_numbers:
            probes = [finishing.id_probes(given.shape, vocabulary, rng) for given in declared]
        else:
            probes = [_rounded(finishing.continuous_probes(given.shape, rng), given.dtype) for given in declared]
        try:
            example = _packed(model, _tensors(model, declared, probes))
            outputs = tree.flatten(dialects.call_in_inference(model, example))
        except Exception as error:  # Keras raises many kinds for inputs that do not suit
            fault = summary(error)
            continue
        if len(outputs) != 1:
            raise Unsupported(f"the model has {len(outputs)} outputs, and a classifier has one")
        output = dialects.to_array(outputs[0]).astype(np.float64)
        return finishing.OwnOutput(probes, output, _tolerance(model, outputs[0]), whole_numbers)
    shapes = ", ".join(str(given.shape) for given in declared)
    raise InputError(f"the model does not run on inputs of shape {shapes}: {fault} Use its own data.")


def _rounded(probes: Array, dtype: str) -> Array:
    """Keras rounds an input that is declared in half precision. We do not, and that is no misreading."""
    return probes.astype(dtype).astype(np.float32) if "float" in dtype else probes


def _tolerance(model: Any, output: Any) -> float:
    """The model must have been called, since some make their layers only then."""
    precisions = {dialects.dtype_name(output), *(layer.dtype_policy.name for layer in dialects.layers_in(model))}
    return _HALF_PRECISION_TOLERANCE if precisions & {"float16", "bfloat16"} else finishing.TOLERANCE


def _tensors(model: Any, declared: Sequence[_KerasInput], probes: Sequence[Array]) -> list[Any]:
    """In the declared types; but images stay floats, so that they have gradients."""
    dtypes = ["float32" if "float" in given.dtype or len(given.shape) > 2 else given.dtype for given in declared]
    return [_backend_of(model).tensor(batch.astype(dtype)) for batch, dtype in zip(probes, dtypes, strict=True)]


def _backend_of(model: Any) -> Backend:
    return backend_named("tensorflow") if dialects.is_keras2(model) else keras_backend()


def _packed(model: Any, tensors: list[Any]) -> Any:
    return tree.pack_sequence_as(dialects.input_structure(model, len(tensors)), tensors)


def _declared_inputs(model: Any, shapes: tuple[Shape, ...]) -> list[_KerasInput]:
    """With the sizes that the model leaves open taken from `shapes`."""
    symbols = getattr(model, "inputs", None)
    if not symbols:
        if not shapes:
            raise InputError("the model does not fix the shape of its input. Pass input_shape.")
        return [_KerasInput(f"input {number + 1}", shape, "float32") for number, shape in enumerate(shapes)]
    structure = dialects.input_structure(model, len(symbols))
    names = sorted(structure) if isinstance(structure, dict) else [symbol.name for symbol in symbols]
    declared = []
    for number, (name, symbol) in enumerate(zip(names, symbols, strict=True)):
        if dialects.dtype_name(symbol) == "string":
            raise Unsupported("the model takes raw strings. Give the part after its TextVectorization, and ids as data")
        given = shapes[number] if len(shapes) == len(symbols) else next(iter(shapes), None)
        declared.append(_KerasInput(name, _completed(tuple(symbol.shape[1:]), given), dialects.dtype_name(symbol)))
    return declared


def _completed(declared: tuple[int | None, ...], given: Shape | None) -> Shape:
    if None not in declared:
        return tuple(size for size in declared if size is not None)
    if given is None:
        raise InputError("the model does not fix the shape of its input. Pass input_shape.")
    if len(given) == len(declared) - 1:  # the data has no axis of channels
        given = (*given, 1)
    if len(given) != len(declared):
        raise InputError(f"the model takes inputs of shape {declared}, and the data has {given}. Use its own data.")
    if len(declared) == 3 and declared[0] == given[2] and declared[2] is None:  # channels first, and data last
        given = (given[2], *given[:2])
    return tuple(own or size for own, size in zip(declared, given, strict=True))
