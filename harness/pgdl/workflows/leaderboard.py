"""`pgdl.leaderboard`: every entry in a folder on every task."""

import importlib.util
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Unpack

import pandas as pd

from pgdl.errors import InputError
from pgdl.formats.documents import children
from pgdl.formats.locations import BUNDLED
from pgdl.formats.manifest import read_manifest
from pgdl.progress import note
from pgdl.report import files
from pgdl.report.rows import EntryKind
from pgdl.report.stored import results_from_file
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
from pgdl.workflows.competition import run_competition
from pgdl.workflows.judging import Judge, provenance
from pgdl.workflows.standings import public_provenance, public_standing, standings


def leaderboard(
    submissions: str | Path,
    tasks: Locations = None,
    *,
    trust: bool = False,
    organizer: bool = False,
    metric: Metric = "cmi",
    target: Target = "gap",
    permutations: int | None = None,
    out: str | Path | None = None,
    **running: Unpack[Running],
) -> pd.DataFrame:
    """Rank the entries in a folder by their mean score, best first. Each runs confined unless `trust` is set.

    All that it returns and writes can be published, unless `organizer` asks for the answers and the entries' errors.
    """
    options, folder = Options(**running), files.reserve_report(out, "leaderboard")
    if options.debug and not trust:
        raise InputError("--debug runs entries in this process, unconfined. Add --trust if that is what you want.")
    outputs = [folder.path] if folder else []
    submissions = Path(submissions).expanduser()
    paths = _submissions(submissions, outputs)
    folders = task_folders(tasks, reference_suffices=True)
    judge = Judge(folders, metric, target, options.seed, permutations)
    confinement = None if trust else _confinement([*folders.values()], [submissions, *outputs])
    results: list[Result] = []
    entries: list[Entry] = []
    with Runner(options, confinement=confinement, echo=organizer) as runner:
        kinds: dict[str, EntryKind] = {}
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
        results += run_competition(runner, opened, entries)
    verdicts = judge(results)
    board, origin = standings(verdicts, kinds), provenance(options, results)["provenance"]
    if not organizer:
        board, origin = list(map(public_standing, board)), public_provenance(origin)
    frame = files.frame_of(
        board,
        metric=metric,
        target=target,
        binned_tasks=list(judge.bins),
        confined=not trust,
        organizer=organizer,
        provenance=origin,
    )
    if folder:
        files.write_report(folder, "leaderboard", frame, judge.chart_data(verdicts) if organizer else {})
    return frame


def _submissions(folder: Path, outputs: Sequence[Path]) -> list[Path]:
    if not folder.exists():
        raise InputError(f"{folder}: no such folder. Give the one that holds the entries.")
    if not folder.is_dir() or is_kit_folder(folder):
        raise InputError(f"{folder}: is not a folder of entries. Give the folder that holds them.")
    paths = [path for path in children(folder) if path.is_dir() or path.suffix.lower() in (".py", ".zip", SUFFIX)]
    paths = [path for path in paths if not any(out.resolve().is_relative_to(path.resolve()) for out in outputs)]
    if ignored := [path.name for path in children(folder) if path not in paths]:
        note(f"Not entries: {', '.join(ignored)}")
    if not paths:
        raise InputError(f"{folder}: holds no entry. Put kit folders, zips, .py files or {SUFFIX} files in it.")
    return paths


def _ready_files(path: Path) -> list[Path]:
    if is_kit_folder(path):
        return []
    return [file for file in children(path) or [path] if file.suffix == SUFFIX and not file.is_symlink()]


def _admit(path: Path, scratch: Path, judge: Judge, entries: list[Entry], results: list[Result]) -> EntryKind:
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
    by_task = {only_task or file.stem: file for file in ready}
    found = [
        result
        for task, models in judge.models.items()
        if task in by_task
        for result in results_from_file(path.name, task, by_task[task], models)
    ]
    if not found:
        raise InputError(f"{path}: has values for none of the tasks. Put a <task>{SUFFIX} for each in a folder.")
    for task in tasks:
        judge.require_known(task, [result.model for result in found if result.task == task], f"which {path} names")
    results += found
    return "predictions"


def _confinement(tasks: Sequence[Path], others: Sequence[Path]) -> Confinement:
    references = [file for task in tasks if (file := reference_file(task))]
    linked = [path for task in tasks for path in task.glob("dataset_1/*/*") if path.is_symlink()]
    linked += [path for task in tasks if (manifest := read_manifest(task)) for path in manifest.linked_paths(task)]
    hidden = [*tasks, *references, *(task / "dataset_1" / "test" for task in tasks), *linked, *others]
    specs = [importlib.util.find_spec(name) for name in ("pgdl", "pgdl_measures")]
    libraries = [folder for spec in specs if spec for folder in spec.submodule_search_locations or ()]
    return Confinement(tuple(libraries), tuple(str(path.resolve()) for path in [*hidden, BUNDLED, cache_folder()]))
