"""`model_configs.json`."""

import json
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import AfterValidator, BeforeValidator, Field

from pgdl.errors import InputError
from pgdl.formats.documents import lower_keys, natural, read_json
from pgdl.formats.schema import Section, validate
from pgdl.scoring.reference import Reference
from pgdl.tasks.task import REFERENCE_FILE, reference_file

MAX_HYPERPARAMETERS = 64


def _fraction(accuracy: float) -> float:
    if not 0 <= accuracy <= 1:
        raise ValueError("an accuracy is a fraction from 0 to 1; divide percentages by 100")
    return accuracy


class _Metrics(Section, frozen=True):
    train_acc: Annotated[float, AfterValidator(_fraction)]
    test_acc: Annotated[float, AfterValidator(_fraction)]
    test_size: int = Field(10_000, gt=0, lt=2**62)


class _Hyperparameter(Section, frozen=True):
    current_value: Any


class _ModelRecord(Section, frozen=True):
    hparams: Annotated[dict[str, _Hyperparameter], BeforeValidator(lower_keys), Field(max_length=MAX_HYPERPARAMETERS)]
    metrics: _Metrics
    own_name: bool = False  # the key is the model's whole name, and not the id in `model_<id>`


def load_reference(task: Path) -> Reference:
    if (path := reference_file(task)) is None:
        raise InputError(
            f"{task}: has no {REFERENCE_FILE}, in it or in reference_data/{task.name} beside input_data. Add "
            "it, or use `pgdl predict`, which needs none."
        )
    return read_reference(path)


def read_reference(path: Path) -> Reference:
    entries = validate(dict[str, _ModelRecord], read_json(path), path)
    entries = by_model(entries, path, [key for key, entry in entries.items() if entry.own_name])
    if not entries:
        raise InputError(f"{path}: lists no model. Add an entry for each.")
    names = sorted({name for entry in entries.values() for name in entry.hparams})
    for model, entry in entries.items():
        if absent := set(names) - entry.hparams.keys():
            raise InputError(f"{path}: {model} lacks the hyperparameter {min(absent)}. Give it a value, or null.")
    metrics = [entry.metrics for entry in entries.values()]
    return Reference(
        models=tuple(entries),
        hyperparameters={name: [_label(e.hparams[name].current_value) for e in entries.values()] for name in names},
        train_accuracy=np.array([m.train_acc for m in metrics]),
        test_accuracy=np.array([m.test_acc for m in metrics]),
        test_size=np.array([m.test_size for m in metrics]),
    )


def reference_entry(
    hyperparameters: Mapping[str, Any], train_accuracy: float, test_accuracy: float, test_size: int | None
) -> dict[str, Any]:
    """As `read_reference` reads it, for a model that keeps its own name."""
    metrics = {"train_acc": train_accuracy, "test_acc": test_accuracy} | ({"test_size": test_size} if test_size else {})
    hparams = {name: {"current_value": value} for name, value in hyperparameters.items()}
    return {"own_name": True, "hparams": hparams, "metrics": metrics}


def by_model(entries: dict[str, Any], path: Path, known: Collection[str] = ()) -> dict[str, Any]:
    """Entries under `model_<id>`, in natural order, whether or not the file has that prefix. `known` names stay."""
    named: dict[str, Any] = {}
    for key, entry in entries.items():
        bare = key.strip()
        model = key if key in known else f"model_{bare[6:] if bare.lower().startswith('model_') else bare}"
        if model in named:
            raise InputError(f"{path}: has two entries for {model}. Remove one.")
        named[model] = entry
    return {model: named[model] for model in sorted(named, key=natural)}


def _label(value: Any) -> str:
    """One spelling for each value: 8, 8.0 and "8" are the same, and so are "Adam" and "adam", or true and "True"."""
    level = _level(value)
    return level if isinstance(level, str) else json.dumps(level, sort_keys=True)


def _level(value: Any) -> Any:
    if isinstance(value, list):
        return [_level(item) for item in value]
    if isinstance(value, dict):
        return {key.lower(): _level(item) for key, item in value.items()}
    if isinstance(value, str):
        text = value.strip().lower()
        try:
            value = int(text) if text.lstrip("+-").isdecimal() else float(text)
        except ValueError:
            return {"true": True, "false": False, "none": None, "null": None}.get(text, text)
    if isinstance(value, float) and not value.is_integer():
        # Single precision keeps six digits, so 0.1 and 0.10000000149 are one setting, logged in two ways.
        value = float(f"{value:.6g}")
    return int(value) if isinstance(value, float) and value.is_integer() else value
