"""From the files of a saved model to a live one."""

import json
import re
import shutil
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py

from pgdl.errors import InputError
from pgdl.formats.archives import check_expansion
from pgdl.formats.documents import MAX_BYTES
from pgdl.importers.keras_files import forms
from pgdl.importers.keras_files.vetting import Refused
from pgdl.importers.unreadable import describe_unreadable
from pgdl.importers.weights import open_hdf5


def read_saved_model(path: Path) -> Any:
    """A fresh model of Keras 3 or of tf_keras, whichever wrote the file or folder."""
    try:
        match forms.form_at(path):
            case forms.SingleFile(file) if h5py.is_hdf5(file):
                return _read_hdf5(file)
            case forms.SingleFile(file):
                return _read_archive(file)
            case forms.Pair(architecture, weights):
                return _read_pair(architecture, weights)
            case forms.SavedModelFolder(metadata):
                return _read_saved_model_folder(metadata)
            case _:
                raise Refused(describe_unreadable(path))
    except InputError:
        raise
    except Refused as refusal:
        raise InputError(f"{path}: {refusal}") from None
    except Exception as error:  # Keras raises many kinds for a bad file
        fix = (
            "If a newer Keras saved it, upgrade Keras. "
            "If it loads in your own program, open it with --loader FILE.py:FUNCTION."
        )
        raise InputError(f"{path}: Keras cannot rebuild it: {summary(error)} {fix}") from None


def summary(error: BaseException) -> str:
    """One sentence from a Keras error, without its colours and without the config or arguments that it lists."""
    text = re.sub(r"\x1b\[[0-9;]*m", "", str(error)).rpartition("Exception encountered: ")[2]
    text = re.split("(?:Call a|A)rguments received|Full object config", text)[0]
    text = " ".join("".join(c if c.isprintable() else " " for c in text).split())[:300] or type(error).__name__
    return text if text.endswith((".", "?")) else f"{text}."


def _read_hdf5(path: Path) -> Any:
    with open_hdf5(path) as file:
        config, version = json.loads(file.attrs["model_config"]), file.attrs.get("keras_version", "")
    if version[:2] in ("1.", b"1."):
        raise Refused("it was saved by Keras 1. Load it with Keras 2.2, which converts it, and save it again.")
    return _model(config, path, path)


def _read_archive(path: Path) -> Any:
    if not zipfile.is_zipfile(path):
        raise InputError(f"{path}: {describe_unreadable(path)}")
    with zipfile.ZipFile(path) as archive, _scratch_weights() as weights:
        if (prefix := forms.archive_prefix(archive)) is None:
            raise InputError(f"{path}: {describe_unreadable(path)}")
        check_expansion(archive.infolist(), path)
        if archive.getinfo(prefix + forms.CONFIG_MEMBER).file_size > MAX_BYTES:
            raise Refused(f"its architecture is larger than the limit of {MAX_BYTES >> 20} MB.")
        with archive.open(prefix + forms.WEIGHTS_MEMBER) as member, weights.open("wb") as copy:
            shutil.copyfileobj(member, copy)
        return _model(json.loads(archive.read(prefix + forms.CONFIG_MEMBER)), weights, path)


def _read_pair(architecture: Path, weights: Path) -> Any:
    with _scratch_weights() as link:
        link.symlink_to(weights.resolve())
        return _model(forms.architecture_in(architecture), link, weights)


def _read_saved_model_folder(metadata: Path) -> Any:
    from pgdl.importers.keras_files import keras2, keras2_weights

    checkpoint = metadata.parent / "variables" / "variables"
    if not (checkpoint.with_suffix(".index").is_file() and any(checkpoint.parent.glob("variables.data-*"))):
        raise Refused(
            "its weights, variables/variables.index and variables.data-*, are missing. Copy the whole folder."
        )
    model = _built(keras2.build_model(keras2.saved_model_config(metadata)))
    with tempfile.TemporaryDirectory(prefix="pgdl-") as folder:
        link = Path(folder) / "variables"  # TensorFlow would take brackets in the real path for a pattern
        link.symlink_to(checkpoint.parent.resolve())
        keras2_weights.load_checkpoint_weights(model, link / checkpoint.name)
    return model


@contextmanager
def _scratch_weights() -> Iterator[Path]:
    """Keras 3 reads weights only from a file whose name ends in .weights.h5."""
    with tempfile.TemporaryDirectory(prefix="pgdl-") as folder:
        yield Path(folder) / forms.WEIGHTS_MEMBER


def _model(config: Any, weights: Path, source: Path) -> Any:
    # A version is not always recorded, but the input layer's argument tells: Keras 2 says "batch_input_shape".
    if re.search(r'"batch_shape":|DTypePolicy"', json.dumps(config)):
        from pgdl.importers.keras_files import keras3

        model = _built(keras3.build_model(config))
        keras3.load_hdf5_weights(model, weights, source)
    else:
        from pgdl.importers.keras_files import keras2, keras2_weights

        model = _built(keras2.build_model(config))
        keras2_weights.load_hdf5_weights(model, weights, source)
    return model


def _built(model: Any) -> Any:
    if not model.built:
        raise Refused("it does not record the shape of its input. Begin the model with keras.Input, and save it again.")
    return model
