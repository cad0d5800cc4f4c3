"""The ingestion and scoring programs of an exported bundle."""

import json
import sys
from pathlib import Path

from pgdl.errors import InputError
from pgdl.formats.documents import children
from pgdl.progress import note
from pgdl.report.files import plain_data
from pgdl.report.page import render_page
from pgdl.report.stored import results_from_file
from pgdl.running.entries import is_kit_folder, path_entry
from pgdl.running.options import Options
from pgdl.running.results import Result
from pgdl.running.runner import Runner
from pgdl.tasks.predictions import SUFFIX, write_predictions
from pgdl.tasks.task import find_tasks, task_folders
from pgdl.workflows.competition import run_competition
from pgdl.workflows.judging import Judge
from pgdl.workflows.standings import public_standing, standings

ENTRY = "submission"


def column_key(number: int) -> str:
    """Of the task at this position in name order."""
    return f"task_{number + 1}"


def ingest(input_data: Path, submission: Path, output: Path, time_limit: float) -> None:
    for forged in list(output.rglob(f"*{SUFFIX}")):
        forged.unlink()
    tasks = find_tasks(input_data)
    scripts = [path for path in children(submission) if path.suffix == ".py" and path.name != "__init__.py"]
    lone_file = len(scripts) == 1 and not is_kit_folder(submission)
    with Runner(Options(time_limit=time_limit, cache=False)) as runner:
        entry = path_entry(scripts[0] if lone_file else submission, runner.scratch)
        results = run_competition(runner, tasks, [entry])
    for task in tasks:
        values = {result.model: result.value for result in results if result.task == task.name}
        write_predictions(output, task.name, values, outside_rule=False)
    for result in results:
        if result.status not in ("ok", "skipped"):
            note(f"{result.task}/{result.model}: {result.reason}")


def score(reference: Path, predictions: Path, output: Path) -> None:
    """Always writes scores: it runs after a failed ingestion too."""
    judge = Judge(dict(sorted(task_folders(reference, reference_suffices=True).items())), "cmi", "gap", 0, None)
    results = []
    for task, scorer in judge.scorers.items():
        try:
            found = results_from_file(ENTRY, task, predictions / f"{task}{SUFFIX}", scorer.reference.models)
            judge.require_known(task, [result.model for result in found], "which the submission names")
        except InputError as error:
            found = [Result(ENTRY, task, model, "missing", reason=str(error)) for model in scorer.reference.models]
        results += found
    (standing,) = map(public_standing, standings(judge(results), {ENTRY: "kit"}))
    by_task = {column_key(number): counted for number, counted in enumerate(standing.tasks.values())}
    (output / "scores.json").write_text(json.dumps({"score": standing.score} | by_task))
    page = render_page("submission", [plain_data(standing)], {"metric": "cmi", "target": "gap"}, None)
    (output / "detailed_results.html").write_text(page, encoding="utf-8")


def main() -> None:
    program, *arguments = sys.argv[1:]
    folders = [Path(argument) for argument in arguments[:3]]
    folders[2].mkdir(parents=True, exist_ok=True)
    try:
        if program == "ingest":
            ingest(folders[0], folders[1], folders[2], float(arguments[3]))
        else:
            score(*folders)
    except InputError as error:
        sys.exit(str(error))
