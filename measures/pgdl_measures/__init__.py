"""The built-in measures: an ordinary plugin, which uses only pgdl's public names."""

import click

import pgdl
from pgdl_measures import (
    all_layer,
    augmentation,
    curvature,
    flatness,
    jacobian,
    margins,
    mixup,
    noise,
    norms,
    spectra,
    transport,
    unlabelled,
)
from pgdl_measures.holdout import shifted, synthetic
from pgdl_measures.layerwise.command import layers
from pgdl_measures.pnml import commands, measures

_MODULES = (
    all_layer,
    augmentation,
    curvature,
    flatness,
    jacobian,
    shifted,
    synthetic,
    margins,
    mixup,
    noise,
    norms,
    spectra,
    transport,
    unlabelled,
    measures,
)


@pgdl.hookimpl
def pgdl_measures() -> list[pgdl.Measure]:
    return [item for module in _MODULES for item in vars(module).values() if isinstance(item, pgdl.Measure)]


@pgdl.hookimpl
def pgdl_commands() -> list[click.Command]:
    return [layers, commands.pnml]
