"""Copies of a Keras model, for `Network.model`."""

from collections.abc import Sequence
from typing import Any

import keras
from keras import tree

from pgdl.arrays import Array
from pgdl.backends.choice import standard_settings
from pgdl.errors import Unsupported
from pgdl.importers.endings import ToLogits
from pgdl.importers.finishing import Misreading, OwnOutput, require_same
from pgdl.importers.keras_files.reading import summary
from pgdl.importers.keras_models import dialects
from pgdl.network.graph import Graph

# These have no weights, and their config lacks their code or what `adapt` taught them. The copy shares them.
_SHARED = ("Lambda", "IntegerLookup")


def clone(model: Any, weights: Sequence[Array], example: Any, own: OwnOutput | None) -> Any:
    """The same architecture with these weights. `example` is a batch that it takes, and on which it must give `own`."""

    def copy_of(layer: Any) -> Any:
        if dialects.builtin_name(layer) in ("Sequential", "Functional"):
            return _package(layer).models.clone_model(layer, clone_function=copy_of)
        return layer if dialects.builtin_name(layer) in _SHARED else type(layer).from_config(layer.get_config())

    try:
        with standard_settings():
            twin = copy_of(model)
            twin(example)
            twin.set_weights(weights)
            for layer in dialects.layers_in(twin):
                if dialects.builtin_name(layer) == "Normalization":  # it computes with copies of its weights
                    layer.finalize_state()
            if own:
                with dialects.in_float32(twin):
                    (output,) = tree.flatten(dialects.call_in_inference(twin, example))
                require_same(dialects.to_array(output), own)
    except Misreading as error:
        raise Unsupported(
            f"a copy of the Keras model gives {error}. Make each custom layer's get_config give all of its settings"
        ) from None
    except Exception as error:  # a custom layer's config can lack anything
        raise Unsupported(f"the Keras model cannot be copied: {summary(error)}") from None
    return twin


def ending_in_logits(model: Any, graph: Graph) -> Any:
    """`model`, a fresh copy, changed so that it gives logits as `graph` does. One output stays one."""
    computes_logits = any(isinstance(node.operation, ToLogits) for node in graph.nodes)
    if not computes_logits and (_drop_link(model, graph) or graph.ending == "logits"):
        return model
    package = _package(model)
    inputs = [package.Input(given.shape) for given in graph.inputs]
    inputs = tree.pack_sequence_as(dialects.input_structure(model, len(inputs)), inputs)
    (output,) = tree.flatten(model(inputs))
    to_logits = package.layers.Lambda(lambda p: ToLogits(graph.ending)([p], []), output_shape=lambda shape: shape)
    return package.Model(inputs, to_logits(output))


def _drop_link(model: Any, graph: Graph) -> bool:
    """Whether the link that the graph leaves out was the last layer's to apply, and so could be taken off."""
    kept = {node.name for node in graph.nodes if node.kind == "activation"}
    for layer in reversed(_in_order(model)):
        activation = getattr(getattr(layer, "activation", None), "__name__", "")
        if layer.name in kept:
            return False
        if dialects.builtin_name(layer) == "Softmax":
            vars(layer)["call"] = lambda inputs, mask=None: inputs
            return True
        if activation.endswith(("softmax", "sigmoid")):
            layer.activation = _package(layer).activations.linear
            return True
        if layer.weights:
            return False
    return False


def _in_order(layer: Any) -> list[Any]:
    inner = getattr(layer, "layers", None) or list(layer._flatten_layers(include_self=False, recursive=False))
    return [part for child in inner for part in _in_order(child)] if inner else [layer]


def _package(layer: Any) -> Any:
    if dialects.is_keras2(layer):
        import tf_keras

        return tf_keras
    return keras
