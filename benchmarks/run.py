"""Time pgdl. Run `python benchmarks/run.py --help`, on an idle machine."""

import contextlib
import functools
import itertools
import json
import math
import os
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import click
import numpy as np
import psutil

import pgdl
from pgdl import toolkit
from pgdl.formats.shards import write_shards
from pgdl.plugins import catalogue
from pgdl.running.process import cores

ROOT = Path(__file__).parents[1]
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


@contextlib.contextmanager
def watched():
    """Wall seconds, and the peak memory of this process's children, less the files that they map."""
    figures, done = {"MB": 0}, threading.Event()

    def watch():
        while not done.wait(0.2):
            with contextlib.suppress(psutil.Error):
                usage = [child.memory_info() for child in psutil.Process().children(recursive=True)]
                figures["MB"] = max(figures["MB"], sum(info.rss - getattr(info, "shared", 0) for info in usage) >> 20)

    threading.Thread(target=watch, daemon=True).start()
    start = time.perf_counter()
    try:
        yield figures
    finally:
        figures["s"] = time.perf_counter() - start
        done.set()


def show(*cells):
    print("|", " | ".join(f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in cells), "|", flush=True)


def heading(title, *columns):
    print(f"\n## {title}\n")
    show(*columns)
    show(*["---"] * len(columns))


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
    nets = map(task.load_network, task.models)
    return np.mean([sum(2 * k.kernel.size * k.output.size / len(k.bias) for k in net.layers) for net in nets])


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


def commands(work, **_):
    score, task = "score -m geometric-mean-noise-stability:samples=64", pgdl.open_task().path
    lines = ["--help", "measures list", f"{score} --no-cache", score, score, "tasks check"]
    lines += [f"rank {task} --no-cache", "leaderboard submissions/entries --no-cache"]
    lines += [f"pnml predict {task}/model_0 --train {task} --inputs {task}"]
    heading("Commands, on the bundled task", "pgdl", "s", "peak MB")
    for line in lines:
        with watched() as whole:
            subprocess.run([sys.executable, "-m", "pgdl", *line.split()], cwd=ROOT, capture_output=True, check=True)
        show(line.replace(str(task), "TASK"), whole["s"], whole["MB"])
    heading("The same through Python", "call", "s", "peak MB")
    calls = {
        "score": lambda: pgdl.score(measures=score.split()[-1], cache=False),
        "score, cached": lambda: pgdl.score(measures=score.split()[-1]),
        "rank": lambda: pgdl.rank(task, cache=False),
        "leaderboard": lambda: pgdl.leaderboard(ROOT / "submissions/entries", cache=False),
    }
    for name, call in calls.items():
        with watched() as whole:
            call()
        show(name, whole["s"], whole["MB"])


def repeated_task(folder, models, images=None):
    """The bundled models over and over, on a grid of seven hyperparameters."""
    bundled, rng = pgdl.open_task(), np.random.default_rng(0)
    folder.mkdir(parents=True)
    if images:
        data = bundled.load_data().take(np.arange(images) % 1500)
        write_shards(folder / "dataset_1/train", data.x, data.y)
    else:
        (folder / "dataset_1").symlink_to(bundled.path / "dataset_1")
    entries = {}
    for number, cell in zip(range(models), itertools.product(range(3), repeat=7), strict=False):
        (folder / f"model_{number}").symlink_to(bundled.path / f"model_{number % 48}")
        hparams = {f"h{axis}": {"current_value": value} for axis, value in enumerate(cell)}
        entries[number] = {"hparams": hparams, "metrics": {"train_acc": 1, "test_acc": rng.random()}}
    (folder / "model_configs.json").write_text(json.dumps(entries))
    return folder


def scale(**_):
    heading("Scale", "job", "size", "s", "workers' peak MB")

    def timed(job, size, function, *arguments, **options):
        with watched() as whole:
            function(*arguments, **options)
        show(job, size, whole["s"], whole["MB"])

    with tempfile.TemporaryDirectory() as name:
        for models in (100, 1000):
            task, out = repeated_task(Path(name, f"m{models}"), models), Path(name, f"out{models}")
            timed("predict", f"{models} models", pgdl.predict, task, out=out, cache=False)
            timed("scorer alone", f"{models} models", pgdl.score, task, predictions=out, permutations=0)
            timed("scorer with chance and intervals", f"{models} models", pgdl.score, task, predictions=out)
        for images in (50_000, 500_000):
            task = repeated_task(Path(name, f"i{images}"), 4, images)
            timed("reading shards", f"{images} images", pgdl.load_data, task)
            timed("predict", f"{images} images", pgdl.predict, task, cache=False)
        task = repeated_task(Path(name, "few"), 4)
        for count in (10, 100):
            (entries := Path(name, f"e{count}")).mkdir()
            for number in range(count):
                text = (ROOT / "submissions/entries/shifted_error.py").read_text()
                (entries / f"entry{number}.py").write_text(text.replace("= 1)", f"= {number})"))
            timed("leaderboard on 4 models", f"{count} entries", pgdl.leaderboard, entries, task, cache=False)


def pnml(**_):
    import keras
    from keras import layers

    from pgdl.checks.specimens import clustered_data
    from pgdl_measures import pnml

    def plain_fit(net, data, count, tuning):
        """Seconds for one label, with the frozen layers run at every step and the compiled step reused."""
        model = net.model
        for layer in [layer for layer in model.layers if layer.weights][:-count]:
            layer.trainable = False
        loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
        model.compile(keras.optimizers.SGD(tuning.learning_rate, tuning.momentum), loss)
        model.fit(data.x[:300], data.y[:300], tuning.batch_size, verbose=0)
        with watched() as whole:
            model.fit(data.x, data.y, tuning.batch_size, tuning.epochs, verbose=0)
        return whole["s"]

    def perceptron():
        return [keras.Input((784,)), layers.Dense(10, "relu"), layers.Dense(10)]

    def convolutional():
        convolutions = [layers.Conv2D(width, 3, step, "same", activation="relu") for width, step in blocks]
        return [keras.Input((32, 32, 3)), *convolutions, layers.GlobalAveragePooling2D(), layers.Dense(10)]

    blocks = [(16, 1), (16, 1), (32, 2), (32, 1), (64, 2), (64, 2), (64, 1)]
    heading("pNML: ten epochs", "network", "layers", "inputs", "Keras fit, s a label", "ours, s a label", "ratio")
    cases = [(perceptron, 60_000, 1, 100), (perceptron, 60_000, 2, 20), (convolutional, 2000, 3, 2)]
    for build, examples, count, inputs in cases:
        net, tuning = pgdl.Network(keras.Sequential(build())), pnml.Tuning(learning_rate=1e-4)
        data = clustered_data(net.input_shape, 10, examples)
        with watched() as whole:
            pnml.predict(net, data, data.x[:inputs] / 2, count, tuning)
        ours, theirs = whole["s"] / (10 * inputs), plain_fit(net, data, count, tuning)
        show(build.__name__, count, inputs, theirs, ours, math.floor(theirs / ours))


PARTS = {part.__name__: part for part in (commands, authors, measures, pnml, scale)}


@click.command()
@click.argument("parts", nargs=-1, type=click.Choice(list(PARTS)))
@click.option(
    "--shape", "shapes", multiple=True, default=["small", "vgg", "nin", "batch-norm", "102-classes"], help="Or largest."
)
@click.option("--measure", "chosen", multiple=True, help="For `measures`; by default every one.")
@click.option("--beside", multiple=True, metavar="MEASURE=PATH", help="For `authors`: a kit submission to time too.")
@click.option(
    "--kit",
    nargs=2,
    metavar="PYTHON INGESTION_PROGRAM",
    help="Run those with this Python and the starting kit's loader.",
)
@click.option("--work", type=click.Path(path_type=Path), help="Keep the generated tasks here for the next run.")
def main(parts, work, **options):
    """Print the timings of these parts, or of all, as Markdown tables."""
    toolkit.start_keras()
    print(f"{cores()} cores")
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["XDG_CACHE_HOME"] = scratch
        for part in parts or PARTS:
            PARTS[part](work=work or Path(scratch), **options)


if __name__ == "__main__":
    main()
