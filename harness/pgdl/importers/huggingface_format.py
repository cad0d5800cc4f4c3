"""The importer of Hugging Face's image and text classifiers: folders with safetensors, and live models."""

import sys
from pathlib import Path
from typing import Any

from pgdl.importers.pretrained import folders
from pgdl.importers.torch_extra import require_extra
from pgdl.network.declared import Declared
from pgdl.network.importing import Shape, hookimpl
from pgdl.network.lowered import Lowered

BACKEND = "torch"
_WHAT = "a Hugging Face model"


@hookimpl(tryfirst=True)
def pgdl_model_files(path: Path) -> list[Path] | None:
    return folders.model_files(path) if folders.is_transformers(folders.config_in(path)) else None


def declared_by(folder: Path) -> Declared:
    require_extra(folder, _WHAT, "transformers")
    from pgdl.importers.pretrained.processors import read_declared

    return read_declared(folder)


@hookimpl(tryfirst=True)
def pgdl_import_model(model: Any, input_shapes: tuple[Shape, ...]) -> Lowered | None:
    is_folder = isinstance(model, Path) and pgdl_model_files(model)
    if not (is_folder or _is_live(model)):
        return None
    if is_folder:
        require_extra(model, _WHAT, "transformers")
    from pgdl.importers.pretrained.transformers_models import ByKeyword, inputs_of, read_model
    from pgdl.importers.torch_models.lowering import lower_module

    live = read_model(model) if is_folder else model
    inputs = inputs_of(live, input_shapes)
    names = [one.name for one in inputs]
    reload = (lambda: ByKeyword(read_model(model), names)) if is_folder else None
    return lower_module(ByKeyword(live, names), inputs, reload)


def _is_live(model: Any) -> bool:
    """Whoever holds one has imported its module."""
    module = sys.modules.get("transformers.modeling_utils")
    return module is not None and isinstance(model, module.PreTrainedModel)
