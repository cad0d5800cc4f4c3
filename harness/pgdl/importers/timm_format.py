"""The importer of timm's folders: a `config.json` and safetensors."""

import functools
from pathlib import Path
from typing import Any

from pgdl.data.kinds import is_channels_first
from pgdl.errors import InputError
from pgdl.importers.pretrained import folders
from pgdl.importers.torch_extra import require_extra
from pgdl.network.declared import Declared
from pgdl.network.importing import Shape, hookimpl
from pgdl.network.lowered import Lowered

BACKEND = "torch"


@hookimpl(tryfirst=True)
def pgdl_model_files(path: Path) -> list[Path] | None:
    return folders.model_files(path) if folders.is_timm(folders.config_in(path)) else None


def declared_by(folder: Path) -> Declared:
    require_extra(folder, "a timm model", "timm")
    from pgdl.importers.pretrained.timm_models import read_declared

    return read_declared(folder)


@hookimpl(tryfirst=True)
def pgdl_import_model(model: Any, input_shapes: tuple[Shape, ...]) -> Lowered | None:
    if not (isinstance(model, Path) and pgdl_model_files(model)):
        return None
    own_shape = declared_by(model).input_shapes(None)[0]
    import torch

    from pgdl.importers.pretrained.timm_models import read_model
    from pgdl.importers.torch_models.lowering import TorchInput, lower_module

    shape = input_shapes[0] if input_shapes else own_shape
    if len(shape) not in (2, 3):
        raise InputError(f"{model}: takes images, and the data has the shape {shape}. Use its own data.")
    size = shape[1:] if is_channels_first(shape) else shape[:2]
    read = functools.partial(read_model, model)
    return lower_module(read(), [TorchInput("x", (own_shape[2], *size), torch.float32)], read)
