"""Data that is given in Python: arrays, data frames, `tf.data` sets and `Data` itself."""

import sys
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from pgdl.arrays import Array
from pgdl.data.examples import Data
from pgdl.data.kinds import Field, has_several_inputs, name_inputs
from pgdl.data.named_arrays import Selection
from pgdl.data.options import DataOptions
from pgdl.data.rows import Rows
from pgdl.data.splits import Split
from pgdl.data.stores import Spool, Store, Stored, join_stores
from pgdl.data.texts import Text, pack_texts, unpack_texts
from pgdl.errors import InputError

MAX_STREAMED_EXAMPLES = 100_000_000
_BATCH = 256


def is_pair_of_splits(data: Any) -> bool:
    """As `keras.datasets` gives them: `((x_train, y_train), (x_test, y_test))`."""
    return _is_pair(data) and all(
        isinstance(part, tuple) and _is_pair(part) and hasattr(part[1], "shape") for part in data
    )


def read_object(data: Any, name: str, split: Split, options: DataOptions, training: Stored | None) -> Stored:
    if isinstance(data, Data):
        stored = Stored(data.inputs, data.y, data.kind, data.fields, prepared=True, borrowed=True)
        found = data.encoding
        return replace(stored, class_names=found.class_names, columns=found.columns, label_column=found.label_column)
    if _is_instance(data, "tensorflow", "data", "Dataset"):
        return _read_dataset(data, name, split, options)
    if any(_is_instance(data, "torch", "utils", "data", kind) for kind in ("Dataset", "DataLoader")):
        from pgdl.data.torch_data import batches_of, class_names_of

        return _spool(batches_of(data), name, split, options, class_names_of(data))
    if isinstance(data, Mapping):
        arrays = {str(key): value for key, value in data.items()}
        stored = Selection.among(arrays, split, options, name).read(lambda key: _as_store(arrays[key], name), name)
        return replace(stored, borrowed=True)
    # A pair such as (ids, mask) looks like (x, y), unless its parts have the shapes of the training set's inputs.
    only_inputs = training and has_several_inputs(data) and [np.shape(part)[1:] for part in data] == _shapes(training)
    x, y = data if _is_pair(data) and not only_inputs else (data, None)
    if y is not None and _is_ordered_categorical(y):
        stored = read_object((x, np.asarray(y, str)), name, split, options, training)
        return replace(stored, class_names=tuple(map(str, y.dtype.categories)))
    labels = None if y is None else _as_array(y, name)
    if _is_instance(x, "pandas", "DataFrame"):
        from pgdl.data.tables import read_frame

        return read_frame(x, name, options, training, labels)
    if _is_texts(x):
        return Stored(pack_texts([(text,) for text in x]), labels, kind="text")
    is_list_of_examples = isinstance(x, list) and not only_inputs and (labels is None or len(x) == len(labels))
    parts = name_inputs(x) if has_several_inputs(x) and not is_list_of_examples else {"x": x}
    inputs, fields = join_stores({str(key): _as_store(part, name) for key, part in parts.items()}, name)
    return Stored(inputs, labels, fields=fields, borrowed=True)


def _shapes(training: Stored) -> list[tuple[int, ...]]:
    return [field.shape for field in training.fields]


def _is_pair(data: Any) -> bool:
    """Inputs and labels. Two rows of plain numbers are inputs alone."""
    if not isinstance(data, tuple | list) or len(data) != 2:
        return False
    return _is_texts(data[0]) or not (isinstance(data[0], list) and all(map(np.isscalar, data[0])))


def _is_ordered_categorical(labels: Any) -> bool:
    """With no label missing, which would become the name "nan"."""
    dtype = getattr(labels, "dtype", None)
    return _is_instance(dtype, "pandas", "CategoricalDtype") and labels.dtype.ordered and not labels.isna().any()


def _is_texts(x: Any) -> bool:
    is_sequence = isinstance(x, list | tuple) or getattr(x, "ndim", 0) == 1
    return is_sequence and len(x) > 0 and all(isinstance(text, str) for text in x)


def _is_instance(data: Any, module: str, *path: str) -> bool:
    """Without importing a library, of which no object can exist unless the caller has."""
    kind: Any = sys.modules.get(module)
    for attribute in path:
        kind = getattr(kind, attribute, None)
    return kind is not None and isinstance(data, kind)


def _as_store(values: Any, name: str) -> Store:
    return values if isinstance(values, Rows) else _as_array(values, name)


def _as_array(values: Any, name: str) -> Array:
    if _is_instance(values, "torch", "Tensor"):
        values = (values.float() if values.is_floating_point() else values).numpy(force=True)
    try:
        array = np.asarray(values.toarray() if hasattr(values, "toarray") else values)
    except (ValueError, TypeError) as error:
        raise InputError(f"{name}: is not one array ({error}). Give examples of one shape.") from None
    if not array.ndim:
        raise InputError(
            f"{name}: is a {type(values).__name__}, which pgdl does not read. Give a path, (x, y), a data frame, a "
            "tf.data set, a PyTorch Dataset or Data."
        )
    return array


def _read_dataset(dataset: Any, name: str, split: Split, options: DataOptions) -> Stored:
    """One pass over it, into a temporary file. Its elements are (x, y), (x, y, weight), a dict, or x alone."""
    import tensorflow as tf

    if dataset.cardinality() == tf.data.INFINITE_CARDINALITY:
        raise InputError(f"{name}: repeats without end. Give it as it was before .repeat().")
    class_names = tuple(map(str, getattr(dataset, "class_names", ())))
    specs = tf.nest.flatten(dataset.element_spec)
    if not all(isinstance(spec, tf.TensorSpec) for spec in specs):
        raise InputError(f"{name}: has ragged or sparse tensors. Pad them as for training.")
    batches = dataset if _is_batched(dataset) else dataset.batch(_BATCH)
    try:
        return _spool(batches.as_numpy_iterator(), name, split, options, class_names)
    except tf.errors.OpError as error:
        raise InputError(f"{name}: failed while it was read ({error.message}). Correct it.") from None


def _spool(batches: Iterable[Any], name: str, split: Split, options: DataOptions, classes: tuple[str, ...]) -> Stored:
    labels: list[Array] = []
    texts: list[Text] = []
    fields: tuple[Field, ...] = ()
    count = 0
    with Spool() as spool:
        for element in batches:
            batch = read_object(element[:2] if isinstance(element, tuple) else element, name, split, options, None)
            if batch.kind == "text":  # each batch is as wide as its longest
                texts += unpack_texts(np.asarray(batch.inputs))
            else:
                spool.append(np.asarray(batch.inputs))
            labels += [] if batch.labels is None else [batch.labels]
            fields, count = batch.fields, count + batch.inputs.shape[0]
            if count > MAX_STREAMED_EXAMPLES:
                raise InputError(f"{name}: has over {MAX_STREAMED_EXAMPLES:,} examples. Give a part of it.")
        inputs = pack_texts(texts) if texts else spool.to_array()
    return Stored(inputs, np.concatenate(labels) if labels else None, "text" if texts else None, fields, classes)


def _is_batched(dataset: Any) -> bool:
    """In a batch, every part of an element has the same first axis, and the inputs have another after it."""
    import tensorflow as tf

    specs = tf.nest.flatten(dataset.element_spec)
    shapes = [tuple(part.shape) for element in dataset.take(1) for part in tf.nest.flatten(element)]
    if not shapes or not all(shapes) or len({shape[0] for shape in shapes}) > 1 or max(map(len, shapes)) < 2:
        return False
    # Inputs alone could be one image, unless their first axis is left open or there are too many axes for that.
    return len(shapes) > 1 or len(shapes[0]) > 3 or (specs[0].shape.rank is not None and specs[0].shape[0] is None)
