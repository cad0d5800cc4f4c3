"""Files for what has none that a task could refer to: models and data that exist only in the caller's Python."""

import contextlib
import io
import shutil
import warnings
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from pgdl.data.examples import Data
from pgdl.data.images import ImageStore
from pgdl.data.kinds import columns_of
from pgdl.data.options import DataOptions
from pgdl.data.rows import allocate, chunk_slices
from pgdl.data.sources import Source
from pgdl.data.texts import unpack_texts
from pgdl.errors import InputError
from pgdl.importers.live import keras_package_of, own_classes

LOADER_FILE, LOADER_FUNCTION = "load.py", "load"
LOADER_TEXT = '''"""Opens this task's models. They hold pickled code: use it only if you trust them."""

import pickle


def load(path):
    if path.suffix == ".pt":
        return pickle.loads(path.read_bytes())
    if path.suffix == ".keras" and path.with_suffix(".pickle").exists():
        package, classes = pickle.loads(path.with_suffix(".pickle").read_bytes())
        return package.models.load_model(path, classes, compile=False, safe_mode=False)
    return None
'''
_LABEL = "(label)"


@dataclass(frozen=True)
class StoredData:
    path: Path
    options: DataOptions  # with which it reads as the source did


def store_data(source: Source, stem: Path) -> StoredData:
    """The source's examples, and nothing else that its files hold, at `stem` with a suffix."""
    stored, data, options = source.contents.stored, source.open(), source.options
    names = data.encoding.class_names
    labels = np.array(names)[data.y] if names else data.y
    kind = None if data.kind == "text" else data.kind
    options = replace(options, label=None, ignore=(), classes=_classes_to_state(data), kind=kind)
    stem.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(stored.inputs, ImageStore):
        for number, (file, label) in enumerate(zip(source.files, labels, strict=True)):
            (stem / label).mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, stem / label / f"{number:09}{file.suffix}")
        for empty in () if source.options.classes else set(names) - set(labels):
            (stem / empty).mkdir(exist_ok=True)
            (stem / empty / "empty.txt").touch()  # an empty class has a number too, and only files are kept
        return StoredData(stem, source.options)
    inputs = allocate(stored.inputs.shape, stored.inputs.dtype)
    for chunk in chunk_slices(inputs.shape):
        inputs[chunk] = stored.inputs[np.arange(*chunk.indices(len(inputs)))]
    if data.kind == "text" or (stored.columns and inputs.shape[1:] == (len(stored.columns),)):
        return _store_table(stem, inputs, labels, data, stored.columns, options)
    arrays = {
        field.name: inputs[:, columns].reshape(len(inputs), *field.shape)
        for field, columns in zip(stored.fields, columns_of(stored.fields).values(), strict=True)
    }
    named: dict[str, Any] = (arrays or {"x": inputs}) | {"y": labels}
    np.savez(path := stem.with_suffix(".npz"), **named)
    return StoredData(path, options)


def _classes_to_state(data: Data) -> tuple[str, ...]:
    """None where the labels tell them, since stated classes overrule the order that a model declares."""
    names = data.encoding.class_names
    are_words = any(character.isalpha() for name in names for character in name)
    are_evident = are_words and list(names) == sorted(names) and len(np.unique(data.y)) == len(names)
    return () if are_evident and not data.encoding.classes_given else names


def _store_table(
    stem: Path, inputs: Any, labels: Any, data: Data, columns: tuple[str, ...], options: DataOptions
) -> StoredData:
    import pandas as pd

    if data.kind == "text":
        texts = unpack_texts(inputs)
        frame = pd.DataFrame(texts, columns=columns or ("text", "second text")[: len(texts[0])])
    else:
        frame = pd.DataFrame(inputs, columns=columns)
    label = data.encoding.label_column or _LABEL
    frame.assign(**{label: labels}).to_parquet(path := stem.with_suffix(".parquet"), index=False)
    return StoredData(path, replace(options, label=label, kind=data.kind))


def store_model(name: str, model: Any, stem: Path, data: Data) -> Path | None:
    """As a file that runs no code: `.keras`, or ONNX for a PyTorch module. None if the module cannot be exported."""
    stem.parent.mkdir(parents=True, exist_ok=True)
    if keras_package_of(name, model) is None:
        return _export_module(model, Path(f"{stem}.onnx"), data)
    try:
        model.save(path := Path(f"{stem}.keras"))
    except Exception as error:  # saving runs whatever the model defines
        raise InputError(f"{name} cannot be saved ({error}). Save its weights, and give a loader.") from None
    return path


def store_with_code(name: str, model: Any, stem: Path) -> Path:
    """For a model that `store_model` did not make readable. Only the loader in `LOADER_TEXT` opens it."""
    import cloudpickle

    package = keras_package_of(name, model)
    try:
        pickled = cloudpickle.dumps((package, own_classes(model)) if package else model)
    except Exception as error:  # pickling runs whatever the model defines
        raise InputError(f"{name} cannot be saved ({error}). Save its weights, and give a loader.") from None
    Path(f"{stem}.pickle" if package else f"{stem}.pt").write_bytes(pickled)
    Path(f"{stem}.onnx").unlink(missing_ok=True)
    return Path(f"{stem}.keras" if package else f"{stem}.pt")


def _export_module(module: Any, path: Path, data: Data) -> Path | None:
    import torch

    from pgdl.importers.loading import shapes_of
    from pgdl.network.network import Network

    try:
        network = Network(module, input_shape=shapes_of(data))
        examples = []
        for given in network.inputs:
            shape = (given.shape[-1], *given.shape[:-1]) if given.channels_moved else given.shape
            examples.append(torch.ones(2, *shape, dtype=torch.int64 if given.tokens else torch.float32))
        names = [given.name for given in network.inputs]
        with warnings.catch_warnings(action="ignore"), contextlib.redirect_stdout(io.StringIO()):
            torch.onnx.export(
                network.origin.model(),
                tuple(examples),
                str(path),
                input_names=names,
                dynamic_axes={name: {0: "batch"} for name in names},
                do_constant_folding=False,
                dynamo=False,
            )
    except Exception:  # the export refuses many things that a module may do; it is then stored with its code
        return None
    return path
