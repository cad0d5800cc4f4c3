"""Tables in the terminal, as Markdown and LaTeX, and as CSV."""

import csv
import io
import shutil
import subprocess

import numpy as np
import pytest
from markdown_it import MarkdownIt
from rich.cells import cell_len

from pgdl.report.markup import to_latex, to_markdown
from pgdl.report.spreadsheet import rows_to_csv
from pgdl.report.table import Table, number_column, text_column
from pgdl.report.terminal import to_terminal

NAMES = ["[a](b) *c* _d_ `e`", r"\input{f} $g^2$ 5% #1 & ~", '<b>h</b> | "i" &amp; --j', "*k†", "model_1 http://l.m"]


@pytest.fixture(autouse=True)
def eighty_columns(monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")


def table_of(names, reasons=None, numbers=1):
    rows = [{"name": name, "reason": reasons and reasons[row], "x": -1.5 - row} for row, name in enumerate(names)]
    figures = [number_column(f"figure {number}", "x", ".2f") for number in range(numbers)]
    return Table(rows, [text_column("name"), *figures, text_column("reason", prose=True)], ["A note. " * 20])


@pytest.mark.parametrize("seed", range(30))
def test_any_table_fits_and_keeps_its_numbers_and_words(seed):
    rng = np.random.default_rng(seed)
    names = [f"{'n名'[rng.integers(2)] * int(rng.integers(1, 35))}{row}" for row in range(4)]
    reasons = [" ".join(["word"] * rng.integers(0, 40)) + f" end{row}" for row in range(4)]
    text = to_terminal(table_of(names, reasons, numbers := int(rng.integers(1, 25))))
    assert max(map(cell_len, text.splitlines())) <= 80
    assert (text.count("-3.50"), text.count("word")) == (numbers, " ".join(reasons).count("word"))
    assert all(name in text for name in names)


def test_a_path_keeps_its_end_unless_that_would_confuse_two():
    text = to_terminal(table_of([f"/{'folder/' * 20}run-{number}/model.keras" for number in (1, 2)]))
    assert [line.split()[0][-17:] for line in text.splitlines()[3:5]] == ["run-1/model.keras", "run-2/model.keras"]
    assert text.splitlines()[3].startswith("…")
    assert "/run-2/" in to_terminal(table_of([f"/run-{number}/{'folder/' * 20}model.keras" for number in (1, 2)]))


def test_a_warning_is_said_once():
    warning = "did not fit its training data"
    for reasons in ([warning] * 3, [warning, "", warning]):
        assert to_terminal(table_of("abc", reasons)).count(warning) == 1
    assert [row[-1].text for row in table_of("abc", [warning, "", warning]).rows] == ["(1)", "", "(1)"]


def test_names_stay_text_in_markdown():
    tokens = MarkdownIt().enable(["table", "strikethrough"]).parse(to_markdown(table_of(NAMES)))
    cells = [token.children for token in tokens if token.type == "inline"]
    assert {child.type for cell in cells for child in cell} == {"text"}
    assert [cell[0].content for cell in cells[2:-1:2]] == NAMES


@pytest.mark.skipif(not (shutil.which("pdflatex") and shutil.which("pdftotext")), reason="LaTeX is not installed")
def test_names_stay_text_in_latex(tmp_path):
    body = to_latex(table_of(NAMES))
    page = r"\documentclass{article}\usepackage{booktabs}\begin{document}" + body + r"\end{document}"
    (tmp_path / "t.tex").write_text(page)
    subprocess.run(["pdflatex", "-halt-on-error", "-no-shell-escape", "t.tex"], cwd=tmp_path, check=True)
    text = subprocess.check_output(["pdftotext", "-layout", "t.pdf", "-"], cwd=tmp_path, text=True)
    assert all(part in text for part in (r"\input{f}", "5% #1 &", "<b>h</b> |", "&amp; --j", "[a](b) *c*", "*k"))


def test_csv_has_one_value_in_a_cell():
    rows = [
        {"rank": None, "pair": None, "by": {}, "name": "=1+1"},
        {"rank": 2, "pair": ["a", "-b"], "by": {"x": -0.5, "y": [1]}, "name": "c, d"},
    ]
    assert list(csv.reader(io.StringIO(rows_to_csv(rows)))) == [
        ["rank", "pair.1", "pair.2", "by.x", "by.y.1", "name"],
        ["", "", "", "", "", "'=1+1"],
        ["2", "a", "'-b", "-0.5", "1", "c, d"],
    ]
