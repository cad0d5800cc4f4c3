"""Running measures on tasks for `score` and `predict`: which are passed over, and which form a sweep."""

from collections.abc import Sequence
from dataclasses import dataclass

from pgdl.errors import InputError
from pgdl.progress import note
from pgdl.report.rows import PassedOver, Sweep
from pgdl.report.stored import by_measure_and_task
from pgdl.report.tables import passed_over_notes
from pgdl.running.entries import Entry
from pgdl.running.results import Result
from pgdl.running.runner import Runner
from pgdl.running.specs import Spec, split_spec
from pgdl.tasks.task import Task

_NO_TEST_INPUTS = "it needs unlabelled test inputs, and the task has none"


@dataclass(frozen=True)
class Measured:
    results: list[Result]
    passed_over: list[PassedOver]


def measure_tasks(runner: Runner, tasks: Sequence[Task], entries: Sequence[Entry], specs: Sequence[Spec]) -> Measured:
    """A measure that only `all` asked for is passed over on a task to which it cannot apply."""
    names = {split_spec(spec)[0] for spec in specs if isinstance(spec, str)}
    unasked = {e.label for e in entries if "all" in names and e.kind == "plugin" and e.name not in names}
    wanting_test_inputs = [entry for entry in entries if entry.label in unasked and entry.unlabelled]
    groups = {task.name: task.group() for task in tasks}
    results = runner.run(list(groups.values()), [entry for entry in entries if entry not in wanting_test_inputs])
    passed_over = []
    for task in tasks if wanting_test_inputs else ():
        if _has_test_inputs(task):
            results += runner.run([groups[task.name]], wanting_test_inputs)
        else:
            passed_over += [PassedOver(entry.label, task.name, _NO_TEST_INPUTS) for entry in wanting_test_inputs]
    kept: list[Result] = []
    order = [entry.label for entry in entries]
    for group in by_measure_and_task(sorted(results, key=lambda result: order.index(result.measure))):
        if group[0].measure in unasked and (reason := _why_inapplicable(group)):
            passed_over.append(PassedOver(group[0].measure, group[0].task, reason))
        else:
            kept += group
    for line in passed_over_notes(list(map(vars, passed_over))):
        note(line)
    return Measured(kept, passed_over)


def find_sweeps(entries: Sequence[Entry]) -> list[Sweep]:
    """Runs of one measure that differ in one setting alone. Of several settings that vary, the last typed is taken."""
    by_measure: dict[tuple[str, str | None], list[Entry]] = {}
    for entry in entries:
        by_measure.setdefault((entry.location, entry.name), []).append(entry)
    sweeps = []
    for alike in by_measure.values():
        shared = [key for key in alike[0].settings if all(key in entry.settings for entry in alike)]
        if not (varied := [key for key in shared if len({entry.settings[key] for entry in alike}) > 1]):
            continue
        parameter = varied[-1]
        curves: dict[str, list[Entry]] = {}
        for entry in alike:
            others = ",".join(f"{key}={text}" for key, text in entry.settings.items() if key != parameter)
            curves.setdefault(others, []).append(entry)
        for others, points in curves.items():
            if len(points) > 1:
                values, labels = [entry.settings[parameter] for entry in points], [entry.label for entry in points]
                sweeps.append(Sweep(str(points[0].name), others, parameter, values, labels))
    return sweeps


def _has_test_inputs(task: Task) -> bool:
    try:
        task.test_source()
    except InputError:
        return False
    return True


def _why_inapplicable(results: Sequence[Result]) -> str | None:
    """The reason, if the measure declined every model that could be opened."""

    def declined(result: Result) -> bool:
        # A measure that does not declare its need of initial weights finds them undefined.
        lacks_weights = result.status == "undefined" and "without its initial weights" in str(result.reason)
        return result.status == "unsupported" or lacks_weights

    opened = [result for result in results if result.status != "bad-model"]
    return str(opened[0].reason) if opened and all(map(declined, opened)) else None
