"""`config.json`: a Sequential of Keras 2 layers."""

import math
from pathlib import Path

import keras

from pgdl.errors import InputError
from pgdl.formats.documents import lower_keys, read_json
from pgdl.importers.keras2 import MAX_NUMBERS, Builder, first_lines, typed

MAX_LAYERS = 2000


def read_sequential(path: Path) -> keras.Sequential:
    """The model that the config describes, with no weights loaded."""
    document = read_json(path)
    try:
        config = lower_keys(document)
        entries, shape = config["model_config"], [typed(size) for size in config["input_shape"]]
        valid = 0 < len(entries) <= MAX_LAYERS and all(type(size) is int and size > 0 for size in shape)
    except (KeyError, TypeError, ValueError):
        valid = False
    if not (valid and isinstance(entries, list) and shape and math.prod(shape) <= MAX_NUMBERS):
        raise InputError(
            f'{path}: needs "model_config", a list of 1 to {MAX_LAYERS} layers, and "input_shape", a list of '
            f"positive whole numbers whose product is at most {MAX_NUMBERS:,}. Correct the file."
        )
    inputs = keras.Input(shape)
    builder, layers, output = Builder(), [], inputs
    for index, entry in enumerate(entries):
        try:
            arguments = lower_keys(entry)
            if not isinstance(arguments, dict) or not isinstance(name := arguments.pop("layer_name", None), str):
                raise ValueError('it must be an object with a "layer_name"')
            if name != "InputLayer":
                layers.append(builder.layer(name.strip(), arguments))
                output = builder.connect(layers[-1], output)
        except Exception as error:  # Keras raises many kinds for a bad argument
            raise InputError(f"{path}: layer {index}: {first_lines(error)} Correct that layer.") from None
    return keras.Sequential([inputs, *layers])
