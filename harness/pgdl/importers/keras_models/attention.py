"""`MultiHeadAttention` as four layers, and the mixing between them."""

import inspect
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from pgdl.importers.keras_models import dialects
from pgdl.importers.keras_models.rules import Place, projection
from pgdl.network.attention import Attend, MaskRole
from pgdl.network.graph import Node

_ROLES: dict[str, MaskRole] = {"query": "queries", "value": "keys", "key": "keys"}


def lower_attention(
    place: Place, args: Any, kwargs: dict[str, Any], node_of: Callable[[Any], int], mask_of: Callable[[Any], int | None]
) -> int | None:
    """The node of its output; None for a variant that we do not know. `mask_of` gives the node of a tensor's mask."""
    layer, draft = place.layer, place.draft
    given = inspect.signature(type(layer).call).bind(layer, *args, **kwargs).arguments
    tensors = {name: given["value"] if given.get(name) is None else given[name] for name in ("query", "key", "value")}
    variant = getattr(layer, "_use_gate", False) or getattr(layer, "_sliding_window", None)
    if variant or given.get("return_attention_scores") or any(len(tensor.shape) != 3 for tensor in tensors.values()):
        return None

    def project(dense: Any, source: int, outputs: int) -> int:
        length, inputs = draft.nodes[source].shape
        node = projection(replace(place, layer=dense, sources=(source,), shape=(length, outputs)), inputs, outputs)
        draft.nodes[node] = replace(draft.nodes[node], name=f"{layer.name}/{dense.name}")
        return node

    sources = []
    for name, tensor in tensors.items():
        dense = getattr(layer, f"_{name}_dense")
        sources.append(project(dense, node_of(tensor), math.prod(dense.kernel.shape[1:])))
    masks: list[tuple[MaskRole, int]] = []
    for name, role in _ROLES.items():
        explicit = given.get(f"{name}_mask")
        if (mask := mask_of(tensors[name]) if explicit is None else node_of(explicit)) is not None:
            masks.append((role, mask))
    if given.get("attention_mask") is not None:
        masks.append(("pairs", node_of(given["attention_mask"])))
    # With dropout, Keras 3 takes another path, even in inference.
    silences = not dialects.is_keras2(layer) and layer._dropout > 0
    mixing = Attend(layer._num_heads, tuple(role for role, _ in masks), bool(given.get("use_causal_mask")), silences)
    shape = (draft.nodes[sources[0]].shape[0], draft.nodes[sources[2]].shape[1])
    mixed = draft.add(Node(layer.name, "attention", mixing, (*sources, *(mask for _, mask in masks)), shape))
    return draft.reshaped(project(layer._output_dense, mixed, math.prod(place.shape[1:])), place.shape)
