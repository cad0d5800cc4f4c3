"""Telling a bundle that is as pgdl wrote it from any other file, since only such a one may be replaced."""

import datetime
import hashlib
import re
import zipfile
from pathlib import Path

from pgdl.errors import InputError
from pgdl.formats.writing import is_taken

_PAGES = ["competition.yaml", "overview.md", "terms.md", "Dockerfile", "logo.png"]
_OTHER_MEMBERS = r"(ingestion_program|scoring_program|input_data|reference_data)/.*[^/]"
# CRC-32 of the terms that release 0.2.0 wrote, and the end of its overview.
_OLD_TERMS = 1061428018
_OLD_OVERVIEW_END = b"Entries are ranked by the mean over tasks.\n"


def seal(bundle: zipfile.ZipFile) -> None:
    bundle.comment = _seal_of(bundle)


def require_replaceable(path: Path) -> None:
    if is_taken(path) and not _is_untouched(path):
        raise InputError(
            f"{path}: exists, and is not a bundle that is still as pgdl wrote it. Move it away, or choose another "
            "--out."
        )


def _seal_of(bundle: zipfile.ZipFile) -> bytes:
    members = [(member.filename, member.CRC, member.file_size) for member in bundle.infolist()]
    return f"pgdl {hashlib.sha256(ascii(members).encode()).hexdigest()}".encode()


def _is_untouched(path: Path) -> bool:
    if path.is_symlink() or not path.is_file():
        return False
    try:
        with zipfile.ZipFile(path) as bundle:
            return bundle.comment == _seal_of(bundle) if bundle.comment else _is_untouched_without_seal(bundle)
    except zipfile.BadZipFile:
        return False


def _is_untouched_without_seal(bundle: zipfile.ZipFile) -> bool:
    """Release 0.2.0 wrote the pages first, in one order and at one moment. Editing or zipping again undoes that."""
    names = bundle.namelist()
    if names[:5] != _PAGES or not all(re.fullmatch(_OTHER_MEMBERS, name) for name in names[5:]):
        return False
    times = [datetime.datetime(*bundle.getinfo(name).date_time) for name in _PAGES]
    return (
        max(times) - min(times) <= datetime.timedelta(seconds=4)
        and bundle.getinfo("terms.md").CRC == _OLD_TERMS
        and bundle.read("overview.md").endswith(_OLD_OVERVIEW_END)
    )
