"""`pgdl.leaderboard`: every entry in a folder on every task."""

import importlib.util
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Unpack

import pandas as pd

from pgdl.errors import InputError
from pgdl.formats.documents import children
from pgdl.formats.locations import BUNDLED
from pgdl.progress import note
from pgdl.report import files
from pgdl.running.cache import cache_folder
from pgdl.running.entries import Entry, is_kit_folder, path_entry, submission_folder
from pgdl.running.options import Options, Running
from pgdl.running.results import Result
from pgdl.running.runner import Runner
from pgdl.running.sandbox import Confinement, require_sandbox
from pgdl.scoring.cmi import Metric
from pgdl.scoring.reference import Target
from pgdl.tasks.predictions import SUFFIX
from pgdl.tasks.task import Locations, find_tasks, reference_file, task_folders
from pgdl.workflows.judging import Judge, Row, provenance, results_from_files


def leaderboard(
    submissions: str | Path,
    tasks: Locations = None,
    *,
    trust: bool = False,
    metric: Metric = "cmi",
    target: Target = "gap",
    permutations: int | None = None,
    out: str | Path | None = None,
    **running: Unpack[Running],
) -> pd.DataFrame:
    """Rank the entries in a folder by their mean score, best first. Each runs confined unless `trust` is set."""
    options, folder = Options(**running), files.prepare(out)
    if options.debug and not trust:
        raise InputError("--debug runs entries in this process, unconfined. Add --trust if that is what you want.")
    paths = _submissions(Path(submissions), folder)
    folders = task_folders(tasks, reference_suffices=True)
    judge = Judge(folders, metric, target, options.seed, permutations)
    confinement = None if trust else _confinement([*folders.values()], [Path(submissions), *filter(None, [folder])])
    results: list[Result] = []
    entries: list[Entry] = []
    with Runner(options, competition=True, confinement=confinement) as runner:
        kinds = {}
        for path in paths:
            try:
                kinds[path.name] = _admit(path, runner.scratch, judge, entries, results)
            except (InputError, OSError) as error:
                kinds[path.name] = "unreadable"
                for task, scorer in judge.scorers.items():
                    results += [Result(path.name, task, m, "error", reason=str(error)) for m in scorer.reference.models]
        opened = find_tasks(tasks) if entries else []
        judge.require_entries(opened)
        if entries and not trust and not options.scheduler:
            require_sandbox()
        results += runner.run(opened, entries)
    scores, _ = judge(results)
    attributes = {"metric": metric, "target": target, "confined": not trust} | provenance(options, results)
    frame = files.frame_of(_standings(judge, scores, kinds), **attributes)
    if folder:
        files.write_report(folder, "leaderboard", frame, judge.chart_data(scores))
    return frame


def _submissions(folder: Path, out: Path | None) -> list[Path]:
    if not folder.is_dir() or is_kit_folder(folder):
        raise InputError(f"{folder}: is not a folder of entries. Give the folder that holds them.")
    paths = [path for path in children(folder) if path.is_dir() or path.suffix.lower() in (".py", ".zip", SUFFIX)]
    paths = [path for path in paths if not (out and out.resolve().is_relative_to(path.resolve()))]
    if ignored := [path.name for path in children(folder) if path not in paths]:
        note(f"Not entries: {', '.join(ignored)}")
    if not paths:
        raise InputError(f"{folder}: holds no entry. Put kit folders, zips, .py files or {SUFFIX} files in it.")
    return paths


def _ready_files(path: Path) -> list[Path]:
    if is_kit_folder(path):
        return []
    return [file for file in children(path) or [path] if file.suffix == SUFFIX and not file.is_symlink()]


def _admit(path: Path, scratch: Path, judge: Judge, entries: list[Entry], results: list[Result]) -> str:
    """Add the submission to `entries` if it is code, or its values to `results`; returns its kind."""
    contents = path
    if path.is_dir() or path.suffix.lower() == ".zip":
        contents = submission_folder(path, scratch, lambda folder: is_kit_folder(folder) or bool(_ready_files(folder)))
    if not (ready := _ready_files(contents)):
        try:
            entry = path_entry(contents, scratch)
        except InputError as error:
            raise InputError(str(error).replace(str(contents), str(path))) from None
        entries.append(replace(entry, label=path.name))
        return "plugin" if entry.kind == "file" else "kit"
    tasks = list(judge.scorers)
    # A lone file is named for its entry, and can only be for the one task.
    only_task = tasks[0] if contents.is_file() and len(tasks) == 1 else None
    found = results_from_files(path.name, {only_task or file.stem: file for file in ready}, tasks)
    if not found:
        raise InputError(f"{path}: has values for none of the tasks. Put a <task>{SUFFIX} for each in a folder.")
    for task in tasks:
        judge.require_known(task, [result.model for result in found if result.task == task], f"which {path} names")
    results += found
    return "predictions"


def _confinement(tasks: Sequence[Path], others: Sequence[Path]) -> Confinement:
    references = [file for task in tasks if (file := reference_file(task))]
    linked = [path for task in tasks for path in task.glob("dataset_1/*/*") if path.is_symlink()]
    hidden = [*tasks, *references, *(task / "dataset_1" / "test" for task in tasks), *linked, *others]
    specs = [importlib.util.find_spec(name) for name in ("pgdl", "pgdl_measures")]
    libraries = [folder for spec in specs if spec for folder in spec.submodule_search_locations or ()]
    return Confinement(tuple(libraries), tuple(str(path.resolve()) for path in [*hidden, BUNDLED, cache_folder()]))


def _standings(judge: Judge, scores: list[Row], kinds: dict[str, str]) -> list[Row]:
    order = sorted(kinds, key=lambda name: -judge.overall[name].score)
    standings = []
    for name in order:
        overall, own = judge.overall[name], [row for row in scores if row["measure"] == name]
        failures: list[dict[str, Any]] = [
            {"task": row["task"]} | failure
            for row in own
            for failure in row["failures"]
            if failure["status"] != "skipped"
        ]
        lost = sum(row["partial"] for row in own)
        low, high = overall.interval
        standings.append({
            "rank": 1 + sum(judge.overall[other].score > overall.score for other in order),
            "submission": name,
            "score": overall.score,
            "low": low,
            "high": high,
            "tied_with": [other for other in order if other != name and overall.tied_with(judge.overall[other])],
            "status": "ok" if not lost else "failed" if lost == len(own) else "partial",
            "kind": kinds[name],
            "outside_rule": any(row["outside_rule"] for row in own),
            "seconds": sum(row["seconds"] for row in own),
            "chance": None if lost else sum(row["chance"] or 0 for row in own) / len(own),
            "tasks": {row["task"]: row["counted"] for row in own},
            "failures": failures,
        })  # fmt: skip
    return standings
