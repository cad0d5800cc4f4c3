import functools
import threading
from dataclasses import replace
from types import ModuleType, SimpleNamespace

import keras
import numpy as np
import pytest

import pgdl
from helpers import small_task
from pgdl.inspection.identity import identify
from pgdl.plugins.sharing import SharedFolder, sharing_through

DATA = pgdl.Data(np.arange(12, dtype=np.float32).reshape(4, 3), np.array([0, 1, 0, 1]))
SCALE = 1


@pytest.fixture
def in_a_run(tmp_path):
    with sharing_through(SharedFolder(tmp_path, {})):
        yield


@functools.cache
def scale_reader():
    return lambda: SCALE


def by_default(k):
    return lambda data, k=k: k


def by_keyword_default(k):
    return lambda data, *, k=k: k


def by_the_middle_of_an_array(k):
    array = np.zeros(10_000)
    array[5000] = k
    return lambda data: array.sum()


def by_an_enclosed_function(k):
    inner = by_default(k)
    return lambda data: inner(data)


def by_a_constant(k):
    return eval(f"lambda data: {k}")


def by_a_global(k):
    globals()["SCALE"] = k
    return lambda data: scale_reader()()


def by_a_class(k):
    class Settings:
        scale = k

    settings = Settings()
    return lambda data: settings.scale


def by_a_module(k):
    helper = ModuleType(__name__)
    helper.scale = k
    return lambda data: helper.scale


def by_an_unpicklable_object(k, settings=SimpleNamespace(lock=threading.Lock())):  # noqa: B008
    settings.scale = k
    return lambda data: settings.scale


@pytest.mark.parametrize("make", [value for name, value in globals().items() if name.startswith("by_")])
def test_all_that_a_function_takes_from_around_it_counts(in_a_run, make):
    assert [pgdl.per_task(make(k))(DATA) for k in (1, 2, 1)] == [1, 2, 1]


@pytest.mark.parametrize("shared", [True, False])
def test_once_for_each_data_set_seed_and_arguments(request, shared):
    if shared:
        request.getfixturevalue("in_a_run")
    calls = []

    @pgdl.per_task
    def total(data, power=1):
        calls.append(power)
        return float((data.x**power).sum())

    other = replace(DATA, x=DATA.x + 1)
    assert [total(DATA), total(DATA), total(DATA, power=2), total(other), total(DATA)] == [66, 66, 506, 78, 66]
    total(replace(DATA, seed=1))
    assert calls == [1, 2, 1, 1]


def test_a_keras_model_is_known_by_its_weights():
    model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(2)])
    first = identify(model)
    assert identify(model) == first
    model.set_weights([weights + 1 for weights in model.get_weights()])
    assert identify(model) != first


def test_a_large_result_is_mapped_and_each_caller_may_write_to_it(in_a_run):
    enlarged = pgdl.per_task(lambda data: pgdl.Data(np.ones((len(data), 2**18), np.float32), data.y))
    first = enlarged(DATA)
    first.x[:] = 0
    second = enlarged(DATA)
    assert (first.x.max(), second.x.min()) == (0, 1)
    owner = second.x
    while isinstance(owner, np.ndarray):
        owner = owner.base
    assert type(getattr(owner, "obj", owner)).__name__ == "mmap"


def test_work_is_done_once_among_workers(tmp_path):
    task, log = small_task(tmp_path), str(tmp_path / "log")

    @pgdl.per_task
    def centre(data):
        with open(log, "a") as file:  # noqa: PTH123
            file.write("x")
        return data.x.mean(axis=0)

    def idea(net, data):
        mine = centre(data)
        total = mine.sum()
        mine[:] = 0
        return total

    results = pgdl.predict(task, idea, jobs=2)
    assert results.value.tolist() == pytest.approx([pgdl.load_data(task).x.mean(axis=0).sum()] * 6)
    assert (tmp_path / "log").read_text() == "x"
