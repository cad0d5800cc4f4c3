import gzip
import re
import struct
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

import pgdl
from pgdl.data.published import open_published
from pgdl.data.shards import write_shards
from pgdl.data.sources import find_source
from pgdl.tasks.building.preparing import prepare_arrays
from pgdl.tasks.building.recipe import DataSettings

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


def idx_bytes(array):
    return struct.pack(f">3sB{array.ndim}I", b"\0\0\x08", array.ndim, *array.shape) + array.astype(np.uint8).tobytes()


def write_every_large_form(folder):
    np.savez(folder / "plain.npz", x=X, y=Y)
    np.savez_compressed(folder / "packed.npz", x=X, y=Y)
    np.savez(folder / "column-major.npz", x=np.asfortranarray(X), y=Y)
    np.savez(folder / "channels-first.npz", x=np.moveaxis(X[:, :, :2], -1, 1), y=Y)
    write_shards(folder / "shards", X / 255, Y)
    for name in ("npy", "idx", "gzipped"):
        (folder / name).mkdir()
    np.save(folder / "npy/X_train.npy", (X / 255).astype(">f8"))
    np.save(folder / "npy/y_train.npy", Y)
    (folder / "idx/train-images.idx3-ubyte").write_bytes(idx_bytes(X))
    for name, array in (("train-images-idx3-ubyte.gz", X), ("train-labels-idx1-ubyte.gz", Y)):
        (folder / "idx" / name).write_bytes(gzip.compress(idx_bytes(array)))
    (folder / "gzipped/a.tfrecord.gz").write_bytes(gzip.compress((folder / "shards/shard_0.tfrecord").read_bytes()))


@pytest.mark.parametrize("limit", [100, 2**30])
@pytest.mark.parametrize("in_full", [False, True])
def test_every_form_gives_the_same_rows_whether_or_not_it_fits_in_memory(tmp_path, monkeypatch, limit, in_full):
    monkeypatch.setattr("pgdl.data.rows.IN_MEMORY_BYTES", limit)
    (folder := tmp_path / "data").mkdir()
    write_every_large_form(folder)
    chosen = np.array([7, 0, 7, 11])
    for path in folder.iterdir():
        expected = X[:, :, :2] / 255 if "first" in path.name else X / 255
        source = find_source(path)
        handle = source.publish(tmp_path / "scratch", in_full=in_full)
        for data in (source.load(), open_published(handle)):
            np.testing.assert_allclose(data.inputs[chosen], expected[chosen], atol=1e-6, err_msg=path.name)
            np.testing.assert_array_equal(data.y, Y)
            data.x[:] = data.y[:] = 0
        np.testing.assert_allclose(source.load().x, expected, atol=1e-6)
        if in_full:
            path.rename(tmp_path / path.name)
        np.testing.assert_allclose(open_published(handle).x, expected, atol=1e-6)
        np.testing.assert_array_equal(open_published(handle).y, Y)


@pytest.mark.parametrize("name", ["plain.npz", "shards", "npy", "idx"])
def test_large_files_are_neither_copied_nor_read_after_a_change(tmp_path, monkeypatch, name):
    monkeypatch.setattr("pgdl.data.rows.IN_MEMORY_BYTES", 100)
    write_every_large_form(tmp_path)
    source = find_source(tmp_path / name)
    handle = source.publish(tmp_path / "scratch")
    assert [path.name for path in Path(handle).iterdir()] == ["examples.pickle"]
    source.files[0].write_bytes(source.files[0].read_bytes() + b" ")
    with pytest.raises(pgdl.InputError, match="has changed"):
        open_published(handle).inputs[:1]


def test_published_inputs_hold_no_labels(tmp_path):
    np.savez(tmp_path / "d.npz", x=X, y=Y)
    assert not len(open_published(find_source(tmp_path / "d.npz").publish(tmp_path, labelled=False)).y)


@pytest.mark.parametrize(
    "names",
    [
        ("X_train", "Y_train", "X_test", "Y_test"),
        ("trainX", "trainY", "testX", "testY"),
        ("xtrain", "ytrain", "xval", "yval"),
        ("training_images", "training_labels", "validation_images", "validation_labels"),
    ],
)
def test_splits_of_arrays_in_any_spelling_share_one_numbering(tmp_path, names):
    labels = np.array(["cat", "ant", "bee"])[Y]
    np.savez(tmp_path / "d.npz", **dict(zip(names, (X, labels, X[:3], labels[:3]), strict=True)))
    train, test = (pgdl.load_data(tmp_path / "d.npz", split) for split in ("train", "test"))
    assert (train.y.tolist(), test.y.tolist()) == ([2] * 4 + [0] * 4 + [1] * 4, [2, 2, 2])


def test_only_pixels_are_scaled(tmp_path):
    flat, one_hot = RNG.integers(0, 256, (12, 784), np.uint8), RNG.integers(0, 2, (12, 64), np.uint8)
    cases = [(flat, "images", 255), (one_hot, "features", 1), (flat[:, :13], "features", 1)]
    for x, kind, divisor in [*cases, (flat.astype(np.int32), "tokens", 1)]:
        np.savez(tmp_path / "d.npz", x=x, y=Y)
        data = pgdl.load_data(tmp_path / "d.npz")
        assert data.kind == kind
        np.testing.assert_allclose(data.x, x / divisor, atol=1e-6)
    np.testing.assert_array_equal(pgdl.load_data((flat, Y), kind="features").x, flat)


def test_several_inputs_in_an_npz(tmp_path):
    ids = RNG.integers(0, 9, (12, 5))
    np.savez(tmp_path / "d.npz", input_ids=ids, attention_mask=ids > 0, labels=Y)
    np.savez(tmp_path / "other.npz", attention_mask=ids > 0, input_ids=ids)
    source = find_source(tmp_path / "d.npz")
    data = source.load()
    assert (data.kind, data.fields) == ("tokens", (pgdl.Field("input_ids", (5,)), pgdl.Field("attention_mask", (5,))))
    np.testing.assert_array_equal(data.x, np.hstack([ids, ids > 0]))
    np.testing.assert_array_equal(find_source(tmp_path / "other.npz", "test", like=source).load_inputs()[:], data.x)


@pytest.mark.parametrize(
    ("name", "contents", "message"),
    [
        ("d.pt", b"PK\x03\x04", "is a PyTorch file"),
        ("d.pkl", b"\x80\x04", "is a pickle"),
        ("d.h5", b"\x89HDF", "is an HDF5 file"),
        ("d.xlsx", b"PK\x03\x04", "is a spreadsheet"),
        ("d.tar.gz", b"\x1f\x8b", "is an archive"),
        ("d.npz", b"\x93NUMPY", "is an .npy file"),
        ("d.npz", b"version https://git-lfs", "Git LFS pointer"),
        ("d.tfrecord", b"\x78\x9c" + bytes(20), "compressed with zlib"),
        ("d.csv", b"PAR1", "is a Parquet file"),
        ("texts/pos/1.txt", b"good", "is a text file"),
        ("scans/ill/1.dcm", b"", "is a medical image"),
    ],
)
def test_a_form_that_is_not_read_is_named(tmp_path, name, contents, message):
    (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / name).write_bytes(contents)
    with pytest.raises(pgdl.InputError, match=message) as raised:
        pgdl.load_data(tmp_path / Path(name).parts[0])
    assert not re.search("truncated|corrupt", str(raised.value))


def test_a_task_is_built_with_channels_last_and_one_output_for_each_label(tmp_path):
    x = RNG.integers(0, 256, (12, 3, 6, 8), np.uint8)
    np.savez(tmp_path / "d.npz", x_train=x, y_train=Y + 1, x_test=x[-1:], y_test=Y[-1:] + 1)
    arrays = prepare_arrays(tmp_path / "d.npz", DataSettings(source=""))
    assert (set(arrays["y_train"]), arrays["y_test"].tolist()) == ({0, 1, 2}, [2])
    np.testing.assert_allclose(arrays["x_test"][0, :, :, 1], x[-1, 1] / 255, atol=1e-6)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int32, np.uint8])
def test_shards_of_tensorflow_with_their_features_in_either_order(tmp_path, dtype):
    x, y = RNG.integers(0, 3, (200, 2)).astype(dtype), RNG.choice([0, 1, 300], 200)
    with tf.io.TFRecordWriter(str(tmp_path / "a.tfrecord"), "GZIP" if dtype == np.float64 else "") as writer:
        for row, label in zip(x, y, strict=True):
            parts = []
            for key, value in (("inputs", row), ("output", label)):
                example = tf.train.Example()
                example.features.feature[key].bytes_list.value.append(tf.make_tensor_proto(value).SerializeToString())
                parts.append(example.SerializeToString())
            writer.write(b"".join(parts[:: RNG.choice([1, -1])]))  # protobuf merges messages that follow one another
    data = pgdl.load_data(tmp_path)
    np.testing.assert_equal((data.x, data.y), (x, y))
