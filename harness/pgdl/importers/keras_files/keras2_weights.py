"""The three layouts in which Keras 2 stored weights: by layer order, by attribute, and as a checkpoint."""

import re
from collections import defaultdict
from pathlib import Path
from typing import Any

import h5py
import tensorflow as tf
import tf_keras
from tensorflow.core.protobuf import trackable_object_graph_pb2
from tf_keras.src.saving.legacy import hdf5_format

from pgdl.importers.keras_files.vetting import Refused
from pgdl.importers.weights import is_in_layer_order, layer_groups, open_hdf5

_OTHER_WEIGHTS = "Use the weights that were saved with this architecture."


def load_hdf5_weights(model: tf_keras.Model, path: Path, source: Path) -> None:
    """`path` is a file of weights, which is or was unpacked from `source`."""
    with open_hdf5(path, source) as file:
        if is_in_layer_order(file):
            _check_backend(model, layer_groups(file))
            hdf5_format.load_weights_from_hdf5_group(layer_groups(file), model)
        else:
            stored: dict[int, Any] = {}
            _match_attributes(model, _tree(file), stored, set())
            _assign(model, stored)


def load_checkpoint_weights(model: tf_keras.Model, prefix: Path) -> None:
    """A checkpoint is a graph of objects, whose edges have the names that the live objects give their children."""
    reader = tf.train.load_checkpoint(str(prefix))
    graph = reader.get_tensor("_CHECKPOINTABLE_OBJECT_GRAPH")
    nodes = trackable_object_graph_pb2.TrackableObjectGraph.FromString(graph).nodes
    shapes = reader.get_variable_to_shape_map()
    stored, visited = {}, set()
    pending = [(model, nodes[0])]
    while pending:
        item, node = pending.pop()
        if id(item) in visited:
            continue
        visited.add(id(item))
        if isinstance(item, tf.Variable):
            key = node.attributes[0].checkpoint_key
            if item.shape == shapes[key]:
                stored[id(item)] = reader.get_tensor(key)
            continue
        children = tf.train.TrackableView.children(item)
        # "layer-N" counts input layers, which a rebuilt Sequential may have gained; "layer_with_weights-N" does not.
        edges = [edge for edge in node.children if not edge.local_name.startswith("layer-")]
        pending += [(children[edge.local_name], nodes[edge.node_id]) for edge in edges if edge.local_name in children]
    _assign(model, stored)


def _check_backend(model: tf_keras.Model, group: h5py.Group) -> None:
    if group.attrs.get("backend") in ("theano", b"theano") and any(len(w.shape) > 2 for w in model.weights):
        raise Refused(
            "it was trained on Theano, whose convolutions flip their kernels and pad otherwise. Load it with Keras 2.2 "
            "on TensorFlow, which converts it, and save it again."
        )


def _tree(file: h5py.File) -> dict[str, Any]:
    """The groups as nested dictionaries. On Windows, Keras joined their names with backslashes."""
    root: dict[str, Any] = {}

    def add(name: str, item: Any) -> None:
        *parents, last = re.split(r"[/\\]", name)
        group = root
        for parent in parents:
            group = group.setdefault(parent, {})
        group.setdefault(last, item if isinstance(item, h5py.Dataset) else {})

    file.visititems(add)
    return root


def _match_attributes(layer: Any, group: dict[str, Any], stored: dict[int, Any], visited: set[int]) -> None:
    """Notes in `stored` the array for each variable of the layer and of the layers inside it.

    A group has `vars`, with the layer's own variables by number, and a group for each attribute that holds layers.
    Which attribute a layer is filed under changed from release to release, so the file's names lead the way.
    """
    visited.add(id(layer))
    own = layer._trainable_weights + layer._non_trainable_weights  # no public list leaves out those of inner layers
    arrays = group.get("vars", {})
    if len(arrays) == len(own):
        stored.update({id(variable): arrays[str(number)] for number, variable in enumerate(own)})
    for name, part in group.items():
        attribute = getattr(layer, "layers" if name == "_layer_checkpoint_dependencies" else name, None)
        if isinstance(attribute, tf_keras.layers.Layer):
            _match_attributes(attribute, part, stored, visited)
        elif isinstance(attribute, list | tuple):
            by_class = _groups_by_class(part)
            for member in attribute:
                groups = by_class[type(member).__name__.lower()]
                if groups and id(member) not in visited:
                    _match_attributes(member, groups.pop(0), stored, visited)


def _groups_by_class(container: dict[str, Any]) -> dict[str, list[Any]]:
    """Layers in a list are filed as `dense`, `dense_1` and so on. Before Keras 2.15 the numbers had gaps."""
    numbered = []
    for name in container:
        kind, _, number = name.rpartition("_")
        numbered.append((kind, int(number), name) if number.isdecimal() else (name, 0, name))
    groups = defaultdict(list)
    for kind, _number, name in sorted(numbered):
        groups[kind.replace("_", "")].append(container[name])
    return groups


def _assign(model: tf_keras.Model, stored: dict[int, Any]) -> None:
    for variable in model.weights:
        array = stored.get(id(variable))
        if array is None or variable.shape != array.shape:
            raise Refused(f"it has no weights of shape {variable.shape} for {variable.name!r}. {_OTHER_WEIGHTS}")
        variable.assign(array[()].astype(variable.dtype.as_numpy_dtype))
    for layer in model.submodules:
        if isinstance(layer, tf_keras.layers.Layer):
            layer.finalize_state()  # a Normalization layer computes with a copy of its statistics
