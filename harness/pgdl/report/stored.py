"""Results that were stored earlier: `.predict` files, and the `results.json` that may lie beside them."""

import functools
import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from pgdl.errors import InputError
from pgdl.formats.documents import a_few, children
from pgdl.running import digests
from pgdl.running.results import Result
from pgdl.tasks.predictions import SUFFIX, folder_name, is_outside_rule, read_predictions


@dataclass(frozen=True)
class StoredMeasure:
    name: str
    folder: Path  # that holds its files, with links resolved
    results: list[Result]


def read_stored(
    locations: str | Path | Iterable[str | Path], tasks: Mapping[str, Sequence[str]]
) -> list[StoredMeasure]:
    """A folder of `.predict` files is one measure, and so is each such folder inside it. `tasks` has their models."""
    found: dict[str, StoredMeasure] = {}
    recorded_at = functools.cache(recorded_in)
    for location in [locations] if isinstance(locations, str | Path) else locations:
        if not (path := Path(location).expanduser()).exists():
            raise InputError(f"{path}: no such file or folder. Give the folder that `pgdl predict --out` wrote.")
        holders = [inner for inner in (path, *filter(Path.is_dir, children(path))) if _predict_files(inner)]
        if not holders:
            raise InputError(f"{path}: holds no {SUFFIX} file. Give the folder that `pgdl predict --out` wrote.")
        for holder in holders:
            files = [file for file in _predict_files(holder) if file.stem in tasks]
            if not files:
                raise InputError(
                    f"{holder}: has {a_few(file.name for file in _predict_files(holder))}, and the tasks are "
                    f"{a_few(tasks)}. Give the task that they are for, or name each file <task>{SUFFIX}."
                )
            name = str(holder) if holder.resolve().name in found else holder.resolve().name
            folder = files[0].resolve().parent
            siblings = [result for result in recorded_at(folder.parent) if folder_name(result.measure) == folder.name]
            recorded = recorded_at(folder) + siblings
            results = []
            for file in files:
                bare = results_from_file(name, file.stem, file, tasks[file.stem])
                results += [replace(result, measure=name) for result in record_of(bare, recorded) or bare]
            found[name] = StoredMeasure(name, folder, results)
    return list(found.values())


def results_from_file(measure: str, task: str, path: Path, models: Sequence[str]) -> list[Result]:
    if not (values := read_predictions(path, models)):
        raise InputError(f"{path}: gives no values. Write one for each model.")
    origin, outside_rule = {"source": digests.of_file(path)}, is_outside_rule(path)
    results = []
    for model, value in values.items():
        status, reason = ("missing", f"no number in {path.name}") if value is None else ("ok", None)
        results.append(
            Result(measure, task, model, status, value, reason, outside_rule=outside_rule, provenance=origin)
        )
    return results


def recorded_in(folder: Path) -> list[Result]:
    """The rows of the folder's `results.json`; none if it has no such file of pgdl's."""
    try:
        return [Result(**row) for row in json.loads((folder / "results.json").read_bytes())["results"]]
    except (OSError, ValueError, KeyError, TypeError):
        return []


def record_of(results: Sequence[Result], recorded: Iterable[Result]) -> list[Result]:
    """The recorded results, with their statuses and provenance, that have just the values of these on one task."""

    def essence(group: Sequence[Result]) -> set[tuple[object, ...]]:
        return {(result.task, result.model, result.value, result.outside_rule) for result in group}

    wanted = essence(results)
    on_the_task = by_measure_and_task(result for result in recorded if result.task == results[0].task)
    return next((group for group in on_the_task if essence(group) == wanted), [])


def by_measure_and_task(results: Iterable[Result]) -> list[list[Result]]:
    groups: dict[tuple[str, str], list[Result]] = {}
    for result in results:
        groups.setdefault((result.measure, result.task), []).append(result)
    return list(groups.values())


def _predict_files(path: Path) -> list[Path]:
    return [file for file in (children(path) if path.is_dir() else [path]) if file.suffix == SUFFIX and file.is_file()]
