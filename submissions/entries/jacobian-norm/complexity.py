"""A kit-style entry with a sibling module: how steep the top logit is, for its size."""

from slopes import relative_slopes


def complexity(model, dataset):
    images, _ = next(iter(dataset.shuffle(2000, seed=0).batch(256)))
    return relative_slopes(model, images).numpy().mean()
