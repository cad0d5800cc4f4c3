import json
import shlex
import shutil
import subprocess
import sys
import zipfile

import pytest
import yaml

import pgdl
from helpers import MODELS, ROOT, reference_of, write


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
    assert '"gaps"' not in (tmp_path / "score/output/detailed_results.html").read_text()


def test_entries_can_see_no_reference_and_no_test_shard(bundle):
    assert list(bundle.rglob("model_configs.json")) == [bundle / "reference_data/toy/model_configs.json"]
    assert [path.parent.name for path in bundle.rglob("*.tfrecord")] == ["train"]
    competition = yaml.safe_load((bundle / "competition.yaml").read_text())
    assert (competition["version"], competition["title"]) == (2, "a: #title")
    assert all(
        (bundle / name).exists()
        for name in (competition["image"], competition["terms"], competition["pages"][0]["file"])
    )
