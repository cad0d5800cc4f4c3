"""The exceptions that pgdl and its measures raise on purpose."""

import difflib
import errno
from collections.abc import Iterable

BEFORE_EXAMPLE = ", where load.py has, for example:\n"  # in a message, between its advice and the code of a loader
DISK_FULL = (errno.ENOSPC, errno.EDQUOT)


class InputError(ValueError):
    """Bad usage or a bad file. The message names the file, the fault and the fix."""


class Undefined(ArithmeticError):
    """The measure has no value on this model, for the reason given."""


class Unsupported(Exception):
    """The measure cannot handle a layer of this model, or this kind of data."""


def suggestion(name: str, known: Iterable[str]) -> str:
    """The end of a sentence about an unknown name: the nearest known one, or a few of them."""
    choices = sorted(known)
    if nearest := difflib.get_close_matches(name, choices, n=1, cutoff=0.5):
        return f"did you mean {nearest[0]!r}?"
    return f"known: {', '.join(choices[:12]) or 'none'}{', ...' if len(choices) > 12 else ''}."
