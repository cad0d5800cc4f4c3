import pytest

from pgdl.report.ranking_table import ranking

RAW = "scaled to [0, 255]"
DATA = {
    "examples": 9,
    "kind": "images",
    "shape": [8, 8],
    "channels_moved_last": False,
    "scaling": "divided by 255",
    "numbering": "the labels as they are",
    "columns": [],
    "label_column": None,
}


def table_of(scales, data):
    shared = {"value": 1.0, "tied_with": [], "reason": None, "outside_rule": False}
    rows = [shared | {"rank": rank, "model": f"m{rank}", "inputs": scale} for rank, scale in enumerate(scales, 1)]
    return ranking(rows, {"measures": ["path-norm"], "quality": None, "taus_between_measures": [], "data": data})


def inputs_column(table):
    return [row[at].text for at, column in enumerate(table.columns) if column.title == "inputs" for row in table.rows]


@pytest.mark.parametrize(
    ("scales", "said", "cells"),
    [
        ([RAW, RAW, None], RAW, []),
        (["as given", "as given"], "divided by 255", []),
        ([RAW, RAW, "as given"], "divided by 255, except as the inputs column says", [RAW, RAW, ""]),
        ([None], "divided by 255", []),
    ],
)
def test_a_scale_that_all_models_share_is_said_once(scales, said, cells):
    table = table_of(scales, DATA)
    assert f"Inputs: 9 images (8x8), {said}." in table.notes
    assert inputs_column(table) == cells


def test_a_result_that_does_not_describe_its_data_keeps_the_column():
    assert inputs_column(table_of([RAW, RAW], None)) == [RAW, RAW]
