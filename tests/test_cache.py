import json
import os
import shutil

import pytest

import pgdl
from helpers import MODELS, imports_tensorflow, measure_file, run, run_json, small_task, write
from pgdl.data.shards import write_shards
from pgdl.running import cache, digests


def test_nothing_is_served_stale(tmp_path):
    task = small_task(tmp_path, MODELS[:2])
    helper, table = write(tmp_path / "code/helper.py", "SCALE = 1"), write(tmp_path / "code/table.txt", "10")
    body = f"import helper\nreturn helper.SCALE + int(open({str(table)!r}).read())"
    file = measure_file(tmp_path / "code/idea.py", body)

    def again(**options):
        results = pgdl.predict(task, file, jobs=1, **options)
        return results.value[0], results.cached.tolist()

    assert again() == (11, [False, False])
    assert again() == (11, [True, True])
    stamp = helper.stat().st_mtime_ns
    helper.write_text("SCALE = 2")
    os.utime(helper, ns=(stamp, stamp))
    assert again() == (12, [False, False])
    table.write_text("20")
    assert again() == (22, [False, False])
    shutil.copy(task / "model_1/weights_init.hdf5", task / "model_1/weights.hdf5")
    assert again() == (22, [True, False])
    file.write_text(file.read_text().replace("SCALE +", "SCALE *"))
    assert again() == (40, [False, False])


def test_the_key_holds_parameters_seed_data_and_versions(task, monkeypatch):
    def provenance(measure="path-norm", **options):
        return pgdl.predict(task, measure, debug=True, **options).provenance[0]

    seen = [provenance(), provenance("path-norm:samples=9"), provenance(seed=1)]
    assert provenance("path-norm:samples=5000") == seen[0]
    assert set(seen[0]) >= {"harness", "source", "model", "backend", "confined"}
    data = pgdl.load_data(task)
    write_shards(task / "dataset_1/train", data.x[::-1], data.y[::-1])
    seen.append(provenance())
    monkeypatch.setattr(digests, "versions", lambda: {"keras": "9"})
    assert len({json.dumps(item) for item in [*seen, provenance()]}) == 5


def test_a_cached_run_needs_no_tensorflow_and_survives_corruption(task):
    values = run_json("score", task, "-j1")["scores"][0]["values"]
    assert not imports_tensorflow("score", task)
    assert run_json("cache", "info")["results"] == 6
    first, second, *_ = cache.cache_folder().glob("results/*/*.json")
    first.write_bytes(b"\0garbage")
    second.write_text(second.read_text().replace('"value": ', '"value": 1e9, "was": '))
    assert run_json("score", task, "-j1")["scores"][0]["values"] == values
    assert run("cache", "clear").exit_code == 0
    assert run_json("cache", "info")["results"] == 0


def test_a_full_disk_loses_no_result(task, monkeypatch, capsys):
    def full(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(cache.Path, "write_text", full)
    assert pgdl.predict(task, "parameter-count", jobs=1).value.notna().all()
    assert capsys.readouterr().err.count("No space left") == 1
    assert cache.cache_info()["results"] == 0


def test_large_files_are_hashed_once_and_again_when_they_change(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "_SETTLED_SECONDS", 0)
    store, file = cache.Cache(enabled=True), tmp_path / "big"
    file.write_bytes(bytes(2**21))
    first = store.file_digest(file)
    monkeypatch.setattr(digests, "of_file", lambda _: "hashed again")
    assert store.file_digest(file) == first
    shutil.copy2(file, tmp_path / "other").replace(file)
    assert store.file_digest(file) == "hashed again"


@pytest.mark.parametrize("enabled", [True, False])
def test_no_cache_neither_reads_nor_writes(enabled):
    cache.Cache(enabled=enabled).put("ab", Outcome("ok", 1.0))
    assert (cache.Cache(enabled=True).get("ab") is not None) == enabled
    assert cache.Cache(enabled=False).get("ab") is None


def test_a_model_that_is_replaced_during_the_run_is_not_stored(tmp_path):
    task = small_task(tmp_path, MODELS[:1])
    body = f"os.replace({str(task / 'model_0/weights_init.hdf5')!r}, {str(task / 'model_0/weights.hdf5')!r}); return 1"
    assert pgdl.predict(task, measure_file(tmp_path / "idea.py", body)).value[0] == 1
    assert cache.cache_info()["results"] == 1  # the file's description alone


def test_shared_work_and_relative_paths_are_dependencies_too(tmp_path, monkeypatch):
    task, prelude = small_task(tmp_path, MODELS[:4]), "@pgdl.per_task\ndef table(data): return int(open('n').read())"
    file = measure_file(tmp_path / "idea.py", "time.sleep(1); return table(data)", prelude)
    for folder, number in (("a", 1), ("a", 2), ("b", 3)):
        monkeypatch.chdir(write(tmp_path / folder / "n", str(number)).parent)
        assert pgdl.predict(task, file, jobs=2).value.tolist() == [number] * 4
