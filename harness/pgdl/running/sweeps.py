"""`name:key=1/2/3`: one spec that stands for a measure at each of several settings."""

import itertools
import math
from collections.abc import Callable

from pgdl.errors import InputError

SEPARATOR = "/"
MOST_SETTINGS = 1000


def swept_settings(settings: dict[str, str], accepts: Callable[[dict[str, str]], bool]) -> list[dict[str, str]]:
    """Every combination, in the order typed. A value that the measure `accepts` whole, such as a path, stays whole."""
    pieces = {key: [piece.strip() for piece in text.split(SEPARATOR)] for key, text in settings.items()}
    # Each value is tried beside the first piece of the others, which suits them whether they are swept or not.
    firsts = {key: parts[0] or settings[key] for key, parts in pieces.items()}
    choices = {
        key: [text] if SEPARATOR not in text or accepts(firsts | {key: text}) else pieces[key]
        for key, text in settings.items()
    }
    for key, values in choices.items():
        if not all(values):
            raise InputError(f"{key}={settings[key]} has an empty value. Write a sweep as {key}=1/2/3.")
    if (count := math.prod(map(len, choices.values()))) > MOST_SETTINGS:
        raise InputError(f"the sweep has {count:,} settings, past the limit of {MOST_SETTINGS:,}. Sweep fewer.")
    return [dict(zip(choices, values, strict=True)) for values in itertools.product(*choices.values())]
