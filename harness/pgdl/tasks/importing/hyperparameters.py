"""Which columns of a table of runs are settings that were swept, and which only record a run or its results."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from pgdl.data.table_files import POINTS_AS_THOUSANDS
from pgdl.errors import InputError
from pgdl.tasks.importing.run_table import RunTable, words_of
from pgdl.tasks.reference import MAX_HYPERPARAMETERS

ID, TIME, STATE, SEED, METRIC, CONSTANT, REPEAT = (
    "ids and notes",
    "times",
    "states",
    "seeds",
    "other results",
    "the same in every run",
    "copies of other columns",
)
# As MLflow, Optuna, Weights & Biases and Ray Tune mark a column's kind.
_SETTING_PREFIX = re.compile(r"(?i)(params|config|hparams|hyperparameters|hp)[./_:]|param_")
_RESULT_PREFIX = re.compile(r"(?i)(metrics|summary|values?|intermediate_values|system_attrs|system)([./_:]|$)|_")
_ID_WORDS = {
    *("id", "uuid", "index", "idx", "path", "file", "filename", "dir", "folder", "uri", "url", "checkpoint", "ckpt"),
    *("notes", "note", "comment", "comments", "description", "tags", "tag", "user", "username", "owner", "author"),
    *("host", "hostname", "commit", "git", "github", "sweep", "project", "entity", "pid", "ip", "column", "device"),
}
_ID_TITLES = {"name", "run", "run name", "trial", "number", "no", "group", "job type", "source type", "source name"}
_ID_TITLES |= {"experiment", "experiment name", "trial number", "run number", "gpu", "gpu type", "gpu count"}
_TIME_WORDS = {"time", "date", "datetime", "timestamp", "duration", "runtime", "created", "updated", "started"}
_TIME_WORDS |= {"elapsed", "seconds", "secs", "minutes", "hours", "walltime", "day"}
_SEED_WORDS = {"seed", "repeat", "repetition", "replicate", "rep", "fold"}
_METRIC_WORDS = {
    *("acc", "accuracy", "err", "error", "loss", "nll", "auc", "auroc", "f", "precision", "recall", "score", "gap"),
    *("ece", "mse", "mae", "rmse", "perplexity", "objective", "top", "crossentropy", "throughput", "memory"),
    *("best", "final", "stopped", "trained", "flops", "params", "parameters", "val", "valid", "validation", "test"),
}
_PROGRESS_TITLES = {"epoch", "step", "global step", "iteration", "training iteration", "epoch epoch"}
_SETTING_WORDS = {
    *("lr", "rate", "dropout", "decay", "wd", "momentum", "alpha", "beta", "gamma", "lambda", "eps", "epsilon"),
    *("smoothing", "weight", "split", "fraction", "size", "scale", "width", "depth", "units", "layers", "noise", "l"),
}
# Settings whose titles have a word of the ids or of the results.
_SETTING_PHRASE = re.compile(r"\b(per device|drop path)\b|^top [kp]$")
_GROUPED = re.compile(r"[1-9]\d{0,2}([,\s']\d{3})+")
_MOMENT = re.compile(r"\d{4}-\d\d-\d\d.*|\d\d?[./]\d\d?[./]\d{2,4}\b.*|(\d+ days? )?\d+:\d\d(:\d\d.*)?")


@dataclass(frozen=True)
class Hyperparameters:
    values: dict[str, list[Any]]  # of each run, by the name in the task
    left_out: dict[str, list[str]]  # titles, by the reason


def find_hyperparameters(table: RunTable, used: Collection[str], chosen: Sequence[str]) -> Hyperparameters:
    """`used` are the columns of the names and the accuracies. `chosen` are the user's own choice, if any."""
    reasons = {} if chosen else _reasons_to_leave_out(table, used)
    titles = list(map(table.title_of, chosen)) or [title for title, reason in reasons.items() if reason is None]
    if len(titles) > MAX_HYPERPARAMETERS:
        raise InputError(
            f"{table.name}: has {len(titles)} hyperparameters, past the limit of {MAX_HYPERPARAMETERS}. Name those "
            "that you swept with --hyperparameter."
        )
    decimal_commas = any(re.fullmatch(r"0,\d+%?|\d\d?,\d\d? ?%", c) for cells in table.columns.values() for c in cells)
    values: dict[str, list[Any]] = {}
    for title in dict.fromkeys(titles):
        name = _bare(title).lower()
        while name in values:
            name += " (2)"
        values[name] = _values(table.columns[title], decimal_commas=decimal_commas)
    left_out: dict[str, list[str]] = {}
    for title, reason in reasons.items():
        if reason:
            left_out.setdefault(reason, []).append(title)
    return Hyperparameters(values, left_out)


def _reasons_to_leave_out(table: RunTable, used: Collection[str]) -> dict[str, str | None]:
    columns = {title: cells for title, cells in table.columns.items() if title not in used}
    marks_settings = any(_SETTING_PREFIX.match(title) for title in columns)
    reasons: dict[str, str | None] = {}
    kept: list[list[str]] = []
    for title, cells in columns.items():
        reason = _reason(title, cells)
        if marks_settings and not _SETTING_PREFIX.match(title):
            reason = reason or METRIC
        if len({cell.casefold() for cell in cells}) == 1:
            reason = reason or CONSTANT
        reasons[title] = reason or (REPEAT if cells in kept else None)
        kept += [] if reasons[title] else [cells]
    # Beside a whole grid there is nothing left to sweep, so an unknown number that differs in every run is a result.
    candidates = {title: columns[title] for title, reason in reasons.items() if reason is None}
    doubtful = [
        title
        for title, cells in candidates.items()
        if _mostly_differ(cells) and not (marks_settings or _SETTING_WORDS & set(words_of(title)))
    ]
    if _is_whole_grid([cells for title, cells in candidates.items() if title not in doubtful]):
        reasons |= dict.fromkeys(doubtful, METRIC)
    return reasons


def _reason(title: str, cells: Sequence[str]) -> str | None:
    words, filled = words_of(_bare(title)), [cell for cell in cells if cell]
    phrase, marked = " ".join(words), bool(_SETTING_PREFIX.match(title))
    is_numbers = all(re.fullmatch(r"[-+]?[\d.,]+([eE][-+]?\d+)? ?%?|-?inf", cell) for cell in filled)
    if _SETTING_PHRASE.search(phrase):
        return None
    if _SEED_WORDS & set(words) or phrase == "random state":
        return SEED
    if phrase in ("state", "status", "lifecycle stage", "done"):
        return STATE
    if (_TIME_WORDS & set(words) and "steps" not in words) or (filled and all(map(_MOMENT.fullmatch, filled))):
        return TIME
    is_placing = phrase == "rank" and not marked and _mostly_differ(cells)  # else it is that of an adapter
    if _ID_WORDS & set(words) or phrase in _ID_TITLES or is_placing or not words:
        return ID
    if not is_numbers:
        is_list = all(re.fullmatch(r"[\[(].*[\])]|[\d,x; -]+", cell) for cell in filled)
        return ID if len(set(filled)) == len(cells) > 4 and not is_list else None
    if marked:
        return None
    if _RESULT_PREFIX.match(title) or phrase in _PROGRESS_TITLES:
        return METRIC
    # `val_split` and `loss_weight` are settings, and so is a `precision` of 16 or 32.
    is_setting = words[-1] in _SETTING_WORDS and not {"final", "best"} & set(words)
    is_setting |= phrase == "precision" and set(filled) <= {"8", "16", "32", "64"}
    return METRIC if _METRIC_WORDS & set(words) and not is_setting else None


def _bare(title: str) -> str:
    return title[marker.end() :] if (marker := _SETTING_PREFIX.match(title)) else title


def _mostly_differ(cells: Sequence[str]) -> bool:
    return len(set(cells)) > max(3, 0.6 * len(cells))


def _is_whole_grid(columns: Sequence[Sequence[str]]) -> bool:
    combinations = len(set(zip(*columns, strict=True)))
    is_whole = combinations >= 0.8 * math.prod(len(set(cells)) for cells in columns)
    return len(columns) > 1 and is_whole and 3 * combinations >= len(columns[0]) and _is_even(columns)


def _is_even(columns: Sequence[Sequence[str]]) -> bool:
    """A random search visits the combinations unequally often."""
    counts = Counter(zip(*columns, strict=True)).values()
    return max(counts) - min(counts) <= 1


def _values(cells: Sequence[str], *, decimal_commas: bool) -> list[Any]:
    """64,128 may be the widths of two layers. A column has thousands if a group starts with a zero, as in 1,024."""
    if decimal_commas and all(POINTS_AS_THOUSANDS.fullmatch(cell) for cell in cells if "." in cell):
        cells = [cell.replace(".", "") for cell in cells]
    grouped = {cell for cell in cells if _GROUPED.fullmatch(cell) and not (decimal_commas and "," in cell)}
    if any(re.search(r"\D0", cell) for cell in grouped):
        cells = [re.sub(r"\D", "", cell) if cell in grouped else cell for cell in cells]
    return [_value(cell, decimal_commas=decimal_commas) for cell in cells]


def _value(cell: str, *, decimal_commas: bool) -> Any:
    text = unicodedata.normalize("NFKC", cell).replace("\N{MINUS SIGN}", "-")
    if decimal_commas and re.fullmatch(r"-?\d+,\d+([eE][-+]?\d+)?", text):
        text = text.replace(",", ".")
    if re.fullmatch(r"[-+]?\d{1,18}", text):
        return int(text)
    if re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,2})?", text):
        return float(text)
    return cell or None
