import json
import os
import shutil
from xml.etree import ElementTree

import pytest
from playwright.sync_api import sync_playwright

import pgdl
from helpers import MODELS, edit_json, reference_of, small_task, write

MARKUP = "<img src=x onerror=window.ran=1><b>&amp;"
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")) and not os.environ.get("CI"):
        pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=QUIET)


def visit(browser, file, width):
    page, faults = browser.new_page(viewport={"width": width, "height": 800}), []
    page.on("pageerror", faults.append)
    page.on("request", lambda request: request.url.startswith((file.as_uri(), "blob:")) or faults.append(request.url))
    page.goto(file.as_uri())
    page.wait_for_selector(".point", state="attached")
    assert faults == []
    assert page.evaluate("[window.ran, document.documentElement.scrollWidth <= innerWidth]") == [None, True]
    return page


@pytest.mark.parametrize("width", [1280, 375])
def test_scores_sort_recolour_and_keep_names_as_text(browser, task, tmp_path, width):
    for key in range(6):
        hostile = {MARKUP: {"current_value": f"</script>{key % 3}"}}
        edit_json(
            reference_of(task), lambda entries, key=key, hostile=hostile: entries[str(key)]["hparams"].update(hostile)
        )
    write(tmp_path / "in" / MARKUP / "toy.predict", json.dumps({model: int(model[-1]) for model in MODELS}))
    write(tmp_path / "in/partial/toy.predict", json.dumps(dict.fromkeys(MODELS[1:], 1)))
    pgdl.score(task, predictions=tmp_path / "in", out=tmp_path / "out")
    page = visit(browser, tmp_path / "out/report.html", width)
    names = page.locator("#results td:first-child")
    assert names.all_text_contents() == [MARKUP, "partial"]
    for _ in range(2):
        page.get_by_role("button", name="measure").click()
    assert names.all_text_contents() == ["partial", MARKUP]
    page.select_option("#colour", MARKUP)
    assert page.locator("#scatter .legendtext").all_text_contents() == [f"</script>{level}" for level in range(3)]
    assert page.locator("#scatter .point").count() == 6
    assert page.locator("#intervals .ytick").first.text_content().startswith("<img src=x")
    assert (page.locator("#heat-map").count(), "shuffled" in page.locator(".meanings").inner_text()) == (0, True)
    for name, start in (("SVG", b"<svg"), ("PNG", b"\x89PNG")):
        with page.expect_download() as saving:
            page.get_by_role("button", name=name).first.click()
        assert saving.value.path().read_bytes().startswith(start)
    texts = [element.text for element in ElementTree.parse(tmp_path / "out/scores.svg").iter()]
    assert {MARKUP, "chance", "score and 95% interval"} <= set(texts)
    assert (tmp_path / "out/scores.pdf").read_bytes().startswith(b"%PDF")
    assert "partial on toy: missing (model_0)" in page.locator("details").inner_text()


def test_leaderboard_and_ranking_pages(browser, task, tmp_path):
    write(tmp_path / "entries/a.predict", json.dumps({model: int(model[-1]) for model in MODELS}))
    write(tmp_path / "entries/b.predict", json.dumps({"model_0": MARKUP}))
    pgdl.leaderboard(tmp_path / "entries", task, organizer=True, out=tmp_path / "board")
    assert MARKUP in visit(browser, tmp_path / "board/report.html", 375).locator("pre").inner_text()
    pgdl.rank(task, measures=["path-norm", "parameter-norm"], debug=True, out=tmp_path / "rank")
    assert visit(browser, tmp_path / "rank/report.html", 375).locator("#values .point").count() == 6
    assert {path.name for path in (tmp_path / "rank").glob("[!.]*")} == {"ranking.json", "ranking.csv", "report.html"}


def test_several_tasks_get_a_heat_map_and_a_sweep_its_curve(browser, task, tmp_path):
    both = small_task(task.parents[1], name="other").parent
    pgdl.score(both, "inverse-margin:samples=20/40/80", debug=True, out=tmp_path / "out")
    page = visit(browser, tmp_path / "out/report.html", 1280)
    assert page.locator("#sweep-1 .xtick").all_text_contents() == ["20", "40", "80"]
    assert page.locator("#heat-map .xtick").all_text_contents() == ["other", "toy"]
    page.select_option("#panel", "toy")
    assert page.locator("#intervals .errorbar").count() == 3
