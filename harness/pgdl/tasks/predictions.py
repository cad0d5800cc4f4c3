"""The files that the starting kit writes: `<task>.predict` and `scores.txt`."""

import json
import math
import re
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any

from pgdl.errors import InputError
from pgdl.formats.documents import read_json
from pgdl.formats.writing import write_whole
from pgdl.tasks.reference import by_model

SUFFIX = ".predict"
EXCEEDED = "EXCEEDED"
# Beside the .predict files of a measure that saw unlabelled test inputs, so that they keep the mark.
OUTSIDE_RULE = "OUTSIDE_COMPETITION_RULE"
MARK_TEXT = "The measure behind these values saw unlabelled test inputs.\n"
KIT_SCORES = "scores.txt"


def read_predictions(path: Path, models: Collection[str] = ()) -> dict[str, float | None]:
    document = read_json(path)
    if not isinstance(document, dict):
        raise InputError(f"{path}: must be a JSON object from model_<id> to a number. Correct the file.")
    return {model: _value(value, model, path) for model, value in by_model(document, path, models).items()}


def predict_files(home: str, task: str, values: Mapping[str, float | None], *, outside_rule: bool) -> dict[str, str]:
    """The text of each file that holds these values, by its path. `home` is as `measure_homes` gives it."""
    document = {model: EXCEEDED if value is None else value for model, value in values.items()}
    mark = {f"{home}{task}.{OUTSIDE_RULE}": MARK_TEXT} if outside_rule else {}
    return {f"{home}{task}{SUFFIX}": json.dumps(document, indent=1) + "\n"} | mark


def write_predictions(folder: Path, task: str, values: Mapping[str, float | None], *, outside_rule: bool) -> None:
    for name, text in predict_files("", task, values, outside_rule=outside_rule).items():
        write_whole(folder / name, text)


def is_outside_rule(path: Path) -> bool:
    return path.with_suffix(f".{OUTSIDE_RULE}").exists()


def kit_scores_text(scores: Mapping[str, float], seconds: float) -> str:
    """`scores` is from 0 to 100 by task. The kit writes those as fractions, and their mean times 100."""
    lines = [f"task_{task}_score: {score / 100:0.12f}" for task, score in scores.items()]
    lines += [f"task_average_score: {sum(scores.values()) / len(scores):0.12f}", f"Duration: {seconds:0.6f}"]
    return "\n".join(lines) + "\n"


def measure_homes(measures: Iterable[str], taken: Collection[str] = ()) -> dict[str, str]:
    """Where each measure's files go, as the start of a path: "" for a lone measure, and else "its-name/".

    The kit's files know one measure, so several need a folder each. `taken` are homes that others have.
    """
    homes: dict[str, str] = {}
    for measure in dict.fromkeys(measures):
        name = folder_name(measure)
        while f"{name}/".lower() in map(str.lower, [*homes.values(), *taken]):  # some file systems ignore case
            name += f"-{len(homes)}"
        homes[measure] = f"{name}/"
    return dict.fromkeys(homes, "") if len(homes) == 1 and not taken else homes


def folder_name(measure: str) -> str:
    return re.sub(r"[^\w.=,@#-]+", "_", measure).lstrip(".")[:120] or "measure"


def _value(value: Any, model: str, path: Path) -> float | None:
    if value is None or str(value).strip().upper() == EXCEEDED:
        return None
    try:
        number = float(str(value))
    except ValueError:
        raise InputError(f'{path}: {model} is {value!r:.60}. Give a number, or "{EXCEEDED}".') from None
    return number if math.isfinite(number) else None
