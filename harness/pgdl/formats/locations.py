"""Paths as users give them."""

from pathlib import Path

BUNDLED = Path(__file__).parents[1] / "bundled"


def locate(location: str | Path) -> Path:
    """Where nothing else has that name, `fashion-small` and the paths below it are the bundled task's."""
    path = Path(location).expanduser()
    bundled = BUNDLED / "input_data" / path
    return bundled if not path.exists() and bundled.exists() else path
