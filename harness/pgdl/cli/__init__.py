"""The `pgdl` command. Each subcommand is one call of the Python API, imported only when it runs."""

import signal
import sys
from typing import Any

import click

from pgdl.cli import leaderboard, measures, rank, scoring, tasks
from pgdl.errors import DISK_FULL, InputError
from pgdl.plugins import catalogue as plugins
from pgdl.progress import printable


class _Main(click.Group):
    """Adds the plugins' commands, and turns bad input into one message."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list({**self.commands, **self._from_plugins()})

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return self.commands.get(cmd_name) or self._from_plugins().get(cmd_name)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise
        except (InputError, OSError) as error:
            click.echo(f"Error: {printable(_message(error))}", err=True)
            ctx.exit(2)
        except KeyboardInterrupt:
            click.echo("\nInterrupted. The same command resumes from what was finished.", err=True)
            ctx.exit(130)

    def _from_plugins(self) -> dict[str, click.Command]:
        return {str(command.name): command for plugin in plugins.installed() for command in plugin.commands}


def _message(error: InputError | OSError) -> str:
    if isinstance(error, OSError) and error.errno in DISK_FULL:
        return f"{error.filename or 'a file'}: cannot be written, since its disk is full. Free some space."
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}. Check that path."
    return str(error)


@click.group(cls=_Main, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="pgdl", prog_name="pgdl")
def pgdl() -> None:
    """Score complexity measures against the generalization of trained models."""


for command in (scoring.score, scoring.compare, scoring.predict, rank.rank, leaderboard.leaderboard):
    pgdl.add_command(command)
for command in (measures.measures, tasks.tasks, tasks.cache):
    pgdl.add_command(command)


def main() -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))  # clean up, as on Ctrl-C
    pgdl()
