"""The manual's `sh` and `python` blocks, run in order. A Python block that begins with a file name is that file."""

import re
import shlex
import subprocess
import sys

import pytest

from helpers import ROOT, run, write
from pgdl.tasks.building.recipe import read_recipe
from pgdl_measures import pgdl_measures

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page):
    return re.findall(r"^```(sh|python|toml)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)], ids=lambda page: page.name)
def test_the_examples_run(page, tmp_path, tmp_path_factory, monkeypatch, request):
    if any("import torch" in code for _, code in blocks(page)):
        pytest.importorskip("torch")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.getbasetemp() / "docs-cache"))
    (tmp_path / "submissions").symlink_to(ROOT / "submissions")
    for language, code in blocks(page):
        if language == "toml":
            assert read_recipe(write(tmp_path / "recipe.toml", code))[1]
        elif language == "python" and (name := re.match(r"# (\w+\.py)\n", code)):
            write(tmp_path / name[1], code)
        elif language == "python":
            subprocess.run([sys.executable, "-c", code], check=True)
        for program, *arguments in (shlex.split(line, comments=True) for line in code.splitlines() if language == "sh"):
            if program == "make":
                subprocess.run([program, "--dry-run", *arguments], cwd=ROOT, check=True)
                continue
            if arguments[0] == "leaderboard":
                request.getfixturevalue("bubblewrap")
            result = run(*arguments)
            assert (program, result.exit_code) == ("pgdl", 0), result.output


def test_links_lead_somewhere():
    for page in PAGES:
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            file = page.parent / target if target else page
            assert file.exists(), (page, target)
            if anchor:
                assert f"# {anchor.replace('-', ' ')}\n" in file.read_text().lower(), (page, anchor)


def test_every_measure_is_documented():
    text = (ROOT / "docs/measures.md").read_text()
    assert [measure.name for measure in pgdl_measures() if f"`{measure.name}`" not in text] == []
