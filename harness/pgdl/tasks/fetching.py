"""`pgdl tasks fetch`: one task out of the competition's archives, by range requests."""

import shutil
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path

import remotezip
import requests
import urllib3

from pgdl.errors import InputError, suggestion
from pgdl.formats.archives import check_expansion, member_parts
from pgdl.progress import note, progress

ARCHIVES_URL = "https://storage.googleapis.com/gresearch/pgdl"
ARCHIVES = {
    "public_data": ("task1_v4", "task2_v1"),
    "phase_one_data": ("task4", "task5"),
    "phase_two_data": ("task6", "task7", "task8", "task9"),
}
_ATTEMPTS = 3
_BLOCK = 2**20
_TRANSFER_ERRORS = (
    remotezip.RemoteZipError,
    requests.RequestException,
    urllib3.exceptions.HTTPError,
    EOFError,
    zipfile.BadZipFile,
    zlib.error,
)


def fetch_task(name: str, out: str | Path = ".", *, url: str = ARCHIVES_URL) -> Path:
    """Download a task into `out/input_data` and `out/reference_data`, keeping the files that are already whole."""
    archives = {task: archive for archive, tasks in ARCHIVES.items() for task in tasks}
    if name not in archives:
        raise InputError(f"unknown task {name!r}; {suggestion(name, archives)}")
    address, root = f"{url.rstrip('/')}/{archives[name]}.zip", Path(out)
    folder = root / "input_data" / name
    # Hidden until it is whole, so that half a task is never scored.
    target = folder if folder.exists() else folder.with_name(f".{name}.part")
    try:
        with remotezip.RemoteZip(address, timeout=60) as archive:
            places = _places(
                archive, address, name, {"input_data": target, "reference_data": root / "reference_data" / name}
            )
            missing = {path: member for path, member in places.items() if not _is_whole(path, member)}
            needed = sum(member.file_size for member in missing.values())
            target.mkdir(parents=True, exist_ok=True)
            if needed > (free := shutil.disk_usage(target).free):
                raise InputError(f"{root}: has {free >> 20:,} MB free, and {name} needs {needed >> 20:,}. Make room.")
            note(f"Fetching {len(missing)} of the {len(places)} files of {name} ({needed / 2**20:,.1f} MB).")
            with progress(name, needed) as advance:
                for path, member in missing.items():
                    _download(archive, member, path, advance)
    except _TRANSFER_ERRORS as error:
        raise InputError(f"{address}: {error}. Run the command again to resume, or give --url of a mirror.") from None
    return target.rename(folder)


def _places(archive: zipfile.ZipFile, address: str, name: str, homes: dict[str, Path]) -> dict[Path, zipfile.ZipInfo]:
    places = {}
    for member in archive.infolist():
        parts = member_parts(member, address)
        if name in parts[:-1]:
            at = parts.index(name)
            places[
                homes["reference_data" if "reference_data" in parts[:at] else "input_data"].joinpath(*parts[at + 1 :])
            ] = member
    if not places:
        raise InputError(f"{address}: holds no folder named {name}. Check the address.")
    check_expansion(list(places.values()), address)
    return places


def _is_whole(path: Path, member: zipfile.ZipInfo) -> bool:
    if not path.is_file() or path.stat().st_size != member.file_size:
        return False
    checksum = 0
    with path.open("rb") as file:
        while block := file.read(_BLOCK):
            checksum = zlib.crc32(block, checksum)
    return checksum == member.CRC


def _download(archive: zipfile.ZipFile, member: zipfile.ZipInfo, path: Path, advance: Callable[[float], None]) -> None:
    """zipfile checks the CRC as it reaches the member's end."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.part")
    for attempt in range(1, _ATTEMPTS + 1):
        try:
            with archive.open(member) as source, draft.open("wb") as file:
                while block := source.read(_BLOCK):
                    advance(file.write(block))
            draft.replace(path)
            return
        except _TRANSFER_ERRORS:
            draft.unlink(missing_ok=True)
            if attempt == _ATTEMPTS:
                raise
