"""The wheel, installed outside the checkout into an environment that borrows this one's dependencies."""

import json
import os
import site
import subprocess
import sys
import venv
import zipfile

import pytest

from helpers import ROOT, measure_file


def call(*command, cwd):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True, env=environment, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    home = tmp_path_factory.mktemp("installed")
    call(sys.executable, "-m", "hatchling", "build", "--target", "wheel", "--directory", home, cwd=ROOT)
    venv.create(home / "env", symlinks=True)
    (packages,) = home.glob("env/lib/*/site-packages")
    (packages / "borrowed.pth").write_text("\n".join(site.getsitepackages()))
    install(home, "--ignore-installed", *home.glob("*.whl"))
    return home


def install(home, *arguments):
    call(home / "env/bin/python", "-m", "pip", "install", "--no-deps", "--no-build-isolation", *arguments, cwd=home)


def test_the_wheel_holds_two_packages_and_runs_the_main_job(home):
    (wheel,) = home.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        tops = {name.partition("/")[0] for name in archive.namelist() if ".dist-info" not in name}
    assert (tops, wheel.stat().st_size < 15e6) == ({"pgdl", "pgdl_measures"}, True)
    assert str(home) in call(home / "env/bin/pgdl", "tasks", "list", cwd=home)
    output = call(home / "env/bin/pgdl", "score", "-m", "geometric-mean-noise-stability", "--format=json", cwd=home)
    assert len(json.loads(output)["scores"][0]["values"]) == 48


def test_a_new_plugin_passes_its_test_and_is_listed_once_installed(home):
    call(home / "env/bin/pgdl", "measures", "new", "my-idea", cwd=home)
    assert "1 passed" in call(sys.executable, "-m", "pytest", cwd=home / "my-idea")
    install(home, "./my-idea")
    assert "my-idea" in call(home / "env/bin/pgdl", "measures", "list", cwd=home)


def test_an_entry_cannot_read_the_installed_reference_data(home, task, bubblewrap):
    (reference,) = home.glob("env/lib/*/site-packages/pgdl/bundled/reference_data/*/model_configs.json")
    measure_file(
        home / "entries/spy.py", f"return net.layers[0].kernel.sum() + 1 / (not os.path.exists({str(reference)!r}))"
    )
    assert " ok" in call(home / "env/bin/pgdl", "leaderboard", "entries", "--task", task, "-j1", cwd=home)
