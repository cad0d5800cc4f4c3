"""Rows as data frames and JSON, and the files of a report."""

import dataclasses
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from pgdl.report import charts
from pgdl.report.folder import OutputFolder
from pgdl.report.pictures import WITH_PNG, figure_files, figure_names
from pgdl.report.spreadsheet import rows_to_csv

FORMAT_VERSION = 1
PAGE = "report.html"
_WITH_SCORES = ("scores", "leaderboard")


def frame_of(rows: Sequence[Any], **attributes: Any) -> pd.DataFrame:
    """A frame from dataclasses or dicts. It holds plain data alone, and so do its `attrs`."""
    frame = pd.DataFrame(plain_data(rows))
    if "rank" in frame:
        frame["rank"] = frame["rank"].astype("Int64")
    frame.attrs.update(plain_data(attributes))
    return frame


def plain_data(value: Any) -> Any:
    """The value as JSON would hold it: dataclasses become dicts, and tuples lists."""
    if dataclasses.is_dataclass(value):
        value = vars(value)
    if isinstance(value, dict):
        return {key: plain_data(item) for key, item in value.items()}
    return [plain_data(item) for item in value] if isinstance(value, list | tuple) else value


def records(frame: pd.DataFrame) -> list[dict[str, Any]]:
    """Rows as plain data, with None for what is missing."""
    rows = frame.astype(object).where(frame.notna(), None).to_numpy().tolist()
    return [dict(zip(map(str, frame.columns), row, strict=True)) for row in rows]


def to_json(key: str, frame: pd.DataFrame) -> str:
    document = {"version": FORMAT_VERSION, key: records(frame)} | frame.attrs
    return json.dumps(document, indent=1, allow_nan=False) + "\n"


def table_names(key: str) -> list[str]:
    return [f"{key}.json", f"{key}.csv"]


def table_files(key: str, frame: pd.DataFrame) -> dict[str, str | bytes]:
    return {f"{key}.json": to_json(key, frame), f"{key}.csv": rows_to_csv(records(frame))}


def report_names(key: str, *, sweeps: bool = False) -> list[str]:
    figures = (figure_names(key) if key in _WITH_SCORES else []) + (figure_names("sweep") if sweeps else [])
    return [*table_names(key), PAGE, *figures]


def report_files(key: str, frame: pd.DataFrame, details: dict[str, Any]) -> dict[str, str | bytes]:
    """`details` is what the page plots beyond the frame's own rows."""
    from pgdl.report.page import render_page

    rows, contents = records(frame), table_files(key, frame)
    attributes = {str(name): value for name, value in frame.attrs.items()}
    if key in _WITH_SCORES:
        from pgdl.report.figures import figures

        panels, sweeps = charts.score_panels(key, rows, attributes), charts.sweep_panels(rows, attributes)
        axis, by_task = charts.score_axis(attributes), charts.by_task(key, rows, attributes)
        contents |= figures(key, panels, sweeps, axis)
        details = details | {"panels": panels, "sweeps": sweeps, "axis": axis, "by_task": by_task}
    return contents | {PAGE: render_page(key, rows, attributes, plain_data(details))}


def reserve_report(out: str | Path | None, key: str) -> OutputFolder | None:
    """Call it before the run: it refuses a folder that cannot take the report."""
    if out is None:
        return None
    folder = OutputFolder(out, replaces=[key])
    folder.require_free(report_names(key))
    return folder


def write_report(folder: OutputFolder, key: str, frame: pd.DataFrame, details: dict[str, Any]) -> None:
    folder.write({key: report_files(key, frame, details)})


def reserve_frame(out: str | Path, key: str, *, figure: bool) -> None:
    names = table_names(key) + (figure_names(key, WITH_PNG) if figure else [])
    OutputFolder(out, replaces=[key]).require_free(names)


def write_frame(out: str | Path, key: str, frame: pd.DataFrame, figure: Any) -> None:
    pictures = {} if figure is None else figure_files(key, figure, WITH_PNG)
    OutputFolder(out, replaces=[key]).write({key: {**table_files(key, frame), **pictures}})
