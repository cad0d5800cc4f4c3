"""The hooks, and the installed plugins that implement them."""

import contextlib
import functools
import sys
from collections.abc import Iterable
from dataclasses import dataclass, field
from importlib.metadata import EntryPoint, entry_points
from types import ModuleType
from typing import Any, NamedTuple

import click
import pluggy

from pgdl.errors import InputError, suggestion
from pgdl.inspection.authored import importing_from_text
from pgdl.plugins.measure import Measure, measures_in, type_name

GROUP = "pgdl"
hookimpl = pluggy.HookimplMarker(GROUP)
_hookspec = pluggy.HookspecMarker(GROUP)


class Hooks:
    @_hookspec
    def pgdl_measures(self) -> Iterable[Measure]:
        """The plugin's measures. Without this hook, they are the ones at the top level of its module."""
        raise NotImplementedError

    @_hookspec
    def pgdl_commands(self) -> Iterable[click.Command]:
        """Commands to add to `pgdl`."""
        raise NotImplementedError


@dataclass(frozen=True)
class Plugin:
    owner: str  # the distribution, as pip names it
    target: str  # the entry point's value
    measures: list[Measure] = field(default_factory=list)
    commands: list[click.Command] = field(default_factory=list)
    fault: str | None = None


class Claim(NamedTuple):
    """A measure, with the plugin that offers it under its name."""

    plugin: Plugin
    measure: Measure


def load_plugin(target: str, owner: str = "") -> Plugin:
    loaded: Any = EntryPoint(GROUP, target, GROUP).load()
    if isinstance(loaded, Measure):
        return Plugin(owner, target, [loaded])
    # A manager for each plugin: a hook that raises would otherwise take the others' results with it.
    manager = pluggy.PluginManager(GROUP)
    manager.add_hookspecs(Hooks)
    manager.register(loaded)
    manager.check_pending()
    measures = [item for items in manager.hook.pgdl_measures() for item in items]
    commands = [item for items in manager.hook.pgdl_commands() for item in items]
    if not measures and isinstance(loaded, ModuleType):
        measures = measures_in(loaded)
    if not (measures or commands) or not all(isinstance(item, Measure) for item in measures):
        raise TypeError("it must offer functions decorated with @pgdl.measure")
    return Plugin(owner, target, measures, commands)


@functools.cache
def installed() -> list[Plugin]:
    """Each loads under its own guard, so that a broken one breaks nothing else."""
    plugins = []
    for point in sorted(entry_points(group=GROUP), key=lambda point: point.value):
        owner = point.dist.name if point.dist else point.name
        try:
            with contextlib.redirect_stdout(sys.stderr), importing_from_text({}):
                plugins.append(load_plugin(point.value, owner))
        except (Exception, SystemExit) as error:
            cause = f"{type(error).__name__}: {error}"
            fault = f"The plugin {point.value} is skipped: {cause}. Fix it, or pip uninstall {owner}."
            plugins.append(Plugin(owner, point.value, fault=fault))
    return plugins


def catalogue() -> dict[str, list[Claim]]:
    """Each name, with every plugin that claims it."""
    claims: dict[str, list[Claim]] = {}
    for plugin in installed():
        for item in plugin.measures:
            claims.setdefault(item.name, []).append(Claim(plugin, item))
    return dict(sorted(claims.items()))


def faults() -> list[str]:
    """Broken plugins, and names that more than one claims."""
    clashes = [_clash(name, claims) for name, claims in catalogue().items() if len(claims) > 1]
    return [plugin.fault for plugin in installed() if plugin.fault] + clashes


def find_measure(name: str) -> Claim:
    """The measure of that name; `name@owner` settles a clash."""
    known = catalogue()
    title, _, owner = name.partition("@")
    title = title if title in known else title.lower().replace("_", "-")
    claims = [claim for claim in known.get(title, []) if owner in ("", claim.plugin.owner)]
    if not claims:
        raise InputError(f"unknown measure {name!r}; {suggestion(title, known)} `pgdl measures list` shows all.")
    if len(claims) > 1:
        raise InputError(_clash(title, claims))
    return claims[0]


def get_measure(name: str) -> Measure:
    """An installed measure, to call from one of your own: `get_measure("path-norm")(net, data, over_margin=True)`."""
    return find_measure(name).measure


def summary(plugin: Plugin, item: Measure) -> dict[str, Any]:
    parameters = {
        name: {
            "default": "required" if p.default is p.empty else str(p.default).lower(),
            "type": type_name(p.annotation),
        }
        for name, p in item.parameters.items()
    }
    marks = {
        "outside_rule": item.unlabelled is True,
        "needs": list(item.needs),
        "doc": item.doc,
        "parameters": parameters,
    }
    return {"name": item.name, "plugin": plugin.owner} | marks


def _clash(name: str, claims: list[Claim]) -> str:
    owners = " and by ".join(f"{plugin.owner} ({plugin.target})" for plugin, _ in claims)
    return f"The measure {name!r} is defined by {owners}. Rename one, or write {name}@{claims[0].plugin.owner}."
