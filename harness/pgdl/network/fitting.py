"""Data in the shape, and with the class numbers, that a network takes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from pgdl.arrays import Array
from pgdl.data.examples import Data
from pgdl.data.kinds import CHANNEL_COUNTS, Field, Kind, columns_of, input_role, is_channels_first
from pgdl.data.rows import Rows, Shape
from pgdl.errors import InputError
from pgdl.network.network import Network


def conform(net: Network, data: Data) -> Data:
    """`data` as the model takes it, where it differs only in layout or size of image; else an error that says how."""
    fitted = _fit(net, data, data.inputs)
    encoding = replace(data.encoding, label_values=(), pixel_range=None, channels_first=False)
    if net.origin.declared.outputs_for(data):
        first_names = tuple(names[0] for names in net.origin.declared.classes)
        encoding = replace(encoding, class_names=first_names, classes_given=True)
    return replace(
        data,
        inputs=fitted.rows,
        y=_labels(net, data),
        kind=_kind(net, data),
        fields=tuple(Field(wanted.name, wanted.shape) for wanted in net.inputs) if len(net.inputs) > 1 else (),
        stored_shape=fitted.natural_shape,
        encoding=encoding,
        held_out=None if data.held_out is None else _fit(net, data, data.held_out).rows,
    )


def conform_inputs(net: Network, inputs: Rows, like: Data) -> Rows:
    """Other inputs, stored as those of `like` are, as the model takes them."""
    return _fit(net, like, inputs).rows


def renumbers(net: Network, data: Data) -> bool:
    """Whether the model has one output for each label that occurs, as for labels 1 to K, and so counts from 0."""
    return len(data.encoding.label_values) == net.classes


def _labels(net: Network, data: Data) -> Array:
    if (outputs := net.origin.declared.outputs_for(data)) and max(outputs) < net.classes:
        return np.asarray(np.array(outputs)[data.y])
    return data.labels_for(net.classes)


def _kind(net: Network, data: Data) -> Kind:
    if net.takes_tokens:
        return "tokens"
    return "features" if data.kind == "tokens" else data.kind


@dataclass(frozen=True)
class _Fitted:
    rows: Rows
    natural_shape: Shape  # each row can be reshaped to this: an image, say, where the model takes it flat


def _fit(net: Network, data: Data, rows: Rows) -> _Fitted:
    if data.kind == "text":
        return _Fitted(_tokenize(net, rows), net.input_shape)
    if (preprocessing := net.origin.declared.preprocessing_for(data)) and preprocessing.shape == net.input_shape:
        return _Fitted(rows.preprocessed(preprocessing), net.input_shape)
    if net.takes_tokens and (divisor := data.encoding.pixel_range):  # ids under 256, taken for pixels
        rows = rows.map(lambda batch: np.rint(batch * divisor), name="whole numbers")
    if len(net.inputs) > 1 or data.fields:
        return _Fitted(_arrange_fields(net, data.fields, rows), net.input_shape)
    return _fit_shape(net, data, rows)


def _fit_shape(net: Network, data: Data, rows: Rows) -> _Fitted:
    """For a model with one input: flattened, unflattened, with its channels moved, or decoded at another size."""
    wanted, given = net.input_shape, rows.shape[1:]
    sides, given_sides = ([size for size in shape if size > 1] for shape in (wanted, given))
    same_size = math.prod(wanted) == math.prod(given)
    if same_size and len(sides) == 1 and data.encoding.channels_first:  # it was flattened as it was stored
        return _Fitted(_move_channels(rows, first=True).reshape(wanted), (given[-1], *given[:-1]))
    own_layout = (wanted[-1], *wanted[:-1])
    takes_channels_first = net.inputs[0].channels_moved and wanted[-1] > 1
    if takes_channels_first and given != wanted and given in (own_layout, (math.prod(wanted),)):
        moved = rows.reshape(own_layout).map(lambda batch: np.moveaxis(batch, 1, -1), wanted, name="channels last")
        return _Fitted(moved, wanted)  # it was stored as PyTorch takes it
    one_is_flat = 1 in (len(sides), len(given_sides))
    if sides == given_sides or (same_size and one_is_flat):
        return _Fitted(rows.reshape(wanted), data.stored_shape or given)
    if len(given) == 3 and wanted == (given[2], *given[:2]):
        return _Fitted(_move_channels(rows, first=True), wanted)
    if len(given) == 3 and wanted == (*given[1:], given[0]):
        return _Fitted(_move_channels(rows, first=False), wanted)
    if (images := _as_images(rows, wanted)) is not None:
        return _Fitted(images, wanted)
    raise InputError(f"the model takes inputs of shape {wanted}, and the data has {given}. Use its own data.")


def _tokenize(net: Network, texts: Rows) -> Rows:
    if (tokenizer := net.origin.declared.tokenizer) is None or not net.takes_tokens:
        raise InputError(
            "the data is text, and the model comes with no tokenizer. Give the token ids that it was trained on, or "
            "save its tokenizer in its Hugging Face folder."
        )
    return tokenizer.apply(texts, [wanted.name for wanted in net.inputs], net.inputs[0].shape[0])


def _as_images(rows: Rows, wanted: Shape) -> Rows | None:
    """Image files at the model's size, or grey arrays that were loaded as colour for training."""
    if is_channels_first(wanted):
        images = _as_images(rows, (*wanted[1:], wanted[0]))
        return None if images is None else _move_channels(images, first=True)
    shape = (*wanted, 1) if len(wanted) == 2 else wanted
    if len(shape) != 3 or shape[2] not in CHANNEL_COUNTS:
        return None
    if (resized := rows.resized(shape)) is not None:
        return resized.reshape(wanted)
    if shape[2] == 3 and rows.shape[1:] in (shape[:2], (*shape[:2], 1)):
        return rows.in_colour()
    return None


def _move_channels(rows: Rows, *, first: bool) -> Rows:
    order = (0, 3, 1, 2) if first else (0, 2, 3, 1)
    shape = tuple(rows.shape[axis] for axis in order[1:])
    return rows.map(lambda batch: batch.transpose(order), shape, name=f"axes {order}")


def _arrange_fields(net: Network, fields: Sequence[Field], rows: Rows) -> Rows:
    """The model's inputs joined in its own order. A mask or token types that the data lacks are made from the ids."""
    if rows.shape[1:] == net.input_shape and (not fields or len(net.inputs) == 1):
        return rows  # joined already
    fields = fields or [Field("input 1", rows.shape[1:])]
    columns = columns_of(fields)
    matched = _match_fields([wanted.name for wanted in net.inputs], list(columns))
    looked_up = [wanted.name for wanted in net.inputs if wanted.tokens and input_role(wanted.name) == "other"]
    ids = matched[looked_up[0]] if looked_up else None
    made_from = {name: field or (None if input_role(name) == "other" else ids) for name, field in matched.items()}
    sizes = {field.name: field.size for field in fields}
    fits = all(sizes.get(made_from[wanted.name] or "") == math.prod(wanted.shape) for wanted in net.inputs)
    # Of inputs that are not tokens, only names can say which to leave out.
    is_a_guess = len(fields) > len(matched) and not ids and not matched.keys() <= columns.keys()
    if not fits or is_a_guess:
        wanted_inputs = _listed([Field(wanted.name, wanted.shape) for wanted in net.inputs])
        raise InputError(
            f"the model takes the inputs {wanted_inputs}, and the data has {_listed(fields)}. Give one array for "
            "each input, under the model's name for it."
        )
    if list(matched.values()) == list(columns):
        return rows.reshape(net.input_shape)

    padding = net.origin.declared.padding_id

    def one_input(batch: Array, name: str) -> Array:
        values = batch.reshape(len(batch), -1)[:, columns[made_from[name] or ""]]
        if matched[name]:
            return values
        return np.asarray(values != padding) if input_role(name) == "mask" else np.zeros_like(values)

    def arrange(batch: Array) -> Array:
        return np.concatenate([one_input(batch, name) for name in matched], axis=1)

    return rows.map(arrange, net.input_shape, name=repr((matched, fields, ids, padding)))


def _match_fields(wanted: Sequence[str], given: Sequence[str]) -> dict[str, str | None]:
    """For each of the model's inputs, the data's: by name, then masks with masks and so on, then in order."""
    by_name = {name.casefold(): name for name in given}
    matched = {name: by_name.get(name.casefold()) for name in wanted}

    def pair_off(*roles: str) -> None:
        inputs = [name for name in wanted if input_role(name) in roles and not matched[name]]
        fields = [name for name in given if input_role(name) in roles and name not in matched.values()]
        matched.update(zip(inputs, fields, strict=False))

    pair_off("mask")
    pair_off("types")
    names_say_nothing = all(input_role(name) == "other" for name in given)
    if len(given) == len(wanted) and names_say_nothing:
        pair_off("mask", "types", "other")
    pair_off("other")
    if names_say_nothing or len(given) == len(wanted):
        pair_off("mask", "types", "other")
    return matched


def _listed(fields: Sequence[Field]) -> str:
    return ", ".join(f"{field.name} {field.shape}" for field in fields)
