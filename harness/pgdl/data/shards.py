"""The competition's TFRecord shards, read and written without TensorFlow."""

import math
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import crc32c
import numpy as np
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format
from google.protobuf.message import DecodeError

from pgdl.arrays import Array
from pgdl.errors import InputError

MAX_RECORD_BYTES = 256 * 2**20
SHARD_BYTES = 32 * 2**20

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


def read_shards(shards: list[Path]) -> tuple[Array, Array]:
    """All inputs and labels, shard by shard in the order given."""
    x = np.empty(0, np.float32)
    labels: list[int] = []
    for shard in shards:
        before = len(labels)
        try:
            for record in _records(shard):
                inputs, label = _example(record)
                if not labels:
                    # No record is shorter than its numbers, and pages never written cost nothing.
                    room = sum(path.stat().st_size for path in shards) // max(inputs.nbytes, 1)
                    x = np.empty((room, *inputs.shape), np.float32)
                if inputs.shape != x.shape[1:]:
                    raise ValueError(f"has shape {inputs.shape}, and earlier ones {x.shape[1:]}")
                x[len(labels)] = inputs
                labels.append(label)
            if len(labels) == before:
                raise ValueError("is missing: the file is empty")
        except (ValueError, IndexError, DecodeError) as error:
            raise InputError(
                f"{shard}: record {len(labels) - before} {error}. Download or write the shard again."
            ) from None
    return x[: len(labels)], np.array(labels, np.int64)


def write_shards(folder: Path, x: Array, y: Array) -> None:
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


def _records(shard: Path) -> Iterator[bytes]:
    with shard.open("rb", buffering=2**20) as file:
        while header := file.read(12):
            if _checksum(header[:8]) != header[8:]:
                raise ValueError("has a truncated or corrupt header")
            (length,) = struct.unpack("<Q", header[:8])
            if length > MAX_RECORD_BYTES:
                raise ValueError(f"is longer than the limit of {MAX_RECORD_BYTES >> 20} MB")
            record = file.read(length)
            if _checksum(record) != file.read(4):
                raise ValueError("is truncated" if len(record) < length else "fails its checksum")
            yield record


def _example(record: bytes) -> tuple[Array, int]:
    features = {item.key: item.value.bytes_list.value for item in _Example.FromString(record).features.feature}
    if not (features.get("inputs") and features.get("output")):
        raise ValueError(f"needs the bytes features 'inputs' and 'output', and has {sorted(features)}")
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
