"""A `Table` as Markdown or LaTeX. Names and reasons stay text in both."""

import re

from pgdl.report.table import Cell, Column, Table, one_line

# An underscore inside a word is no emphasis, and is left alone. The last two would make links.
_MARKDOWN_SPECIAL = r"[\\`*\[\]<>|&~$#@]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\."
_LATEX_SPELLINGS = {
    **{character: f"\\{character}" for character in "{}$&#%_"},
    **{character: f"{{{character}}}" for character in "[]*"},  # after \\, these would be its arguments
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    '"': r"\texttt{\char34}",
    "†": r"\dag{}",
}


def to_markdown(table: Table) -> str:
    rows = [[column.title for column in table.columns], *([cell.text for cell in row] for row in table.rows)]
    heading, *body = (" | ".join(map(_markdown_text, row)) for row in rows)
    rule = " | ".join("--:" if column.numeric else ":--" for column in table.columns)
    grid = "\n".join(f"| {line} |" for line in [heading, rule, *body])
    return "\n\n".join([grid, *map(_markdown_text, table.notes)]) + "\n"


def to_latex(table: Table) -> str:
    """A `tabular`, with the notes as comments from which to write a caption."""
    alignment = "".join("r" if column.numeric else "p{12em}" if column.prose else "l" for column in table.columns)
    lines = [
        r"% Needs \usepackage{booktabs}.",
        rf"\begin{{tabular}}{{{alignment}}}",
        r"\toprule",
        " & ".join(_latex_text(column.title) for column in table.columns) + r" \\",
        r"\midrule",
        *(" & ".join(map(_latex_cell, table.columns, row)) + r" \\" for row in table.rows),
        r"\bottomrule",
        r"\end{tabular}",
        *(f"% {_latex_text(note)}" for note in table.notes),
    ]
    return "\n".join(lines) + "\n"


def _markdown_text(text: str) -> str:
    return re.sub(_MARKDOWN_SPECIAL, r"\\\g<0>", one_line(text))


def _latex_text(text: str) -> str:
    spelled = "".join(_LATEX_SPELLINGS.get(character, character) for character in one_line(text))
    return re.sub("-(?=-)", "-{}", spelled)  # two hyphens would become a dash


def _latex_cell(column: Column, cell: Cell) -> str:
    text = _latex_text(cell.text)
    return re.sub(r"(?<!\w)-(?=\d)", "$-$", text) if column.numeric else text
