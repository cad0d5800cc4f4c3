import collections
import shutil

import numpy as np
import pytest
import tensorflow as tf

import pgdl
from helpers import MODELS, ROOT, small_task, write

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
