"""Matplotlib figures as files."""

import io
import warnings
from collections.abc import Sequence
from typing import Any

FOR_PRINT = ("pdf", "svg")
WITH_PNG = (*FOR_PRINT, "png")
# TrueType fonts, since many venues refuse Type 3; and SVG whose text stays text, with the same ids in every run.
_SETTINGS: Any = {"pdf.fonttype": 42, "svg.fonttype": "none", "svg.hashsalt": "pgdl"}


def figure_names(stem: str, formats: Sequence[str] = FOR_PRINT) -> list[str]:
    return [f"{stem}.{suffix}" for suffix in formats]


def figure_files(stem: str, figure: Any, formats: Sequence[str] = FOR_PRINT) -> dict[str, bytes]:
    import matplotlib

    contents = {}
    with matplotlib.rc_context(_SETTINGS), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")  # one for each letter of a name in Chinese
        for suffix in formats:
            figure.savefig(buffer := io.BytesIO(), format=suffix, dpi=130)
            contents[f"{stem}.{suffix}"] = buffer.getvalue()
    return contents
