"""The option of every command that opens the user's models."""

import click

loader_option = click.option(
    "--loader", metavar="FILE.py:FUNCTION", help="Your function from a path to a Keras or PyTorch model."
)
