"""The forms in which exporters write recurrent layers, control flow, batches and scikit-learn's models."""

import numpy as np
import pytest

import pgdl

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")
torch = pytest.importorskip("torch")
from onnx import numpy_helper, parser  # noqa: E402

from pgdl.importers.onnx_files.opening import open_onnx  # noqa: E402

RNG = np.random.default_rng(0)


def normal(*shape):
    return RNG.normal(0, 0.7, shape).astype(np.float32)


def save(tmp_path, graph, opset=15, **stored):
    """From ONNX's own notation."""
    model = parser.parse_model(f'<ir_version: 9, opset_import: ["": {opset}, "ai.onnx.ml": 1]> net {graph}')
    model.graph.initializer.extend(numpy_helper.from_array(np.array(value), name) for name, value in stored.items())
    onnx.save(model, tmp_path / "m.onnx")
    return tmp_path / "m.onnx"


def by_onnxruntime(path, x):
    return onnxruntime.InferenceSession(path).run(None, {"x": x})[-1]


@pytest.mark.parametrize(
    ("kind", "gates", "settings", "lengths"),
    [
        ("LSTM", 4, 'activations = ["Sigmoid", "Relu", "Relu"]', ""),
        (
            "LSTM",
            4,
            'activations = ["HardSigmoid", "Tanh", "Tanh"], activation_alpha = [0.3], activation_beta = [0.4]',
            "",
        ),
        ("LSTM", 4, 'direction = "bidirectional"', ", lengths"),
        ("GRU", 3, 'direction = "reverse", linear_before_reset = 1', ""),
        ("GRU", 3, "linear_before_reset = 0", ", lengths"),
        ("RNN", 1, 'direction = "bidirectional"', ""),
    ],
)
def test_recurrent_layers_that_take_the_steps_first(tmp_path, kind, gates, settings, lengths):
    graph = f"""(float[4, n, 2] x) => (float[n, m] y) {{
        is_positive = Greater(x, zero)
        ones = Cast<to = 6>(is_positive)
        counts = ReduceSum<keepdims = 0>(ones, axes)
        lengths = Clip(counts, least, most)
        outputs = {kind}<hidden_size = 3, {settings}>(x, kernel, recurrent, bias{lengths})
        by_example = Transpose<perm = [2, 0, 1, 3]>(outputs)
        y = Flatten(by_example)
    }}"""
    rows = (2 if "bidirectional" in settings else 1, 3 * gates)
    stored = {"kernel": normal(*rows, 2), "recurrent": normal(*rows, 3), "bias": normal(rows[0], 2 * rows[1])}
    path = save(tmp_path, graph, **stored, zero=np.float32(0), axes=[0, 2], least=np.int32(1), most=np.int32(4))
    (module, (given,)), x = open_onnx(path, ()), normal(7, 4, 2)
    assert given.shape == (4, 2)
    np.testing.assert_allclose(module(torch.from_numpy(x)).detach(), by_onnxruntime(path, x.swapaxes(0, 1)), atol=1e-5)


LOOP = """(float[n, 5, 3] x) => (float[n, 15] y) {
    start = ReduceMean<axes = [1], keepdims = 0>(x)
    last, states = Loop(rounds, go, start) <body = step (int64 i, bool on, float[n, 3] h) => (bool still, float[n, 3] new, float[n, 3] kept) {
        fed = Gather<axis = 1>(x, i)
        turned = Transpose(kernel)
        mixed = MatMul(h, turned)
        is_first = Less(i, one)
        new = If(is_first) <
            then_branch = first () => (float[n, 3] a) { a = Tanh(mixed) },
            else_branch = later () => (float[n, 3] b) { b = Add(mixed, fed) }
        >
        kept = Identity(new)
        still = Less(i, final)
    }>
    by_example = Transpose<perm = [1, 0, 2]>(states)
    y = Flatten(by_example)
}"""  # noqa: E501


def test_a_loop_is_a_recurrent_layer_with_one_kernel(tmp_path):
    path, x = save(tmp_path, LOOP, rounds=99, go=True, one=1, final=4, kernel=normal(3, 3)), normal(6, 5, 3)
    assert [weight.shape for weight in open_onnx(path, ())[0].parameters()] == [(3, 3)]
    net = pgdl.load_network(path)
    np.testing.assert_allclose(net.logits(x), by_onnxruntime(path, x), atol=1e-5)
    with pytest.raises(pgdl.Unsupported, match="cannot see into"):
        _ = net.layers


def test_a_course_that_has_no_end_or_depends_on_the_example_is_refused(tmp_path, monkeypatch):
    stored = {"go": True, "one": 1, "final": 2**60, "rounds": 2**60, "kernel": normal(3, 3)}
    monkeypatch.setattr("pgdl.importers.onnx_files.rehearsal.MAX_NODES", 30)
    with pytest.raises(pgdl.InputError, match="loops written out"):
        pgdl.load_network(save(tmp_path, LOOP, **stored))
    by_example = LOOP.replace("is_first = Less(i, one)", "top = ReduceMax(h) is_first = Cast<to = 9>(top)")
    with pytest.raises(pgdl.InputError, match="depends on the examples"):
        pgdl.load_network(save(tmp_path, by_example, **stored))


def test_a_graph_of_one_bare_example(tmp_path):
    kernel, x = normal(5, 3), normal(4, 5)
    path = save(tmp_path, "(float[5] x) => (float[3] y) { y = MatMul(x, kernel) }", kernel=kernel)
    np.testing.assert_allclose(pgdl.load_network(path).logits(x), x @ kernel, atol=1e-5)


def test_a_large_fixed_batch_with_a_constant_for_each_example(tmp_path):
    graph = (
        "(float[5000, 2] x) => (float[5000, 3] y) { joined = Concat<axis = 1>(token, x) y = MatMul(joined, kernel) }"
    )
    kernel, x = normal(4, 3), normal(7, 2)
    net = pgdl.load_network(save(tmp_path, graph, token=np.tile(np.float32([1, 2]), (5000, 1)), kernel=kernel))
    np.testing.assert_allclose(net.logits(x), [1, 2] @ kernel[:2] + x @ kernel[2:], atol=1e-5)


@pytest.mark.parametrize(("classes", "link"), [(3, "SOFTMAX"), (2, "LOGISTIC")])
def test_scikit_learns_logistic_regression_gives_its_log_odds(tmp_path, classes, link):
    kernel, bias, x = normal(classes, 2), normal(classes), 20 * normal(9, 2)
    if classes == 2:
        kernel[0], bias[0] = -kernel[1], -bias[1]
    labels = list(range(classes))
    graph = f"""(float[n, 2] x) => (int64[n] label, seq(map(int64, float[])) output_probability) {{
        scaled = ai.onnx.ml.Scaler<offset = [1.0, -2.0], scale = [0.5, 0.25]>(x)
        label, shares = ai.onnx.ml.LinearClassifier<classlabels_ints = {labels}, post_transform = "{link}",
            coefficients = {kernel.ravel().tolist()}, intercepts = {bias.tolist()}>(scaled)
        normalized = ai.onnx.ml.Normalizer<norm = "L1">(shares)
        output_probability = ai.onnx.ml.ZipMap<classlabels_int64s = {labels}>(normalized)
    }}"""
    net = pgdl.load_network(save(tmp_path, graph))
    scores = ((x - [1, -2]) * [0.5, 0.25]) @ kernel.T + bias
    np.testing.assert_allclose(net.logits(x), scores * [0, 1] if classes == 2 else scores, atol=1e-5)
    assert len(net.layers) == 1


def test_a_row_of_ids_and_features_keeps_its_fractions(tmp_path):
    graph = """(float[n, 3] x) => (float[n, 3] y) {
        whole = Cast<to = 7>(x)
        ids = Gather<axis = 1>(whole, first)
        rows = Gather(table, ids)
        mixed = MatMul(x, kernel)
        y = Add(rows, mixed)
    }"""
    path, x = save(tmp_path, graph, first=0, table=normal(4, 3), kernel=normal(3, 3)), normal(4, 3)
    x[:, 0] = range(4)
    np.testing.assert_allclose(pgdl.load_network(path).logits(x), by_onnxruntime(path, x), atol=1e-5)


def test_large_constants_are_refused_if_the_output_needs_them_and_else_never_computed(tmp_path):
    graph = """(float[n, 3] x) => (float[n, 3] y) {
        large = ConstantOfShape(size)
        total = ReduceSum(large)
        y = Add(x, total)
    }"""
    with pytest.raises(pgdl.InputError, match="onnx: the constants that its graph computes pass the limit"):
        open_onnx(save(tmp_path, graph, size=[2**27]), ())
    module, _ = open_onnx(save(tmp_path, graph.replace("x, total", "x, x"), size=[2**50]), ())
    np.testing.assert_array_equal(module(torch.ones(1, 3)), [[2, 2, 2]])


@pytest.mark.parametrize(("numbers", "message"), [(2**28 + 1, "weights pass the limit"), (2**27, "limit of 2 GB")])
def test_external_data_is_counted_before_it_is_read(tmp_path, numbers, message):
    path = save(tmp_path, "(double[n, 3] x) => (double[n, 3] y) { y = Sum(x, a, b) }")
    model = onnx.load(path)
    for name in "ab":
        tensor = model.graph.initializer.add(name=name, dims=[numbers], data_type=onnx.TensorProto.DOUBLE)
        tensor.data_location = tensor.EXTERNAL
        tensor.external_data.add(key="location", value="holes")
    path.write_bytes(model.SerializeToString())
    with (tmp_path / "holes").open("wb") as file:
        file.truncate(8 * numbers)
    with pytest.raises(pgdl.InputError, match=message):
        open_onnx(path, ())
