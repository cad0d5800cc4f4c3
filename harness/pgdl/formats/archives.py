"""Zip archives that cannot write outside their folder or expand without bound."""

import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from pgdl.errors import InputError
from pgdl.formats.documents import is_debris

MAX_MEMBERS = 100_000
MAX_BYTES = 64 * 2**30
MAX_SUBMISSION_BYTES = 2 * 2**30
# Past this size, an archive may expand only this many times: weights and images stay well below.
FREE_BYTES, MAX_RATIO = 256 * 2**20, 200


def check_expansion(members: Sequence[zipfile.ZipInfo], archive: Path | str, most: int = MAX_BYTES) -> None:
    """Declared sizes can be relied on, since zipfile never reads a member past its own."""
    size = sum(member.file_size for member in members)
    limit = min(most, max(FREE_BYTES, MAX_RATIO * sum(member.compress_size for member in members)))
    if len(members) > MAX_MEMBERS or size > limit:
        raise InputError(
            f"{archive}: expands to {len(members):,} files and {size >> 20:,} MB, past the limit of "
            f"{MAX_MEMBERS:,} files and {limit >> 20:,} MB. Remove what is not needed, or store it uncompressed."
        )


def member_parts(member: zipfile.ZipInfo, archive: Path | str) -> tuple[str, ...]:
    """The member's path below the archive's root; empty for a folder or debris."""
    path = PurePosixPath(member.filename.replace("\\", "/"))
    if path.is_absolute() or ".." in path.parts:
        raise InputError(f"{archive}: the member {member.filename!r} points outside the archive. Zip it again.")
    return () if member.filename.endswith(("/", "\\")) or any(map(is_debris, path.parts)) else path.parts


def extract_submission(archive: Path, folder: Path) -> None:
    try:
        with zipfile.ZipFile(archive) as zipped:
            check_expansion(zipped.infolist(), archive, MAX_SUBMISSION_BYTES)
            for member, parts in [(member, member_parts(member, archive)) for member in zipped.infolist()]:
                if parts:
                    member.filename = "/".join(parts)
                    zipped.extract(member, folder)
    except (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, UnicodeError) as error:
        raise InputError(f"{archive}: cannot be unpacked ({error}). Zip the folder again.") from None
