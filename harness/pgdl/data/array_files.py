"""`.npy`, `.npz` and IDX files. A small array is read whole, and a large one is left where it lies."""

import gzip
import math
import struct
import zipfile
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from pgdl.arrays import Array
from pgdl.data.rows import CHUNK_BYTES, Shape, allocate, fits_in_memory
from pgdl.data.stores import MAX_SPOOLED_BYTES, FileStore, Store
from pgdl.data.unread import FORMS, identify_contents
from pgdl.errors import InputError
from pgdl.formats.archives import check_expansion

_IDX_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
_ZIP_HEADER = struct.Struct("<26xHH")  # of a member: it ends with the lengths of the name and of the extra field


def npz_keys(path: Path) -> list[str]:
    if not zipfile.is_zipfile(path):
        other = identify_contents(path)
        fault = f"is {other}, not an .npz file" if other and "zip a" not in other else "is not a whole .npz file"
        raise InputError(f"{path}: {fault}. Give {FORMS}.")
    with zipfile.ZipFile(path) as archive:
        packed = [member for member in archive.infolist() if member.compress_type != zipfile.ZIP_STORED]
        check_expansion(packed, path, MAX_SPOOLED_BYTES)
        keys = [name.removesuffix(".npy") for name in archive.namelist() if name.endswith(".npy")]
    if {"format", "shape", "data"} <= set(keys):
        raise InputError(f"{path}: is a sparse matrix of SciPy's. Save it with numpy.savez(path, x=..., y=...).")
    return keys


def open_npz_member(path: Path, key: str) -> Store:
    with zipfile.ZipFile(path) as archive, archive.open(member := archive.getinfo(f"{key}.npy")) as stream:
        if member.compress_type != zipfile.ZIP_STORED:
            return _open_npy(stream, path, member.file_size, start=None)
        with path.open("rb") as file:
            file.seek(member.header_offset)
            start = member.header_offset + _ZIP_HEADER.size + sum(_ZIP_HEADER.unpack(file.read(_ZIP_HEADER.size)))
        return _open_npy(stream, path, member.file_size, start)


def open_npy(path: Path) -> Store:
    if (other := identify_contents(path)) not in (None, "an .npy file"):
        raise InputError(f"{path}: is {other}, not an .npy file. Give {FORMS}.")
    with path.open("rb") as stream:
        return _open_npy(stream, path, path.stat().st_size, start=0)


def open_idx(path: Path) -> Store:
    with path.open("rb") as file:
        gzipped = file.read(2) == b"\x1f\x8b"  # browsers unpack these files and leave the name, or the reverse
    opener: Any = gzip.open if gzipped else open
    with opener(path, "rb") as stream:
        zeros, type_code, rank = struct.unpack(">HBB", stream.read(4))
        if zeros or type_code not in _IDX_TYPES or not rank:
            raise InputError(f"{path}: is {identify_contents(path) or 'something else'}, not an IDX file. Replace it.")
        shape, dtype = struct.unpack(f">{rank}I", stream.read(4 * rank)), np.dtype(_IDX_TYPES[type_code])
        if gzipped or fits_in_memory(shape, dtype):
            return _read_block(stream, shape, dtype)
        return FileStore.of_block(path, stream.tell(), shape, dtype)


def _open_npy(stream: IO[bytes], path: Path, size: int, start: int | None) -> Store:
    """`start` is where the stream's bytes lie in the file, unless they are compressed."""
    read_header = npy.read_array_header_1_0 if npy.read_magic(stream) == (1, 0) else npy.read_array_header_2_0
    shape, column_major, dtype = read_header(stream)
    if dtype.hasobject:
        raise InputError(
            f"{path}: cannot be read, since it holds Python objects, whose loading could run code. Save the inputs "
            "as one array of numbers, and names with .astype(str)."
        )
    if stream.tell() + math.prod(shape) * dtype.itemsize > size:
        raise ValueError(f"{path.name} is truncated")
    if column_major:
        return _read_block(stream, shape[::-1], dtype).T
    if start is None or fits_in_memory(shape, dtype):
        return _read_block(stream, shape, dtype)
    return FileStore.of_block(path, start + stream.tell(), shape, dtype)


def _read_block(stream: IO[bytes], shape: Shape, dtype: np.dtype[Any]) -> Array:
    if math.prod(shape) * dtype.itemsize > MAX_SPOOLED_BYTES:
        raise ValueError(f"it unpacks to more than the limit of {MAX_SPOOLED_BYTES >> 30} GB")
    array = allocate(shape, dtype)
    room = array.reshape(-1).view(np.uint8)
    for start in range(0, len(room), CHUNK_BYTES):
        part = room[start : start + CHUNK_BYTES]
        if len(contents := stream.read(len(part))) < len(part):
            raise ValueError("it is truncated")
        part[:] = np.frombuffer(contents, np.uint8)
    return array
