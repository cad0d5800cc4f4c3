"""The option of every command that opens the user's models."""

from collections.abc import Callable

import click

from pgdl.cli.options import Command

loader_option: Callable[[Command], Command] = click.option(
    "--loader", metavar="FILE.py:FUNCTION", help="Your function from a path to a Keras or PyTorch model."
)
