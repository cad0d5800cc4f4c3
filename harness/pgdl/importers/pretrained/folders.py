"""The files of a timm or Hugging Face folder, found without importing any framework."""

import contextlib
from pathlib import Path
from typing import Any

from pgdl.errors import BEFORE_EXAMPLE, InputError
from pgdl.formats.documents import children, read_json
from pgdl.importers.torch_extra import file_within

CONFIG, PREPROCESSOR = "config.json", "preprocessor_config.json"
TOKENIZER_SETTINGS = ("tokenizer_config.json", "special_tokens_map.json", "added_tokens.json")
VOCABULARIES = (
    "tokenizer.json",
    "vocab.txt",
    "vocab.json",
    "merges.txt",
    "spiece.model",
    "spm.model",
    "sentencepiece.bpe.model",
    "tokenizer.model",
)
_WEIGHTS, _INDEX = "model.safetensors", "model.safetensors.index.json"


def read_object(file: Path) -> dict[str, Any]:
    if not isinstance(document := read_json(file), dict):
        raise InputError(f"{file}: is not a JSON object. Download or save it again.")
    return document


def config_in(folder: Path) -> dict[str, Any]:
    """Empty if there is none that can be read."""
    with contextlib.suppress(InputError):
        return read_object(folder / CONFIG) if (folder / CONFIG).is_file() else {}
    return {}


def is_timm(config: dict[str, Any]) -> bool:
    """Early configs have the keys of `pretrained_cfg` at the top."""
    return isinstance(config.get("architecture"), str) and ("pretrained_cfg" in config or "input_size" in config)


def is_transformers(config: dict[str, Any]) -> bool:
    return isinstance(config.get("model_type"), str) and not is_timm(config)


def describing_files(folder: Path) -> list[Path]:
    names = (PREPROCESSOR, *TOKENIZER_SETTINGS, *VOCABULARIES, CONFIG)
    return [folder / name for name in names if (folder / name).is_file()]


def model_files(folder: Path) -> list[Path] | None:
    """A folder whose weights cannot be read counts, so that it is reported; one that has them as ONNX does not."""
    try:
        weights = weight_files(folder)
    except InputError:
        if any(folder.glob("*.onnx")) or any(folder.glob("onnx/*.onnx")):
            return None
        weights = []
    index = [folder / _INDEX] if (folder / _INDEX).is_file() else []
    return [*weights, *index, *describing_files(folder)]


def weight_files(folder: Path) -> list[Path]:
    if (folder / _WEIGHTS).is_file():
        return [folder / _WEIGHTS]
    if (index := folder / _INDEX).is_file():
        if not isinstance(shards := read_object(index).get("weight_map"), dict):
            raise InputError(f"{index}: has no weight_map. Download or save it again.")
        return [file_within(folder, name, index) for name in sorted(set(map(str, shards.values())))]
    if pickles := [file for file in children(folder) if file.suffix in (".bin", ".pth") and "model" in file.name]:
        raise InputError(
            f"{folder}: its weights, {pickles[0].name}, are a pickle, which could run code as it is read. Use the "
            f"model's safetensors. Or, if you trust it, pass --loader load.py:load{BEFORE_EXAMPLE}"
            "    from transformers import AutoModelForSequenceClassification\n"
            "    def load(path):\n"
            "        return AutoModelForSequenceClassification.from_pretrained(path)"
        )
    raise InputError(f"{folder}: has no {_WEIGHTS}. Download the weights too, or save the model again.")
