"""From a file to ONNX's own description of a model, with no file read outside its folder."""

import copy
import graphlib
import math
import mmap
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from google.protobuf.message import Message

from pgdl.errors import InputError
from pgdl.importers.torch_extra import MAX_NUMBERS, file_within
from pgdl.importers.unreadable import describe_damage

if TYPE_CHECKING:
    from onnx import GraphProto, ModelProto, NodeProto

MAX_NODES = 50_000
MAX_BYTES = 2**31 - 1  # protobuf's own limit
OLDEST_OPSET = 7  # older ones broadcast by other rules, and onnxruntime does not run them
_EXTERNAL_MARK = b"\x0a\x08location"  # the key under which a tensor names its file, as protobuf writes it


def external_files(path: Path) -> list[Path]:
    """The other files in which the model keeps weights. Most have none, which shows without parsing them."""
    if not 0 < path.stat().st_size <= MAX_BYTES:  # it will be refused
        return []
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as contents:
        if contents.find(_EXTERNAL_MARK) < 0:
            return []
    names = {_place(tensor)["location"] for tensor in _tensors_in(_parse(path)) if _is_external(tensor)}
    return [file_within(path.parent, name, path) for name in sorted(names)]


def read_model(path: Path) -> "ModelProto":
    """With all its weights in it, and its own functions written out."""
    import onnx.inliner
    import onnx.version_converter

    model = _parse(path)
    tensors = list(_tensors_in(model))
    if sum(math.prod(tensor.dims) for tensor in tensors) > MAX_NUMBERS:
        raise InputError(f"{path}: its weights pass the limit of {MAX_NUMBERS:,} numbers.")
    _read_external_data(path, list(filter(_is_external, tensors)))
    if _count_nodes(model) > MAX_NODES:
        raise InputError(f"{path}: its graph passes the limit of {MAX_NODES:,} nodes.")
    if model.functions:
        model = onnx.inliner.inline_local_functions(model)
    _sort_nodes(model.graph)
    if 0 < opset_of(model) < OLDEST_OPSET:
        model = onnx.version_converter.convert_version(model, OLDEST_OPSET)
    return model


def opset_of(model: "ModelProto") -> int:
    """The version of the standard operators, or 0 if it uses none."""
    return max((entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx")), default=0)


def names_read(node: "NodeProto") -> Iterator[str]:
    """Its inputs, and what the graphs that it holds take from around them."""
    yield from node.input
    for graph in (attribute.g for attribute in node.attribute if attribute.HasField("g")):
        own = {one.name for one in graph.input} | {tensor.name for tensor in graph.initializer}
        own.update(name for inner in graph.node for name in inner.output)
        read = {name for inner in graph.node for name in names_read(inner)} | {one.name for one in graph.output}
        yield from sorted(read - own)


def drop_unused_nodes(graph: "GraphProto") -> None:
    """Those that no output needs, in subgraphs too. onnxruntime would run them, whatever they cost."""
    needed = {one.name for one in graph.output}
    for number, node in reversed(list(enumerate(graph.node))):
        if not needed.intersection(node.output):
            del graph.node[number]
            continue
        for attribute in node.attribute:
            if attribute.HasField("g"):
                drop_unused_nodes(attribute.g)
        needed.update(filter(None, names_read(node)))


def _parse(path: Path) -> "ModelProto":
    import onnx
    from google.protobuf.message import DecodeError

    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path}: is larger than the limit of 2 GB.")
    try:
        model = onnx.load(path, format="protobuf", load_external_data=False)
    except DecodeError:
        model = onnx.ModelProto()
    if not model.graph.node:
        raise InputError(f"{path}: {describe_damage(path)}")
    return model


def _sort_nodes(graph: Any) -> None:
    """ONNX asks for each node to follow those that it reads, but keras2onnx did not keep to that."""
    nodes = list(graph.node)
    makers = {name: number for number, node in enumerate(nodes) for name in node.output if name}
    needs = {number: [makers[name] for name in names_read(node) if name in makers] for number, node in enumerate(nodes)}
    if any(needed >= number for number in needs for needed in needs[number]):
        ordered = [copy.copy(nodes[number]) for number in graphlib.TopologicalSorter(needs).static_order()]
        graph.ClearField("node")
        graph.node.extend(ordered)


def _count_nodes(model: "ModelProto") -> int:
    """With each call of a function counted as that function's nodes."""
    functions = {(function.domain, function.name): function for function in model.functions}
    count, unvisited = 0, [model.graph.node]
    while unvisited and count <= MAX_NODES:
        nodes = unvisited.pop()
        count += len(nodes)
        unvisited += [functions[key].node for node in nodes if (key := (node.domain, node.op_type)) in functions]
        unvisited += [attribute.g.node for node in nodes for attribute in node.attribute if attribute.HasField("g")]
    return count


def _tensors_in(message: Any) -> Iterator[Any]:
    """Wherever they lie: in the graph, in attributes, in subgraphs or in functions."""
    if message.DESCRIPTOR.name == "TensorProto":
        yield message
        return
    for field, value in message.ListFields():
        if field.message_type and field.message_type.name != "ValueInfoProto":
            for inner in [value] if isinstance(value, Message) else value:
                yield from _tensors_in(inner)


def _is_external(tensor: Any) -> bool:
    return bool(tensor.data_location == tensor.EXTERNAL)


def _place(tensor: Any) -> dict[str, str]:
    return {"location": ""} | {entry.key: entry.value for entry in tensor.external_data}


class _Stretch(NamedTuple):
    """The bytes of one tensor, in a file of external data."""

    file: Path
    start: int
    length: int


def _read_external_data(path: Path, tensors: list[Any]) -> None:
    """Into the tensors, once all of it is known to be there and within the limit."""
    stretches = [_stretch(path, _place(tensor)) for tensor in tensors]
    if path.stat().st_size + sum(stretch.length for stretch in stretches) > MAX_BYTES:
        raise InputError(f"{path}: with its external data, it is larger than the limit of 2 GB.")
    for tensor, stretch in zip(tensors, stretches, strict=True):
        with stretch.file.open("rb") as file:
            file.seek(stretch.start)
            tensor.raw_data = file.read(stretch.length)
        tensor.ClearField("external_data")
        tensor.ClearField("data_location")


def _stretch(path: Path, place: dict[str, str]) -> _Stretch:
    store = file_within(path.parent, place["location"], path)
    if not store.is_file():
        raise InputError(f"{path}: keeps weights in {place['location']}, which is missing. Put that file beside it.")
    start, size = int(place.get("offset", 0)), store.stat().st_size
    length = int(place.get("length", size - start))
    if min(start, length) < 0 or start + length > size:
        raise InputError(f"{store}: is shorter than {path.name} says. Download or save both again.")
    return _Stretch(store, start, length)
