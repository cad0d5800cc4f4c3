"""What the formats that run on PyTorch share."""

import importlib.util
import os
from pathlib import Path, PurePosixPath

from pgdl.errors import InputError

MAX_NUMBERS = 2**29  # in a model's weights


def is_installed(*packages: str) -> bool:
    return all(map(importlib.util.find_spec, packages))


def require_extra(path: Path, what: str, *packages: str) -> None:
    if not is_installed("torch", *packages):
        raise InputError(
            f"{path}: is {what}, which needs the extra pgdl[torch]. In pgdl's folder, run: pip install '.[torch]'"
        )


def file_within(folder: Path, name: str, named_by: Path) -> Path:
    """The file that a model's own file names, which must not lead out of the model's folder."""
    homes = [folder.resolve()]
    # In the Hub's cache, each file of a snapshot is a link into its repository's `blobs`.
    homes += [parent.parent / "blobs" for parent in homes[0].parents if parent.name == "snapshots"]
    relative = PurePosixPath(name)
    is_plain = bool(relative.parts) and not relative.is_absolute() and ".." not in relative.parts and "\0" not in name
    if not (is_plain and any(map(Path(os.path.realpath(folder / relative)).is_relative_to, homes))):
        raise InputError(
            f"{named_by}: names the file {name!r}, which is outside the model's folder. Save the model again, with "
            "all its weights in that folder."
        )
    return folder / relative
