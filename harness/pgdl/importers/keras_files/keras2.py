"""Models that Keras 2 saved, built with tf_keras."""

import contextlib
import functools
import inspect
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
import tf_keras
from tensorflow.core.protobuf import saved_model_pb2
from tf_keras.api._v2 import keras as public_keras2
from tf_keras.protobuf import saved_metadata_pb2
from tf_keras.src.applications.convnext import LayerScale, StochasticDepth
from tf_keras.src.applications.inception_resnet_v2 import CustomScaleLayer

from pgdl.importers.keras_files.forms import MODEL_CLASSES
from pgdl.importers.keras_files.limits import check_activation, limited_weights
from pgdl.importers.keras_files.operators import check_graph_operation, check_tf_function
from pgdl.importers.keras_files.vetting import Dialect, Refused

_OPERATOR_LAYERS = ("TFOpLambda", "SlicingOpLambda")
_UNLISTED = {*MODEL_CLASSES, *_OPERATOR_LAYERS, "TensorFlowOpLayer", "Policy", "SyncBatchNormalization"}
_UNLISTED |= {"BatchNormalizationV1", "BatchNormalizationV2", "CuDNNLSTM", "CuDNNGRU", "L1L2"}
# tf_keras saves these layers of its own, but does not find them again.
_OVERLOOKED = {
    kind.__name__: kind
    for kind in (LayerScale, StochasticDepth, CustomScaleLayer, tf_keras.layers.SpectralNormalization)
}
_ACTIVATIONS = {"elu", "exponential", "gelu", "hard_sigmoid", "linear", "mish", "relu", "selu", "sigmoid", "softmax"}
_ACTIVATIONS |= {"softplus", "softsign", "swish", "tanh"}
# A function of tf.nn is saved under its own name, which Keras 2 cannot look up again.
_TF_ACTIVATIONS = {
    "leaky_relu": tf.nn.leaky_relu,
    "relu6": tf.nn.relu6,
    "log_softmax": tf.nn.log_softmax,
    "log_softmax_v2": tf.nn.log_softmax,
    "softmax_v2": "softmax",
    "silu": "swish",
}
# The plain layers that compute the same on any device. tf_keras converts the weights as it loads them.
_CUDNN = {
    "CuDNNLSTM": ("LSTM", {"recurrent_activation": "sigmoid"}),
    "CuDNNGRU": ("GRU", {"recurrent_activation": "sigmoid", "reset_after": True}),
}


@contextlib.contextmanager
def default_settings() -> Iterator[None]:
    """Keras 2's own defaults, whatever the user's keras.json or earlier code has set."""
    backend, precision = tf_keras.backend, tf_keras.mixed_precision
    with contextlib.ExitStack() as restore:
        for current, change, default in (
            (backend.floatx, backend.set_floatx, "float32"),
            (backend.epsilon, backend.set_epsilon, 1e-7),
            (backend.image_data_format, backend.set_image_data_format, "channels_last"),
            (_explicit_policy, precision.set_global_policy, None),
        ):
            restore.callback(change, current())
            change(default)
        # tf_keras's SpectralNormalization reaches for this, which is otherwise Keras 3.
        restore.callback(setattr, tf.compat.v2, "keras", vars(tf.compat.v2)["keras"])
        tf.compat.v2.keras = public_keras2
        yield


def build_model(config: dict[str, Any]) -> tf_keras.Model:
    dialect = Keras2()
    vetted = dialect.vetted(config)
    more_classes = tf_keras.utils.custom_object_scope(_OVERLOOKED | dialect.shared)
    with default_settings(), limited_weights(tf_keras.layers.Layer), more_classes:
        model = tf_keras.layers.deserialize(vetted, use_legacy_format=True)
        if not model.built and (shape := _recorded_input_shape(vetted)):
            model.build(shape)
    for layer in model.submodules:
        for node in getattr(layer, "inbound_nodes", ()):
            for output in tf.nest.flatten(node.outputs):
                if output.shape.rank:
                    check_activation(layer.name, tuple(output.shape[1:]))
    return model


def saved_model_config(metadata: Path) -> dict[str, Any]:
    """A SavedModel's architecture. Its graphs, which can hold any operation, are never loaded."""
    if metadata.name == "saved_model.pb":
        graph = saved_model_pb2.SavedModel.FromString(metadata.read_bytes()).meta_graphs[0]
        text = graph.object_graph_def.nodes[0].user_object.metadata
    else:
        nodes = saved_metadata_pb2.SavedMetadata.FromString(metadata.read_bytes()).nodes
        text = next((node.metadata for node in nodes if node.node_path == "root"), "")
    root = json.loads(text or "{}")
    if "class_name" not in root or (root["class_name"] in MODEL_CLASSES and "config" not in root):
        raise Refused("it holds TensorFlow graphs, and no Keras architecture. Save the model as a .keras file.")
    build_config = {"input_shape": root.get("build_input_shape")}
    return {"class_name": root["class_name"], "config": root.get("config"), "build_config": build_config}


def _explicit_policy() -> Any:
    """None while the policy follows floatx."""
    policy = tf_keras.mixed_precision.global_policy()
    return None if policy.name == tf_keras.backend.floatx() else policy


def _recorded_input_shape(config: dict[str, Any]) -> Any:
    return (config.get("build_config") or {}).get("input_shape")


class _SharedLayer:
    """Stands in for the class of a layer that several nested models use, which tf_keras would make once for each."""

    def __init__(self, entry: dict[str, Any]) -> None:
        self._entry = entry

    @functools.cached_property
    def _layer(self) -> Any:
        return tf_keras.layers.deserialize(self._entry, use_legacy_format=True)

    def from_config(self, _: Any) -> Any:
        return self._layer


class Keras2(Dialect):
    """Its entries name no module, which makes tf_keras look classes up among its own and import nothing."""

    def __init__(self) -> None:
        modules = (tf_keras.initializers, tf_keras.regularizers, tf_keras.constraints)
        self._training = {name for module in modules for name, item in vars(module).items() if inspect.isclass(item)}
        self._layers = {name for name, item in vars(tf_keras.layers).items() if inspect.isclass(item)}
        self.shared: dict[str, _SharedLayer] = {}

    def class_names(self) -> set[str]:
        return self._layers | self._training | _UNLISTED | set(_OVERLOOKED)

    def training_names(self) -> set[str]:
        return self._training

    def activation(self, name: str) -> Any:
        return name if name in _ACTIVATIONS else _TF_ACTIVATIONS.get(name)

    def value(self, entry: dict[str, Any]) -> Any:
        contents: Any = entry.get("items", entry.get("config", entry))
        match entry["class_name"]:
            case "__tuple__" | "TensorShape":
                return None if contents is None else tuple(contents)
            case "__numpy__" | "__tensor__":
                return np.array(contents["value"], contents["dtype"]).tolist()
            case "__bytes__":
                return contents["value"].encode()
            case "__ellipsis__":
                return ...
            case _:
                return contents

    def entry(self, entry: dict[str, Any], module: str | None) -> Any:
        name, arguments = entry["class_name"], entry["config"]
        if name == "Policy":
            return arguments["name"]
        if name in _OPERATOR_LAYERS:
            check_tf_function(arguments["function"])
        elif name == "TensorFlowOpLayer":
            check_graph_operation(arguments["node_def"]["op"])
        elif name == "GRU":
            arguments.setdefault("reset_after", False)  # the only kind before Keras 2.1.5, and not today's default
        elif name in _CUDNN:
            plain, settings = _CUDNN[name]
            return entry | {"class_name": plain, "config": arguments | settings}
        if isinstance(arguments, dict):
            # It bears on training alone, and some of the layers that store it do not take it back.
            arguments.pop("rng_type", None)
        if (number := entry.pop("shared_object_id", None)) is not None and name not in self._training:
            stand_in = f"shared {name} {number}"
            self.shared.setdefault(stand_in, _SharedLayer(entry))
            return entry | {"class_name": stand_in, "config": {}}
        return entry
