"""`pgdl measures show`."""

from pathlib import Path
from typing import Any

from pgdl.errors import InputError
from pgdl.plugins import catalogue as plugins


def describe_measures(spec: str) -> list[dict[str, Any]]:
    """An installed measure, or those of a `.py` file, which is imported here."""
    path = Path(spec)
    if path.suffix != ".py":
        return [plugins.summary(*plugins.find_measure(spec.partition(":")[0]))]
    from pgdl.running.importing import measures_of_file

    try:
        return [plugins.summary(plugins.Plugin(spec, spec), item) for item in measures_of_file(path.resolve())]
    except (InputError, OSError):
        raise
    except (Exception, SystemExit) as error:
        raise InputError(f"{spec}: cannot be imported: {type(error).__name__}: {error}. Correct it.") from None
