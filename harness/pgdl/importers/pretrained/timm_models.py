"""A timm model and its preprocessing, from the few keys of its config that describe them."""

import hashlib
import re
from pathlib import Path
from typing import Any

import numpy as np
import timm
import timm.data
import torch

from pgdl.data.options import MAX_IMAGE_SIDE
from pgdl.data.pictures import Preprocessing
from pgdl.errors import InputError
from pgdl.importers.pretrained.classes import class_names
from pgdl.importers.pretrained.folders import CONFIG, read_object
from pgdl.importers.pretrained.weights import building, read_weights, reading, require_complete
from pgdl.network.declared import Declared

_DATA_KEYS = ("input_size", "interpolation", "mean", "std", "crop_pct", "crop_mode")
_NOT_ARCHITECTURE = re.compile(
    "pretrained_(cfg|strict|filter)|^pretrained$|checkpoint|(?<!drop_)path|file|url|hub|cache"
)
_WRAPPER_PREFIX = "timm_model."  # of the weights' names, where transformers saved the model


def read_model(folder: Path) -> torch.nn.Module:
    config, weights = read_object(folder / CONFIG), read_weights(folder)
    weights = {name.removeprefix(_WRAPPER_PREFIX): tensor for name, tensor in weights.items()}
    with building(folder, weights):
        settings = _settings(config)
        # A config may say how a transformer pools its tokens outside `model_args`, where timm would not look.
        recorded = {"num_classes": settings.get("num_classes"), "global_pool": config.get("global_pool")}
        arguments = recorded | _arguments(folder, config)
        model: torch.nn.Module = timm.create_model(_architecture(folder, config), pretrained_cfg=settings, **arguments)
    if getattr(model, "num_classes", None) == 0:
        raise InputError(f"{folder}: has no classifier, and gives features. Give a model that was trained on classes.")
    wanted = model.state_dict()
    require_complete(
        folder,
        missing=[name for name in wanted if name not in weights and not name.endswith("num_batches_tracked")],
        misshapen=[name for name in wanted.keys() & weights if wanted[name].shape != weights[name].shape],
        unused=weights.keys() - wanted.keys() - dict(model.named_buffers()).keys(),  # some are computed nowadays
    )
    model.load_state_dict(weights, strict=False)
    return model.eval()


def read_declared(folder: Path) -> Declared:
    config = read_object(folder / CONFIG)
    with reading(folder, "its preprocessing"):
        settings = timm.data.resolve_data_config(pretrained_cfg=_settings(config))
        channels, height, width = settings["input_size"]
        if max(height, width) / settings["crop_pct"] > MAX_IMAGE_SIDE:
            raise ValueError(f"its images pass the limit of {MAX_IMAGE_SIDE} pixels a side")
        transform = timm.data.create_transform(**settings)
        identity = hashlib.sha256(repr(settings).encode()).hexdigest()
        preprocessing = Preprocessing(
            lambda image: np.moveaxis(transform(image).numpy(), 0, -1), (height, width, channels), identity
        )
        return Declared(preprocessing, classes=class_names(_labels(config), config.get("num_classes")))


def _settings(config: dict[str, Any]) -> dict[str, Any]:
    """Of its `pretrained_cfg`, whose other keys say where to fetch weights."""
    stored, arguments = config.get("pretrained_cfg", config), config.get("model_args") or {}
    settings = {key: stored[key] for key in (*_DATA_KEYS, "fixed_input_size", "num_classes") if key in stored}
    if "num_classes" in config:
        settings["num_classes"] = config["num_classes"]
    channels, *size = settings.get("input_size") or (3, 224, 224)
    if settings.get("fixed_input_size") and (side := arguments.get("img_size")):
        size = side if isinstance(side, list) else [side, side]
    return settings | {"input_size": (arguments.get("in_chans") or channels, *size)}


def _labels(config: dict[str, Any]) -> Any:
    stored = config.get("pretrained_cfg", {})
    return config.get("label_names") or config.get("labels") or stored.get("label_names") or config.get("id2label")


def _architecture(folder: Path, config: dict[str, Any]) -> str:
    """A bare name: with a prefix such as `hf-hub:`, timm would fetch another model."""
    name: str = config["architecture"]
    if not re.fullmatch(r"\w+(\.[\w-]+)?", name) or not timm.is_model(name):
        raise InputError(f"{folder}: timm {timm.__version__} has no architecture {name!r}. Upgrade it.")
    return name.partition(".")[0]


def _arguments(folder: Path, config: dict[str, Any]) -> dict[str, Any]:
    arguments = dict(config.get("model_args") or {})
    if refused := [key for key in arguments if _NOT_ARCHITECTURE.search(key)]:
        raise InputError(
            f"{folder}: its model_args has {refused[0]!r}, which is refused since it can make timm open other files. "
            "Remove it from the config."
        )
    return {key: value for key, value in arguments.items() if key not in ("device", "dtype")}
