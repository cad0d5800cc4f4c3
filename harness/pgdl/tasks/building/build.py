"""`pgdl tasks build`: from a recipe to a task in the competition's format."""

import hashlib
import json
import shutil
import tempfile
import zlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from pgdl.arrays import Array
from pgdl.backends.startup import start_keras
from pgdl.data.shards import write_shards
from pgdl.data.sources import as_float, find_source
from pgdl.errors import InputError
from pgdl.formats.documents import a_few, read_json
from pgdl.progress import note, progress
from pgdl.running.pool import Pool
from pgdl.running.process import Worker, WorkerLost, cores
from pgdl.tasks.building.recipe import DataSettings, Recipe, Settings, read_recipe


def build_task(
    recipe: str | Path, out: str | Path = ".", *, data: str | Path | None = None, jobs: int | None = None
) -> Path:
    """Train the recipe's models into `out/input_data/<recipe's name>`, keeping any that are already there.

    `data` is a path that stands in for the recipe's data set. Returns the task's folder.
    """
    path = Path(recipe)
    plan, models = read_recipe(path)
    beside = path.parent / plan.data.source
    arrays = prepare_arrays(data or (beside if beside.exists() else plan.data.source), plan.data)
    if arrays["x_train"].ndim != 4 and any(model.family != "mlp" or model.augment for model in models):
        raise InputError(f'{path}: the data are not images. Use family = "mlp", without augmentation.')
    folder = Path(out) / "input_data" / path.stem
    _claim(folder, plan, models, arrays)
    stored = slice(plan.data.stored_test_size)
    write_shards(folder / "dataset_1/train", arrays["x_train"], arrays["y_train"])
    write_shards(folder / "dataset_1/test", arrays["x_test"][stored], arrays["y_test"][stored])
    records = Path(out) / "reference_data" / path.stem / "training"
    records.mkdir(parents=True, exist_ok=True)
    _train_missing(folder, records, models, arrays, jobs or cores())
    _write_reference(records, sorted(plan.grid), models)
    return folder


def prepare_arrays(location: str | Path, settings: DataSettings) -> dict[str, Array]:
    """Float32 inputs with a channel axis, and labels, for a seeded training subset and the whole test set."""
    train, test = find_source(location, "train"), find_source(location, "test")
    (x, y), (x_test, y_test) = train.examples(), test.examples()
    if x.shape[1:] != x_test.shape[1:] or np.array_equal(x, x_test):
        raise InputError(
            f"{location}: needs a separate test set of the same shape. Add x_test and y_test to an .npz, or "
            "keep folders named train and test."
        )
    if (settings.train_size or 0) > len(x):
        raise InputError(f"{location}: has {len(x)} training examples. Lower train_size from {settings.train_size}.")
    rng = np.random.default_rng(settings.seed)
    chosen, shuffled = rng.permutation(len(x))[: settings.train_size], rng.permutation(len(x_test))
    noisy = rng.random(len(chosen)) < settings.label_noise
    y = np.where(noisy, rng.integers(0, y.max() + 1, len(chosen)), y[chosen])
    x, x_test = _images(x[chosen], settings.shrink), _images(x_test[shuffled], settings.shrink)
    if settings.standardize:
        axes = tuple(range(x.ndim - 1))
        mean, spread = x.mean(axes, np.float64), np.maximum(x.std(axes, np.float64), 1e-6)
        x, x_test = (((part - mean) / spread).astype(np.float32) for part in (x, x_test))
    return {"x_train": x, "y_train": y.astype(np.int32), "x_test": x_test, "y_test": y_test[shuffled]}


def _images(x: Array, shrink: int) -> Array:
    x = as_float(x[..., None] if x.ndim == 3 else x)
    if shrink == 1:
        return x
    if x.ndim != 4 or x.shape[1] % shrink or x.shape[2] % shrink:
        raise InputError(f"shrink = {shrink} does not divide inputs of shape {x.shape[1:]}. Change or remove it.")
    blocks = x.reshape(len(x), x.shape[1] // shrink, shrink, x.shape[2] // shrink, shrink, -1)
    return np.asarray(blocks.mean(axis=(2, 4)))


def _claim(folder: Path, plan: Recipe, models: list[Settings], arrays: dict[str, Array]) -> None:
    """Models of another recipe, or of other data, must never be resumed as if they were this one's."""
    digest = hashlib.sha256(repr([plan.data.stored_test_size, *(m.model_dump() for m in models)]).encode())
    for array in arrays.values():
        digest.update(np.ascontiguousarray(array).data)
    stamp = folder / "recipe.sha256"
    if folder.exists() and any(folder.iterdir()) and not (stamp.exists() and stamp.read_text() == digest.hexdigest()):
        raise InputError(f"{folder}: was not built from this recipe and data. Delete it, or choose another --out.")
    folder.mkdir(parents=True, exist_ok=True)
    stamp.write_text(digest.hexdigest())


def _train_missing(folder: Path, records: Path, models: list[Settings], arrays: dict[str, Array], jobs: int) -> None:
    def train(worker: Worker, index: int) -> Iterator[int]:
        try:
            worker.call(_train, folder / f"model_{index}", records / f"{index}.json", models[index], saved)
        except WorkerLost as lost:
            raise InputError(f"training model_{index} failed: {lost.reason}. Run again to resume.") from None
        yield index

    missing = [index for index in range(len(models)) if not (folder / f"model_{index}").exists()]
    if not missing:
        return
    with tempfile.TemporaryDirectory() as scratch, progress(f"Training {folder.name}", len(missing)) as advance:
        saved = Path(scratch) / "arrays.npz"
        np.savez(saved, allow_pickle=False, **arrays)
        with Pool(min(jobs, len(missing))) as pool:
            for index in pool.work_through(missing, train):
                metrics = read_json(records / f"{index}.json")
                note("model_{}: train {train_acc:.4f}, test {test_acc:.4f}, {epochs} epochs".format(index, **metrics))
                advance(1)


def _train(folder: Path, record: Path, settings: Settings, arrays: Path) -> None:
    start_keras()
    from pgdl.tasks.building.training import train_into

    train_into(folder, record, settings, arrays, zlib.crc32(settings.model_dump_json().encode()) >> 1)


def _write_reference(records: Path, names: list[str], models: list[Settings]) -> None:
    reference = records.parent / "model_configs.json"
    known = read_json(reference) if reference.exists() else {}
    values = {name: list(dict.fromkeys(getattr(model, name) for model in models)) for name in names}
    entries = {}
    for index, model in enumerate(models):
        record = records / f"{index}.json"
        if not record.exists() and str(index) not in known:
            raise InputError(f"{reference}: has lost model_{index}. Delete that model's folder, and build again.")
        hparams = {name: {"possible_values": values[name], "current_value": getattr(model, name)} for name in names}
        metrics = read_json(record) if record.exists() else known[str(index)]["metrics"]
        entries[str(index)] = {"hparams": hparams, "metrics": metrics}
    reference.write_text(json.dumps(entries, indent=1) + "\n")
    shutil.rmtree(records)
    if short := [
        f"model_{i}" for i, m in enumerate(models) if entries[str(i)]["metrics"]["train_acc"] < m.target_accuracy
    ]:
        note(f"{a_few(short)} stopped at max_epochs, short of target_accuracy.")
