"""The files that the starting kit writes: `<task>.predict` and `scores.txt`."""

import json
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pgdl.errors import InputError
from pgdl.formats.documents import read_json
from pgdl.tasks.reference import by_model

SUFFIX = ".predict"
EXCEEDED = "EXCEEDED"
# Beside the .predict files of a measure that saw unlabelled test inputs, so that they keep the mark.
OUTSIDE_RULE = "OUTSIDE_COMPETITION_RULE"


def read_predictions(path: Path) -> dict[str, float | None]:
    document = read_json(path)
    if not isinstance(document, dict):
        raise InputError(f"{path}: must be a JSON object from model_<id> to a number. Correct the file.")
    return {model: _value(value, model, path) for model, value in by_model(document, path).items()}


def write_predictions(folder: Path, task: str, values: Mapping[str, float | None], *, outside_rule: bool) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    document = {model: EXCEEDED if value is None else value for model, value in values.items()}
    (folder / f"{task}{SUFFIX}").write_text(json.dumps(document, indent=1) + "\n")
    mark = folder / f"{task}.{OUTSIDE_RULE}"
    mark.unlink(missing_ok=True)
    if outside_rule:
        mark.write_text("The measure behind these values saw unlabelled test inputs.\n")


def is_outside_rule(path: Path) -> bool:
    return path.with_suffix(f".{OUTSIDE_RULE}").exists()


def write_kit_scores(folder: Path, scores: Mapping[str, float], seconds: float) -> None:
    """`scores` is from 0 to 100 by task. The kit writes those as fractions, and their mean times 100."""
    lines = [f"task_{task}_score: {score / 100:0.12f}" for task, score in scores.items()]
    lines += [f"task_average_score: {sum(scores.values()) / len(scores):0.12f}", f"Duration: {seconds:0.6f}"]
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "scores.txt").write_text("\n".join(lines) + "\n", encoding="utf-8")


def _value(value: Any, model: str, path: Path) -> float | None:
    if value is None or str(value).strip().upper() == EXCEEDED:
        return None
    try:
        number = float(str(value))
    except ValueError:
        raise InputError(f'{path}: {model} is {value!r:.60}. Give a number, or "{EXCEEDED}".') from None
    return number if math.isfinite(number) else None
