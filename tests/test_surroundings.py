"""A measure meets the caller's surroundings, and nothing that another measure or `keras.json` has set."""

import importlib
import json
import os
import sys
import threading

import keras
import numpy as np
import pytest
import tensorflow as tf

import pgdl
from helpers import MODELS, measure_file, run_apart, small_task, write

MEDDLING = """
import os, keras, numpy as np, pgdl, tensorflow as tf

def observe(net, data):
    layer = keras.layers.Conv2D(1, 1)
    settings = layer.compute_dtype, layer.data_format, keras.config.floatx(), keras.config.epsilon()
    assert settings == ("float32", "channels_last", "float32", 1e-7), settings
    assert tf.executing_eagerly() and not tf.config.functions_run_eagerly()
    assert np.geterr()["divide"] == "warn" and "MEDDLED" not in os.environ and os.getcwd() != "/"
    return np.random.random() + float(np.sum(net.origin.model()(data.x[:4])))

@pgdl.measure
def a_meddler(net, data):
    value = observe(net, data)
    keras.mixed_precision.set_global_policy("mixed_float16")
    keras.config.set_floatx("float64")
    keras.config.set_epsilon(0.1)
    keras.config.set_image_data_format("channels_first")
    tf.config.run_functions_eagerly(True)
    tf.compat.v1.disable_eager_execution()
    np.seterr(all="raise")
    os.environ["MEDDLED"] = "yes"
    os.chdir("/")
    return value

@pgdl.measure
def bystander(net, data):
    return observe(net, data)
"""


@pytest.mark.parametrize("how", ["-j1", "--debug"])
def test_neither_a_measure_nor_keras_json_changes_a_value(tmp_path, how):
    task, file = small_task(tmp_path, MODELS[:2]), write(tmp_path / "meddling.py", MEDDLING)
    odd = {"floatx": "float16", "image_data_format": "channels_first", "epsilon": 0.5, "backend": "numpy"}
    home = write(tmp_path / "keras/keras.json", json.dumps(odd)).parent
    done = run_apart("predict", task, "-m", file, "-m", "path-norm", how, "--format", "json", env={"KERAS_HOME": home})
    assert done.returncode == 0, done.stdout + done.stderr
    data, networks = pgdl.load_data(task), [pgdl.load_network(task / model) for model in MODELS[:2]]
    draw = np.random.RandomState(0).random()
    observed = [draw + float(np.sum(network.origin.model()(data.x[:4]))) for network in networks]
    built_in = pgdl.predict(task, "path-norm", debug=True).value.tolist()
    values = [result["value"] for result in json.loads(done.stdout)["results"]]
    assert values == pytest.approx([*observed, *observed, *built_in], rel=1e-5)


def test_what_a_file_sets_as_it_is_imported_holds_for_it_alone(tmp_path):
    task, folder = small_task(tmp_path, MODELS[:2]), os.getcwd()  # noqa: PTH109
    prelude = "import keras\nkeras.config.set_floatx('float64')\nos.chdir('/')"
    file = measure_file(tmp_path / "idea.py", "return int(keras.config.floatx()[5:]) + len(os.getcwd())", prelude)
    assert pgdl.predict(task, file, debug=True).value.tolist() == [65, 65]
    assert (keras.config.floatx(), os.getcwd(), tf.executing_eagerly()) == ("float32", folder, True)  # noqa: PTH109


MINE = """
import functools, os, threading
import pgdl
from . import helper

SCALE, LOCK = 1, threading.Lock()

class Settings:
    offset = 1

@functools.cache
def remembered():
    return helper.BASE

def with_default(k=1):
    return k

def plain(net, data):
    from ideas_at_hand import late
    with LOCK:
        digits = [SCALE, Settings.offset, remembered(), helper.replaced(), with_default(), getattr(late, "N")]
    return int("".join(map(str, digits)) + os.environ["DIGIT"] + open("digit").read())

@pgdl.measure
def decorated(net, data):
    return SCALE * 10 + helper.BASE
"""


def test_a_function_from_python_computes_what_a_direct_call_would(tmp_path, monkeypatch):
    package = write(tmp_path / "code/ideas_at_hand/mine.py", MINE).parent
    write(package / "__init__.py", "")
    write(package / "helper.py", "BASE = 1\ndef replaced(): return 1")
    write(package / "late.py", "N = 1")
    monkeypatch.syspath_prepend(package.parent)
    mine, late = (importlib.import_module(f"ideas_at_hand.{name}") for name in ("mine", "late"))
    mine.SCALE, mine.Settings.offset, mine.helper.BASE, mine.helper.replaced = 2, 3, 4, lambda: 5
    mine.with_default.__defaults__, late.N = (6,), 7
    monkeypatch.setenv("DIGIT", "8")
    monkeypatch.chdir(write(tmp_path / "here/digit", "9").parent)
    (package / "mine.py").write_text(MINE.replace("return k", "return 0"))  # edited, and not imported again
    results = pgdl.predict(small_task(tmp_path, MODELS[:1]), [mine.plain, mine.decorated])
    assert results.value.tolist() == [mine.plain(None, None), 24] == [23456789, 24], results.reason.tolist()


def test_a_module_that_was_loaded_from_a_path_is_sent_whole(tmp_path, monkeypatch):
    file = write(tmp_path / "elsewhere.py", "SCALE = 1\ndef idea(net, data): return SCALE")
    spec = importlib.util.spec_from_file_location("loaded_from_a_path", file)
    monkeypatch.setitem(sys.modules, spec.name, module := importlib.util.module_from_spec(spec))
    spec.loader.exec_module(module)
    module.SCALE = 5
    assert pgdl.predict(small_task(tmp_path, MODELS[:1]), module.idea).value[0] == 5


def test_debug_calls_the_very_function(tmp_path):
    task, lock, seen = small_task(tmp_path, MODELS[:1]), threading.Lock(), []

    def unpicklable(net, data):
        with lock:
            seen.append(net)
        return 1

    with pytest.raises(pgdl.InputError, match="debug=True"):
        pgdl.predict(task, unpicklable)
    assert (pgdl.predict(task, unpicklable, debug=True).value[0], len(seen)) == (1, 1)
