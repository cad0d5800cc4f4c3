"""Saying what a file or folder is, when it is not a model that can be read."""

import contextlib
import zipfile
from pathlib import Path

import h5py

from pgdl.formats.documents import a_few, children
from pgdl.importers.keras_files.forms import architecture_in, forms_in, holds_weights_only

_GIVE = "Give a .keras or .h5 file, a Keras SavedModel folder, or a competition model folder."
_HEAD_BYTES = 2**16
_PYTORCH = "a PyTorch file"
_SIGNATURES = {
    b"GGUF": "a GGUF model",
    b"\x93NUMPY": "a NumPy array",
    b"\x80\x02\x8a\x0al\xfc\x9cF": _PYTORCH,  # its format before 1.6
    b"\x1f\x8b": "a gzip archive",
    b"Rar!": "a RAR archive",
    b"7z\xbc\xaf": "a 7-Zip archive",
    **{bytes([0x80, protocol]): "a Python pickle" for protocol in (2, 3, 4, 5)},
}
_MEMBER_ENDINGS = {"data.pkl": _PYTORCH, "archive_format": _PYTORCH, ".npy": "an archive of NumPy arrays"}
# These have no signature, so their names must serve.
_SUFFIXES = {
    ".onnx": "an ONNX model",
    ".pb": "a TensorFlow graph with no Keras architecture",
    ".index": "a TensorFlow checkpoint, which holds weights and no architecture",
    ".joblib": "a joblib file",
    ".mlmodel": "a Core ML model",
    ".caffemodel": "a Caffe model",
    ".msgpack": "a Flax checkpoint",
}


def describe_unreadable(path: Path) -> str:
    """What is at the path and what to do about it, to follow the path in a message."""
    if not path.exists():
        return f"no such file or folder. {_GIVE}"
    if path.is_dir():
        return _describe_folder(path)
    return (path.is_file() and _describe_file(path)) or f"is not a model in any format that pgdl reads. {_GIVE}"


def _describe_folder(folder: Path) -> str:
    if len(models := forms_in(folder)) > 1:
        names = (form.files()[-1].relative_to(folder).parts[0] for form in models)
        return f"holds several models ({a_few(names)}). Name one of them."
    if (folder / "saved_model.pb").is_file():
        return "is a SavedModel with no Keras architecture, as model.export writes. Save the model as a .keras file."
    for file in children(folder):
        if file.is_file() and (description := _describe_file(file)):
            return f"its {file.name} {description}"
    return f"holds no model. {_GIVE}"


def _describe_file(path: Path) -> str | None:
    try:
        with path.open("rb") as file:
            head = file.read(_HEAD_BYTES)
    except OSError as error:
        return f"cannot be opened ({error.strerror})."
    if head.startswith(b"version https://git-lfs"):
        return "is a Git LFS pointer, which stands in for the real file. Run git lfs pull."
    if head.lstrip().lower().startswith((b"<!doctype html", b"<html")):
        return "is a web page, saved in place of the file. Download the raw file."
    if holds_weights_only(path):
        return _describe_hdf5(path)
    if architecture_in(path):
        return "is a Keras architecture with no one file of weights beside it. Name the weights instead."
    if name := _foreign_format(path, head):
        return f"is {name}, a format that pgdl does not read. {_GIVE}"
    if h5py.is_hdf5(path) or (head.startswith(b"PK\x03\x04") and not zipfile.is_zipfile(path)):
        return "is truncated or damaged. Download or save it again."
    if not head.strip() and path.suffix.lower() in (".keras", ".h5", ".hdf5"):
        return "is empty. Download or save it again."
    return None


def _describe_hdf5(path: Path) -> str:
    with h5py.File(path, "r", locking=False) as file:
        names = {*file.attrs, *file}
    if names & {"layer_names", "layer_names0", "model_weights", "vars", "layers"}:
        return (
            "holds weights, and no architecture. Save the whole model with model.save, or put the one file that "
            "model.to_json gives beside it."
        )
    return f"is an HDF5 file with no Keras model in it. {_GIVE}"


def _foreign_format(path: Path, head: bytes) -> str | None:
    if head[4:8] == b"TFL3":
        return "a TensorFlow Lite model"
    if head[8:10] == b'{"' and int.from_bytes(head[:8], "little") < path.stat().st_size:
        return "a safetensors file"
    for signature, name in _SIGNATURES.items():
        if head.startswith(signature):
            return name
    if head.lstrip().startswith(b"{"):
        if any(key in head for key in (b'"model_type"', b'"architectures"', b'"pretrained_cfg"')):
            return "the config of a Hugging Face or timm model"
        if b'"modelTopology"' in head:
            return "a TensorFlow.js model"
    with contextlib.suppress(zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
        for ending, name in _MEMBER_ENDINGS.items():
            if any(member.endswith(ending) for member in archive.namelist()):
                return name
        return "a zip archive of other files"
    # An ONNX file begins with the number of its version, and then the name of the program that wrote it.
    if head[:1] == b"\x08" and head[1:2] > b"\x02" and head[2:3] == b"\x12":
        return _SUFFIXES[".onnx"]
    return _SUFFIXES.get(path.suffix.lower())
