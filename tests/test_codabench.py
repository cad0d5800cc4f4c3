import json
import shlex
import shutil
import subprocess
import sys
import zipfile

import pytest
import yaml

import pgdl
from helpers import MODELS, ROOT, reference_of, run, small_task, write


@pytest.fixture
def bundle(task, tmp_path):
    shutil.copy(reference_of(task), task)
    with zipfile.ZipFile(pgdl.export_task(task, tmp_path, title="a: #title")) as archive:
        archive.extractall(tmp_path / "bundle")
    return tmp_path / "bundle"


def run_program(bundle, name, app, mounts):
    """As the compute worker does, with `app` in place of /app."""
    for target, source in (mounts | {"program": bundle / name}).items():
        shutil.copytree(source, app / target)
    command = yaml.safe_load((app / "program/metadata.yaml").read_text())["command"]
    arguments = [word.replace("/app", str(app)) for word in shlex.split(command)[1:]]
    return subprocess.run([sys.executable, *arguments], cwd=app / "program", capture_output=True, check=False)


@pytest.mark.parametrize("sound", [True, False])
def test_both_programs_in_the_workers_layout(bundle, task, tmp_path, sound):
    entry = ROOT / "submissions/entries/weight-norm" if sound else write(tmp_path / "nothing/readme", "").parent
    write(tmp_path / "ingest/output/toy.predict", json.dumps({model: int(model[-1]) for model in MODELS}))
    mounts = {"input_data": bundle / "input_data", "ingested_program": entry}
    assert (run_program(bundle, "ingestion_program", tmp_path / "ingest", mounts).returncode == 0) == sound
    mounts = {"input/ref": bundle / "reference_data", "input/res": tmp_path / "ingest/output"}
    assert run_program(bundle, "scoring_program", tmp_path / "score", mounts).returncode == 0
    expected = pgdl.score(task, entry, debug=True).cmi[0] if sound else 0
    (board,) = yaml.safe_load((bundle / "competition.yaml").read_text())["leaderboards"]
    scores = json.loads((tmp_path / "score/output/scores.json").read_text())
    assert scores == pytest.approx({column["key"]: expected for column in board["columns"]})
    assert sorted(path.name for path in (tmp_path / "score/output").iterdir()) == [
        "detailed_results.html",
        "scores.json",
    ]
    page = (tmp_path / "score/output/detailed_results.html").read_text()
    assert [secret for secret in ('"gaps"', "weight_decay", ">tau<", str(tmp_path)) if secret in page] == []


def test_entries_can_see_no_reference_and_no_test_shard(bundle):
    assert list(bundle.rglob("model_configs.json")) == [bundle / "reference_data/toy/model_configs.json"]
    assert [path.parent.name for path in bundle.rglob("*.tfrecord")] == ["train"]
    competition = yaml.safe_load((bundle / "competition.yaml").read_text())
    assert (competition["version"], competition["title"]) == (2, "a: #title")
    assert all(
        (bundle / name).exists()
        for name in (competition["image"], competition["terms"], competition["pages"][0]["file"])
    )


def test_the_bundle_keeps_to_codabenchs_limits(tmp_path):
    for number in range(4):
        small_task(tmp_path, MODELS[:2], f"{'a long name ' * 4}{number}{' with a long end' * 2}")

    def exported(*options):
        result = run("tasks", "export", tmp_path / "input_data", "--out", tmp_path / "bundle.zip", *options)
        with zipfile.ZipFile(tmp_path / "bundle.zip") as archive:
            return result, yaml.safe_load(archive.read("competition.yaml")), archive.read("overview.md").decode()

    result, competition, overview = exported()
    titles = {column["title"] for column in competition["leaderboards"][0]["columns"]}
    assert (len(titles), max(map(len, titles)), len(competition["title"])) == (5, 36, 256)
    assert competition["phases"][0]["execution_time_limit"] == 600
    assert all("600 seconds for 8 models, which is 75 seconds a model" in text for text in (overview, result.stderr))
    result, competition, overview = exported("--queue", "our-vhost")
    assert (competition["queue"], competition["phases"][0]["execution_time_limit"]) == ("our-vhost", 3000)
    assert (result.stderr, "300 seconds on each model" in overview) == ("", True)
    assert exported("--title", "x" * 257)[0].exit_code == 2
