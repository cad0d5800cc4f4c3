"""The Keras 2 layers and arguments that compute exactly the same in Keras 3."""

import contextlib
import inspect
import re
from collections import Counter
from typing import Any

from pgdl.importers.keras_files.vetting import TRAINING_ONLY

_WINDOW = {"strides", "padding", "data_format"}
_CONVOLUTION = _WINDOW | {"kernel_size", "dilation_rate", "activation", "use_bias"}
_BY_RANK = {
    "Conv": _CONVOLUTION | {"filters", "groups"},
    "MaxPooling": _WINDOW | {"pool_size"},
    "AveragePooling": _WINDOW | {"pool_size"},
    "GlobalMaxPooling": {"data_format", "keepdims"},
    "GlobalAveragePooling": {"data_format", "keepdims"},
}
_ARGUMENTS = {f"{name}{rank}D": arguments for name, arguments in _BY_RANK.items() for rank in (1, 2, 3)} | {
    "DepthwiseConv2D": _CONVOLUTION | {"depth_multiplier"},
    "SeparableConv2D": _CONVOLUTION | {"depth_multiplier", "filters"},
    "ZeroPadding1D": {"padding"},
    "ZeroPadding2D": {"padding", "data_format"},
    "Dense": {"units", "activation", "use_bias"},
    "Flatten": {"data_format"},
    "Reshape": {"target_shape"},
    "Dropout": {"rate", "seed"},
    "SpatialDropout2D": {"rate", "seed", "data_format"},
    "GaussianNoise": {"stddev", "seed"},
    "BatchNormalization": {"axis", "momentum", "epsilon", "center", "scale"},
    "Rescaling": {"scale", "offset"},
    "Activation": {"activation"},
    "ReLU": {"max_value", "negative_slope", "threshold"},
    "LeakyReLU": {"alpha", "negative_slope"},
    "ELU": {"alpha"},
    "Softmax": {"axis"},
}
# hard_sigmoid is left out: its slope is 1/5 in Keras 2 and 1/6 in Keras 3.
_ACTIVATIONS = [None, "linear", "relu", "relu6", "leaky_relu", "elu", "selu", "gelu", "swish", "silu", "mish", "tanh"]
_ACTIVATIONS += ["sigmoid", "softplus", "softsign", "exponential", "softmax", "log_softmax"]
# Keras 2 arguments with no bearing on what a trained layer computes.
_IDLE = {"name", "trainable", "dtype", "dynamic", "input_dim", "noise_shape", "fused", "virtual_batch_size"}
_IDLE |= {"adjustment", "renorm_clipping", "renorm_momentum"}
_IDLE_VALUES = {"renorm": False, "groups": 1}


def means_the_same_in_keras3(name: str, arguments: dict[str, Any]) -> bool:
    spelled = _keras3_name(name)
    if spelled is None or arguments.get("activation") not in _ACTIVATIONS:
        return False
    meaningful = _meaningful(arguments)
    return set(meaningful) <= _ARGUMENTS[spelled] and "{" not in repr(list(meaningful.values()))


def keras3_layer(name: str, arguments: dict[str, Any], seen: Counter[str]) -> Any:
    """A layer that `means_the_same_in_keras3`, whatever settings Keras has been given.

    It is named as in a fresh process. `seen` counts the model's layers so far, by class.
    """
    import keras

    spelled = _keras3_name(name) or name
    kind, kept = getattr(keras.layers, spelled), _meaningful(arguments)
    if "data_format" in _ARGUMENTS[spelled]:
        kept["data_format"] = kept.get("data_format") or "channels_last"
    if spelled == "LeakyReLU" and "alpha" in kept:
        kept["negative_slope"] = kept.pop("alpha")
    if spelled == "BatchNormalization" and isinstance(kept.get("axis"), list):
        (kept["axis"],) = kept["axis"]
    # For code that clones the model, an initializer given by its name is kept, if Keras knows that name.
    for key in inspect.signature(kind).parameters:
        if key.endswith(TRAINING_ONLY) and isinstance(arguments.get(key), str):
            with contextlib.suppress(ValueError):
                kept[key] = getattr(keras, f"{key.rpartition('_')[2]}s").get(arguments[key])
    stem = re.sub("(?<=[a-z])(?=[A-Z][a-z])|(?<=Leaky)", "_", spelled).lower()
    kept["name"] = f"{stem}_{seen[spelled]}" if seen[spelled] else stem
    seen[spelled] += 1
    layer = kind(**kept, dtype="float32")
    layer.trainable = arguments.get("trainable", True)
    return layer


def _keras3_name(name: str) -> str | None:
    """Keras 2 has short and long names, such as MaxPool2D and Convolution2D."""
    plain = re.sub(r"pool(?=\d)", "pooling", name.lower()).replace("avg", "average").replace("convolution", "conv")
    plain = plain.removeprefix("sync").removesuffix("v2")
    return next((known for known in _ARGUMENTS if known.lower() == plain), None)


def _meaningful(arguments: dict[str, Any]) -> dict[str, Any]:
    return {
        key: value
        for key, value in arguments.items()
        if not (key in _IDLE or key.endswith(TRAINING_ONLY) or (key, value) in _IDLE_VALUES.items())
    }
