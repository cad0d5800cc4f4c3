import keras
import numpy as np
import pytest
from PIL import Image

import pgdl
from pgdl.data import images
from pgdl.data.published import open_published
from pgdl.data.sources import find_source
from pgdl.network.fitting import conform
from pgdl.tasks.importing.storing import store_data

RNG = np.random.default_rng(0)
CLASSES = ("ant", "bee", "cat")


def save(path, pixels=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(RNG.integers(0, 256, (8, 8, 3), np.uint8) if pixels is None else pixels).save(path)


def fill(folder, classes=CLASSES, count=1):
    for name in classes:
        for number in range(count):
            save(folder / name / f"{number}.png")


def network(*shape):
    return pgdl.Network(keras.Sequential([keras.Input(shape), keras.layers.Flatten(), keras.layers.Dense(3)]))


@pytest.mark.parametrize(
    ("train", "test"),
    [
        ("Train", "Test"),
        ("training", "testing"),
        ("train", "val"),
        ("TRAIN", "Validation"),
        ("Training Set", "Test Set"),
        ("seg_train/seg_train", "seg_test/seg_test"),
        ("archive/trainset", "archive/testset"),
    ],
)
def test_splits_in_any_spelling_share_one_numbering(tmp_path, train, test):
    fill(tmp_path / train, count=2)
    fill(tmp_path / test, ["bee", "Cat"])
    assert pgdl.load_data(tmp_path).y.tolist() == [0, 0, 1, 1, 2, 2]
    for place in (tmp_path, tmp_path / test):
        assert sorted(pgdl.load_data(place, "test").y) == [1, 2]


def test_a_test_split_is_preferred_to_validation_and_a_missing_one_is_refused(tmp_path):
    fill(tmp_path / "train")
    with pytest.raises(pgdl.InputError, match="has no test split"):
        pgdl.load_data(tmp_path, "test")
    fill(tmp_path / "val", count=2)
    fill(tmp_path / "test", ["cat"])
    assert pgdl.load_data(tmp_path, "test").y.tolist() == [2]
    fill(tmp_path / "test", ["dog"])
    with pytest.raises(pgdl.InputError, match="has examples of dog"):
        pgdl.load_data(tmp_path, "test")


def test_splits_inside_the_classes(tmp_path):
    for name in CLASSES:
        fill(tmp_path / name, ["train"], count=2)
    fill(tmp_path / "cat", ["test"])
    assert [pgdl.load_data(tmp_path, split).y.tolist() for split in ("train", "test")] == [[0, 0, 1, 1, 2, 2], [2]]


@pytest.mark.parametrize(
    "names",
    [
        ("bus/a.png", "train/a.png", "cover.png"),
        ("bus/2024/a.png", "train/2024/a.png"),
        ("bullet_train/a.png", "test_tube/a.png"),
        ("test/a.png", "zebra/a.png"),
    ],
)
def test_classes_with_the_names_of_splits(tmp_path, names):
    for name in names:
        save(tmp_path / name)
    assert pgdl.load_data(tmp_path).y.tolist() == [0, 1]


def test_no_image_is_dropped(tmp_path):
    for name in ("ant/a/b/c/0.png", "ant/1.jfif", "bee/0.JPG"):
        save(tmp_path / name)
    (tmp_path / "ant/a/loop").symlink_to(tmp_path)
    assert pgdl.load_data(tmp_path).y.tolist() == [0, 0, 1]
    (tmp_path / "bee/1.HEIC").write_bytes(b"")
    with pytest.raises(pgdl.InputError, match="is a HEIF image"):
        pgdl.load_data(tmp_path)


@pytest.mark.parametrize(
    ("suffix", "dtype", "step", "divisor"),
    [
        ("png", np.uint16, 16, 65535),
        ("pgm", np.uint16, 257, 65535),
        ("tiff", np.uint16, 1, 65535),
        ("tiff", "f4", 0.01, 1),
    ],
)
def test_deep_images_keep_their_levels(tmp_path, suffix, dtype, step, divisor):
    pixels = (np.arange(256).reshape(16, 16) * step).astype(dtype)
    save(tmp_path / f"ant/0.{suffix}", pixels)
    np.testing.assert_allclose(pgdl.load_data(tmp_path).x, pixels[None, ..., None] / divisor, rtol=1e-6)


@pytest.mark.parametrize(
    ("suffix", "shape", "levels"),
    [("png", (20, 31, 3), 1e-3), ("bmp", (64, 64, 3), 1e-3), ("png", (9, 9, 1), 1.5), ("jpg", (20, 31, 3), 4)],
)
def test_images_of_mixed_sizes_are_resized_as_keras_does(tmp_path, suffix, shape, levels):
    for number, (height, width) in enumerate([(20, 31), *RNG.integers(5, 90, (5, 2))]):
        smooth = Image.fromarray(RNG.integers(0, 256, (4, 4, 3), np.uint8)).resize((width, height))
        save(tmp_path / CLASSES[number % 3] / f"{number}.{suffix}", np.asarray(smooth))
    colours = "rgb" if shape[2] == 3 else "grayscale"
    theirs = keras.utils.image_dataset_from_directory(tmp_path, image_size=shape[:2], color_mode=colours, shuffle=False)
    ((x, y),) = theirs.as_numpy_iterator()
    data = pgdl.load_data(tmp_path)
    assert data.shape == (256, 256, 3)
    ours = conform(network(*shape), data)
    np.testing.assert_allclose(255 * ours.x, x, atol=levels)
    np.testing.assert_array_equal(ours.y, y)
    channels_first = conform(network(shape[2], *shape[:2]), data.take([4, 1]))
    np.testing.assert_array_equal(channels_first.x, np.moveaxis(ours.x[[4, 1]], -1, 1))


@pytest.mark.parametrize(("room", "decodes"), [(2**30, 5), (0, 10)])
def test_only_sampled_images_are_decoded_and_once_while_there_is_room(tmp_path, monkeypatch, room, decodes):
    fill(tmp_path / "data", count=10)
    handle, seen, decode = find_source(tmp_path / "data").publish(tmp_path), [], images.decode
    monkeypatch.setattr(images, "decode", lambda *arguments: seen.append(arguments) or decode(*arguments))
    monkeypatch.setattr(images, "KEPT_BYTES", room)
    first, second = (conform(network(5, 5, 3), open_published(handle)).sample(5).x for _ in range(2))
    assert len(seen) == decodes
    np.testing.assert_array_equal(first, second)


def test_the_digest_follows_labels_and_contents_but_not_the_place(tmp_path):
    fill(tmp_path / "data")
    digests = [find_source(tmp_path / "data").digest()]
    folder = (tmp_path / "data").rename(tmp_path / "moved")
    assert find_source(folder).digest() == digests[0]
    changes = [(folder / "0-empty").mkdir, lambda: save(folder / "ant/0.png")]
    for change in [*changes, lambda: (folder / "bee/0.png").rename(folder / "ant/1.png")]:
        change()
        digests.append(find_source(folder).digest())
    assert len(set(digests)) == 4


def test_data_that_was_loaded_earlier_gets_the_digest_of_its_files_as_they_are_now(tmp_path):
    fill(tmp_path)
    data = pgdl.load_data(tmp_path)
    before = find_source(data).digest()
    save(tmp_path / "ant/0.png")
    assert find_source(data).digest() != before


def test_a_data_set_that_numbers_its_own_classes_follows_the_training_set_and_the_user(tmp_path):
    fill(tmp_path / "all")
    fill(tmp_path / "some", CLASSES[1:])
    from_keras = keras.utils.image_dataset_from_directory(tmp_path / "some", image_size=(8, 8), shuffle=False)
    for some in (from_keras, pgdl.load_data(tmp_path / "some")):
        assert pgdl.load_data(some).y.tolist() == [0, 1]
        assert find_source(some, "test", like=find_source(tmp_path / "all")).open().y.tolist() == [1, 2]
        assert pgdl.load_data(some, classes=["cat", "bee"]).y.tolist() == [1, 0]


def test_bad_and_huge_images_are_named(tmp_path, monkeypatch):
    fill(tmp_path)
    (tmp_path / "bee/0.png").write_text("<html>Not found")
    with pytest.raises(pgdl.InputError, match=r"0\.png: cannot be read as an image: it is a web page"):
        pgdl.load_data(tmp_path)
    monkeypatch.setattr(images, "MAX_PIXELS", 63)
    with pytest.raises(pgdl.InputError, match="limit of 63 pixels"):
        pgdl.load_data(tmp_path)


def test_photographs_are_not_decoded_at_full_size_for_their_statistics(tmp_path, monkeypatch):
    for name, level in (("dark", 51), ("light", 153)):
        save(tmp_path / name / "0.bmp", np.full((1100, 1000), level, np.uint8))
    shapes, decode = set(), images.decode
    monkeypatch.setattr(images, "decode", lambda path, shape: shapes.add(shape) or decode(path, shape))
    data = pgdl.load_data(tmp_path, scale="standardize")
    assert shapes == {(256, 256, 1)}
    np.testing.assert_allclose(data.inputs[:][:, 0, 0, 0], [-1, 1], atol=1e-5)


def test_a_stored_copy_keeps_the_numbers_that_follow_an_empty_class(tmp_path):
    fill(tmp_path / "photos", ("ant", "cat"))
    (tmp_path / "photos/bee").mkdir()
    stored = store_data(find_source(tmp_path / "photos"), tmp_path / "copy")
    assert find_source(stored.path, "train", stored.options).open().y.tolist() == [0, 2]


def test_images_published_in_full_stay_small_and_fit_a_model_of_any_size(tmp_path):
    for name in CLASSES:
        save(tmp_path / "photos" / name / "0.png", RNG.integers(0, 256, (64, 64, 3), np.uint8))
    source, net = find_source(tmp_path / "photos"), network(5, 7, 3)
    expected, handle = conform(net, source.open()).x, source.publish(tmp_path / "scratch", in_full=True)
    (tmp_path / "photos").rename(tmp_path / "gone")
    before = sorted((tmp_path / "scratch").rglob("*"))
    np.testing.assert_array_equal(conform(net, open_published(handle)).x, expected)
    assert sorted((tmp_path / "scratch").rglob("*")) == before
    assert sum(file.stat().st_size for file in before if file.is_file()) < source.open().inputs.nbytes / 3
