"""Measures on PyTorch models, beside the libraries that people use for them, in this one process.

`--peers` is a folder that holds clones of amirgholami/PyHessian and nitarshan/robust-generalization-measures, and from
which `weightwatcher` can be imported. Each of our times starts from a network that has computed nothing yet.
"""

import contextlib
import copy
import io
import logging
import sys
import time

import numpy as np

import pgdl
from time_pretrained import downloaded
from timing import heading, show

DISTILBERT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
NORMS = ["parameter-count", "parameter-norm", "distance-from-init", "inverse-margin", "path-norm", "spectral-product"]
NORMS += ["spectral-sum", "frobenius-product", "frobenius-sum", "frobenius-over-spectral"]


def timed(function, *arguments, **options):
    start = time.perf_counter()
    with contextlib.redirect_stdout(io.StringIO()):
        value = function(*arguments, **options)
    return time.perf_counter() - start, value


def compare(work, theirs, ours, opening):
    """`theirs` and `ours` are each seconds and a value."""
    ratios = theirs[0] / ours[0], theirs[0] / (ours[0] + opening)
    show(work, theirs[0], ours[0], opening, *ratios, f"{theirs[1]:.5g}", f"{ours[1]:.5g}")


def resnet50():
    import timm

    return timm.create_model(f"local-dir:{downloaded('timm/resnet50.a1_in1k')}", pretrained=True).eval()


def channels_first(data):
    import torch

    return torch.tensor(data.x).permute(0, 3, 1, 2), torch.tensor(data.y).long()


def weightwatcher(**_):
    import transformers
    import weightwatcher

    logging.disable(logging.WARNING)
    text = transformers.AutoModelForSequenceClassification.from_pretrained(downloaded(DISTILBERT))
    for name, model, shape in (("ResNet-50", resnet50(), (3, 224, 224)), ("DistilBERT", text, (64,))):
        seconds, details = timed(weightwatcher.WeightWatcher(model=model).analyze)
        opening, net = timed(pgdl.Network, model, input_shape=shape)
        compare(f"alpha, {name}", (seconds, details.alpha.mean()), timed(pgdl.get_measure("alpha"), net, None), opening)


def pyhessian(cifar, resnet, **_):
    import pyhessian
    import torch

    from resnet20 import load

    model, data = load(resnet), pgdl.load_data(cifar).sample(200)
    opening, net = timed(pgdl.Network, model, input_shape=(3, 32, 32))

    def their_hessian():
        return pyhessian.hessian(copy.deepcopy(model), torch.nn.CrossEntropyLoss(), channels_first(data), cuda=False)

    options, other_seed = {"samples": "all", "parameters": "own"}, pgdl.Data(data.x, data.y, 99)
    for name, effort in (("hessian-top-eigenvalue", {"tolerance": 1e-3}), ("hessian-trace", {"probes": 24})):
        value = pgdl.get_measure(name)(net, other_seed, **options, **effort)
        show(f"{name} with {effort}, to judge the errors by", *[""] * 6, f"{value:.5g}")
    for seed in range(3):
        torch.manual_seed(seed)
        seeded = pgdl.Data(data.x, data.y, seed)
        theirs = timed(lambda: their_hessian().eigenvalues()[0][0])
        ours = timed(pgdl.get_measure("hessian-top-eigenvalue"), net, seeded, **options)
        compare(f"top eigenvalue, seed {seed}", theirs, ours, opening)
        theirs = timed(lambda: np.mean(their_hessian().trace(maxIter=26, tol=0)))
        compare(
            f"trace, seed {seed}", theirs, timed(pgdl.get_measure("hessian-trace"), net, seeded, **options), opening
        )


def robust_measures(cifar, **_):
    """Their network at its default size, trained on 1,536 images, which is our default sample for PAC-Bayes."""
    import torch
    from generation import experiment_config, measures, models

    torch.manual_seed(0)
    model, data = models.NiN(2, 8, 25, experiment_config.DatasetType.CIFAR10), pgdl.load_data(cifar).sample(1536)
    initial, (x, y) = copy.deepcopy(model).eval(), channels_first(data)
    optimizer = torch.optim.Adam(model.parameters(), 2e-3)
    for batch in (batch for _ in range(60) for batch in torch.randperm(len(x)).split(32)):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(x[batch]), y[batch]).backward()
        optimizer.step()
    opening, net = timed(pgdl.Network, model.eval(), input_shape=(3, 32, 32), initial_weights=initial.state_dict())
    names = [*NORMS, "pac-bayes-flatness", "pac-bayes-magnitude-flatness"]
    ours = timed(lambda: {name: pgdl.get_measure(name)(net, data) for name in names})
    loader = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(x, y), 256)
    theirs = timed(measures.get_all_measures, model, initial, loader, net.accuracy(data), 0)
    their_sigma = (theirs[1][experiment_config.ComplexityType.PACBAYES_FLATNESS] ** 2 * len(x)) ** -0.5
    deviations = their_sigma**2, ours[1]["pac-bayes-flatness"] ** -0.5  # they pass sigma^2 as the deviation
    compare(
        "all of Jiang et al.; the PAC-Bayes deviation", (theirs[0], deviations[0]), (ours[0], deviations[1]), opening
    )


def plain_loop(cifar, resnet, **_):
    import torch

    from resnet20 import load

    large = pgdl.Data(np.random.default_rng(0).random((256, 224, 224, 3), np.float32), np.zeros(256, int))
    for name, model, data in (
        ("ResNet-50", resnet50(), large),
        ("ResNet-20", load(resnet), pgdl.load_data(cifar).sample(5000)),
    ):
        opening, net = timed(pgdl.Network, model, input_shape=(3, *data.shape[:2]))
        model, x = model.to(memory_format=torch.channels_last), channels_first(data)[0]
        with torch.inference_mode():
            runs = [timed(lambda: torch.cat([model(batch) for batch in x.split(size)])) for size in (8, 32, 128)]  # noqa: B023
        theirs, ours = min(runs, key=lambda run: run[0]), timed(net.logits, data.inputs)
        compare(f"logits, {name}", (theirs[0], float(theirs[1].max())), (ours[0], ours[1].max()), opening)


def peers(peer_folder, only, **options):
    from pgdl.backends.startup import start_keras

    start_keras("torch")
    sys.path += map(str, (peer_folder, peer_folder / "PyHessian", peer_folder / "robust-generalization-measures/data"))
    pgdl.Network(sys.modules["torch"].nn.Linear(2, 2), input_shape=(2,))  # imports are on neither side's clock
    columns = ["theirs, s", "ours, s", "opening, s", "ratio", "with opening", "their value", "ours"]
    heading("Beside the peers, on PyTorch", "work", *columns)
    for case in (weightwatcher, pyhessian, robust_measures, plain_loop):
        if not only or only in case.__name__:
            case(**options)
