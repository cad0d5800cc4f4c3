"""The importer of Keras's saved files, and of live models of Keras 3 and Keras 2."""

import functools
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

from pgdl.backends.choice import standard_settings
from pgdl.importers.files import INITIAL_WEIGHTS
from pgdl.network.importing import Shape, hookimpl
from pgdl.network.lowered import Lowered


@hookimpl
def pgdl_model_files(path: Path) -> list[Path] | None:
    from pgdl.importers.keras_files.forms import saved_model_files

    return saved_model_files(path)


@hookimpl
def pgdl_import_model(model: Any, input_shapes: tuple[Shape, ...]) -> Lowered | None:
    if not (pgdl_model_files(model) if isinstance(model, Path) else _is_keras_model(model)):
        return None
    from pgdl.importers.keras_models.lowering import lower_keras_model

    if not isinstance(model, Path):
        return lower_keras_model(model, input_shapes)
    read = functools.partial(_read, model)
    live = read()
    return with_initial_weights(lower_keras_model(live, input_shapes, read), model, weight_shapes(live))


def weight_shapes(model: Any) -> list[Shape]:
    return [tuple(variable.shape) for variable in model.weights]


def with_initial_weights(lowered: Lowered, folder: Path, shapes: list[Shape]) -> Lowered:
    """Those in the model's folder, if it has any."""
    from pgdl.importers.weights import read_weights

    if not (folder / INITIAL_WEIGHTS).exists():
        return lowered
    read = functools.partial(read_weights, folder / INITIAL_WEIGHTS, shapes)
    return replace(lowered, origin=replace(lowered.origin, initial_weights=read))


def _read(path: Path) -> Any:
    from pgdl.importers.keras_files.reading import read_saved_model

    with standard_settings():
        return read_saved_model(path)


def _is_keras_model(model: Any) -> bool:
    """Whoever holds one has imported its package."""
    return any(
        name in sys.modules and isinstance(model, sys.modules[name].layers.Layer) for name in ("keras", "tf_keras")
    )
