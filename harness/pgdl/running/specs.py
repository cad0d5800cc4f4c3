"""From what the user names (a measure, `all`, a path or a function, with settings) to entries."""

import os
import sys
import tempfile
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias

from pgdl.errors import InputError
from pgdl.inspection.identity import identify
from pgdl.plugins import catalogue as plugins
from pgdl.plugins.measure import Measure, measure
from pgdl.running import digests
from pgdl.running.entries import OUR_DISTRIBUTION, Entry, describe, path_entry, with_source
from pgdl.running.sweeps import swept_settings

Spec: TypeAlias = str | Path | Measure | Callable[..., Any]
Specs: TypeAlias = Spec | Iterable[Spec]
# Gives `describe` of each measure in a file. It imports the file in a worker, where a hang or a crash does no harm.
DescribeFile: TypeAlias = Callable[[Entry], list[dict[str, Any]]]


def resolve(specs: Specs, scratch: Path, describe_file: DescribeFile, *, in_this_process: bool = False) -> list[Entry]:
    """An entry for each measure that the specs name, under labels that differ."""
    entries: list[Entry] = []
    for spec in listed(specs):
        if callable(spec):
            found = [_from_python(spec if isinstance(spec, Measure) else measure(spec), scratch, in_this_process)]
        else:
            found = _swept(spec, scratch, describe_file)
        for entry in found:
            if entry in entries:  # named twice
                continue
            labels, number = [other.label for other in entries], 1
            while (label := entry.label if number == 1 else f"{entry.label}#{number}") in labels:
                number += 1
            entries.append(replace(entry, label=label))
    if not entries:
        raise InputError("no measure was given. `pgdl measures list` shows the installed ones.")
    return entries


def listed(specs: Specs) -> list[Spec]:
    return [specs] if isinstance(specs, str | Path) or callable(specs) else list(specs)


def split_spec(spec: str) -> tuple[str, dict[str, str]]:
    """`name:key=value,key=value`, as the name and the settings."""
    head, colon, tail = spec.rpartition(":")
    if not colon or Path(spec).exists():
        return spec.strip(), {}
    settings = {}
    for setting in filter(str.strip, tail.split(",")):
        key, equals, text = (part.strip() for part in setting.partition("="))
        key = key.replace("-", "_")
        if not (key and equals and text) or key in settings:
            raise InputError(f"{spec}: cannot read {setting!r}. Write name:key=value,key=value, with each key once.")
        settings[key] = text
    return head.strip(), settings


def _swept(spec: str | Path, scratch: Path, describe_file: DescribeFile) -> list[Entry]:
    name, settings = split_spec(str(spec))

    def at(chosen: dict[str, str]) -> list[Entry]:
        return _at_settings(name, chosen, scratch, describe_file, is_path=isinstance(spec, Path))

    def accepts(chosen: dict[str, str]) -> bool:
        try:
            return bool(at(chosen))
        except InputError:
            return False

    entries = [entry for chosen in swept_settings(settings, accepts) for entry in at(chosen)]
    names = [entry.name for entry in entries]
    return sorted(entries, key=lambda entry: names.index(entry.name))  # each measure's sweep stays together


def _at_settings(
    name: str, settings: dict[str, str], scratch: Path, describe_file: DescribeFile, *, is_path: bool
) -> list[Entry]:
    path = Path(name).expanduser()
    if name == "all":
        return _all_installed(settings)
    looks_like_path = is_path or os.sep in name or path.suffix in (".py", ".zip")
    if not looks_like_path and (name in plugins.catalogue() or not path.exists()):
        return [_installed(name, settings)]
    if not path.exists():
        raise InputError(f"{name}: no such file or folder. Give a measure's name, a .py file, or a submission.")
    entry = path_entry(path, scratch)
    entries = [entry]
    if entry.kind == "file":  # which may prove to be a kit submission too
        entries = [replace(entry, **found) for found in describe_file(replace(entry, settings=settings))]
    if settings and entries[0].kind == "kit":
        raise InputError(f"{name}: a kit submission takes no parameters. Leave out the part after the colon.")
    return entries


def _all_installed(settings: dict[str, str]) -> list[Entry]:
    """Each setting goes to the measures that have that parameter."""
    parameters = {
        name if len(claims) == 1 else f"{name}@{plugin.owner}": item.parameters
        for name, claims in plugins.catalogue().items()
        for plugin, item in claims
    }
    if unknown := settings.keys() - {key for known in parameters.values() for key in known}:
        raise InputError(f"no measure has the parameter {min(unknown)!r}. See `pgdl measures show NAME`.")
    return [
        _installed(name, {key: text for key, text in settings.items() if key in known})
        for name, known in parameters.items()
    ]


def _installed(name: str, settings: dict[str, str]) -> Entry:
    plugin, item = plugins.find_measure(name)
    modules = plugin.target.partition(":")[0], item.function.__module__
    packages = sorted({module.partition(".")[0] for module in modules} & sys.modules.keys())
    places = [place for package in packages for place in digests.places_of_package(package)]
    built_in = plugin.owner == OUR_DISTRIBUTION
    entry = Entry(kind="plugin", location=plugin.target, source="", built_in=built_in, **describe(item, settings))
    if "@" in name:
        entry = replace(entry, label=entry.label.replace(item.name, name, 1))
    return with_source(entry, places)


def _from_python(item: Measure, scratch: Path, in_this_process: bool) -> Entry:
    claims = plugins.catalogue().get(item.name, [])
    if len(claims) == 1 and claims[0].measure is item and claims[0].plugin.owner == OUR_DISTRIBUTION:
        return _installed(item.name, {})
    if in_this_process:
        return Entry(
            kind="pickle", location=str(id(item)), source=identify(item.function), live=item, **describe(item, {})
        )
    from pgdl.running.shipping import pack

    with tempfile.NamedTemporaryFile(dir=scratch, suffix=".pickle", delete=False) as file:
        file.write(pack(item))
    return Entry(kind="pickle", location=file.name, source=digests.of_file(Path(file.name)), **describe(item, {}))
