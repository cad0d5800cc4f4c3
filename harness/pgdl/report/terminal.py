"""A `Table` as text that fits the terminal, or else 80 columns. No number is ever cut."""

import itertools
import shutil
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass, replace

from rich.cells import cell_len

from pgdl.report.table import Column, Table, one_line

_GAP = "  "
_NARROWEST_NAME = 16
_NARROWEST_PROSE = 24
_LONGEST_HEADING_WORD = 20


@dataclass(frozen=True)
class _Laid:
    """A column with its texts, and the width that it is given."""

    column: Column
    texts: list[str]
    width: int

    def pad(self, text: str) -> str:
        spaces = " " * (self.width - cell_len(text))
        return spaces + text if self.column.numeric else text + spaces


def to_terminal(table: Table) -> str:
    width = max(shutil.get_terminal_size().columns, 60)
    columns = []
    for number, column in enumerate(table.columns):
        texts = [one_line(row[number].text) for row in table.rows]
        columns.append(_Laid(column, texts, max(map(cell_len, [one_line(column.title), *texts]))))
    lines = []
    for block in _blocks(columns, width):
        lines += [*_lines(block, width), ""]
    for note in table.notes:
        lines += _wrapped(one_line(note), width)
    return "\n".join(line.rstrip() for line in lines).rstrip() + "\n"


def _blocks(columns: list[_Laid], width: int) -> list[list[_Laid]]:
    """Until the table fits: drop spare columns, fold headings, narrow the names, and continue in a second block."""
    while _span(columns) > width and (spare := [laid for laid in columns if laid.column.spare]):
        columns = [laid for laid in columns if laid is not spare[0]]
    if _span(columns) > width:
        columns = list(map(_with_folded_heading, columns))
    narrowed = _with_narrow_names(columns, width)
    if _span(narrowed) <= width:
        return [narrowed]
    # Each block repeats the columns that say which row is which: the first, and the names that follow it.
    keys = [columns[0], *itertools.takewhile(_is_name, columns[1:2])]
    rest = [
        replace(laid, width=min(laid.width, width // 3)) if _is_name(laid) else laid for laid in columns[len(keys) :]
    ]
    keys = _with_narrow_names(keys, width // 2)
    blocks = [keys.copy()]
    for laid in rest:
        if len(blocks[-1]) > len(keys) and _span([*blocks[-1], laid]) > width:
            blocks.append(keys.copy())
        blocks[-1].append(laid)
    return blocks


def _is_name(laid: _Laid) -> bool:
    return not (laid.column.numeric or laid.column.prose)


def _with_narrow_names(columns: list[_Laid], width: int) -> list[_Laid]:
    columns = columns.copy()
    for number, laid in enumerate(columns):
        if _is_name(laid) and (excess := _span(columns) - width) > 0:
            # A first column whose names each span several rows reads well as a heading above them.
            heads_groups = number == 0 and 2 * len(set(laid.texts)) <= len(laid.texts)
            narrowest = min(laid.width, len(laid.column.title) if heads_groups else _NARROWEST_NAME)
            columns[number] = replace(laid, width=narrowest if heads_groups else max(narrowest, laid.width - excess))
    return columns


def _span(columns: list[_Laid]) -> int:
    """Prose takes the room that is left, or goes below its row, so it does not count."""
    return sum(laid.width + len(_GAP) for laid in columns if not laid.column.prose) - len(_GAP)


def _with_folded_heading(laid: _Laid) -> _Laid:
    words = textwrap.wrap(one_line(laid.column.title), 1, break_long_words=False)
    return replace(
        laid, width=max([*map(cell_len, laid.texts), *(min(cell_len(word), _LONGEST_HEADING_WORD) for word in words)])
    )


def _lines(block: list[_Laid], width: int) -> Iterator[str]:
    fixed = [laid for laid in block if not laid.column.prose]
    prose = next((laid for laid in block if laid.column.prose), None)
    start = _span(fixed) + len(_GAP)
    beside = prose is not None and width - start >= min(prose.width, _NARROWEST_PROSE)
    headed = [*fixed, replace(prose, width=min(prose.width, width - start))] if prose and beside else fixed
    headings = [textwrap.wrap(one_line(laid.column.title), laid.width) for laid in headed]
    height = max(map(len, headings))
    for parts in zip(*([""] * (height - len(folded)) + folded for folded in headings), strict=True):
        yield _GAP.join(laid.pad(part) for laid, part in zip(headed, parts, strict=True))
    yield "─" * (sum(laid.width + len(_GAP) for laid in headed) - len(_GAP))
    for row in range(len(block[0].texts)):
        *earlier, last = _row_lines(fixed, row, width)
        yield from earlier
        if prose and beside:
            first, *rest = _wrapped(prose.texts[row], width - start) or [""]
            yield from [last + first, *(" " * start + line for line in rest)]
        else:
            yield last
            yield from (f"    {line}" for line in _wrapped(prose.texts[row] if prose else "", width - 4))


def _row_lines(columns: list[_Laid], row: int, width: int) -> list[str]:
    """A name that is too long for its column has the line to itself, and the row goes on below."""
    lines = [""]
    for laid in columns:
        text, start = laid.texts[row], cell_len(lines[-1])
        if cell_len(text) > laid.width and "/" in text:
            short = _end_of(text, laid.width)
            is_clear = "/" in short and not any(other != text and other.endswith(short[1:]) for other in laid.texts)
            if is_clear:
                text = short
        if cell_len(text) > laid.width and laid is columns[0] and row and text == laid.texts[row - 1]:
            text = ""
        if cell_len(text) > laid.width:
            first, *rest = _wrapped(text, width - start)
            lines[-1] += first
            lines += [*(" " * start + line for line in rest), " " * start]
            text = ""
        lines[-1] += laid.pad(text) + _GAP
    return lines


def _end_of(path: str, width: int) -> str:
    start = next(start for start in range(len(path) + 1) if cell_len(path[start:]) < width)
    return f"…{path[start:]}"


def _wrapped(text: str, width: int) -> list[str]:
    from rich.console import Console
    from rich.text import Text

    return [line.plain.rstrip() for line in Text(text).wrap(Console(), width)] if text else []
