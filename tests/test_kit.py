import collections
import shutil

import keras
import numpy as np
import pytest
import tensorflow as tf

import pgdl
from helpers import MODELS, ROOT, randomized, small_task, write
from pgdl.importers.weights import write_weights

PRELUDE = "import collections, os\nimport numpy as np\nimport tensorflow as tf\n"
# What a submission of 2020 does, and what that gives on model_0 of the bundled task.
CONTRACT = {
    "dataset": ("return sum(1 for _ in dataset) + len(next(iter(dataset.batch(7)))[1])", 1507),
    "types": ("x, y = next(iter(dataset)); return int((x.dtype, y.dtype, y.shape) == (tf.float32, tf.int32, ()))", 1),
    "layers": ("return len(model.layers)", 6),
    "initial weights": ("return len(model.initial_weights) + np.abs(model.initial_weights[1]).sum()", 8),
    "tape": (
        """x = next(iter(dataset.batch(2)))[0]
    with tf.GradientTape() as tape:
        logits = model(x, tape=tape)
    return tape.batch_jacobian(logits, model.layers[-1]._last_seen_input).shape[2]""",
        32,
    ),
    "scalar shape": ("return tf.reshape(tf.ones((2, 3)), (-1)).shape[0]", 6),
    "operator probe": (
        """from scipy.sparse.linalg import LinearOperator
    return LinearOperator((2, 2), lambda v: tf.sqrt(tf.constant(v)).numpy()).dtype.itemsize""",
        8,
    ),
    "new variables": (
        """optimizer, total = tf.keras.optimizers.SGD(0.5), 0
    for _ in range(3):
        variable = tf.Variable(1.0)
        optimizer.apply_gradients([(tf.constant(1.0), variable)])
        total += variable
    return total + int(optimizer.iterations)""",
        4.5,
    ),
    "numpy aliases": ("return np.array(2.7).astype(np.int) + np.float(1)", 3),
    "eager switch": ("tf.enable_eager_execution(); return 1", 1),
    "shapes": (
        """first, last = model.layers[0], model.layers[-1]
    return first.kernel.get_shape().as_list()[0] + first.input_shape[1] + last.output_shape[1]""",
        41,
    ),
    "collections": ("return int(isinstance([], collections.Iterable))", 1),
    "lr": ("return tf.optimizers.Adam(lr=0.25).learning_rate + tf.keras.optimizers.SGD(lr=0.5).lr", 0.75),
    "names": ("return sum(w.name.endswith('kernel:0') and 'conv2d' in w.name for w in model.weights)", 2),
    "watching variables": (
        """with tf.GradientTape(watch_accessed_variables=False) as tape:
        tape.watch(model.trainable_variables)
        total = tf.reduce_sum(model(tf.ones((3, 28, 28, 1))))
    return tape.gradient(total, model.trainable_variables)[-1][0]""",
        3,
    ),
    "a model of the first layer": (
        """x, first = np.ones((1, 28, 28, 1), "float32"), model.layers[0]
    part, function = tf.keras.Model(model.input, first.output), tf.keras.backend.function([first.input], [first.output])
    return int(np.allclose(part(x), first(x)) and np.allclose(function([x])[0], first(x)))""",
        1,
    ),
    "a model of the last layers": ("return len(tf.keras.Model(model.layers[-2].input, model.output).weights)", 4),
    "training by position": ("return tf.reduce_sum(tf.keras.layers.Dropout(0.5)(tf.ones((1, 9)), False))", 9),
    "an empty batch": ("return model(np.zeros((0, 28, 28, 1), 'float32')).shape[1]", 10),
    "every way to import Keras": (
        """import keras, keras.backend as B, tensorflow.keras.backend as K, tensorflow.python.keras.layers as L
    from keras.layers.core import Dense as A
    from tensorflow import keras as ours
    from tensorflow.keras.layers import Dense
    from tensorflow.python.keras.layers import Dense as C
    kinds = (keras.layers.Dense, L.Dense, A, ours.layers.Dense, Dense, C, tf.compat.v1.keras.layers.Dense)
    return sum(isinstance(model.layers[-1], kind) for kind in kinds) + (B.function is K.function)""",
        8,
    ),
}


@pytest.fixture
def one_model(tmp_path):
    return small_task(tmp_path, MODELS[:1])


@pytest.mark.parametrize("case", CONTRACT)
def test_the_contract_and_the_apis_of_2020(one_model, tmp_path, case):
    body, expected = CONTRACT[case]
    write(tmp_path / "entry/complexity.py", f"{PRELUDE}def complexity(model, dataset):\n    {body}\n")
    (result,) = pgdl.predict(one_model, tmp_path / "entry", debug=True).itertuples()
    assert result.value == expected
    assert not (hasattr(collections, "Iterable") or hasattr(tf, "enable_eager_execution") or "int" in vars(np))
    assert tf.keras.Model is keras.Model


def keras3_task(tmp_path, middle):
    """A task of one residual model in Keras 3's format, with initial weights that are half its trained ones."""
    task, layers = small_task(tmp_path, MODELS[:1]), keras.layers
    inputs, shared = keras.Input((28, 28, 1)), layers.Conv2D(3, 3, padding="same", activation="relu")
    x = layers.BatchNormalization()(layers.Conv2D(3, 3, strides=4)(inputs / 2))
    x = layers.Add()([x, shared(middle(shared(x)))])
    head = keras.Sequential([layers.GlobalAveragePooling2D(), layers.Dropout(0.5), layers.Dense(10)])
    model = randomized(keras.Model(inputs, head(x)))
    for file in (task / "model_0").iterdir():
        file.unlink()
    model.save(task / "model_0/model.keras")
    write_weights(task / "model_0/weights_init.hdf5", [[weight / 2 for weight in model.get_weights()]])
    return task, model


def test_a_keras_3_model_is_rebuilt_in_keras_2(tmp_path):
    task, model = keras3_task(tmp_path, keras.layers.LeakyReLU(0.1))
    body = """assert isinstance(model, tf.keras.Model)
    assert all(np.array_equal(2 * a, b) for a, b in zip(model.initial_weights, model.get_weights(), strict=True))
    return model(tf.ones((1, 28, 28, 1)))[0, 3]"""
    write(tmp_path / "entry/complexity.py", f"{PRELUDE}def complexity(model, dataset):\n    {body}\n")
    (result,) = pgdl.predict(task, tmp_path / "entry", debug=True).itertuples()
    assert result.value == pytest.approx(float(model(np.ones((1, 28, 28, 1)))[0, 3]), abs=1e-5)


@pytest.mark.parametrize(
    ("layer", "reason"),
    [
        (lambda: keras.layers.Activation("hard_sigmoid"), "compute something else"),
        (keras.layers.RMSNormalization, "Keras 2 has no RMSNormalization"),
    ],
)
def test_a_keras_3_model_that_keras_2_cannot_match_is_declined(tmp_path, layer, reason):
    task, _ = keras3_task(tmp_path, layer())
    write(tmp_path / "entry/complexity.py", "def complexity(model, dataset): return 1")
    (result,) = pgdl.predict(task, tmp_path / "entry", debug=True).itertuples()
    assert (result.status, reason in result.reason) == ("unsupported", True)


def test_a_zip_with_a_folder_siblings_and_program_dir(task, tmp_path):
    source = """
        from sibling import read
        def complexity(m, d, program_dir):
            total = m.get_weights()[1].sum()
            m.set_weights([0 * w for w in m.get_weights()])
            return read(program_dir) + total"""
    write(tmp_path / "packed/my entry/complexity.py", source)
    write(tmp_path / "packed/my entry/sibling.py", "def read(folder): return int(open(folder + '/n.txt').read())")
    write(tmp_path / "packed/my entry/n.txt", "100")
    write(tmp_path / "packed/__MACOSX/my entry/._complexity.py", "junk")
    archive = shutil.make_archive(tmp_path / "my entry", "zip", tmp_path / "packed")
    biases = [100 + pgdl.load_network(task / model).layers[0].bias.sum() for model in MODELS]
    assert pgdl.predict(task, archive, jobs=1).value.tolist() == pytest.approx(biases)


def test_a_missing_import_names_its_package(one_model, tmp_path):
    write(tmp_path / "entry/complexity.py", "import cv2\n")
    assert "pip install opencv-python" in pgdl.predict(one_model, tmp_path / "entry").reason[0]


def test_the_sum_of_squares_scores_as_in_the_kit(conformance, tmp_path):
    scores = pgdl.score(conformance / "kit_sample", ROOT / "submissions/entries/weight-norm", jobs=1, out=tmp_path)
    assert scores.cmi[0] == pytest.approx(10.281532829594, abs=1e-8)
    assert (tmp_path / "scores.txt").read_text().startswith("task_toy_data_score: 0.10281532829")


def test_debug_imports_a_submission_afresh(tmp_path):
    task, entry = small_task(tmp_path, MODELS[:1]), tmp_path / "entry"
    write(entry / "complexity.py", "from settings import K\ndef complexity(model, dataset):\n    return K")
    for number in (1, 2):
        write(entry / "settings.py", f"K = {number}")
        assert pgdl.predict(task, entry, debug=True).value[0] == number
