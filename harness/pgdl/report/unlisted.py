"""The files that release 0.2.0 wrote to `--out`. It kept no manifest, so they are known by their contents."""

import json
import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import pandas as pd

from pgdl.formats.documents import children
from pgdl.report.spreadsheet import spreadsheet_text
from pgdl.tasks.predictions import KIT_SCORES, MARK_TEXT, OUTSIDE_RULE, SUFFIX, measure_homes, predict_files

_WITH_A_PAGE = ("scores", "ranking", "leaderboard")
_ONE_RUN_SECONDS = 60  # a file that changed later than this after its run's JSON was edited
_PAGE = rb'<!doctype html>\n<html lang="en">\n.{,500} \xc2\xb7 pgdl</title>.*</script>\n</body>\n</html>'
_FIGURE = rb"\x89PNG.{,100}Matplotlib.*"
_KIT_SCORES = rb"(task_[^\n]+_score: \d+\.\d{12}\n)+Duration: \d+\.\d{6}\n"
_PREDICTIONS = rb'\{\n( "model_[^\n]+": [^\n]+\n)+\}\n'


def unlisted_files(
    folder: Path, groups: Collection[str], wanted: Collection[str], listed: Collection[str]
) -> dict[str, str]:
    """The group of each such file, by its path below `folder`. `wanted` are the files that are about to be written."""
    homes = {folder, *((folder / name).parent for name in wanted)}
    found: dict[Path, str] = {}
    for key in dict.fromkeys(["results", *_WITH_A_PAGE, *groups]):
        document = folder / f"{key}.json"
        if document.name in listed or not (rows := _rows(document, key)):
            continue
        found |= dict.fromkeys(_tables_and_pictures(document, rows), key)
        if key == "results":
            found |= dict(_kit_files(document, rows, homes))
    names = {path.relative_to(folder).as_posix(): group for path, group in found.items()}
    return {name: group for name, group in names.items() if name not in listed}


def _rows(path: Path, key: str) -> list[dict[str, Any]]:
    """The rows of a document that is laid out to the byte as pgdl lays them out; none for any other file."""
    try:
        text = path.read_text(encoding="utf-8") if path.is_file() else ""
        document = json.loads(text)
    except ValueError:
        return []
    begins_right = text.startswith(f'{{\n "version": 1,\n {json.dumps(key)}: [\n  {{\n')
    return list(document[key]) if begins_right and text == json.dumps(document, indent=1) + "\n" else []


def _tables_and_pictures(document: Path, rows: list[dict[str, Any]]) -> Iterator[Path]:
    yield document
    if _holds(table := document.with_suffix(".csv"), _as_csv(rows)):
        yield table
    if document.stem in _WITH_A_PAGE and _fits(page := document.with_name("report.html"), _PAGE, document):
        yield page
    if _fits(figure := document.with_suffix(".png"), _FIGURE, document):
        yield figure


def _kit_files(document: Path, rows: list[dict[str, Any]], homes: set[Path]) -> Iterator[tuple[Path, str]]:
    """Those of the run that `document` describes, and those that runs before it left over."""
    if not all({"measure", "task", "model", "value", "outside_rule"} <= row.keys() for row in rows):
        return
    values: dict[tuple[str, str], dict[str, float | None]] = {}
    for row in rows:
        values.setdefault((row["measure"], row["task"]), {})[row["model"]] = row["value"]
    home_of = measure_homes(measure for measure, _ in values)
    described = {
        document.parent / name: text
        for (measure, task), by_model in values.items()
        for name, text in predict_files(home_of[measure], task, by_model, outside_rule=False).items()
    }
    for home in homes | {path.parent for path in described}:
        for path in children(home):
            if path in described:
                ours = _holds(path, described[path])
            elif path.suffix == SUFFIX:
                ours = _fits(path, _PREDICTIONS, document, seconds=0)
            else:
                ours = path.suffix == f".{OUTSIDE_RULE}" and _holds(path, MARK_TEXT)
            if ours:
                yield path, "results"
        if _fits(home / KIT_SCORES, _KIT_SCORES, document):
            yield home / KIT_SCORES, "scores"


def _holds(path: Path, text: str) -> bool:
    return path.is_file() and path.read_bytes() == text.encode()


def _fits(path: Path, pattern: bytes, document: Path, seconds: float = _ONE_RUN_SECONDS) -> bool:
    if not path.is_file() or path.stat().st_mtime > document.stat().st_mtime + seconds:
        return False
    return re.fullmatch(pattern, path.read_bytes(), re.DOTALL) is not None


def _as_csv(rows: list[dict[str, Any]]) -> str:
    """In that release, a list was joined with semicolons."""
    left_out = {"failures", "provenance", *(["values"] if "cmi" in rows[0] else [])}
    flat = pd.json_normalize([{key: value for key, value in row.items() if key not in left_out} for row in rows])
    if "rank" in flat:
        flat["rank"] = flat["rank"].astype("Int64")
    cells = flat.astype(object).map(lambda v: spreadsheet_text("; ".join(map(str, v)) if isinstance(v, list) else v))
    return cells.rename(columns=spreadsheet_text).to_csv(index=False, lineterminator="\n")
