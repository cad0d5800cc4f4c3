"""The measures on the competition's shapes, and beside their authors' code."""

import functools
import subprocess
import time
from pathlib import Path

import numpy as np

import pgdl
from pgdl.plugins.catalogue import catalogue
from timing import heading, show, watched

# The sample sizes of the authors' code, and the plain algorithm's work in forward passes of one image.
AUTHORS_SIZES = {
    "geometric-mean-noise-stability:samples=64": 128,
    "mean-noise-stability-output:samples=256": 512,
    "input-layer-margin:samples=1024": 10_240,
    "all-layer-margin:samples=160": None,
    "margin-jacobian:samples=528,margin_samples=all": 7856,
    "fast-log-spec:samples=all": 2048,
    "dbi-mixup:samples=1500": 4500,
    "augmentation-sensitivity:samples=2048": 16_384,
    "label-variation:samples=500,graphs=1": 500,
    "kv-gn-margin:samples=2000,layer=7": 2000,  # they read the last block, as this does
    "kv-gn-margin:samples=2000": 4000,
}
FORWARD_BOUND = {"inverse-margin": 1, "mean-noise-stability": 1, "mean-noise-stability-output": 2, "mixup-error": 3}


def product_rate():
    """FLOP/s of a large float32 matrix product on all cores: the best of several tries."""
    matrix, times = pgdl.ops.ones((3072, 3072)), []
    for _ in range(6):
        start = time.perf_counter()
        pgdl.ops.convert_to_numpy(pgdl.ops.matmul(matrix, matrix))
        times.append(time.perf_counter() - start)
    return 2 * 3072**3 / min(times)


def task_of(shape, work):
    if shape == "small":
        return pgdl.open_task()
    from shapes import write_shape

    if not (work / shape / "model_0/weights.hdf5").exists():
        write_shape(shape, work / shape)
    return pgdl.open_task(work / shape)


def flops(task):
    return 2 * np.mean([task.load_network(model).products for model in task.models])


def time_measure(task, spec):
    """In a fresh worker, so that tracing counts and nothing is shared: seconds a model, and the whole call."""
    with watched() as whole:
        results = pgdl.predict(task.path, spec, cache=False, time_limit=3600)
    return float(results.seconds.mean()), whole, "/".join(results.status.unique())


def measures(shapes, chosen, work, **_):
    rate = product_rate()
    for shape in shapes:
        task = task_of(shape, work)
        cost, examples = flops(task), len(task.load_data())
        title = f"{shape}: {cost / 1e6:.0f} MFLOP an image; products run at {rate / 1e9:.0f} GFLOP/s"
        heading(
            title, "measure", "s a model", "s in all", "peak MB", "share of that rate, by the plain count", "status"
        )
        for spec in chosen or catalogue():
            seconds, whole, status = time_measure(task, spec)
            share = ""
            if spec in FORWARD_BOUND and shape != "small":
                passes = FORWARD_BOUND[spec] * min(examples, catalogue()[spec][0][1].bind({})["samples"])
                share = f"{passes * cost / seconds / rate:.0%}"
            show(spec, seconds, whole["s"], whole["MB"], share, status)


def time_on_kit(kit, task, submission):
    command = [kit[0], Path(__file__).with_name("on_kit.py"), kit[1], task.path, submission]
    return float(subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout.split()[-1]), None, "ok"


def authors(beside, kit, work, **_):
    rate, task, paths = product_rate(), task_of("vgg", work), dict(item.split("=", 1) for item in beside)
    heading("At the authors' sample sizes, on vgg", "measure", "ours, s", "floor, s", "submission, s", "ratio")
    cost = flops(task)
    time_theirs = functools.cache(
        functools.partial(time_on_kit, kit, task) if kit else functools.partial(time_measure, task)
    )
    for spec, passes in AUTHORS_SIZES.items():
        ours, path = time_measure(task, spec)[0], paths.get(spec.partition(":")[0])
        theirs, _, status = time_theirs(Path(path)) if path else ("", None, "")
        show(spec, ours, passes * cost / rate if passes else "", theirs, theirs / ours if status == "ok" else status)
