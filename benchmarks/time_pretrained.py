"""Every measure, at its defaults and under the default limits, on three pretrained models at their real input sizes."""

import functools
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd

import pgdl
from pgdl import toolkit
from pgdl.backends.startup import start_keras
from pgdl.data.sources import find_source
from pgdl.importers.loading import load_network_for
from pgdl.running.options import Options
from pgdl.running.plan import ModelGroup
from pgdl.running.runner import Runner
from timing import heading, show, watched

# With as many examples as the largest default sample takes on each; `--examples` sets fewer.
MODELS = {
    "timm/resnet18.a1_in1k": 5000,
    "google/vit-base-patch16-224": 600,
    "distilbert/distilbert-base-uncased-finetuned-sst-2-english": 2500,
}
WORDS = 30  # of each text


def downloaded(name):
    from huggingface_hub import snapshot_download

    return Path(snapshot_download(name, allow_patterns=["*.json", "*.txt", "model.safetensors"]))


def write_labelled(name, source, path, count):
    """Labelled by the model's own predictions, so that it fits them as it would its training set."""
    if path.suffix == ".csv":
        texts = pd.read_csv(source, header=None).iloc[:count, -1]
        table = pd.DataFrame(
            {"text": [" ".join(text.split()[:WORDS]) for text in texts], "label": np.arange(count) % 2}
        )
        save = lambda labels: table.assign(label=labels).to_csv(path, index=False)  # noqa: E731
    else:
        pixels = np.rint(255 * pgdl.load_data(source).sample(count).x).astype(np.uint8)
        save = lambda labels: np.savez(path, x=pixels, y=labels)  # noqa: E731
    save(np.arange(count) % 2)
    data = pgdl.load_data(path)
    net = load_network_for(downloaded(name), data)
    save(net.logits(toolkit.conform(net, data).inputs).argmax(axis=1))


def pretrained(work, cifar, texts, chosen, only, examples, **_):
    for name in (name for name in MODELS if not only or only in name):
        is_text, count = "bert" in name, examples or MODELS[name]
        path = work / f"{Path(name).name}-{count}.{'csv' if is_text else 'npz'}"
        if not path.exists():  # in a process of its own, whose memory is then gone
            subprocess.run([sys.executable, __file__, name, texts if is_text else cifar, path, str(count)], check=True)
        same_inputs = functools.partial(find_source, path)  # for the measures that want unlabelled ones
        group = ModelGroup(name, {name: downloaded(name)}, find_source(path), same_inputs)
        heading(f"{name}, {count} examples", "measure", "s", "value", "status")
        with watched() as whole, Runner(Options(cache=False)) as runner:
            results = runner.run([group], runner.entries(chosen or "all"))
        for result in results:
            show(result.measure, result.seconds, result.value, f"{result.status} {result.reason or ''}")
        show("together", whole["s"], "", f"peak {whole['MB']:,.0f} MB")


if __name__ == "__main__":
    start_keras("torch")
    write_labelled(sys.argv[1], sys.argv[2], Path(sys.argv[3]), int(sys.argv[4]))
