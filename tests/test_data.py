import dataclasses
import pickle
from types import SimpleNamespace

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

import pgdl
from pgdl.data.sources import find_source
from pgdl.network.fitting import conform
from pgdl.network.lowered import Origin

RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(20, 4)).astype(np.float32), np.arange(20) % 3
IDS = RNG.integers(0, 5, (20, 4))
PIXELS = RNG.integers(0, 256, (20, 8, 10, 3), np.uint8)


def model(classes=3, *, tokens=False, **shapes):
    """As much of a network as fitting looks at."""
    inputs = [
        SimpleNamespace(name=name, shape=shape, tokens=tokens, channels_moved=False) for name, shape in shapes.items()
    ]
    whole = inputs[0].shape if len(inputs) == 1 else (sum(np.prod(shape) for shape in shapes.values()),)
    return SimpleNamespace(inputs=inputs, input_shape=whole, classes=classes, takes_tokens=tokens, origin=Origin())


def test_only_the_rows_that_are_asked_for_are_read():
    read = []
    rows = pgdl.Rows.computed(20, (4,), lambda indices: read.extend(indices) or X[indices], identity="x")
    data = dataclasses.replace(pgdl.Data(rows, Y, 3), y=Y[::-1])
    sample = conform(model(x=(2, 2)), data).sample(9, balanced=True).take(slice(2, 7))
    assert (sample.shape, sample.identity == sample.identity, read) == ((2, 2), True, [])
    np.testing.assert_array_equal(sample.x.reshape(5, 4), pgdl.Data(X, Y[::-1], 3).sample(9, balanced=True).x[2:7])
    assert (sample.x is sample.x, len(read)) == (True, 5)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(data)).x, X)


def test_rows_are_indexed_as_an_array_is():
    rows = pgdl.Rows.computed(20, (4,), X.__getitem__)
    for selection in (3, -1, slice(None, None, -3), slice(30, 40), Y == 1, [2, -2], np.array([[1, 2], [2, 0]]), []):
        np.testing.assert_array_equal(rows[selection], X[selection], strict=True)
    with pytest.raises(IndexError):
        rows[[20]]


def test_the_identity_follows_the_contents():
    data = pgdl.Data(pgdl.Rows.computed(20, (4,), X.__getitem__, identity="x"), Y)
    sample, doubled = data.sample(5), data.inputs.map(lambda batch: 2 * batch)
    identities = [data.identity, sample.identity, data.sample(5, draw=1).identity, doubled.identity, doubled.identity]
    for value in (1, 2):
        data.x[:] = value
        identities.append(data.identity)
    assert len(set(identities)) == len(identities)
    assert (data.inputs[:] == 2).all()
    assert not (sample.x == 2).any()


def test_every_object_gives_the_same_examples():
    names = np.array(["a", "b", "c"])[Y]
    frame, dataset = pd.DataFrame(X), tf.data.Dataset.from_tensor_slices((X, Y))
    objects = [
        (X, Y),
        [X.tolist(), names.tolist()],
        (list(X), np.eye(3)[Y]),
        (tf.constant(X), tf.constant(Y)),
        ((X, Y), (X[:1], Y[:1])),
        {"x": X, "y": Y},
        (frame, pd.Series(names, dtype="category")),
        frame.assign(label=names),
        pgdl.Data(X, Y),
        dataset,
        dataset.batch(7),
        dataset.batch(5, drop_remainder=True).map(lambda x, y: (x, tf.one_hot(y, 3), tf.ones(5))),
        dataset.map(lambda x, y: {"image": x, "label": y}).filter(lambda _: True),
    ]
    for number, given in enumerate(objects):
        data = pgdl.load_data(given)
        np.testing.assert_equal((data.x, data.y), (X, Y), err_msg=str(number))
    assert len({find_source(pair).digest() for pair in ((X, Y), (X.copy(), Y), (X + 1, Y), (X, Y[::-1]))}) == 3


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (lambda: tf.data.Dataset.from_tensor_slices((X, Y)).repeat(), "without end"),
        (lambda: X, "has no labels"),
        (lambda: (X, X), "one class for each example"),
        (lambda: (X, [None, *Y[1:]]), "labels are missing"),
        (lambda: ([X[0], X[1, :2], X[2]], Y[:3]), "of one shape"),
        (lambda: iter(X), "does not read"),
    ],
)
def test_bad_objects(given, message):
    with pytest.raises(pgdl.InputError, match=message):
        pgdl.load_data(given())


def test_several_inputs_are_matched_by_name_then_order_and_masks_are_made():
    mask, net = IDS > 1, model(tokens=True, padding_mask=(4,), token_ids=(4,), segment_ids=(4,))
    named = {"input_ids": IDS, "attention_mask": mask}
    for data in (pgdl.Data(named, Y), pgdl.load_data(tf.data.Dataset.from_tensor_slices((named, Y)))):
        np.testing.assert_array_equal(conform(net, data).x, np.hstack([mask, IDS, 0 * IDS]))
    np.testing.assert_array_equal(conform(net, pgdl.Data(IDS, Y)).x, np.hstack([IDS != 0, IDS, 0 * IDS]))
    in_order = conform(net, pgdl.load_data(([mask, IDS, 1 - mask], Y)))
    np.testing.assert_array_equal(conform(net, in_order).x, np.hstack([mask, IDS, 1 - mask]))
    np.testing.assert_array_equal(conform(model(tokens=True, ids=(4,)), pgdl.Data(named, Y)).x, IDS)
    with pytest.raises(pgdl.InputError, match="takes the inputs"):
        conform(model(a=(4,), b=(2,)), pgdl.Data((X, X), Y))
    with pytest.raises(pgdl.InputError, match="takes the inputs"):
        conform(model(a=(4,)), pgdl.Data((X, X), Y))


def test_the_model_decides_what_are_tokens():
    assert conform(model(x=(4,)), pgdl.Data(IDS, Y)).kind == "features"
    letters = RNG.integers(0, 256, (20, 64), np.uint8)
    data = conform(model(tokens=True, x=(64,)), pgdl.load_data((letters, Y)))
    assert (data.kind, data.x.tolist()) == ("tokens", letters.tolist())


def test_labels_from_one_suit_a_model_with_or_without_an_output_to_spare():
    data = pgdl.load_data((X, Y + 1))
    assert [conform(model(classes, x=(4,)), data).y.min() for classes in (3, 4)] == [0, 1]
    assert pgdl.load_data((X, 2 * (Y % 2) - 1)).y.tolist() == (Y % 2).tolist()


def test_channels_are_last_in_data_and_wherever_the_model_wants_them():
    first = np.moveaxis(PIXELS, -1, 1) / np.float32(255)
    data = pgdl.load_data((first, Y))
    np.testing.assert_allclose(data.x, PIXELS / 255, atol=1e-6)
    np.testing.assert_array_equal(conform(model(x=(3, 8, 10)), data).x, first)
    np.testing.assert_array_equal(conform(model(x=(240,)), data).x, first.reshape(20, -1))


def test_scales_equal_those_of_keras():
    from keras.applications.imagenet_utils import preprocess_input

    raw = PIXELS.astype(np.float32)
    modes = {"imagenet": "torch", "caffe": "caffe", "-1..1": "tf", "127.5/127.5": "tf"}
    expected = {scale: preprocess_input(raw.copy(), mode=mode) for scale, mode in modes.items()}
    expected |= {"none": raw, "0..255": raw, "0..1": raw / 255}
    expected["standardize"] = (raw - PIXELS.mean(axis=(0, 1, 2))) / PIXELS.std(axis=(0, 1, 2))
    for scale, x in expected.items():
        for pixels in (PIXELS, raw):
            np.testing.assert_allclose(pgdl.load_data((pixels, Y), scale=scale).x, x, atol=1e-4, err_msg=scale)
    spelled_out = pgdl.load_data((PIXELS, Y), scale="0.485,0.456,0.406 / 0.229,0.224,0.225")
    np.testing.assert_allclose(spelled_out.x, expected["imagenet"], atol=1e-4)
    assert pgdl.load_data((PIXELS[..., 0], Y), scale="imagenet").x.shape == PIXELS.shape
    with pytest.raises(pgdl.InputError, match="MEAN/DEVIATION"):
        pgdl.load_data((PIXELS, Y), scale="1/0")


def test_a_direct_call_numbers_labels_and_turns_images_as_a_run_does():
    x = np.moveaxis(PIXELS, -1, 1) / np.float32(255)
    layers = [keras.Input(x.shape[1:]), keras.layers.Flatten(), keras.layers.Dense(3)]
    net = pgdl.Network(keras.Sequential(layers))
    y = np.argmax(net.model(x), axis=1)
    y[:3] = range(3)
    accuracy = np.mean(np.argmax(net.model(x), axis=1) == y)
    by_hand = pgdl.measure(lambda net, data: np.mean(np.argmax(net.model(data.x), axis=1) == data.y))
    assert by_hand(net, pgdl.load_data((x, y + 1))) == accuracy

    from_zero, from_one = pgdl.Data(x, y), dataclasses.replace(pgdl.load_data((x, y + 1)), x=x)
    renumbered_by_hand = dataclasses.replace(from_one, y=y).take(y > 0)
    assert net.accuracy(from_one) == accuracy
    np.testing.assert_array_equal(net.margins(renumbered_by_hand), net.margins(from_zero.take(y > 0)))
    np.testing.assert_array_equal(net.loss_gradients(from_one)[0], net.loss_gradients(from_zero)[0])
    with pytest.raises(pgdl.InputError, match="has 3 classes, and the data has the label 3"):
        net.accuracy(pgdl.Data(x, y + 1))
