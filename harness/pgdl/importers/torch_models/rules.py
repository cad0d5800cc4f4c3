"""PyTorch's operations as ours. Each rule says how the result is held, or gives None where it does not apply."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from torch import fx

from pgdl.backends.convolution import Convolution
from pgdl.importers.torch_models.exported import arguments, examples_axis, label, shape_for_one
from pgdl.importers.torch_models.fragments import name_of
from pgdl.importers.torch_models.layouts import SiteLayout
from pgdl.importers.torch_models.translation import Held, Translation, dtype_name
from pgdl.network import operations
from pgdl.network.graph import LayerArrays, Node
from pgdl.network.linear import Convolve, Lookup
from pgdl.network.operations import Activation, Constant

# These cost nothing, so they get no site of their own unless a layer reads them.
_VIEWS = {"view", "reshape", "_unsafe_view", "flatten", "unflatten", "squeeze", "unsqueeze", "expand", "select"}
_VIEWS |= {"slice", "permute", "transpose", "t", "getitem", "contiguous", "dropout", "to", "clone", "alias", "detach"}


def translate(work: Translation) -> int:
    """The node of the output."""
    for node in work.program.nodes:
        if node.op != "call_function" or node in work.held:
            continue
        name = name_of(node.target)
        applies = work.program.depends_on_examples(node) or name == "embedding"
        if applies and name in _RULES and (held := _RULES[name](work, node)):
            work.held[node] = held
        elif name not in _VIEWS and _has_own_rows(node) and dtype_name(node) == "float32":
            work.site(node)
    output = work.program.output
    return work.site(output, SiteLayout.plain(len(shape_for_one(output)))).node


def _has_own_rows(node: Any) -> bool:
    found = examples_axis(node) if isinstance(node, fx.Node) else None
    return found is not None and found[1] == 1


def _convolution(work: Translation, node: fx.Node) -> Held | None:
    given = arguments(node)
    source, weight = given["input"], given["weight"]
    if given.get("transposed") or not work.program.is_weight(weight) or examples_axis(source) != (0, 1):
        return None
    outputs, inputs, *taps = shape_for_one(weight)
    layout = SiteLayout.channels_last(len(taps) + 2)
    strides, dilation = (tuple(np.broadcast_to(given[key] or 1, len(taps)).tolist()) for key in ("stride", "dilation"))
    geometry = Convolution((*taps, inputs, outputs), layout.site_shape(shape_for_one(source)), strides, dilation)
    padding = 0 if given["padding"] == "valid" else given["padding"] or 0
    if padding == "same":
        geometry = replace(geometry, pads=geometry.same_pads())
    else:
        geometry = replace(geometry, pads=tuple((pad, pad) for pad in np.broadcast_to(padding, len(taps)).tolist()))
    stored = LayerArrays(work.array(weight, (*range(2, len(taps) + 2), 1, 0)), _bias(work, given["bias"]))
    return work.add(node, "layer", Convolve(geometry), work.site(source, layout), stored=stored)


def _linear(work: Translation, node: fx.Node) -> Held | None:
    given = arguments(node)
    return _dense(work, node, given["input"], given["weight"], given["bias"], axes=(1, 0))


def _addmm(work: Translation, node: fx.Node) -> Held | None:
    given = arguments(node)
    if given["alpha"] != 1 or given["beta"] != 1:
        return None
    return _dense(work, node, given["mat1"], given["mat2"], given["self"])


def _matmul(work: Translation, node: fx.Node) -> Held | None:
    """With the bias that is added next, if one is."""
    source, weight = node.args[:2]
    (user,) = node.users if len(node.users) == 1 else (node,)
    bias: Any = next((other for other in user.args if other is not node), None) if _is_plain_sum(user) else None
    bias_shape = shape_for_one(bias) if work.program.is_weight(bias) else ()
    if bias_shape[-1:] != shape_for_one(node)[-1:] or math.prod(bias_shape[:-1]) != 1:
        return _dense(work, node, source, weight, None)
    if held := _dense(work, node, source, weight, bias):
        work.held[user] = held
    return held


def _dense(
    work: Translation, node: fx.Node, source: Any, weight: Any, bias: Any, axes: tuple[int, int] | None = None
) -> Held | None:
    if not work.program.is_weight(weight) or len(shape_for_one(weight)) != 2 or work.program.depends_on_examples(bias):
        return None
    rank = len(shape_for_one(source))
    if (found := examples_axis(source)) is None or found[0] == rank - 1:
        return None
    if bias is not None and math.prod(shape_for_one(bias)) != shape_for_one(node)[-1]:
        return None
    held = work.site(source)
    if held.layout.order[-1] != len(held.layout.order) - 1:
        held = work.site(source, SiteLayout.plain(rank, found[0]))
    # A flattened image stays in our order, and the kernel's rows follow it.
    rows = held.layout.columns and Constant.of(np.argsort(held.layout.columns.array))
    input_shape = work.draft.nodes[held.node].shape
    geometry = Convolution((input_shape[-1], shape_for_one(node)[-1]), input_shape)
    stored = LayerArrays(work.array(weight, axes, rows), _bias(work, bias))
    return work.add(node, "layer", Convolve(geometry), held, stored=stored, layout=replace(held.layout, columns=None))


def _bias(work: Translation, bias: fx.Node | None) -> int | None:
    return None if bias is None else work.array(bias)


def _embedding(work: Translation, node: fx.Node) -> Held | None:
    table, ids = node.all_input_nodes[:2]
    if not work.program.is_weight(table):
        return None
    if not work.program.depends_on_examples(ids):
        return _fixed_embedding(work, node, table, ids)
    if not _has_own_rows(ids):
        return None
    if name_of(ids.target) in ("to", "_to_copy") and ids.all_input_nodes[0] in work.program.inputs:
        ids = ids.all_input_nodes[0]  # a lookup makes its own integers, and the input keeps its vocabulary
    held = work.site(ids)
    layout = SiteLayout((*held.layout.order, len(held.layout.order)))
    lookup = Lookup.of(shape_for_one(table), work.draft.nodes[held.node].shape)
    return work.add(node, "layer", lookup, held, stored=LayerArrays(work.array(table)), layout=layout)


def _fixed_embedding(work: Translation, node: fx.Node, table: fx.Node, ids: fx.Node) -> Held | None:
    """Of positions, which are the same for every example. Where it is only added, it can have a row for each."""
    values = work.evaluated(ids).astype(np.int32)
    values = values[0] if values.ndim > 1 and len(values) == 1 else values
    shape = (*values.shape, shape_for_one(table)[1])
    if not all(
        _is_plain_sum(user) and examples_axis(user) == (0, 1) and shape_for_one(user)[1:] == shape
        for user in node.users
    ):
        return None
    repeat = operations.Repeat(Constant.of(values))
    positions = work.draft.add(Node("positions", "other", repeat, (0,), values.shape, dtype="int32"))
    lookup, stored = Lookup.of(shape_for_one(table), values.shape), LayerArrays(work.array(table))
    embedded = work.draft.add(Node(label(node), "layer", lookup, (positions,), shape, stored=stored))
    return Held(embedded, SiteLayout.plain(len(shape) + 1))


def _batch_norm(work: Translation, node: fx.Node) -> Held | None:
    given = arguments(node)
    if given.get("training") or given["running_mean"] is None or examples_axis(given["input"]) != (0, 1):
        return None
    held, width = _reordered_only(work, given["input"]), shape_for_one(given["running_mean"])
    gamma, beta = (
        work.constant(np.full(width, neutral, np.float32)) if given[name] is None else work.array(given[name])
        for name, neutral in (("weight", 1), ("bias", 0))
    )
    weights = (gamma, beta, work.array(given["running_mean"]), work.array(given["running_var"]))
    operation = operations.BatchNorm(held.layout.order.index(1), float(given["eps"]))
    if name_of(node.target) == "batch_norm":
        return work.add(node, "affine", operation, held, weights=weights)
    for user in node.users:  # the other form gives a tuple, of which only the first is ever used
        work.held[user] = work.add(user, "affine", operation, held, weights=weights)
    return None


def _reordered_only(work: Translation, tensor: fx.Node) -> Held:
    held = work.site(tensor)
    return held if held.layout.simple else work.site(tensor, SiteLayout.plain(len(shape_for_one(tensor))))


def _activation(function: str, *parameters: str, **required: Any) -> Callable[[Translation, fx.Node], Held | None]:
    """It applies if the arguments have the `required` values, and passes on those named by `parameters`."""

    def rule(work: Translation, node: fx.Node) -> Held | None:
        given = arguments(node)
        if examples_axis(node) is None or any(given[name] != value for name, value in required.items()):
            return None
        values = tuple(given[name] == "tanh" if name == "approximate" else given[name] for name in parameters)
        return work.add(node, "activation", Activation(function, values), work.site(given["self"]))

    return rule


def _softmax(work: Translation, node: fx.Node) -> Held | None:
    given = arguments(node)
    if not _has_own_rows(node):
        return None
    held = _reordered_only(work, given["self"])
    axis = held.layout.order.index(given["dim"] % len(held.layout.order))
    return work.add(node, "activation", Activation(name_of(node.target).strip("_"), (axis,)), held) if axis else None


def _is_plain_sum(node: fx.Node) -> bool:
    return name_of(node.target) == "add" and len(node.args) == 2 and bool(node.kwargs.get("alpha", 1) == 1)


def _add(work: Translation, node: fx.Node) -> Held | None:
    parts = node.all_input_nodes
    of_two_sites = len(parts) == 2 and all(part in work.held for part in parts)
    if not (_is_plain_sum(node) and of_two_sites and _has_own_rows(node)):
        return None
    first, second = (work.held[part] for part in parts)
    alike = first.layout == second.layout and work.draft.nodes[first.node].shape == work.draft.nodes[second.node].shape
    return work.add(node, "other", operations.Add(), first, second) if alike and dtype_name(node) == "float32" else None


def _global_average(work: Translation, node: fx.Node) -> Held | None:
    given = arguments(node)
    source, rank = given["self"], len(shape_for_one(given["self"]))
    if examples_axis(source) != (0, 1) or rank < 3:
        return None
    over_positions = sorted(axis % rank for axis in given.get("dim") or ()) == list(range(2, rank))
    pools_to_one_position = "pool" in name_of(node.target) and set(shape_for_one(node)[2:]) == {1}
    if not (over_positions or pools_to_one_position):
        return None
    keepdims = len(shape_for_one(node)) == rank
    layout = SiteLayout.channels_last(rank) if keepdims else SiteLayout.plain(2)
    held = work.site(source, SiteLayout.channels_last(rank))
    return work.add(node, "pooling", operations.GlobalPool("average", keepdims), held, layout=layout)


def _pad(work: Translation, node: fx.Node) -> Held | None:
    """Of an image with zeros, so that it can become part of the convolution that follows."""
    given = arguments(node)
    source, amounts = given["self"], list(given["pad"])
    layout = SiteLayout.channels_last(len(shape_for_one(source)))
    positions = len(layout.order) - 2
    amounts += [0] * (2 * positions - len(amounts))
    zeros = given.get("mode", "constant") == "constant" and not given["value"]
    spatial = all(isinstance(amount, int) and amount >= 0 for amount in amounts) and not any(amounts[2 * positions :])
    if not (zeros and spatial and positions > 0 and source in work.held and work.held[source].layout == layout):
        return None
    pads = tuple((amounts[2 * axis], amounts[2 * axis + 1]) for axis in reversed(range(positions)))
    return work.add(node, "other", operations.ZeroPad(pads), work.held[source])


def _flatten(work: Translation, node: fx.Node) -> Held | None:
    source = node.all_input_nodes[0]
    held = work.held.get(source)
    if not (held and held.layout.simple and held.layout.order[0] == 0 and examples_axis(node) == (0, 1)):
        return None
    if shape_for_one(node) == shape_for_one(source):
        return held
    if len(shape_for_one(node)) != 2:
        return None
    site_shape = work.draft.nodes[held.node].shape
    # Number the site's entries in our order, and read them off in PyTorch's.
    numbered = np.arange(math.prod(site_shape)).reshape(1, *site_shape)
    places = numbered.transpose(np.argsort(held.layout.order)).ravel()
    layout = SiteLayout((0, 1), columns=None if (np.diff(places) == 1).all() else Constant.of(places))
    return Held(work.draft.reshaped(held.node, (len(places),)), layout)


def _permute(work: Translation, node: fx.Node) -> Held | None:
    """The same site, read in another order."""
    given = arguments(node)
    held, rank = work.held.get(given["self"]), len(shape_for_one(node))
    if not (held and held.layout.simple and _has_own_rows(given["self"])):
        return None
    axes = [axis % rank for axis in given.get("dims") or range(rank)]
    if "dim0" in given:
        axes[given["dim0"]], axes[given["dim1"]] = axes[given["dim1"]], axes[given["dim0"]]
    return Held(held.node, SiteLayout(tuple(axes.index(axis) for axis in held.layout.order)))


def _idle(work: Translation, node: fx.Node) -> Held | None:
    source = node.all_input_nodes[0]
    unchanged = node.meta["val"].dtype == source.meta["val"].dtype and not arguments(node).get("train")
    return work.held.get(source) if unchanged and examples_axis(source) else None


_RULES: dict[str, Callable[[Translation, fx.Node], Held | None]] = {
    **dict.fromkeys(("conv1d", "conv2d", "conv3d", "convolution"), _convolution),
    "linear": _linear,
    "addmm": _addmm,
    **dict.fromkeys(("matmul", "mm"), _matmul),
    "embedding": _embedding,
    **dict.fromkeys(("batch_norm", "_native_batch_norm_legit_no_training"), _batch_norm),
    **{name: _activation(name) for name in ("relu", "relu6", "tanh", "sigmoid", "silu", "selu", "log_sigmoid")},
    "gelu": _activation("gelu", "approximate"),
    "leaky_relu": _activation("leaky_relu", "negative_slope"),
    "hardtanh": _activation("relu6", min_val=0, max_val=6),
    **dict.fromkeys(("softmax", "log_softmax", "_softmax", "_log_softmax"), _softmax),
    "add": _add,
    **dict.fromkeys(("mean", *(f"adaptive_avg_pool{rank}d" for rank in (1, 2, 3))), _global_average),
    **dict.fromkeys(("pad", "constant_pad_nd"), _pad),
    **dict.fromkeys(("flatten", "view", "reshape", "_unsafe_view", "squeeze"), _flatten),
    **dict.fromkeys(("permute", "transpose"), _permute),
    **dict.fromkeys(("contiguous", "clone", "alias", "detach", "to", "_to_copy", "type_as"), _idle),
    **dict.fromkeys(("dropout", "feature_dropout", "alpha_dropout", "feature_alpha_dropout"), _idle),
}
