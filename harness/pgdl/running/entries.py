"""`Entry`: a measure with its parameters and its whereabouts, which is all that a worker needs."""

import math
import os
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, get_type_hints

from pgdl.data.snapshots import Snapshot
from pgdl.errors import InputError
from pgdl.formats.archives import extract_submission
from pgdl.formats.documents import children
from pgdl.plugins.measure import Measure
from pgdl.running import digests

if TYPE_CHECKING:
    import pydantic

KIT_FILE = "complexity.py"
OUR_DISTRIBUTION = "pgdl"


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
        return OUR_DISTRIBUTION if self.built_in else f"{self.kind} {self.location} {self.name}"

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
        entry = with_source(Entry(label, "file", str(path), ""), [str(path)])
        # The same text beside other helpers is another measure.
        return replace(entry, source=digests.of_value([path.parent, entry.source]))
    if not is_kit_folder(folder := submission_folder(path, scratch)):
        raise InputError(f"{path}: has no {KIT_FILE}. Give a .py file, or a folder or zip with that file in it.")
    return with_source(Entry(label, "kit", str(folder), ""), [str(folder)])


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


def with_source(entry: Entry, places: list[str]) -> Entry:
    """The entry with the digest of the code in these files and folders."""
    files = digests.files_at(places)
    stamp = Snapshot.of(files).stamp
    return replace(entry, source=digests.of_files(files), places=tuple(places), stamp=stamp)
