"""`config.json`: a Sequential of Keras 2 layers, built with Keras 3."""

import inspect
import math
from pathlib import Path
from typing import Any

import keras

from pgdl.errors import InputError, suggestion
from pgdl.formats.documents import lower_keys, read_json

MAX_LAYERS = 2000
MAX_NUMBERS = 2**29  # in a model's kernels, and in one example's activation
# These run code, open files, or build layers from configs of their own.
REFUSED_LAYERS = {"Lambda", "TFSMLayer", "TorchModuleWrapper", "JaxLayer", "FlaxLayer", "Layer", "Wrapper"}
REFUSED_LAYERS |= {"StringLookup", "IntegerLookup", "TextVectorization"}
_RENAMED_LAYERS = {"SyncBatchNormalization": "BatchNormalization", "BatchNormalizationV2": "BatchNormalization"}
# Keras 2 arguments with no bearing on inference.
_IGNORED = {"input_shape", "batch_input_shape", "input_dim", "input_length", "batch_size", "dynamic", "fused"}
_IGNORED |= {"virtual_batch_size", "adjustment", "renorm", "renorm_clipping", "renorm_momentum", "time_major"}
_TRAINING_ONLY = ("_initializer", "_regularizer", "_constraint")


def read_sequential(path: Path) -> keras.Sequential:
    """The model that the config describes, with no weights loaded."""
    document = read_json(path)
    try:
        config = lower_keys(document)
        entries, shape = config["model_config"], [_number(size) for size in config["input_shape"]]
        valid = 0 < len(entries) <= MAX_LAYERS and all(type(size) is int and size > 0 for size in shape)
    except (KeyError, TypeError, ValueError):
        valid = False
    if not (valid and isinstance(entries, list) and shape and math.prod(shape) <= MAX_NUMBERS):
        raise InputError(
            f'{path}: needs "model_config", a list of 1 to {MAX_LAYERS} layers, and "input_shape", a list of '
            f"positive whole numbers whose product is at most {MAX_NUMBERS:,}. Correct the file."
        )
    inputs = keras.Input(shape)
    layers, output, kernel_numbers = [], inputs, 0
    for index, entry in enumerate(entries):
        try:
            if (layer := _layer(lower_keys(entry))) is None:
                continue
            kernel_numbers += _kernel_numbers(layer, output.shape[-1])
            if kernel_numbers > MAX_NUMBERS:
                raise ValueError(f"the model's kernels pass the limit of {MAX_NUMBERS:,} numbers")
            output = layer(output)
            if not 0 < math.prod(output.shape[1:]) <= MAX_NUMBERS:
                raise ValueError(f"its output {output.shape[1:]} is empty or has over {MAX_NUMBERS:,} numbers")
        except Exception as error:  # Keras raises many kinds for a bad argument
            raise InputError(f"{path}: layer {index}: {first_lines(error)} Correct that layer.") from None
        layers.append(layer)
    return keras.Sequential([inputs, *layers])


def keras3_arguments(kind: type, arguments: dict[str, Any]) -> dict[str, Any]:
    """A Keras 2 layer's arguments as Keras 3 takes them."""
    accepted = inspect.signature(kind).parameters
    # An initializer's name is kept, for code that clones the model; an object's format is Keras 2's own.
    kept = {
        name: value
        for name, value in arguments.items()
        if not (name.endswith(_TRAINING_ONLY) and not (isinstance(value, str) and name in accepted))
        and not (name in (*_IGNORED, "groups") and name not in accepted)
    }
    if "alpha" in kept and "negative_slope" in accepted:
        kept["negative_slope"] = kept.pop("alpha")
    if issubclass(kind, keras.layers.BatchNormalization) and isinstance(kept.get("axis"), list):
        (kept["axis"],) = kept["axis"]
    return kept


def first_lines(error: Exception) -> str:
    """A Keras message without its colours, and without the config or arguments that it lists."""
    text = " ".join(str(error).split("\n\nArguments received")[0].replace("\x1b[1m", "").split())
    text = text.replace("\x1b[0m", "")[:300] or type(error).__name__
    return text if text.endswith((".", "?")) else f"{text}."


def _layer(entry: Any) -> Any:
    if not isinstance(entry, dict) or not isinstance(entry.get("layer_name"), str):
        raise ValueError('it must be an object with a "layer_name"')
    name = entry["layer_name"].strip()
    arguments = {key: _number(value) for key, value in entry.items() if key not in ("layer_name", "name")}
    if name == "ThresholdedReLU":
        name, arguments = "ReLU", {"threshold": arguments.get("theta", 1.0)}
    known = {key.lower(): key for key, kind in vars(keras.layers).items() if inspect.isclass(kind)}
    if (spelled := known.get(_RENAMED_LAYERS.get(name, name).lower())) is None:
        raise ValueError(f"unknown layer {name!r}; {suggestion(name, known.values())}")
    if spelled in REFUSED_LAYERS:
        raise ValueError(f"{spelled} layers are refused, since they can run code or open files")
    if spelled in ("InputLayer", "InputSpec"):
        return None
    kind = getattr(keras.layers, spelled)
    arguments = keras3_arguments(kind, arguments)
    for key, value in arguments.items():
        if "{" in repr(value):
            raise ValueError(f"{key} holds an object, which is refused since it could name code; give a name")
    return kind(**arguments)


def _number(value: Any) -> Any:
    """Whole numbers may be written as floats, and any number or truth value as a string."""
    if isinstance(value, list):
        return [_number(item) for item in value]
    if isinstance(value, str):
        try:
            value = float(value)
        except ValueError:
            return {"true": True, "false": False, "none": None}.get(value.strip().lower(), value.strip().lower())
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _kernel_numbers(layer: Any, channels: int) -> int:
    width = max(getattr(layer, name, None) or 0 for name in ("filters", "units", "output_dim", "depth_multiplier"))
    inputs = getattr(layer, "input_dim", None) or channels + (width if hasattr(layer, "cell") else 0)
    return int(math.prod(getattr(layer, "kernel_size", ())) * inputs * width)
