"""Tables of runs as trackers and spreadsheets export them. No model is opened here."""

import itertools
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from pgdl.errors import InputError
from pgdl.tasks.importing.matching import match_runs
from pgdl.tasks.importing.run_table import read_run_table
from pgdl.tasks.importing.runs import read_runs

GRID = list(itertools.product([0.001, 0.01], [16, 32, 64], ["adam", "sgd"]))
RUNS = pd.DataFrame(GRID, columns=["lr", "width", "optimizer"]).assign(
    train=np.arange(880, 1000, 10) / 1000, test=np.arange(811, 931, 10) / 1000
)
NAMES = [f"{word}-sweep-{number}" for number, word in enumerate(["calm", "brisk", "eager"] * 4, 1)]
IDS = [f"{number * 0x9E3779B97F4A7C15 % 2**64:016x}" for number in range(1, 13)]
LOSS, TIMES = np.linspace(0.9, 0.2, 12), [f"2026-03-01 10:{minute:02}:07" for minute in range(12)]
SETTINGS = {name: RUNS[name] for name in ("lr", "width", "optimizer")}
PLAIN = {"model": NAMES, **SETTINGS, "train_acc": RUNS.train, "test_acc": RUNS.test}


def files(pattern, names):
    return [Path("/sweep", pattern.format(name)) for name in names]


FILES = files("{}.keras", NAMES)


def read(table, paths=FILES, **columns):
    table = read_run_table(pd.DataFrame(table) if isinstance(table, dict) else table)
    matching = match_runs(table, {str(path): path for path in paths}, columns.get("model_column"))
    return matching, read_runs(table, matching, columns, has_test_data=False)


def assert_is_the_sweep(table, paths=FILES, **columns):
    runs = read(table, paths, **columns)[1]
    assert runs.models == list(map(str, paths))
    assert runs.hyperparameters.values == {name: list(values) for name, values in SETTINGS.items()}
    np.testing.assert_allclose([runs.train.values, runs.test.values], [RUNS.train, RUNS.test])


def prefixed(prefix, columns):
    return {f"{prefix}{name}": values for name, values in columns.items()}


KERAS_LOGS = {"accuracy": RUNS.train, "val_accuracy": RUNS.test, "loss": LOSS, "val_loss": LOSS + 1}
EXPORTS = {
    "wandb": (
        {"Name": NAMES, "State": "finished", "Notes": "-", "User": ["ann", "bo"] * 6, "Tags": "", "Created": TIMES}
        | {"Runtime": range(40, 52), "Sweep": "x1", "ID": IDS, **SETTINGS, "seed": range(12), "epochs": 9}
        | prefixed("epoch/", KERAS_LOGS | {"epoch": range(3, 15), "learning_rate": RUNS.lr})
        | {"best_val_accuracy": RUNS.test + 0.01, "val_top5_accuracy": 1 - LOSS / 99, "sharpness": LOSS**2},
        FILES,
    ),
    "wandb api": (
        {
            "": range(12),
            "summary": [
                str({"train/acc": run.train, "test/acc": run.test, "loss": np.nan, "_step": run.Index})
                for run in RUNS.itertuples()
            ],
            "config": [str(dict(zip(SETTINGS, row, strict=True))) for row in GRID],
            "name": NAMES,
        },
        FILES,
    ),
    "mlflow": (
        {"run_id": IDS, "experiment_id": 1, "status": "FINISHED"}
        | {"artifact_uri": [f"file:///old/1/{run}/artifacts" for run in IDS]}
        | {"start_time": TIMES, **prefixed("metrics.", KERAS_LOGS), **prefixed("params.", SETTINGS)}
        | {"params.seed": range(12), "tags.mlflow.runName": NAMES, "tags.team": ["a", "b"] * 6},
        files("1/{}/artifacts/model/data/model.keras", IDS),
    ),
    "mlflow's page": (
        {"Start Time": TIMES, "Duration": [f"{n}.1s" for n in range(12)], "Run ID": IDS, "Name": NAMES}
        | {"Source Type": "LOCAL", "Source Name": "train.py", "User": "ann", "Status": "FINISHED", **SETTINGS}
        | {"train_error": 1 - RUNS.train, "test_error": 1 - RUNS.test, "val_acc": LOSS},
        files("{}.pt", IDS),
    ),
    "optuna": (
        {"": range(12), "number": range(10, 22), "value": LOSS, "datetime_start": TIMES}
        | {"duration": "0 days 00:00:03.1"}
        | prefixed("params_", SETTINGS)
        | {"user_attrs_train_acc": RUNS.train, "user_attrs_test_acc": RUNS.test, "state": "COMPLETE"},
        files("cifar10_trial_{:03}.keras", range(10, 22)),
    ),
    "spreadsheet": (
        {"Checkpoint": [rf"C:\runs\{name.upper()}.h5" for name in NAMES], "LR": RUNS.lr, "Width": RUNS.width}
        | {"Optimizer": RUNS.optimizer, "Date": [f"{day}/03/2026" for day in range(1, 13)]}
        | {"Train Acc. (%)": 100 * RUNS.train, "Test accuracy": [f"{value:.1%}" for value in RUNS.test]},
        FILES,
    ),
    "a folder for each run": (PLAIN, files("{}/best.keras", NAMES)),
}  # fmt: skip


@pytest.mark.parametrize("export", EXPORTS)
def test_exports_give_the_sweep_from_a_frame_and_from_a_file(export, tmp_path):
    columns, paths = EXPORTS[export]
    frame = pd.DataFrame(columns).sample(frac=1, random_state=0)
    assert_is_the_sweep(frame, paths)
    frame.to_csv(tmp_path / "runs.csv", index=False)
    assert_is_the_sweep(tmp_path / "runs.csv", paths)


def test_other_forms_of_the_file(tmp_path):
    frame = pd.DataFrame(PLAIN)
    frame.to_csv(tmp_path / "runs.csv", sep=";", decimal=",", encoding="utf-8-sig")
    frame.set_index("model").to_parquet(tmp_path / "runs.parquet")
    with pd.ExcelWriter(tmp_path / "runs.xlsx") as book:
        frame.to_excel(book, startrow=2, startcol=1, index=False)
        book.sheets["Sheet1"]["A1"] = "My sweep"
    for suffix in ("csv", "parquet", "xlsx"):
        assert_is_the_sweep(tmp_path / f"runs.{suffix}")
    assert_is_the_sweep(frame.set_index("model"))


def test_runs_without_a_model_and_a_run_that_was_started_again():
    frame = pd.DataFrame(PLAIN).assign(state="finished")
    extra = pd.DataFrame(
        {"model": [NAMES[0], "calm-sweep-99", "Mean"], "state": "crashed", "test_acc": [0.1, 0.2, "?"]}
    )
    table = pd.concat([extra, frame], ignore_index=True)
    assert_is_the_sweep(table)
    assert read(table)[0].runs_without_model == ["calm-sweep-99", "Mean"]


def test_a_random_search_keeps_its_continuous_settings():
    rng = np.random.default_rng(0)
    table = PLAIN | {"lr": rng.random(12), "temperature": rng.random(12), "width": rng.choice([16, 32, 64], 12)}
    table |= {"val_split": [0.1, 0.2] * 6, "hidden": [f"[{n}, 8]" for n in range(12)], "final_loss": LOSS}
    found = read(table)[1].hyperparameters.values
    assert list(found) == ["lr", "width", "optimizer", "temperature", "val_split", "hidden"]


def test_errors_under_one_percent_are_in_the_units_of_their_neighbour():
    runs = read({"model": NAMES, "train_err": 0.5, "test_err": np.arange(2, 14)})[1]
    assert (runs.train.values[0], runs.test.values[0]) == (0.995, 0.98)


NUMBERED = files("model_{}.keras", range(1, 13))
WITHOUT_TEST = {key: values for key, values in PLAIN.items() if key != "test_acc"}


@pytest.mark.parametrize(
    ("table", "paths", "message", "choice"),
    [
        (PLAIN | {"test_acc_ood": LOSS}, FILES, "test_acc, test_acc_ood could be", {"test_accuracy": "Test Acc"}),
        (
            WITHOUT_TEST | {"value": RUNS.test},
            FILES,
            "title of train_acc, value|value does",
            {"test_accuracy": "value"},
        ),
        (WITHOUT_TEST | {"value": 1 - RUNS.test}, FILES, "--test-error", {"test_error": "value"}),
        (
            PLAIN | {"model": range(1, 13), "id": range(12, 0, -1)},
            NUMBERED,
            "model, id could",
            {"model_column": "model"},
        ),
    ],
)
def test_ambiguity_names_the_columns_and_an_option_settles_it(table, paths, message, choice):
    with pytest.raises(InputError, match=message):
        read(table, paths)
    assert_is_the_sweep(table, paths, **choice)


@pytest.mark.parametrize(
    ("table", "paths", "message"),
    [
        (PLAIN, NUMBERED, "no column names the models.*The columns are model, lr"),
        (PLAIN | {"model": [NAMES[0], *NAMES[:-1]]}, FILES, "row 1, row 2 all name"),
        (PLAIN, [*files("{}/best.keras", NAMES), *files("{}/last.keras", NAMES)], "fits .*best.keras, .*last.keras"),
        (PLAIN | {"test_acc": [0.9, *range(80, 91)]}, FILES, "has 0.9 at row 1, and values up to 90"),
        (PLAIN | {"test_acc": [931, *range(80, 91)]}, FILES, "row 1 has '931'"),
        (PLAIN | {"test_acc": [-0.5, *RUNS.test[1:]]}, FILES, "row 1 has '-0.5'"),
    ],
)
def test_faults_are_named(table, paths, message):
    with pytest.raises(InputError, match=message):
        read(table, paths)


def test_chosen_hyperparameters():
    columns, paths = EXPORTS["mlflow"]
    assert list(read(columns, paths, hyperparameters=["seed,lr"])[1].hyperparameters.values) == ["seed", "lr"]


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["512", "1,024", "8,192"], [512, 1024, 8192]),
        (["512", "1\N{NO-BREAK SPACE}024", "8 192"], [512, 1024, 8192]),
        (["64", "64,128", "64,128,256"], [64, "64,128", "64,128,256"]),
    ],
)
def test_thousands_are_told_from_lists(cells, values):
    assert read(PLAIN | {"width": cells * 4})[1].hyperparameters.values["width"] == values * 4


def test_a_workbook_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("pgdl.tasks.importing.run_table.MAX_WORKBOOK_BYTES", 100)
    pd.DataFrame(PLAIN).to_excel(tmp_path / "runs.xlsx")
    with pytest.raises(InputError, match="past the limit"):
        read_run_table(tmp_path / "runs.xlsx")


@pytest.mark.parametrize(
    ("decimal", "cells", "values"),
    [
        (",", ["512", "1.024", "2.000"], [512, 1024, 2000]),
        (",", ["0.5", "1.125", "2"], [0.5, 1.125, 2]),
        (".", ["512", "1.024", "2.0"], [512, 1.024, 2]),
    ],
)
def test_points_mark_thousands_where_commas_mark_decimals(tmp_path, decimal, cells, values):
    pd.DataFrame(PLAIN | {"width": cells * 4}).to_csv(tmp_path / "runs.csv", sep=";", decimal=decimal, index=False)
    assert read(tmp_path / "runs.csv")[1].hyperparameters.values["width"] == values * 4


@pytest.mark.parametrize("title", ["per_device_train_batch_size", "drop_path", "drop_path_rate", "rank", "top_k"])
def test_settings_whose_titles_have_the_words_of_ids_and_results(title):
    columns = {title if name == "width" else name: cells for name, cells in PLAIN.items()}
    assert list(read(columns | {"device": [0, 1] * 6})[1].hyperparameters.values) == ["lr", title, "optimizer"]
