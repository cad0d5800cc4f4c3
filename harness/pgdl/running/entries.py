"""`Entry`: a measure with its parameters and its whereabouts, which is all that a worker needs."""

import math
import os
import sys
import tempfile
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, get_type_hints

from pgdl.data.snapshots import Snapshot
from pgdl.errors import InputError
from pgdl.formats.archives import extract_submission
from pgdl.formats.documents import children
from pgdl.inspection.identity import identify
from pgdl.plugins import catalogue as plugins
from pgdl.plugins.measure import Measure, measure
from pgdl.running import digests
from pgdl.running.sweeps import swept_settings

if TYPE_CHECKING:
    import pydantic

Spec: TypeAlias = str | Path | Measure | Callable[..., Any]
Specs: TypeAlias = Spec | Iterable[Spec]
# Gives `describe` of each measure in a file. It imports the file in a worker, where a hang or a crash does no harm.
DescribeFile: TypeAlias = Callable[["Entry"], list[dict[str, Any]]]
KIT_FILE = "complexity.py"
_OUR_DISTRIBUTION = "pgdl"


@dataclass(frozen=True)
class Entry:
    label: str
    # Installed; in a .py file; a submission of 2020; passed from Python; or one of pgdl's own, which is no measure.
    kind: Literal["plugin", "file", "kit", "pickle", "function"]
    location: str  # `module:name` for a plugin or a function, and a path for the rest
    source: str  # the digest of the code
    name: str | None = None  # which of the measures there; None for the only one
    settings: dict[str, str] = field(default_factory=dict)  # as the user typed them
    parameters: dict[str, Any] = field(default_factory=dict)  # the values of all of them
    unlabelled: bool = False
    predicts_error: bool = False
    pure: bool = False
    built_in: bool = False
    places: tuple[str, ...] = ()  # the files and folders that `source` is the digest of
    stamp: str = ""  # of those, from before they were read
    live: Measure | None = None  # one passed from Python that runs in this process, and so needs no pickle

    @property
    def owner(self) -> str:
        """Entries of different owners never share a process, so that none can change what another computes."""
        return _OUR_DISTRIBUTION if self.built_in else f"{self.kind} {self.location} {self.name}"

    def is_unchanged(self) -> bool:
        try:
            return not self.places or Snapshot.of(digests.files_at(self.places)).stamp == self.stamp
        except InputError:
            return False


def describe(item: Measure, settings: dict[str, str]) -> dict[str, Any]:
    """The fields of an entry that only the measure itself can tell, as plain data."""
    values = item.bind(settings)
    typed = ",".join(f"{key}={text}" for key, text in settings.items())
    return {
        "label": f"{item.name}:{typed}" if typed else item.name,
        "name": item.name,
        "settings": settings,
        "parameters": {key: value if _is_plain(value) else repr(value) for key, value in values.items()},
        "unlabelled": item.wants_unlabelled(values),
        "predicts_error": item.is_error_estimate(values),
        "pure": item.pure,
    }


def _is_plain(value: Any) -> bool:
    return isinstance(value, int | str | None) or (isinstance(value, float) and math.isfinite(value))


def resolve(specs: Specs, scratch: Path, describe_file: DescribeFile, *, in_this_process: bool = False) -> list[Entry]:
    """An entry for each measure that the specs name, under labels that differ."""
    entries: list[Entry] = []
    for spec in [specs] if isinstance(specs, str | Path) or callable(specs) else specs:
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


def is_kit_folder(folder: Path) -> bool:
    return (folder / KIT_FILE).is_file()


def submission_folder(path: Path, scratch: Path, suits: Callable[[Path], bool] = is_kit_folder) -> Path:
    """The folder, or the zip unpacked; then down through lone subfolders, until one `suits`."""
    folder = path
    if path.is_file():
        extract_submission(path, folder := Path(tempfile.mkdtemp(dir=scratch, prefix="zip-")))
    while not suits(folder) and len(inner := [p for p in children(folder) if p.is_dir() and not p.is_symlink()]) == 1:
        folder = inner[0]
    return folder


def path_entry(path: Path, scratch: Path) -> Entry:
    """A `.py` file, or a kit submission's folder or zip, of which nothing is imported."""
    label, path = Path(os.path.abspath(path)).name, path.resolve()  # noqa: PTH100 (a link keeps its own name)
    if path.is_file() and path.suffix == ".py":
        entry = _with_source(Entry(label, "file", str(path), ""), [str(path)])
        # The same text beside other helpers is another measure.
        return replace(entry, source=digests.of_value([path.parent, entry.source]))
    if not is_kit_folder(folder := submission_folder(path, scratch)):
        raise InputError(f"{path}: has no {KIT_FILE}. Give a .py file, or a folder or zip with that file in it.")
    return _with_source(Entry(label, "kit", str(folder), ""), [str(folder)])


def function_entry(function: Callable[..., Any], arguments: dict[str, Any], *, unlabelled: bool) -> Entry:
    """One of pgdl's own functions. Its source is in the harness's digest, which every key holds."""
    location = f"{function.__module__}:{function.__name__}"
    return Entry(
        function.__name__, "function", location, location, parameters=arguments, unlabelled=unlabelled, built_in=True
    )


def return_adapter(function: Callable[..., Any]) -> "pydantic.TypeAdapter[Any]":
    """Turns what the function returns into JSON, and back."""
    import pydantic

    return pydantic.TypeAdapter(get_type_hints(function, include_extras=True)["return"])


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
    if entry.kind == "kit" and settings:
        raise InputError(f"{name}: a kit submission takes no parameters. Leave out the part after the colon.")
    if entry.kind == "kit":
        return [entry]
    return [replace(entry, **found) for found in describe_file(replace(entry, settings=settings))]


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
    built_in = plugin.owner == _OUR_DISTRIBUTION
    entry = Entry(kind="plugin", location=plugin.target, source="", built_in=built_in, **describe(item, settings))
    if "@" in name:
        entry = replace(entry, label=entry.label.replace(item.name, name, 1))
    return _with_source(entry, places)


def _with_source(entry: Entry, places: list[str]) -> Entry:
    files = digests.files_at(places)
    stamp = Snapshot.of(files).stamp
    return replace(entry, source=digests.of_files(files), places=tuple(places), stamp=stamp)


def _from_python(item: Measure, scratch: Path, in_this_process: bool) -> Entry:
    claims = plugins.catalogue().get(item.name, [])
    if len(claims) == 1 and claims[0].measure is item and claims[0].plugin.owner == _OUR_DISTRIBUTION:
        return _installed(item.name, {})
    if in_this_process:
        return Entry(
            kind="pickle", location=str(id(item)), source=identify(item.function), live=item, **describe(item, {})
        )
    from pgdl.running.shipping import pack

    with tempfile.NamedTemporaryFile(dir=scratch, suffix=".pickle", delete=False) as file:
        file.write(pack(item))
    return Entry(kind="pickle", location=file.name, source=digests.of_file(Path(file.name)), **describe(item, {}))
