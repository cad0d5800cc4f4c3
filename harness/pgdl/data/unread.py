"""Naming the forms of data that pgdl does not read, so that none is called corrupt."""

from pathlib import Path

FORMS = "a task folder, .tfrecord shards, an .npz, IDX files, class folders of images, or a CSV, TSV or Parquet table"
_TO_ARRAYS = "Load it yourself, and save it with numpy.savez(path, x=..., y=...) or pass the arrays in Python"
_TO_TABLE = "Save it as CSV or Parquet"
_UNPACK = "Unpack it, and give the folder or file inside"
_TO_PNG = "Convert such images to PNG or JPEG"
# What each is called, what to do about it, and its suffixes.
_UNREAD = (
    ("a PyTorch file", _TO_ARRAYS, ".pt .pth"),
    ("a pickle, which could run code", _TO_ARRAYS, ".pkl .pickle .p .joblib"),
    ("an HDF5 file", _TO_ARRAYS, ".h5 .hdf5 .hdf .nc"),
    ("a MATLAB file", _TO_ARRAYS, ".mat"),
    ("a safetensors file", _TO_ARRAYS, ".safetensors"),
    ("a raw binary file", _TO_ARRAYS, ".bin"),
    ("a database", _TO_ARRAYS, ".mdb .db .sqlite"),
    ("a sound or video file", _TO_ARRAYS, ".wav .mp3 .flac .ogg .mp4 .avi"),
    ("a model", "Give the data that it was trained on", ".keras .onnx"),
    ("a spreadsheet", _TO_TABLE, ".xlsx .xls .ods"),
    ("a JSON file", _TO_TABLE, ".json .jsonl .ndjson"),
    ("an Arrow file", _TO_TABLE, ".arrow .feather"),
    ("an ARFF file", _TO_TABLE, ".arff"),
    ("a LIBSVM file", _TO_TABLE, ".libsvm .svm"),
    ("a text file", "Name a table .csv, and turn text into token ids first", ".txt .data"),
    ("an archive", _UNPACK, ".zip .tar .tgz .gz .bz2 .xz .7z .rar .zst"),
    ("a HEIF image", _TO_PNG, ".heic .heif"),
    ("a medical image", _TO_PNG, ".dcm .dicom .nii"),
    ("a raw or layered image", _TO_PNG, ".dng .cr2 .nef .arw .exr .psd .svg .jxl"),
)
UNREAD_IMAGE_SUFFIXES = frozenset(
    suffix for _, advice, suffixes in _UNREAD if advice == _TO_PNG for suffix in suffixes.split()
)
_SIGNATURES = {
    b"version https://git-lfs": "a Git LFS pointer (run `git lfs pull`)",
    b"\x89HDF": "an HDF5 file",
    b"\x93NUMPY": "an .npy file",
    b"PK\x03\x04": "a zip archive",
    b"PAR1": "a Parquet file",
    b"\x1f\x8b": "compressed with gzip",
    b"\x78\x9c": "compressed with zlib",
    b"\x80\x02": "a pickle",
    b"\x80\x03": "a pickle",
    b"\x80\x04": "a pickle",
    b"\x80\x05": "a pickle",
    b"<!DOCTYPE": "a web page",
    b"<html": "a web page",
}


def describe_unread(path: Path) -> str | None:
    """The end of a message about a file whose suffix says that it is of a form that we do not read."""
    for form, advice, suffixes in _UNREAD:
        if path.suffix.lower() in suffixes.split():
            return f"is {form}, and pgdl does not read data from those. {advice}."
    return None


def identify_contents(path: Path) -> str | None:
    """What a file is by its first bytes, for one that is not what its name says."""
    with path.open("rb") as file:
        start = file.read(32)
    return next((form for signature, form in _SIGNATURES.items() if start.startswith(signature)), None)
