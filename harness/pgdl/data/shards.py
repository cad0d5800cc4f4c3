"""The competition's TFRecord shards, read and written without TensorFlow."""

import gzip
import math
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import crc32c
import numpy as np
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format
from google.protobuf.message import DecodeError

from pgdl.arrays import Array
from pgdl.data.rows import Rows
from pgdl.data.stores import FileStore, Spool, Stored
from pgdl.data.unread import identify_contents
from pgdl.errors import InputError
from pgdl.formats.documents import a_few

MAX_RECORD_BYTES = 256 * 2**20
SHARD_BYTES = 32 * 2**20
_REMEMBERED_BYTES = 2**22

# The fields of tf.train.Example and TensorProto that a shard uses. A map is a repeated entry on the wire.
_SCHEMA = """name: "shard.proto" syntax: "proto3"
message_type {name: "Bytes" field {name: "value" number: 1 type: TYPE_BYTES label: LABEL_REPEATED}}
message_type {name: "Feature" field {name: "bytes_list" number: 1 type_name: "Bytes"}}
message_type {name: "Entry" field {name: "key" number: 1 type: TYPE_STRING}
    field {name: "value" number: 2 type_name: "Feature"}}
message_type {name: "Features" field {name: "feature" number: 1 type_name: "Entry" label: LABEL_REPEATED}}
message_type {name: "Example" field {name: "features" number: 1 type_name: "Features"}}
message_type {name: "Dim" field {name: "size" number: 1 type: TYPE_INT64}}
message_type {name: "Shape" field {name: "dim" number: 2 type_name: "Dim" label: LABEL_REPEATED}}
message_type {name: "Tensor" field {name: "dtype" number: 1 type: TYPE_INT32}
    field {name: "shape" number: 2 type_name: "Shape"} field {name: "content" number: 4 type: TYPE_BYTES}
    field {name: "float_val" number: 5 type: TYPE_FLOAT label: LABEL_REPEATED}
    field {name: "int_val" number: 7 type: TYPE_INT32 label: LABEL_REPEATED}
    field {name: "int64_val" number: 10 type: TYPE_INT64 label: LABEL_REPEATED}}"""
_pool: Any = descriptor_pool.DescriptorPool()
_pool.Add(text_format.Parse(_SCHEMA, descriptor_pb2.FileDescriptorProto()))
_Example: Any = message_factory.GetMessageClass(_pool.FindMessageTypeByName("Example"))
_Tensor: Any = message_factory.GetMessageClass(_pool.FindMessageTypeByName("Tensor"))
_FLOAT32, _INT32 = 1, 3
_DTYPES = {_FLOAT32: "<f4", 2: "<f8", _INT32: "<i4", 4: "u1", 9: "<i8"}


class _OtherFormat(Exception):
    """A sound file that is not one of the competition's shards."""


class _Record(NamedTuple):
    inputs: Array
    label: int
    shard: int  # the number of its file
    offset: int | None  # where the inputs' bytes lie in that file; None if they are packed


def read_shards(shards: list[Path]) -> Stored:
    """Check every record, and note where its inputs lie. Only inputs that are packed need a copy."""
    labels, numbers, offsets, first = [], [], [], None
    for record in _records(shards):
        first = record.inputs if first is None else first
        if record.offset is None or record.inputs.dtype != first.dtype:
            return _unpacked(shards)
        labels.append(record.label)
        numbers.append(record.shard)
        offsets.append(record.offset)
    assert first is not None
    store = FileStore.of(shards, np.array(numbers), np.array(offsets), first.shape, first.dtype)
    return Stored(store, np.array(labels, np.int64), prepared=True)


def _unpacked(shards: list[Path]) -> Stored:
    labels = []
    with Spool() as spool:
        for record in _records(shards):
            spool.append(record.inputs.astype(np.float32)[None])
            labels.append(record.label)
        return Stored(spool.to_array(), np.array(labels, np.int64), prepared=True)


def write_shards(folder: Path, x: Array | Rows, y: Array) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    size = max(1, SHARD_BYTES // (4 * x[0].size))
    for number, start in enumerate(range(0, len(x), size)):
        with (folder / f"shard_{number}.tfrecord").open("wb") as file:
            for inputs, label in zip(x[start : start + size], y[start : start + size], strict=True):
                features = [_feature("inputs", inputs, _FLOAT32), _feature("output", label, _INT32)]
                record = _Example(features={"feature": features}).SerializeToString()
                length = struct.pack("<Q", len(record))
                file.write(length + _checksum(length) + record + _checksum(record))


def _checksum(payload: bytes) -> bytes:
    crc = crc32c.crc32c(payload)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


class _Parser:
    """Records of one class differ only in their inputs' bytes, so what lies around those is parsed only once."""

    def __init__(self) -> None:
        self._first: Array | None = None
        self._start = self._end = 0  # of the inputs, in the records whose surroundings are known
        self._labels: dict[tuple[bytes, bytes], int] = {}

    def parse(self, payload: bytes) -> tuple[Array, int, int]:
        """The inputs, the label, and where the inputs' bytes start in the payload (-1 if they are encoded)."""
        first = self._first
        label = self._labels.get((payload[: self._start], payload[self._end :])) if self._labels else None
        if first is not None and label is not None and len(payload) >= self._end:
            return np.ndarray(first.shape, "<f4", payload, self._start), label, self._start
        inputs, label = _example(payload)
        self._first = first = inputs if first is None else first
        if inputs.shape != first.shape:
            raise ValueError(f"has shape {inputs.shape}, and earlier ones {first.shape}")
        numbers = inputs.tobytes()
        start = payload.find(numbers)
        if inputs.dtype == "<f4" and start >= 0 and start == payload.rfind(numbers):
            if not self._labels:
                self._start, self._end = start, start + len(numbers)
            if start == self._start and len(self._labels) * (len(payload) - len(numbers)) < _REMEMBERED_BYTES:
                self._labels[payload[:start], payload[self._end :]] = label
        return inputs, label, start


def _records(shards: list[Path]) -> Iterator[_Record]:
    parser = _Parser()
    for number, shard in enumerate(shards):
        count = 0
        try:
            for payload, start in _payloads(shard):
                inputs, label, position = parser.parse(payload)
                yield _Record(inputs, label, number, None if start is None or position < 0 else start + position)
                count += 1
            if not count:
                raise ValueError("is missing: the file is empty")
        except _OtherFormat as other:
            raise InputError(f"{shard}: {other}") from None
        except (ValueError, IndexError, DecodeError) as error:
            raise InputError(f"{shard}: record {count} {error}. Download or write the shard again.") from None


def _payloads(shard: Path) -> Iterator[tuple[bytes, int | None]]:
    """Each record, and where it starts in the file unless that is gzipped."""
    with shard.open("rb") as file:
        header = file.read(12)
    gzipped = False
    if header and _checksum(header[:8]) != header[8:]:
        gzipped = header.startswith(b"\x1f\x8b")
        if not gzipped and (other := identify_contents(shard)):
            raise _OtherFormat(f"is {other}, not a TFRecord shard. Write the shards plain, or with GZIP.")
    start = 12
    with gzip.open(shard) if gzipped else shard.open("rb", buffering=2**20) as stream:
        while header := stream.read(12):
            if _checksum(header[:8]) != header[8:]:
                raise ValueError("has a truncated or corrupt header")
            (length,) = struct.unpack("<Q", header[:8])
            if length > MAX_RECORD_BYTES:
                raise ValueError(f"is longer than the limit of {MAX_RECORD_BYTES >> 20} MB")
            payload = stream.read(length)
            if _checksum(payload) != stream.read(4):
                raise ValueError("is truncated" if len(payload) < length else "fails its checksum")
            yield payload, None if gzipped else start
            start += length + 16


def _example(record: bytes) -> tuple[Array, int]:
    features = {item.key: item.value.bytes_list.value for item in _Example.FromString(record).features.feature}
    if not (features.get("inputs") and features.get("output")):
        raise _OtherFormat(
            f"has the features {a_few(sorted(features)) or '(none)'}, and pgdl reads only shards of the serialized "
            "tensors 'inputs' and 'output'. Parse it with tf.data and pass the data set in Python, or save an .npz."
        )
    label = _tensor(features["output"][0])
    if label.size != 1 or label.dtype.kind == "f":
        raise ValueError("has a label that is not one integer")
    return _tensor(features["inputs"][0]), label.item()


def _tensor(serialized: bytes) -> Array:
    tensor = _Tensor.FromString(serialized)
    if (dtype := _DTYPES.get(tensor.dtype)) is None:
        raise ValueError("holds a tensor that is neither float32 nor an integer")
    listed = tensor.float_val or tensor.int_val or tensor.int64_val
    values = np.array(listed).astype(dtype) if listed else np.frombuffer(tensor.content, dtype)
    shape = [dim.size for dim in tensor.shape.dim]
    if values.size != math.prod(shape):
        raise ValueError(f"holds {values.size} numbers for the shape {shape}")
    return values.reshape(shape)


def _feature(key: str, values: Array, dtype: int) -> dict[str, Any]:
    shape = {"dim": [{"size": size} for size in np.shape(values)]}
    tensor = _Tensor(dtype=dtype, shape=shape, content=np.asarray(values, _DTYPES[dtype]).tobytes())
    return {"key": key, "value": {"bytes_list": {"value": [tensor.SerializeToString()]}}}
