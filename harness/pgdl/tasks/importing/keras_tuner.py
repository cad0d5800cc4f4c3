"""A KerasTuner folder, which is both the table of runs and the home of the models' weights."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from pgdl.backends.startup import start_keras
from pgdl.errors import InputError
from pgdl.formats.documents import children, read_json
from pgdl.importers.loaders import LoaderFailed, LoaderFile, call_loader

TRIAL_FILE, WEIGHTS_FILE = "trial.json", "checkpoint.weights.h5"
_BUILD_FILE = "build_config.json"
_EPOCHS = "tuner/epochs"  # of Hyperband's entries among the hyperparameters, the only one that is no bookkeeping


def trials_in(folder: Path) -> list[Path]:
    """Of a project's folder, of the tuner's `directory` if that holds one project, or of one trial's folder."""
    if (folder / TRIAL_FILE).is_file():
        return [folder]
    projects = [inner for inner in (folder, *children(folder)) if any(inner.glob(f"trial_*/{TRIAL_FILE}"))]
    if len(projects) > 1:
        raise InputError(f"{folder}: holds several of KerasTuner's projects. Give one, such as {projects[-1]}.")
    return [trial for project in projects for trial in children(project) if (trial / TRIAL_FILE).is_file()]


def row_of(trial: Path) -> dict[str, Any]:
    """The metrics are those of the best epoch, whose weights the trial keeps."""
    state = read_json(trial / TRIAL_FILE)
    try:
        row = {"trial": trial.name, "status": state["status"]}
        for name, value in state["hyperparameters"]["values"].items():
            if name == _EPOCHS or not name.startswith("tuner/"):
                row[f"params.{name}"] = value
        for name, history in state["metrics"]["metrics"].items():
            at_best = [seen["value"] for seen in history["observations"] if seen["step"] == state["best_step"]]
            row[f"metrics.{name}"] = sum(at_best[0]) / len(at_best[0]) if at_best else None
    except (KeyError, TypeError, AttributeError, ZeroDivisionError) as error:
        raise InputError(f"{trial / TRIAL_FILE}: is not as KerasTuner writes it ({error!r}). Restore it.") from None
    return row


def rebuild(hypermodel: Any, targets: Mapping[Path, Path]) -> dict[Path, str]:
    """Save each trial as a whole model at its target. Returns the reason for each trial that could not be.

    `hypermodel` is what the tuner was given: a function of `hp` or a `HyperModel`; or a `LoaderFile` of either.
    """
    start_keras(hurry=False)
    try:
        from keras_tuner import HyperParameters
    except ImportError:
        raise InputError("KerasTuner is needed to build its trials. Install it: pip install keras-tuner") from None
    given = hypermodel.load() if isinstance(hypermodel, LoaderFile) else hypermodel
    given = given() if isinstance(given, type) else given
    build: Callable[[Any], Any] = getattr(given, "build", given)

    def save(trial: Path) -> None:
        model = build(HyperParameters.from_config(read_json(trial / TRIAL_FILE)["hyperparameters"]))
        if not model.built:
            model.build_from_config(read_json(trial / _BUILD_FILE))
        model.compiled, model.optimizer = False, None  # its state would triple the size of the file
        model.load_weights(trial / WEIGHTS_FILE)
        targets[trial].parent.mkdir(exist_ok=True)
        model.save(targets[trial])

    faults = {}
    for trial in targets:
        try:
            call_loader(save, trial)
        except LoaderFailed as failure:
            faults[trial] = str(failure).replace("the loader raised", "building it raised")
    return faults
