import gzip
import struct

import keras
import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

import pgdl
from pgdl.data.shards import write_shards

RNG = np.random.default_rng(0)
X, Y = RNG.integers(0, 256, (12, 4, 4, 3), np.uint8), np.arange(12) // 4


def test_shards_round_trip_through_tensorflow(tmp_path):
    x = RNG.normal(size=X.shape).astype(np.float32)
    write_shards(tmp_path, x, Y)
    with tf.io.TFRecordWriter(str(tmp_path / "theirs.tfrecord")) as writer:
        for row, record in enumerate(tf.data.TFRecordDataset(str(tmp_path / "shard_0.tfrecord"))):
            fields = tf.io.parse_single_example(
                record, dict.fromkeys(("inputs", "output"), tf.io.FixedLenFeature([], "string"))
            )
            tensors = {
                "inputs": tf.io.parse_tensor(fields["inputs"], tf.float32),
                "output": tf.io.parse_tensor(fields["output"], tf.int32),
            }
            np.testing.assert_array_equal(tensors["inputs"], x[row])
            example = tf.train.Example()
            for key, tensor in tensors.items():
                example.features.feature[key].bytes_list.value.append(tf.io.serialize_tensor(tensor).numpy())
            writer.write(example.SerializeToString())
    np.testing.assert_equal(((data := pgdl.load_data(tmp_path / "theirs.tfrecord")).x, data.y), (x, Y))


def test_data_in_every_form(tmp_path):
    np.savez(tmp_path / "plain.npz", x=X, y=Y)
    np.savez(tmp_path / "keras.npz", X_train=X, y_train=Y[:, None].astype(float), x_test=X[:1], y_test=Y[:1])
    np.savez(tmp_path / "one-hot.npz", x=X / 255, y=np.eye(3)[Y])
    write_shards(tmp_path / "shards", X / 255, Y)
    for index, (image, label) in enumerate(zip(X, Y, strict=True)):
        (folder := tmp_path / "images/train" / ("10", "9", "cat")[label]).mkdir(parents=True, exist_ok=True)
        suffix, mode = [("png", "RGBA"), ("BMP", "RGB"), ("tiff", "RGB")][index % 3]
        Image.fromarray(image).convert(mode).save(folder / f"{index}.{suffix}")
    (tmp_path / "idx").mkdir()
    for name, array in (("train-images-idx3-ubyte.gz", X), ("train-labels-idx1-ubyte.gz", Y.astype(np.uint8))):
        header = struct.pack(f">3sB{array.ndim}I", b"\0\0\x08", array.ndim, *array.shape)
        (tmp_path / "idx" / name).write_bytes(gzip.compress(header + array.tobytes()))
    for name in ("plain.npz", "keras.npz", "one-hot.npz", "shards", "images", "idx"):
        data = pgdl.load_data(tmp_path / name)
        np.testing.assert_allclose(data.x, X / 255, atol=1e-6)
        np.testing.assert_array_equal(data.y, Y)


def test_a_class_named_train_and_a_stray_image(tmp_path):
    for name in ("bus/a.png", "train/a.png", "cover.png"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        Image.fromarray(X[0]).save(tmp_path / name)
    assert pgdl.load_data(tmp_path).y.tolist() == [0, 1]


def test_a_keras_data_set_by_name(monkeypatch):
    monkeypatch.setattr(keras.datasets.fashion_mnist, "load_data", lambda: ((X, Y), (X[:2], Y[:2])))
    assert [len(pgdl.load_data("Fashion-MNIST", split)) for split in ("train", "test")] == [12, 2]


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"x": X}, "has no labels"),
        ({"x": X, "y": Y[1:]}, "Give one each"),
        ({"x": X, "y": Y - 1}, "class indices from 0"),
        ({"x": X * np.nan, "y": Y}, "NaN"),
        ({"x": X.astype(object), "y": Y}, "cannot be read"),
        ({"a": X, "b": Y}, "Name them x and y"),
    ],
)
def test_bad_data(tmp_path, arrays, message):
    np.savez(tmp_path / "d.npz", **arrays)
    with pytest.raises(pgdl.InputError, match=message):
        pgdl.load_data(tmp_path / "d.npz")
