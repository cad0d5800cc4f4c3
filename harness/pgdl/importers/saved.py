"""Whole saved models: `.keras` and `.h5` files. No code in them is run."""

import io
import json
import zipfile
from pathlib import Path
from typing import Any

import keras

from pgdl.errors import InputError
from pgdl.formats.archives import check_expansion
from pgdl.importers.keras2 import MAX_NUMBERS, REFUSED_LAYERS, first_lines, kernel_numbers
from pgdl.importers.keras2_models import read_keras2_archive, read_keras2_h5
from pgdl.importers.weights import open_hdf5


def read_saved_model(path: Path) -> keras.Model:
    try:
        if path.suffix == ".keras":
            with zipfile.ZipFile(path) as archive:
                check_expansion(archive.infolist(), path)
                config = json.loads(archive.read("config.json"))
                if json.loads(archive.read("metadata.json"))["keras_version"].startswith("2."):
                    return read_keras2_archive(config, path, io.BytesIO(archive.read("model.weights.h5")))
        else:
            with open_hdf5(path) as file:
                text, version = file.attrs.get("model_config"), file.attrs.get("keras_version", "2")
            if text is None:
                raise ValueError("it holds weights, and no architecture")
            config = json.loads(text)
            if version[:1] in ("2", b"2"):
                return read_keras2_h5(config, path)
        _refuse_code(config)
        return keras.saving.load_model(path, compile=False, safe_mode=True)
    except InputError:
        raise
    except Exception as error:  # Keras raises many kinds for a bad file
        raise InputError(
            f"{path}: does not load: {first_lines(error)} Save the whole model, of Keras's own layers, with model.save."
        ) from None


def _refuse_code(config: Any) -> None:
    if isinstance(config, dict):
        name, module = config.get("class_name"), config.get("module")
        if name in REFUSED_LAYERS or name == "__lambda__":
            raise ValueError(f"it has a {name} layer, which is refused since it can run code or open files")
        function = config.get("config") if name == "function" else None
        foreign = str(module).split(".")[0] not in ("keras", "None", "builtins")
        if foreign or (function and not hasattr(keras.activations, str(function))):
            raise ValueError(f"it needs {module}.{function or name}, and no code is run to load a model")
        _refuse_size(config)
        config = [item for key, item in config.items() if key != "compile_config"]
    if isinstance(config, list):
        for item in config:
            _refuse_code(item)


def _refuse_size(layer: dict[str, Any]) -> None:
    """Keras allocates what a config declares before it looks at the stored weights."""
    if isinstance(arguments := layer.get("config"), dict) and "class_name" in layer:
        shape = (layer.get("build_config") or {}).get("input_shape") or [1]
        if kernel_numbers(arguments, shape[-1] if isinstance(shape[-1], int) else 1) > MAX_NUMBERS:
            raise ValueError(f"the kernel of {arguments.get('name')!r} passes the limit of {MAX_NUMBERS:,} numbers")
