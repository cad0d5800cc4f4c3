"""Whole commands and their Python calls, at the usual size and at ten times that."""

import itertools
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import pgdl
from pgdl.data.shards import write_shards
from timing import heading, show, watched

ROOT = Path(__file__).parents[1]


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
