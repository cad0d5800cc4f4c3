"""Results as data frames, JSON and CSV, and the files that `--out` writes."""

import json
import re
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from pgdl.errors import InputError
from pgdl.progress import printable
from pgdl.running.results import Result
from pgdl.tasks.predictions import write_kit_scores, write_predictions

FORMAT_VERSION = 1
_NOT_IN_CSV = ("failures", "provenance")


def frame_of(rows: Sequence[dict[str, Any]], **attributes: Any) -> pd.DataFrame:
    frame = pd.DataFrame(rows)
    if "rank" in frame:
        frame["rank"] = frame["rank"].astype("Int64")
    frame.attrs.update(attributes)
    return frame


def records(frame: pd.DataFrame) -> list[dict[str, Any]]:
    """Rows as plain data, with None for what is missing."""
    rows = frame.astype(object).where(frame.notna(), None).to_numpy().tolist()
    return [dict(zip(map(str, frame.columns), row, strict=True)) for row in rows]


def to_json(key: str, frame: pd.DataFrame) -> str:
    document = {"version": FORMAT_VERSION, key: records(frame)} | frame.attrs
    return json.dumps(document, indent=1, allow_nan=False) + "\n"


def to_csv(frame: pd.DataFrame) -> str:
    """One line a row: objects become columns, and lists are joined with semicolons."""
    by_model = ["values"] if "cmi" in frame else []  # these have results.csv
    flat = pd.json_normalize(records(frame.drop(columns=[*_NOT_IN_CSV, *by_model], errors="ignore")))
    if "rank" in flat:
        flat["rank"] = flat["rank"].astype("Int64")
    return flat.astype(object).map(_cell).rename(columns=_cell).to_csv(index=False, lineterminator="\n")


def prepare(out: str | Path | None) -> Path | None:
    """Made first: a folder that cannot be written should be found before the run, not after it."""
    if out is None:
        return None
    try:
        Path(out).mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=out).close()
    except OSError as error:
        raise InputError(f"{out}: cannot be written to ({error.strerror}). Choose another folder.") from None
    return Path(out)


def write_table(folder: Path, key: str, frame: pd.DataFrame) -> None:
    (folder / f"{key}.json").write_text(to_json(key, frame), encoding="utf-8")
    (folder / f"{key}.csv").write_text(to_csv(frame), encoding="utf-8")


def write_report(folder: Path, key: str, frame: pd.DataFrame, charts: dict[str, Any]) -> None:
    from pgdl.report.page import render_page

    write_table(folder, key, frame)
    (folder / "report.html").write_text(render_page(key, records(frame), frame.attrs, charts), encoding="utf-8")


def write_results(folder: Path, results: Sequence[Result]) -> None:
    """Every result with its provenance, and the kit's `.predict` files."""
    write_table(folder, "results", frame_of([vars(result) for result in results]))
    homes = _homes(folder, (result.measure for result in results))
    grouped: dict[tuple[str, str], list[Result]] = {}
    for result in results:
        grouped.setdefault((result.measure, result.task), []).append(result)
    for (measure, task), group in grouped.items():
        values = {result.model: result.value for result in group}
        write_predictions(homes[measure], task, values, outside_rule=group[0].outside_rule)


def write_kit_scores_for(folder: Path, rows: Sequence[dict[str, Any]], seconds: float) -> None:
    for measure, home in _homes(folder, (row["measure"] for row in rows)).items():
        scores = {row["task"]: row["counted"] for row in rows if row["measure"] == measure}
        write_kit_scores(home, scores, seconds)


def _homes(folder: Path, measures: Iterable[str]) -> dict[str, Path]:
    """The kit's files know one measure, so each of several gets a folder."""
    homes: dict[str, Path] = {}
    for measure in dict.fromkeys(measures):
        name = re.sub(r"[^\w.=,@#-]+", "_", measure).lstrip(".")[:120]
        homes[measure] = folder / (f"{name}-{len(homes)}" if folder / name in homes.values() else name)
    return dict.fromkeys(homes, folder) if len(homes) == 1 else homes


def _cell(value: Any) -> Any:
    if isinstance(value, list):
        value = "; ".join(map(str, value))
    if not isinstance(value, str):
        return value
    # A spreadsheet would run a cell that begins like a formula.
    text = printable(value)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
