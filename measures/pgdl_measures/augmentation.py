"""Sensitivity to fixed augmentations: the competition's second place (Aithal, Kashyap and Subramanyam, 2021)."""

import numpy as np

import pgdl
from pgdl import Array, Samples, Tensor, ops
from pgdl_measures.sampling import draw


@pgdl.measure(needs="images")
def augmentation_sensitivity(net: pgdl.Network, data: pgdl.Data, *, samples: Samples | None = None) -> float:
    """Mean over examples of the summed change in top probability under seven transforms (second place).

    A transform that changes the prediction adds its penalty instead: flip 6, saturation 1, crop 2, Sobel 3,
    brightness 1, flip and saturation 12, erased rectangle 2. `samples` defaults to 1,500.
    """
    sample, rng = draw(net, data, samples, 1500), data.rng("augmentation")
    factors, holes = rng.uniform(0.6, 1.6, (len(sample), 2)), _holes(rng, len(sample), *net.input_shape[:2])
    clean = net.logits(sample.inputs)
    logits = net.map(_transformed_logits, sample.inputs, factors, *holes)
    if net.input_shape[2] == 1:  # saturation leaves a grey image as it is
        logits = np.concatenate([logits, clean[:, None], logits[:, :1]], axis=1)
    penalties = np.array([6, 2, 3, 1, 2, 1, 12])
    held = logits.argmax(axis=2) == clean.argmax(axis=1)[:, None]
    changes = np.abs(_top_probability(logits) - _top_probability(clean)[:, None])
    return float(np.where(held, changes, penalties).sum(axis=1).mean())


def saturate(x: Tensor, factors: Tensor) -> Tensor:
    """Scale HSV saturation, at most to 1, keeping hue and value."""
    value = ops.max(x, axis=-1, keepdims=True)
    most = ops.divide_no_nan(ops.maximum(value, 0.0), value - ops.min(x, axis=-1, keepdims=True))
    return value - (value - x) * ops.minimum(ops.reshape(factors, (-1, 1, 1, 1)), most)


def crop(x: Tensor) -> Tensor:
    """The central 90%, at the original size."""
    height, width = x.shape[1:3]
    top, left = int((height - 0.9 * height) / 2), int((width - 0.9 * width) / 2)
    return ops.image.resize(x[:, top : height - top, left : width - left], (height, width), data_format="channels_last")


def sobel(x: Tensor) -> Tensor:
    """The horizontal gradient, over 4, plus 0.5."""
    padded = ops.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)], mode="reflect")
    across = padded[:, :, 2:] - padded[:, :, :-2]
    return (across[:, :-2] + 2 * across[:, 1:-1] + across[:, 2:]) / 4 + 0.5


def _holes(rng: np.random.Generator, count: int, *sides: int) -> list[Array]:
    """For each side, which of its positions each example's erased rectangle covers."""
    area, covered = np.prod(sides), []
    for side in sides:
        shortest = min(round(np.sqrt(0.02 * area * 0.3)), side - 1)
        length = rng.integers(shortest, max(shortest + 1, min(round(np.sqrt(0.4 * area / 0.3)), side)), (count, 1))
        start = rng.integers(0, side - length)
        covered.append(((np.arange(side) >= start) & (np.arange(side) < start + length)).astype(np.float32))
    return covered


def _transformed_logits(f: pgdl.Forward, x: Tensor, factors: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    flipped = ops.flip(x, axis=2)
    images = [flipped, crop(x), sobel(x), x + 0.5, x * (1 - rows[:, :, None, None] * columns[:, None, :, None])]
    if x.shape[3] == 3:
        images += [saturate(x, factors[:, 0]), saturate(flipped, factors[:, 1])]
    return ops.swapaxes(ops.scan(lambda _, batch: ((), f(batch)), (), ops.stack(images))[1], 0, 1)


def _top_probability(logits: Array) -> Array:
    return np.asarray(1 / np.exp(logits - logits.max(axis=-1, keepdims=True), dtype=float).sum(axis=-1))
