"""`pgdl measures show`."""

from pathlib import Path
from typing import Any

from pgdl.errors import InputError
from pgdl.plugins import catalogue as plugins
from pgdl.running.specs import split_spec


def describe_measures(spec: str) -> list[dict[str, Any]]:
    """An installed measure, or those of a `.py` file, which is imported here."""
    name, _ = split_spec(spec)
    path = Path(name).expanduser()
    if path.suffix != ".py":
        return [plugins.summary(*plugins.find_measure(name))]
    from pgdl.running.importing import measures_of_file

    try:
        return [plugins.summary(plugins.Plugin(name, name), item) for item in measures_of_file(path.resolve())]
    except (InputError, OSError):
        raise
    except (Exception, SystemExit) as error:
        raise InputError(f"{name}: cannot be imported: {type(error).__name__}: {error}. Correct it.") from None
