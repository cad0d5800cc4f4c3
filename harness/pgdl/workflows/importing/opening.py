"""The models of a sweep as files that a worker has opened."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pgdl.data.sources import Source
from pgdl.errors import InputError
from pgdl.importers.loaders import Loader, LoaderFile
from pgdl.running.options import Options
from pgdl.running.runner import Applied, Runner
from pgdl.tasks.importing import keras_tuner, storing
from pgdl.tasks.importing.gathering import STORED, GivenModels, Staging
from pgdl.workflows.fitness import Fitness
from pgdl.workflows.importing import reproduction


@dataclass(frozen=True)
class Opened:
    """The models as files, and what a worker made of each."""

    paths: dict[str, Path]
    loader: Loader | None
    assessed: dict[str, Applied[Fitness]]


def open_models(
    given: GivenModels, wanted: list[str], hypermodel: Any, train: Source, staging: Staging, options: Options
) -> Opened:
    """A live model is stored with its code only if it cannot be read without."""
    stems = {name: staging.stem(number, name) for number, name in enumerate(wanted, 1)}
    paths = {name: given.paths[name] for name in wanted if name in given.paths}
    live = {name: given.live[name] for name in wanted if name in given.live}
    data, loader = train.open(), options.loader
    for name, model in live.items():
        if path := storing.store_model(name, model, stems[name], data):
            paths[name] = path
    with Runner(options) as runner:
        faults = _build_trials(runner, paths, hypermodel, stems)
        assessed = reproduction.assess_all(runner, {m: path for m, path in paths.items() if m not in faults}, train)
    assessed |= {name: Applied(None, reason) for name, reason in faults.items()}
    if with_code := [name for name in live if name not in assessed or assessed[name].value is None]:
        if loader:
            raise InputError(f"{with_code[0]} needs its own code. Save it, and let your loader open that file.")
        pickled = {name: storing.store_with_code(name, live[name], stems[name]) for name in with_code}
        (file := staging.folder / STORED / storing.LOADER_FILE).write_text(storing.LOADER_TEXT)
        paths, loader = paths | pickled, f"{file}:{storing.LOADER_FUNCTION}"
        with Runner(replace(options, loader=loader)) as runner:
            assessed |= reproduction.assess_all(runner, pickled, train)
    return Opened({name: paths[name] for name in wanted}, loader, {name: assessed[name] for name in wanted})


def _build_trials(runner: Runner, paths: dict[str, Path], hypermodel: Any, stems: dict[str, Path]) -> dict[str, str]:
    """Replaces each of KerasTuner's trials in `paths` by a whole model. Returns why any could not be built."""
    trials = {name: path for name, path in paths.items() if (path / keras_tuner.TRIAL_FILE).is_file()}
    if hypermodel is None:
        if trials and not runner.options.loader:
            raise InputError(
                f"{min(trials.values()).parent}: KerasTuner keeps only the weights of its trials. Name the function "
                "that builds a model from hp, as in --hypermodel tune.py:build_model."
            )
        return {}
    if not trials:
        raise InputError("a hypermodel builds KerasTuner's trials, and there are none. Give the tuner's folder.")
    targets = {trial: Path(f"{stems[name]}.keras") for name, trial in trials.items()}
    if isinstance(hypermodel, str | Path):
        faults = runner.call(keras_tuner.rebuild, LoaderFile.of(hypermodel), targets)
    else:
        faults = keras_tuner.rebuild(hypermodel, targets)
    paths.update({name: targets[trial] for name, trial in trials.items()})
    return {name: faults[trial] for name, trial in trials.items() if trial in faults}
