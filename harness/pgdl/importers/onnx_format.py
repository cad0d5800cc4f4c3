"""The importer of ONNX files."""

import contextlib
from pathlib import Path
from typing import Any

from pgdl.errors import InputError
from pgdl.formats.documents import children
from pgdl.importers import huggingface_format
from pgdl.importers.pretrained import folders
from pgdl.importers.torch_extra import is_installed, require_extra
from pgdl.network.declared import Declared
from pgdl.network.importing import Shape, hookimpl
from pgdl.network.lowered import Lowered

BACKEND = "torch"


@hookimpl
def pgdl_model_files(path: Path) -> list[Path] | None:
    """An `.onnx` file, or a folder with exactly one; and before it, the files that hold its weights."""
    models = [file for file in (children(path) or [path]) if file.suffix.lower() == ".onnx" and file.is_file()]
    if len(models) != 1:
        return None
    described = folders.describing_files(path) if folders.is_transformers(folders.config_in(path)) else []
    if is_installed("onnx"):
        from pgdl.importers.onnx_files.reading import external_files

        with contextlib.suppress(InputError):  # importing it will say what is wrong
            return [*described, *external_files(models[0]), models[0]]
    return [*described, *models]


def declared_by(path: Path) -> Declared:
    """A model that was exported from Hugging Face's libraries has its config and its tokenizer beside it."""
    return huggingface_format.declared_by(path) if folders.is_transformers(folders.config_in(path)) else Declared()


@hookimpl
def pgdl_import_model(model: Any, input_shapes: tuple[Shape, ...]) -> Lowered | None:
    if not (isinstance(model, Path) and (files := pgdl_model_files(model))):
        return None
    require_extra(files[-1], "an ONNX model", "onnx", "onnxruntime")
    from pgdl.importers.onnx_files.opening import open_onnx
    from pgdl.importers.torch_models.lowering import lower_module

    module, inputs = open_onnx(files[-1], input_shapes)
    return lower_module(module, inputs)
