import numpy as np
import pandas as pd
import pytest

import pgdl
from pgdl.data.options import DataOptions
from pgdl.data.sources import find_source
from pgdl.data.texts import Tokenizer, Tokens, unpack_texts
from pgdl.tasks.building.preparing import prepare_arrays
from pgdl.tasks.building.recipe import DataSettings
from pgdl.tasks.importing.storing import store_data

X = np.array([[1.5, 20, 1], [-0.25, 3000, 0], [3, 4, 1]])
CLEAN = "length,count,ripe,kind\n1.5,20,1,pear\n-0.25,3000,0,NA\n3,4,1,fig\n"
SEMICOLONS = CLEAN.replace(",", ";")


def load(tmp_path, text, **reading):
    (tmp_path / "t.csv").write_bytes(text.encode() if isinstance(text, str) else text)
    return pgdl.load_data(tmp_path / "t.csv", **{"label": "kind"} | reading)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        SEMICOLONS,
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " | "),
        SEMICOLONS.replace(".", ","),
        CLEAN.replace("1.5", '"1,5"').replace("-0.25", '"-0,25"'),
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        "Fruit, as weighed\n\n" + SEMICOLONS,
        "Fruit,,,\nby,me,,\n,,,\n" + CLEAN,
        "sep=;\n" + SEMICOLONS,
        CLEAN.replace("\n", "\n\n,,,\n  \n"),
        CLEAN.replace("\n", ",,\n"),
        CLEAN.replace("kind", " Kind ").replace(",1,", ",TRUE,").replace(",0,", ",false,").replace("fig", " fig "),
        ",length,count,ripe,kind\n0,1.5,20,1,pear\n1,-0.25,3000,0,NA\n2,3,4,1,fig\n",
        CLEAN.replace("length,count,ripe", "0,1,2"),
    ],
)
def test_a_table_as_people_save_it(tmp_path, text):
    data = load(tmp_path, text)
    np.testing.assert_array_equal(data.x, X)
    assert (data.kind, data.y.tolist(), data.encoding.class_names) == ("features", [2, 0, 1], ("NA", "fig", "pear"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("3000", '"3,000"'), "line 3 has '3,000' in 'count', where the comma could mark"),
        (CLEAN.replace("3000", "many"), "line 3 has 'many' in 'count'"),
        ("Fruit\n\n" + CLEAN.replace("3000", ""), "line 5 has no value in 'count'"),
        (CLEAN + "4.25,3024,2,\n", "line 5 has no value in 'kind'"),
        (CLEAN.replace("1.5", "1,5"), "line 2 has a value in column 5"),
        (CLEAN.partition("\n")[2], "Add a header"),
        (CLEAN.replace("kind", "kinds"), "did you mean 'kinds'"),
        (CLEAN.replace("count", "ripe"), "two columns named 'ripe'"),
        (CLEAN.replace("fig", "Pear"), "may be one class or two"),
        (CLEAN.replace("fig", "pear."), "may be one class or two"),
        (SEMICOLONS.replace(".", ",").replace("3000", "3.125"), "other numbers have points"),
        (SEMICOLONS.replace(".", ",").replace("3000", "3.000"), "other numbers have points"),
        (CLEAN.replace("fig", "é").encode("cp1252"), "not text in UTF-8"),
        (CLEAN.encode("utf-16"), "not text in UTF-8"),
        (CLEAN.partition("\n")[0], "has no rows"),
        ("", "has no columns"),
    ],
)
def test_a_faulty_or_ambiguous_table_is_refused_with_the_cause(tmp_path, text, message):
    with pytest.raises(pgdl.InputError, match=message):
        load(tmp_path, text)


def test_the_user_names_labels_columns_and_classes(tmp_path):
    with pytest.raises(pgdl.InputError, match="--label"):
        load(tmp_path, CLEAN, label=None)
    assert load(tmp_path, CLEAN.replace("kind", "Target"), label=None).encoding.label_column == "Target"
    (tmp_path / "classes.txt").write_text("pear\nplum\nfig\nNA\n")
    for classes in ("pear, plum,FIG,NA", tmp_path / "classes.txt", ["pear", "plum", "fig", "NA"]):
        data = load(tmp_path, CLEAN, classes=classes, ignore="count")
        assert (data.y.tolist(), data.x.tolist()) == ([0, 3, 2], X[:, [0, 2]].tolist())


@pytest.mark.parametrize(
    "text",
    [
        "pear,fig,NA\n",
        '["pear", "fig", "NA"]',
        '{"NA": 2, "fig": 1, "pear": 0}',
        '{"2": "NA", "0": "pear", "1": "fig"}',
    ],
)
def test_a_file_of_classes_in_its_other_forms(tmp_path, text):
    (tmp_path / "classes").write_text(text)
    assert load(tmp_path, CLEAN, classes=tmp_path / "classes").y.tolist() == [0, 2, 1]


@pytest.mark.parametrize(("text", "fault"), [("\n", "fewer than two"), ('{"pear": 1, "fig": 2}', "number them")])
def test_a_faulty_file_of_classes_is_refused(tmp_path, text, fault):
    (tmp_path / "classes").write_text(text)
    with pytest.raises(pgdl.InputError, match=fault):
        load(tmp_path, CLEAN, classes=tmp_path / "classes")


def test_the_entries_of_lists_count_as_cells(tmp_path, monkeypatch):
    monkeypatch.setattr("pgdl.data.table_files.MAX_CELLS", 20)
    pd.DataFrame({"input_ids": [list(range(10))] * 2, "label": [0, 1]}).to_parquet(tmp_path / "t.parquet")
    with pytest.raises(pgdl.InputError, match="limit of 20 cells"):
        pgdl.load_data(tmp_path / "t.parquet")


def test_only_texts_that_could_be_the_longest_are_tokenized():
    seen = []

    def by_words(texts, length):
        seen.extend(texts)
        mask = np.array([np.arange(length) < len(text.split()) for (text,) in texts])
        return Tokens(mask, mask, mask)

    texts = ["so so"] * 1000 + ["x" * 300, "a " * 40]
    assert Tokenizer(by_words, 512, "").longest(pgdl.load_data((texts, [0, 1] * 501)).inputs) == 40
    assert len(seen) < 300


def test_a_table_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("pgdl.data.table_files.MAX_TABLE_BYTES", 20)
    with pytest.raises(pgdl.InputError, match="larger than the limit"):
        load(tmp_path, CLEAN)


@pytest.mark.parametrize("suffix", ["parquet", "csv.gz"])
def test_the_test_split_has_the_columns_classes_and_scale_of_the_training_set(tmp_path, suffix):
    frame = pd.DataFrame(X, columns=list("abc")).assign(kind=["pear", "apple", "fig"])
    write = pd.DataFrame.to_parquet if suffix == "parquet" else pd.DataFrame.to_csv
    write(frame, tmp_path / f"train.{suffix}")
    write(frame.iloc[[2, 0], ::-1], tmp_path / f"test.{suffix}")
    for place in (tmp_path, tmp_path / f"test.{suffix}"):
        test = pgdl.load_data(place, "test", label="kind", scale="standardize")
        np.testing.assert_allclose(test.x, ((X - X.mean(axis=0)) / X.std(axis=0))[[2, 0]], atol=1e-5)
        assert test.y.tolist() == [1, 2]


def test_columns_of_lists_are_inputs(tmp_path):
    columns = {"input_ids": [[5, 6, 0], [7, 8, 9]], "attention_mask": [[1, 1, 0], [1, 1, 1]], "label": [1, 0]}
    pd.DataFrame(columns).to_parquet(tmp_path / "t.parquet")
    data = pgdl.load_data(tmp_path / "t.parquet")
    assert (data.kind, [field.name for field in data.fields]) == ("tokens", ["input_ids", "attention_mask"])
    assert data.x.tolist() == [[5, 6, 0, 1, 1, 0], [7, 8, 9, 1, 1, 1]]


def test_another_split_is_matched_by_the_names_of_its_columns_and_classes(tmp_path):
    table = pd.DataFrame(X, columns=["length", "count", "ripe"]).assign(kind=["pear", "apple", "fig"])
    shuffled = table[["kind", "ripe", "length", "count"]].iloc[[0, 2]]
    table.to_csv(tmp_path / "all.csv", index=False)
    shuffled.rename(columns={"ripe": "Ripe"}).to_csv(tmp_path / "some.csv", index=False)
    options = DataOptions(label="kind")
    for train in (tmp_path / "all.csv", table, pgdl.load_data(table, label="kind")):
        for other in (tmp_path / "some.csv", shuffled, pgdl.load_data(shuffled, label="kind")):
            data = find_source(other, "test", like=find_source(train, "train", options)).open()
            assert (data.x.tolist(), data.y.tolist()) == (X[[0, 2]].tolist(), [2, 1])
    with pytest.raises(pgdl.InputError, match="lacks 'ripe'"):
        narrow = pgdl.load_data(table, label="kind", ignore="ripe")
        find_source(narrow, "test", like=find_source(table, "train", options)).open()


def test_ordered_categories_keep_their_order_in_a_column_or_beside_the_inputs():
    grades = pd.Series(pd.Categorical(["low", "high", "mid"], ["low", "mid", "high"], ordered=True))
    for data in (pd.DataFrame(X).assign(label=grades), (pd.DataFrame(X), grades), (X, grades.array)):
        assert pgdl.load_data(data).y.tolist() == [0, 2, 1]


def test_a_line_may_be_longer_than_the_csv_module_allows_by_default(tmp_path):
    titles = [f"gene {number} " + "x" * 2000 for number in range(100)]
    data = load(tmp_path, ",".join([*titles, "kind"]) + "\n" + "0.5," * 100 + "0\n")
    assert (data.shape, data.encoding.columns) == ((100,), tuple(titles))


@pytest.mark.parametrize("quoted", [False, True])
def test_quotes_in_a_tsv_swallow_no_rows(tmp_path, quoted):
    texts = ['" It was good', "a dull film", 'so he said " and left', '"Yes," she said', '"never closed']
    text = "text\tkind\n" + "".join(f"{one}\t{number}\n" for number, one in enumerate(texts))
    if quoted:
        texts.append("two\nlines")
        text = pd.DataFrame({"text": texts, "kind": range(6)}).to_csv(sep="\t", index=False)
    data = load(tmp_path, text)
    assert (unpack_texts(data.x), data.y.tolist()) == ([(one,) for one in texts], list(range(len(texts))))


@pytest.mark.parametrize("title", ["", "Unnamed: 0"])
def test_the_index_of_joined_frames_is_no_input(tmp_path, title):
    text = f"{title},length,count,ripe,kind\n0,1.5,20,1,pear\n1,-0.25,3000,0,NA\n0,3,4,1,fig\n"
    np.testing.assert_array_equal(load(tmp_path, text).x, X)


def test_classes_named_with_leading_zeros(tmp_path):
    assert load(tmp_path, "a,kind\n0.5,00\n1.5,01\n", classes="01,00").y.tolist() == [1, 0]
    assert pgdl.load_data((X, [0, 2, 1]), classes="01,02,03").y.tolist() == [0, 2, 1]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (pd.DataFrame({"text": ["so good", "so bad"], "sentiment": [1, 0]}), "labels with --label"),
        (pd.DataFrame({"image": [{"bytes": b"", "path": None}] * 2, "label": [1, 0]}), "records .* class folders"),
        ((X, pd.Series(["a", None, "b"], dtype="string")), "labels are missing"),
    ],
)
def test_a_frame_is_refused_with_the_cause(data, message):
    with pytest.raises(pgdl.InputError, match=message):
        pgdl.load_data(data)


def test_another_table_beside_the_training_set_is_not_its_test_set(tmp_path):
    for name in ("train.csv", "all.csv"):
        (tmp_path / name).write_text(CLEAN)
    with pytest.raises(pgdl.InputError, match="has no test split"):
        pgdl.load_data(tmp_path, "test", label="kind")


def test_a_training_set_with_a_plain_name_numbers_the_classes_of_the_test_set(tmp_path):
    np.savez(tmp_path / "d.npz", x=X, y=["a", "b", "c"], x_test=X[:2], y_test=["b", "c"])
    assert pgdl.load_data(tmp_path / "d.npz", "test").y.tolist() == [1, 2]


@pytest.mark.parametrize(
    ("labels", "reading", "given"),
    [
        (["pear", "NA", "fig"], {}, False),
        (["pear", "NA", "fig"], {"classes": "NA,fig,pear"}, True),
        (pd.Categorical(["low", "high", "low"], ["low", "high"], ordered=True), {}, True),
        (["10", "9", "9"], {}, True),
    ],
)
def test_a_stored_table_keeps_its_classes_and_leaves_a_model_its_own_order(tmp_path, labels, reading, given):
    source = find_source((pd.DataFrame(X), labels), "train", DataOptions.of(reading))
    stored = store_data(source, tmp_path / "train")
    again = find_source(stored.path, "train", stored.options).open()
    assert (again.y.tolist(), again.encoding.classes_given) == (source.open().y.tolist(), given)


def test_no_task_is_built_from_raw_text(tmp_path):
    for split in ("train", "test"):
        (tmp_path / f"{split}.csv").write_text(f"text,label\nfor {split[:2]} only,0\nso bad,1\n")
    with pytest.raises(pgdl.InputError, match="raw text"):
        prepare_arrays(tmp_path, DataSettings(source=""))
