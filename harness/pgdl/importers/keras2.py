"""Keras 2's layers, built with Keras 3 from nothing but names and numbers."""

import inspect
import math
from typing import Any

import keras

from pgdl.errors import suggestion

MAX_NUMBERS = 2**29  # in a model's kernels, and in one example's activation
# These run code, open files, or build layers from configs of their own.
REFUSED_LAYERS = {"Lambda", "TFSMLayer", "TorchModuleWrapper", "JaxLayer", "FlaxLayer", "Layer", "Wrapper"}
REFUSED_LAYERS |= {"StringLookup", "IntegerLookup", "TextVectorization"}
_RENAMED_LAYERS = {"SyncBatchNormalization": "BatchNormalization", "BatchNormalizationV2": "BatchNormalization"}
# Keras 2 arguments with no bearing on inference.
_IGNORED = {"input_shape", "batch_input_shape", "input_dim", "input_length", "batch_size", "dynamic", "fused"}
_IGNORED |= {"virtual_batch_size", "adjustment", "renorm", "renorm_clipping", "renorm_momentum", "time_major"}
_TRAINING_ONLY = ("_initializer", "_regularizer", "_constraint")


class Builder:
    """Makes and connects the layers of one model, and refuses it as soon as it passes the limits."""

    def __init__(self) -> None:
        self._numbers = 0

    def layer(self, name: str, arguments: dict[str, Any]) -> Any:
        arguments = {key: typed(value) for key, value in arguments.items() if key != "name"}
        if name == "ThresholdedReLU":
            name, arguments = "ReLU", {"threshold": arguments.get("theta", 1.0)}
        known = {key.lower(): key for key, kind in vars(keras.layers).items() if inspect.isclass(kind)}
        if (spelled := known.get(_RENAMED_LAYERS.get(name, name).lower())) is None:
            raise ValueError(f"unknown layer {name!r}; {suggestion(name, known.values())}")
        if spelled in REFUSED_LAYERS:
            raise ValueError(f"it is a {spelled} layer, which is refused since it can run code or open files")
        kind = getattr(keras.layers, spelled)
        return kind(**_keras3_arguments(kind, arguments))

    def connect(self, layer: Any, inputs: Any) -> Any:
        if not layer.built and isinstance(inputs, keras.KerasTensor):
            self._numbers += kernel_numbers(layer.get_config(), inputs.shape[-1] or 1)
        if self._numbers > MAX_NUMBERS:
            raise ValueError(f"the model's kernels pass the limit of {MAX_NUMBERS:,} numbers")
        outputs = layer(inputs)
        for shape in (output.shape[1:] for output in keras.tree.flatten(outputs)):
            if not 0 < math.prod(1 if size is None else size for size in shape) <= MAX_NUMBERS:
                raise ValueError(f"its output {shape} is empty or has over {MAX_NUMBERS:,} numbers")
        return outputs


def assign(layers: list[Any], variables: list[Any], arrays: list[Any]) -> None:
    for variable, array in zip(variables, arrays, strict=True):
        variable.assign(array.astype(variable.dtype))
    for layer in layers:
        if isinstance(layer, keras.layers.Normalization) and layer.weights:
            layer.finalize_state()  # it computes with a copy of its statistics


def kernel_numbers(config: dict[str, Any], channels: int) -> int:
    """About how many weights a layer with this config would allocate."""
    width = max(config.get(name) or 0 for name in ("filters", "units", "output_dim", "depth_multiplier"))
    inputs = config.get("input_dim") or channels + (width if "recurrent_initializer" in config else 0)
    taps = config.get("kernel_size", 1)
    return int((math.prod(taps) if isinstance(taps, list | tuple) else taps) * inputs * width)


def first_lines(error: Exception) -> str:
    """A Keras message without its colours, and without the config or arguments that it lists."""
    text = " ".join(str(error).split("\n\nArguments received")[0].replace("\x1b[1m", "").split())
    text = text.replace("\x1b[0m", "")[:300] or type(error).__name__
    return text if text.endswith((".", "?")) else f"{text}."


def typed(value: Any) -> Any:
    """Whole numbers may be written as floats, and any number or truth value as a string."""
    if isinstance(value, list):
        return [typed(item) for item in value]
    if isinstance(value, str):
        try:
            value = float(value)
        except ValueError:
            return {"true": True, "false": False, "none": None}.get(value.strip().lower(), value.strip().lower())
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _keras3_arguments(kind: type, arguments: dict[str, Any]) -> dict[str, Any]:
    accepted = inspect.signature(kind).parameters
    takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in accepted.values())
    ignored = {*_IGNORED, "groups", "dtype", "noise_shape", *(() if takes_any else ["trainable"])}
    # An initializer's name is kept, for code that clones the model; an object's format is Keras 2's own.
    kept = {
        name: value
        for name, value in arguments.items()
        if not (name.endswith(_TRAINING_ONLY) and not (isinstance(value, str) and name in accepted))
        and not (name in ignored and (name not in accepted or name == "dtype"))
    }
    for key, value in kept.items():
        if "{" in repr(value):
            raise ValueError(f"{key} holds an object, which is refused since it could name code; give a name")
        if value == "hard_sigmoid":
            kept[key] = _hard_sigmoid
    if "alpha" in kept and "negative_slope" in accepted:
        kept["negative_slope"] = kept.pop("alpha")
    if issubclass(kind, keras.layers.BatchNormalization) and isinstance(kept.get("axis"), list):
        (kept["axis"],) = kept["axis"]
    return kept


def _hard_sigmoid(x: Any) -> Any:
    """Keras 3's has a slope of 1/6."""
    return keras.ops.clip(0.2 * x + 0.5, 0, 1)
