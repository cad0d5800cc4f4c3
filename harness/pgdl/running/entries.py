"""`Entry`: a measure with its parameters and its whereabouts, which is all that a worker needs."""

import math
import os
import sys
import tempfile
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, TypeAlias

from pgdl.errors import InputError
from pgdl.formats.archives import extract_submission
from pgdl.formats.documents import children
from pgdl.plugins import catalogue as plugins
from pgdl.plugins.measure import Measure, measure
from pgdl.running import digests

Spec: TypeAlias = str | Path | Measure | Callable[..., Any]
Specs: TypeAlias = Spec | Iterable[Spec]
KIT_FILE = "complexity.py"


@dataclass(frozen=True)
class Entry:
    label: str
    kind: Literal["plugin", "file", "kit", "pickle"]
    location: str  # an entry point's value, or a path
    source: str  # the digest of the code
    name: str | None = None  # which of the measures there; None for the only one
    settings: dict[str, str] = field(default_factory=dict)
    parameters: dict[str, Any] = field(default_factory=dict)
    unlabelled: bool = False

    @property
    def owner(self) -> str:
        """Entries of different owners never share a process."""
        return f"{self.kind} {self.location}"

    @property
    def backend(self) -> str:
        return "tensorflow" if self.kind == "kit" else digests.backend()


def describe(item: Measure, settings: dict[str, str]) -> dict[str, Any]:
    """The fields of an entry that only the measure itself can tell, as plain data."""
    values = item.bind(settings)
    parameters = {key: v if _is_plain(v) else repr(v) for key, v in values.items()}
    return {
        "label": f"{item.name}:{','.join(f'{key}={text}' for key, text in settings.items())}".removesuffix(":"),
        "name": item.name,
        "settings": settings,
        "parameters": parameters,
        "unlabelled": item.wants_unlabelled(values),
    }


def _is_plain(value: Any) -> bool:
    return isinstance(value, int | str | None) or (isinstance(value, float) and math.isfinite(value))


def resolve(specs: Specs, scratch: Path, inspect: Callable[[Entry], list[dict[str, Any]]]) -> list[Entry]:
    """`inspect` imports a file in a worker: one that hangs or crashes on import must not do so here."""
    entries: list[Entry] = []
    for spec in [specs] if isinstance(specs, str | Path) or callable(specs) else specs:
        for entry in _entries(spec, scratch, inspect):
            if entry in entries:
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
        # The same text beside other helpers is another measure.
        return Entry(label, "file", str(path), digests.of_value([path.parent, digests.of_file(path)]))
    if not is_kit_folder(folder := submission_folder(path, scratch)):
        raise InputError(f"{path}: has no {KIT_FILE}. Give a .py file, or a folder or zip with that file in it.")
    return Entry(label, "kit", str(folder), digests.of_files(digests.files_below(folder)))


def split_spec(spec: str) -> tuple[str, dict[str, str]]:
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


def _entries(spec: Spec, scratch: Path, inspect: Callable[[Entry], list[dict[str, Any]]]) -> list[Entry]:
    if callable(spec):
        return [_pickled(spec if isinstance(spec, Measure) else measure(spec), scratch)]
    name, settings = split_spec(str(spec))
    path = Path(name).expanduser()
    if name == "all":
        claims = plugins.catalogue()
        names = [n if len(claims[n]) == 1 else f"{n}@{p.owner}" for n in claims for p, _ in claims[n]]
        known = {n: plugins.find_measure(n)[1].parameters for n in names}
        if unknown := settings.keys() - {key for parameters in known.values() for key in parameters}:
            raise InputError(f"no measure has the parameter {min(unknown)!r}. See `pgdl measures show NAME`.")
        return [_installed(n, {key: text for key, text in settings.items() if key in known[n]}) for n in names]
    looks_like_path = isinstance(spec, Path) or os.sep in name or path.suffix in (".py", ".zip")
    if not looks_like_path and (name in plugins.catalogue() or not path.exists()):
        return [_installed(name, settings)]
    if not path.exists():
        raise InputError(f"{name}: no such file or folder. Give a measure's name, a .py file, or a submission.")
    entry = path_entry(path, scratch)
    if entry.kind == "kit" and settings:
        raise InputError(f"{name}: a kit submission takes no parameters. Leave out the part after the colon.")
    if entry.kind == "kit":
        return [entry]
    return [replace(entry, **found) for found in inspect(replace(entry, settings=settings))]


def _installed(name: str, settings: dict[str, str]) -> Entry:
    plugin, item = plugins.find_measure(name)
    packages = sorted(
        {module.partition(".")[0] for module in (plugin.target.partition(":")[0], item.function.__module__)}
    )
    source = digests.of_value([digests.of_package(package) for package in packages if package in sys.modules])
    entry = Entry(kind="plugin", location=plugin.target, source=source, **describe(item, settings))
    return replace(entry, label=entry.label.replace(item.name, name, 1)) if "@" in name else entry


def _pickled(item: Measure, scratch: Path) -> Entry:
    import cloudpickle

    try:
        payload = cloudpickle.dumps(item)
    except Exception as error:  # pickling runs whatever the objects define
        raise InputError(
            f"{item.name} cannot be sent to a worker ({error}). Make what it uses inside it, or pass debug=True."
        ) from None
    with tempfile.NamedTemporaryFile(dir=scratch, suffix=".pickle", delete=False) as file:
        file.write(payload)
    # A function that is pickled by its name alone is told apart by the file that defines it.
    home = getattr(sys.modules.get(item.function.__module__), "__file__", None)
    source = digests.of_value([digests.of_file(Path(file.name)), home])
    return Entry(kind="pickle", location=file.name, source=source, **describe(item, {}))
