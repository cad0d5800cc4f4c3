"""Stand-ins for a test set, made from the training set alone.

An alteration must keep the label, stay near the data's distribution, and not be one that training has already made
the model immune to. Hence images are not only moved, but also given a classmate's appearance.
"""

import math
import mmap
from dataclasses import dataclass
from typing import Literal

import numpy as np

import pgdl
from pgdl import Array, Samples
from pgdl_measures.geometry import distances
from pgdl_measures.sampling import with_classmates

RECIPES = 8
KEPT_IN_A_BLEND = 0.92
WARP_REACH = 0.035  # of the image's side
MIRROR_TOLERANCE = 1.1  # on squared distances to the nearest classmates
_GROUP = 600  # a larger class is altered in groups, which bounds the search for neighbours
_GROUP_NUMBERS = 2**23  # and memory, where examples are large
_CHUNK_NUMBERS = 2**20  # of large examples, so many are altered at once
_CLASSMATES = 12
_NEAR, _CLOSEST = 30, 3
_SMOOTHNESS = 0.15  # of warps and of lighting: a Gaussian's deviation, as a share of the side
_Sort = Literal["photos", "objects", "features"]  # objects are images with a plain ground, such as digits


def usual_count(data: pgdl.Data) -> int:
    """How many stand-ins fit the time limit on the largest models, and 400 MB."""
    return min(8000, _fitting_memory(data))


def _fitting_memory(data: pgdl.Data) -> int:
    return max(100, 3 * 2**25 // math.prod(data.shape))


def originals(data: pgdl.Data, samples: Samples | None = None) -> pgdl.Data:
    """The examples to make stand-ins from."""
    samples = samples or usual_count(data)
    return with_classmates(data, samples, _CLASSMATES).sample(samples)


@pgdl.per_task
def only_shifted(data: pgdl.Data) -> pgdl.Data:
    """Images, each moved by one pixel in 32 and otherwise as it was."""
    inputs = _as_stored(data)
    layout = _ImageAxes(inputs.shape[1:])
    x = layout.from_images(_shift(layout.to_images(inputs[:]), data.rng("shifts")))
    return pgdl.Data(x.reshape(len(data), *data.shape), data.y, data.seed, kind=data.kind)


def are_images(data: pgdl.Data) -> bool:
    return data.kind == "images" and _have_image_layout(data.sample(256))


@pgdl.per_task
def _have_image_layout(data: pgdl.Data) -> bool:
    return _image_layout(_as_stored(data)) is not None


def _as_stored(data: pgdl.Data) -> pgdl.Rows:
    """So that all models get the same stand-ins, whether they take their inputs flat or not."""
    same_size = data.stored_shape and math.prod(data.stored_shape) == math.prod(data.shape)
    return data.inputs.reshape(data.stored_shape) if data.stored_shape and same_size else data.inputs


@pgdl.per_task
def stand_ins(data: pgdl.Data, wanted: int) -> pgdl.Data:
    """As many altered copies of each example, from one to eight, as come nearest to `wanted`. The recipes take turns.

    Stand-in i is made from example i modulo their number.
    """
    copies = max(1, min(round(wanted / len(data)), _fitting_memory(data) // len(data), RECIPES))
    count, size, inputs = copies * len(data), math.prod(data.shape), _as_stored(data)
    layout = _image_layout(inputs) if data.kind == "images" else None
    sort = _sort_of(data, layout)
    bounds, rng = _bounds(inputs, layout), data.rng("stand-ins")
    sources, turn = np.arange(count) % len(data), np.arange(count) // len(data)
    # Mapped, so that the memory goes back to the system once they are shared; a worker's heap would keep it.
    x = np.frombuffer(mmap.mmap(-1, 4 * count * size), np.float32).reshape(count, *inputs.shape[1:])
    largest_group = min(_GROUP, max(_CLASSMATES, _GROUP_NUMBERS // size))
    for members in data.class_members():
        for group in np.array_split(rng.permutation(members), math.ceil(len(members) / largest_group)):
            classmates = _Classmates.of(layout.to_images(inputs[group]) if layout else inputs[group], sort)
            rows = np.flatnonzero(np.isin(sources, group))
            chunks = 1 if largest_group == _GROUP else min(len(rows), math.ceil(len(rows) * size / _CHUNK_NUMBERS))
            for some in np.array_split(rows, chunks):
                position = np.argsort(group)[np.searchsorted(np.sort(group), sources[some])]
                altered = np.clip(classmates.altered(position, (position + turn[some]) % RECIPES, rng), *bounds)
                x[some] = layout.from_images(altered) if layout else altered
    return pgdl.Data(x.reshape(count, *data.shape), data.y[sources], data.seed, kind=data.kind)


def _sort_of(data: pgdl.Data, layout: "_ImageAxes | None") -> _Sort:
    """Photos differ from one another everywhere in the frame."""
    if layout is None:
        return "features"
    images = layout.to_images(_as_stored(data.sample(_glimpse_count(layout)))[:])
    least, usual = np.percentile(images.std(axis=0).mean(axis=-1), [5, 50])
    return "photos" if least > 0.6 * usual else "objects"


@dataclass(frozen=True)
class _Classmates:
    """Examples of one class."""

    examples: Array
    centre: Array
    nearest: Array  # for each, the indices of the nearest third of the others
    sort: _Sort
    may_be_mirrored: bool

    @classmethod
    def of(cls, examples: Array, sort: _Sort) -> "_Classmates":
        apart = _apart(examples, examples)
        nearest = np.argsort(apart, axis=1)[:, : max(1, len(examples) // 3)]
        may_be_mirrored = sort != "features" and _mirrors_look_alike(examples, apart)
        return cls(examples, examples.mean(axis=0), nearest, sort, may_be_mirrored)

    def altered(self, chosen: Array, recipes: Array, rng: np.random.Generator) -> Array:
        """The `chosen` examples, each altered with the help of its classmates; an image by its recipe, 0 to 7."""
        if self.sort == "features":  # with nothing else to break memorization, a blend must go further
            return _blend(self.examples[chosen], self._one_of(chosen, rng), self.centre, 0.8)
        result = np.empty_like(self.examples[chosen])
        for recipe in np.unique(recipes):
            result[recipes == recipe] = self._altered_images(chosen[recipes == recipe], recipe, rng)
        return result

    def _altered_images(self, chosen: Array, recipe: int, rng: np.random.Generator) -> Array:
        x = self.examples[chosen]

        def mirrored(images: Array) -> Array:
            return images[:, :, ::-1] if self.may_be_mirrored else images

        def near() -> Array:
            return self._one_of(chosen, rng, among=_NEAR)

        match recipe:
            case 0 | 1 | 2 | 6 if self.sort == "photos":  # what a model that was trained with crops still goes by
                any_classmate = self.examples[rng.integers(len(self.examples), size=len(x))]
                return _tone(_relight(_shift(mirrored(x), rng), near()), any_classmate)
            case 0 | 6:
                return _tone(_shift(mirrored(x), rng), self._one_of(chosen, rng))
            case 1:
                return _blend(_shift(mirrored(x), rng), self._one_of(chosen, rng), self.centre)
            case 2:
                return _histogram(_warp(mirrored(x), rng), self._one_of(chosen, rng))
            case 3:
                return _histogram(mirrored(x), self._one_of(chosen, rng))
            case 4:
                return _histogram(mirrored(x + 0.5 * (near() - near())), near())
            case 5:
                return _histogram(mirrored(_blend(x, near(), self.centre, 0.75)), near())
        return _histogram(_shift(mirrored(x + 0.6 * self._close_difference(chosen, rng)), rng), near())

    def _one_of(self, chosen: Array, rng: np.random.Generator, among: int | None = None) -> Array:
        """For each of the chosen, a random one of its nearest classmates."""
        nearest = self.nearest[:, :among]
        return np.asarray(self.examples[nearest[chosen, rng.integers(nearest.shape[1], size=len(chosen))]])

    def _close_difference(self, chosen: Array, rng: np.random.Generator) -> Array:
        """Between one of the closest classmates and that one's own nearest, with a random sign."""
        close = self.nearest[chosen, rng.integers(min(_CLOSEST, self.nearest.shape[1]), size=len(chosen))]
        signs = rng.choice(np.array([-1, 1], np.float32), (len(chosen), 1, 1, 1))
        return np.asarray(signs * (self.examples[close] - self.examples[self.nearest[close, 0]]))


def _apart(first: Array, second: Array) -> Array:
    apart = distances(first.reshape(len(first), -1), second.reshape(len(second), -1))
    np.fill_diagonal(apart, np.inf)
    return apart


def _mirrors_look_alike(images: Array, apart: Array) -> bool:
    """Whether a mirrored image is as near to its classmates as the image is: true of cats, not of digits or shoes."""
    if len(images) < 4:
        return False
    own, mirrored = (
        np.sum(np.sort(d, axis=1)[:, :3] ** 2, axis=1) for d in (apart, _apart(images[:, :, ::-1], images))
    )
    return bool(np.median(mirrored / np.maximum(own, 1e-12)) < MIRROR_TOLERANCE)


def _shift(x: Array, rng: np.random.Generator) -> Array:
    """By one pixel in 32, in one of eight directions."""
    count, height, width = x.shape[:3]
    steps = np.array([(a, b) for a in (-1, 0, 1) for b in (-1, 0, 1) if a or b])[rng.integers(8, size=count)]
    rows, columns = (
        np.clip(np.arange(side) + step[:, None] * max(1, side // 32), 0, side - 1)
        for side, step in zip((height, width), steps.T, strict=True)
    )
    return np.asarray(x[np.arange(count)[:, None, None], rows[:, :, None], columns[:, None, :]])


def _warp(x: Array, rng: np.random.Generator) -> Array:
    """Along a smooth random field, with a windowed sinc: bilinear interpolation would blur, and measure that."""
    count, height, width = x.shape[:3]
    # A Gaussian filter is a product with a circulant matrix along each axis.
    down, across = (
        np.exp(-(((np.subtract.outer(np.arange(n), np.arange(n)) / n + 0.5) % 1 - 0.5) ** 2) / (2 * _SMOOTHNESS**2))
        for n in (height, width)
    )
    field = down @ rng.standard_normal((2, count, height, width)) @ across
    field *= WARP_REACH / np.sqrt(np.mean(field**2, axis=(0, 2, 3), keepdims=True))
    rows, columns = (
        _taps(np.arange(height)[:, None] + height * field[0], height),
        _taps(np.arange(width) + width * field[1], width),
    )
    image = np.arange(count)[:, None, None]
    return np.asarray(sum(x[image, r, c] * (p * q)[..., None] for r, p in rows for c, q in columns))


def _taps(positions: Array, side: int) -> list[tuple[Array, Array]]:
    """Four indices around each position, with their weights."""
    positions = np.clip(positions, 0, side - 1).astype(np.float32)
    indices = np.floor(positions) + np.arange(-1, 3, dtype=np.float32).reshape(4, 1, 1, 1)
    weights = np.sinc(positions - indices) * np.sinc((positions - indices) / 2.5)
    return list(zip(np.clip(indices, 0, side - 1).astype(int), weights / weights.sum(axis=0), strict=True))


def _tone(x: Array, partners: Array) -> Array:
    """Each channel with the partner's mean and spread."""
    (mean, spread), (new_mean, new_spread) = (
        (images.mean(axis=(1, 2), keepdims=True), images.std(axis=(1, 2), keepdims=True)) for images in (x, partners)
    )
    return np.asarray((x - mean) / (spread + 1e-3 * new_spread + 1e-30) * new_spread + new_mean)


def _relight(x: Array, partners: Array) -> Array:
    """With the partner's broad patches of light and colour, and its own details."""
    down, across = (
        np.exp(-((np.subtract.outer(np.arange(n), np.arange(n)) / n) ** 2) / (2 * _SMOOTHNESS**2), dtype=np.float32)
        for n in x.shape[1:3]
    )
    planes = np.ascontiguousarray(np.moveaxis(partners - x, -1, 1))
    broad = (down / down.sum(axis=1, keepdims=True)) @ planes @ (across / across.sum(axis=0))
    return np.asarray(x + np.moveaxis(broad, 1, -1))


def _histogram(x: Array, partners: Array) -> Array:
    """Each channel with the partner's values, in its own order. Equal pixels are ordered by their surroundings."""
    padded = np.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)], mode="edge")
    around = padded[:, :-2, 1:-1] + padded[:, 2:, 1:-1] + padded[:, 1:-1, :-2] + padded[:, 1:-1, 2:]
    flat = len(x), -1, x.shape[3]
    result = np.empty_like(x.reshape(flat))
    np.put_along_axis(
        result, np.argsort((x + 2.5e-4 * around).reshape(flat), axis=1), np.sort(partners.reshape(flat), axis=1), 1
    )
    return result.reshape(x.shape)


def _blend(x: Array, partners: Array, centre: Array, kept: float = KEPT_IN_A_BLEND) -> Array:
    """A mixture with the class's own variance; a midpoint would be an easier example than either end."""
    return np.asarray(centre + kept * (x - centre) + (1 - kept**2) ** 0.5 * (partners - centre))


@dataclass(frozen=True)
class _ImageAxes:
    shape: tuple[int, ...]

    @property
    def channels_first(self) -> bool:
        return len(self.shape) == 3 and self.shape[0] < 8

    def to_images(self, x: Array) -> Array:
        return np.moveaxis(x, 1, -1) if self.channels_first else x.reshape(*x.shape[:3], -1)

    def from_images(self, images: Array) -> Array:
        return np.moveaxis(images, -1, 1) if self.channels_first else images.reshape(-1, *self.shape)


def _bounds(inputs: pgdl.Rows, layout: _ImageAxes | None) -> tuple[Array, Array]:
    """The least and the greatest value of each channel of images, or else of each feature."""
    lows, highs = [], []
    for chunk in inputs.chunks():
        values, axes = (layout.to_images(chunk), (0, 1, 2)) if layout else (chunk, (0,))
        lows.append(values.min(axis=axes))
        highs.append(values.max(axis=axes))
    return np.min(lows, axis=0), np.max(highs, axis=0)


def _image_layout(inputs: pgdl.Rows) -> _ImageAxes | None:
    """Images have two long axes along which neighbouring values are alike, whatever the model calls them."""
    if len(inputs.shape) not in (3, 4):
        return None
    layout = _ImageAxes(inputs.shape[1:])
    images = layout.to_images(inputs[: _glimpse_count(layout)])
    smooth = min(images.shape[1:3]) >= 8 and all(
        np.diff(images, axis=axis).var() < 1.4 * images.var() for axis in (1, 2)
    )
    return layout if smooth else None


def _glimpse_count(layout: _ImageAxes) -> int:
    return min(256, max(8, _GROUP_NUMBERS // math.prod(layout.shape)))
