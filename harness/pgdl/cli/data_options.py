"""The options with which a user says what their data means. They are the keywords of `pgdl.load_data`."""

import functools
from collections.abc import Callable
from typing import Any

import click

_OPTIONS = (
    click.option("--label", metavar="COLUMN", help="A table's column of labels.  [default: label, target, class or y]"),
    click.option("--ignore", metavar="COLUMN", multiple=True, help="A column that is not an input. Repeatable."),
    click.option(
        "--classes",
        metavar="A,B,...|FILE",
        help="The classes in the order of the model's outputs.  [default: alphabetical]",
    ),
    click.option(
        "--scale",
        metavar="SCALE",
        help="none, 0..1, 0..255, -1..1, standardize, imagenet, caffe, or MEAN/DEVIATION.  [default: for pixels, "
        "what each model fits; else none]",
    ),
    click.option("--kind", type=click.Choice(["images", "features", "tokens"]), help="[default: by the data's shape]"),
    click.option("--image-size", metavar="HxW", help="For models that leave it open.  [default: that of most images]"),
)


def data_options(command: Callable[..., Any]) -> Callable[..., Any]:
    return functools.reduce(lambda wrapped, option: option(wrapped), reversed(_OPTIONS), command)
