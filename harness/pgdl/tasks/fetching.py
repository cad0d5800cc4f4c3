"""`pgdl tasks fetch`: one task out of the competition's archives, by range requests."""

import functools
import shutil
import time
import zipfile
import zlib
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TypeVar

import remotezip
import requests
import urllib3

from pgdl.errors import InputError, suggestion
from pgdl.formats.archives import check_expansion, member_parts
from pgdl.formats.documents import a_few
from pgdl.formats.writing import draft_of, is_taken, sole_writer, writing_to
from pgdl.progress import note, progress

ARCHIVES_URL = "https://storage.googleapis.com/gresearch/pgdl"
ARCHIVES = {
    "public_data": ("task1_v4", "task2_v1"),
    "phase_one_data": ("task4", "task5"),
    "phase_two_data": ("task6", "task7", "task8", "task9"),
}
_PAUSES = (1, 2, 4, 8)  # seconds, before each further try
_LONGEST_PAUSE = 120  # whatever the server asks for
_BLOCK = 2**20
_TRANSFER_ERRORS = (
    remotezip.RemoteZipError,
    requests.RequestException,
    urllib3.exceptions.HTTPError,
    EOFError,
    zipfile.BadZipFile,
    zlib.error,
)
_BAD_ADDRESS = (requests.exceptions.MissingSchema, requests.exceptions.InvalidSchema, requests.exceptions.InvalidURL)
T = TypeVar("T")


def fetch_task(name: str, out: str | Path = ".", *, url: str = ARCHIVES_URL) -> Path:
    """Download a task into `out/input_data` and `out/reference_data`, keeping the files that are already whole."""
    archives = {task: archive for archive, tasks in ARCHIVES.items() for task in tasks}
    if name not in archives:
        raise InputError(f"unknown task {name!r}; {suggestion(name, archives)}")
    address, root = f"{url.rstrip('/')}/{archives[name]}.zip", Path(out).expanduser()
    folder = root / "input_data" / name
    unfinished = folder.with_name(f".{name}.part")  # hidden, so that half a task is never scored
    with sole_writer(folder, unfinished):
        target = folder if folder.exists() else unfinished
        homes = {"input_data": target, "reference_data": root / "reference_data" / name}
        try:
            with _with_retries(lambda: remotezip.RemoteZip(address, timeout=60)) as archive:
                places = _places(archive, address, name, homes)
                missing = {path: member for path, member in places.items() if not _is_whole(path, member)}
                needed = sum(member.file_size for member in missing.values())
                _require_room(root, missing, needed)
                note(f"Fetching {len(missing)} of the {len(places)} files of {name} ({needed / 2**20:,.1f} MB).")
                with progress(name, needed) as advance:
                    for path, member in missing.items():
                        _with_retries(functools.partial(_download, archive, member, path, advance))
        except _TRANSFER_ERRORS as error:
            raise InputError(
                f"{address}: {error}. Run the command again to resume, or give --url of a mirror."
            ) from None
        target.mkdir(exist_ok=True)
        return folder if target == folder else target.rename(folder)


def _require_room(root: Path, missing: Iterable[Path], needed: int) -> None:
    # A file gets its name only once its checksum is right, so one that differs is not a download of ours.
    if changed := [str(path.relative_to(root)) for path in missing if is_taken(path)]:
        raise InputError(
            f"{root}: holds {a_few(changed, 3)}, which the archive has with other contents. Move what you want to "
            "keep, and delete the rest; or choose another --out."
        )
    if needed > (free := shutil.disk_usage(root).free):
        raise InputError(f"{root}: has {free >> 20:,} MB free, and the task needs {needed >> 20:,}. Make room.")


def _with_retries(attempt: Callable[[], T]) -> T:
    """Each pause is twice the last, or longer if the server asks. What trying again cannot mend is raised at once."""
    for pause in _PAUSES:
        try:
            return attempt()
        except _TRANSFER_ERRORS as error:
            cause = error.__context__ or error  # remotezip wraps the errors of requests
            response = getattr(cause, "response", None)
            refused = response is not None and response.status_code < 500 and response.status_code not in (408, 429)
            if refused or isinstance(error, remotezip.RangeNotSupported) or isinstance(cause, _BAD_ADDRESS):
                raise
            asked = "" if response is None else response.headers.get("Retry-After", "")
            seconds = min(max(pause, int(asked) if asked.isdecimal() else 0), _LONGEST_PAUSE)
            note(f"The transfer failed; trying again in {seconds} s.")
            time.sleep(seconds)
    return attempt()


def _places(archive: zipfile.ZipFile, address: str, name: str, homes: dict[str, Path]) -> dict[Path, zipfile.ZipInfo]:
    places = {}
    for member in archive.infolist():
        parts = member_parts(member, address)
        if name in parts[:-1]:
            at = parts.index(name)
            home = homes["reference_data" if "reference_data" in parts[:at] else "input_data"]
            places[home.joinpath(*parts[at + 1 :])] = member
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
    with writing_to(path), draft_of(path) as draft, archive.open(member) as source, draft.open("wb") as file:
        while block := source.read(_BLOCK):
            advance(file.write(block))
