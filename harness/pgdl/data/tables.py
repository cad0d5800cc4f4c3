"""From a data frame to inputs and labels."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from pgdl.arrays import Array
from pgdl.data.labels import LABEL_NAMES
from pgdl.data.options import DataOptions
from pgdl.data.stores import Store, Stored, join_stores
from pgdl.data.texts import TEXT_NAMES, has_words, pack_texts
from pgdl.errors import InputError, suggestion
from pgdl.formats.documents import a_few

_COMMA_NUMBER = r"[-+]?\d*,\d+([eE][-+]?\d+)?"
_GROUPED_THOUSANDS = r"[-+]?[1-9]\d{0,2},\d{3}"
_INDEX_NAME = re.compile(r"|Unnamed: 0|__index_level_0__")  # as pandas writes its index, and reads it again
_ROW_NUMBER = re.compile(r"(?i)idx|index|(.*[_ ])?id")
_TRUTH = {"true": "1", "false": "0"}


def read_frame(
    frame: pd.DataFrame, name: str, options: DataOptions, training: Stored | None = None, labels: Array | None = None
) -> Stored:
    """Every column but that of the labels is an input. Another split has the training set's columns, in its order."""
    frame = _tidy(frame, name, drop_empty_rows=labels is None)
    label_column = _label_column(frame, name, options, training) if labels is None else None
    if training and training.columns:
        columns = list(training.columns)
        frame = frame.rename(columns={_column_named(column, frame, name): column for column in columns})
    else:
        ignored = [_column_named(column, frame, name) for column in options.ignore]
        columns = [column for column in frame.columns if column not in (label_column, *ignored)]
    if not columns or frame.empty:
        raise InputError(f"{name}: has no {'rows' if columns else 'columns of inputs'}. Give the table of examples.")
    _refuse_records(frame, columns, name)
    classes: tuple[str, ...] = ()
    if label_column is not None and not (training and frame[label_column].isna().all()):
        labels, classes = _labels(frame[label_column], name)
    elif labels is None and training is None and options.label is None:
        _refuse_likely_labels(frame, [column for column in columns if not _is_prose(frame[column])], name)
    texts = _text_columns(frame[columns], name, options, training)
    columns = texts or columns
    described: dict[str, Any] = {"class_names": classes, "columns": tuple(columns), "label_column": label_column}
    if texts:
        rows = list(frame[texts].fillna("").astype(str).itertuples(index=False, name=None))
        return Stored(pack_texts(rows), labels, kind="text", **described)
    if any(np.ndim(frame[column].iloc[0]) for column in columns):
        inputs, fields = join_stores({column: _stacked(frame[column], name) for column in columns}, name)
        return Stored(inputs, labels, fields=fields, **described)
    return Stored(_numbers(frame[columns], name), labels, kind="features", **described)


def _tidy(frame: pd.DataFrame, name: str, *, drop_empty_rows: bool) -> pd.DataFrame:
    """With trimmed text, and without an index column or the empty rows and columns that spreadsheets leave."""
    names = [str(column).strip() for column in frame.columns]
    frame = frame.set_axis(range(len(names)), axis="columns")
    for number in range(len(names)):
        if pd.api.types.infer_dtype(frame[number]) == "string":
            frame[number] = frame[number].str.strip().replace("", None)
    kept = [number for number in range(len(names)) if names[number] or frame[number].notna().any()]
    frame = frame[kept].dropna(how="all") if drop_empty_rows else frame[kept]
    if kept and _is_index(names[kept[0]], frame[kept[0]]):
        kept = kept[1:]
    if unnamed := [number for number in kept if not names[number]]:
        place = _place(frame[unnamed[0]], frame[unnamed[0]].notna())
        raise InputError(f"{name}: {place} has a value in column {unnamed[0] + 1}, which has no name. Correct it.")
    frame = frame[kept].set_axis([names[number] for number in kept], axis="columns")
    if frame.columns.has_duplicates:
        raise InputError(f"{name}: has two columns named {frame.columns[frame.columns.duplicated()][0]!r}. Rename one.")
    return frame


def _is_index(title: str, column: "pd.Series[Any]") -> bool:
    """That of frames that were joined repeats its numbers."""
    return bool(_INDEX_NAME.fullmatch(title)) and (pd.api.types.is_integer_dtype(column) or column.is_unique)


def _label_column(frame: pd.DataFrame, name: str, options: DataOptions, training: Stored | None) -> str | None:
    if training and training.columns:  # whatever else this table has is left out, so it need not have labels
        return _find_column(training.label_column or options.label or "", frame)
    if options.label is not None:
        return _find_column(options.label, frame) if training else _column_named(options.label, frame, name)
    usual = [column for column in frame.columns if column.casefold() in LABEL_NAMES]
    if "y" in map(str.casefold, usual) and "x" in map(str.casefold, frame.columns) and len(frame.columns) > 2:
        usual = [column for column in usual if column.casefold() != "y"]  # a coordinate
    if len(usual) > 1:
        raise InputError(f"{name}: any of {a_few(usual)} could hold the labels. Name the column with --label.")
    return usual[0] if usual else None


def _refuse_likely_labels(frame: pd.DataFrame, columns: Sequence[str], name: str) -> None:
    """Where no column was named, one of text is more likely the labels than a faulty input."""
    if any(isinstance(value, str) and value[:1].isalpha() for value in frame[list(columns)].iloc[0]):
        raise InputError(f"{name}: has the columns {a_few(columns, 12)}. Name that of the labels with --label.")


def _refuse_records(frame: pd.DataFrame, columns: Sequence[str], name: str) -> None:
    """Hugging Face's data sets keep each image or sound in a cell, as a record with its encoded bytes."""
    if records := [column for column in columns if isinstance(frame[column].iloc[0], dict | bytes)]:
        raise InputError(
            f"{name}: {records[0]!r} holds records or bytes, which pgdl does not decode. Save images in class "
            "folders, or leave the column out with --ignore."
        )


def _text_columns(inputs: pd.DataFrame, name: str, options: DataOptions, training: Stored | None) -> list[str]:
    """The column of raw text, or the two of a pair, where the table has nothing else but a column of row numbers."""
    if training and training.columns:
        return list(inputs.columns) if training.kind == "text" else []
    others = [column for column in inputs.columns if not _ROW_NUMBER.fullmatch(column)]
    prose = [column for column in others if options.kind == "text" or _is_prose(inputs[column])]
    if options.kind not in (None, "text") or not prose:
        return []
    if len(others) > min(len(prose), 2):
        raise InputError(
            f"{name}: has text in {a_few(prose)}, among the columns {a_few(others, 12)}. A text model takes one "
            "column, or two for a pair. Name that of the labels with --label, and leave out any others with --ignore."
        )
    return prose


def _is_prose(column: "pd.Series[Any]") -> bool:
    """Unlike the names of categories, texts mostly differ, and have several words or go by a name such as `text`."""
    cells = column.dropna().head(1000)
    if cells.empty or pd.api.types.infer_dtype(cells) != "string":
        return False
    return str(column.name).casefold() in TEXT_NAMES or bool(
        cells.map(has_words).mean() > 0.5 and cells.nunique() > len(cells) / 4
    )


def _find_column(wanted: str, frame: pd.DataFrame) -> str | None:
    def plain(text: str) -> str:
        return re.sub(r"[\s_-]+", "", text).casefold()

    if wanted in frame.columns:
        return wanted
    alike = [column for column in frame.columns if plain(column) == plain(wanted)]
    return alike[0] if len(alike) == 1 else None


def _column_named(wanted: str, frame: pd.DataFrame, name: str) -> str:
    if (column := _find_column(wanted, frame)) is None:
        raise InputError(f"{name}: has no column {wanted!r}; {suggestion(wanted, frame.columns)}")
    return column


def _labels(column: "pd.Series[Any]", name: str) -> tuple[Array, tuple[str, ...]]:
    """The labels, and the classes in order if the column has one."""
    _refuse_gaps(column, name)
    if isinstance(column.dtype, pd.CategoricalDtype) and column.dtype.ordered:
        return column.to_numpy(str), tuple(map(str, column.dtype.categories))
    if np.ndim(column.iloc[0]):
        return np.array(column.tolist()), ()
    if pd.api.types.infer_dtype(column) == "string" and column.str.fullmatch(r"[-+]?\d+([.,]0*)?").all():
        return column.str.replace(",", ".").to_numpy(float), ()
    return np.array(column.tolist()), ()


def _stacked(column: "pd.Series[Any]", name: str) -> Store:
    """A column whose cells are lists, such as token ids."""
    _refuse_gaps(column, name)
    try:
        return np.array(column.tolist())
    except ValueError:
        raise InputError(f"{name}: the lists in {column.name!r} differ in length. Pad them as for training.") from None


def _numbers(frame: pd.DataFrame, name: str) -> Array:
    texts = {}
    for column in frame.columns:
        _refuse_gaps(frame[column], name)
        if not pd.api.types.is_numeric_dtype(frame[column]):
            texts[column] = frame[column].astype(str).str.lower().replace(_TRUTH).str.replace("\N{MINUS SIGN}", "-")
    decimal_commas = _has_decimal_commas(frame, texts, name)
    x = np.empty(frame.shape, np.float32)
    for number, column in enumerate(frame.columns):
        values = frame[column]
        if column in texts:
            values = pd.to_numeric(texts[column].str.replace(",", ".") if decimal_commas else texts[column], "coerce")
        numbers = values.to_numpy(float, na_value=np.nan)
        if (faulty := ~(np.abs(numbers) <= np.finfo(np.float32).max)).any():
            raise InputError(
                f"{name}: {_place(frame[column], faulty)} has {str(frame[column][faulty].iloc[0])[:40]!r} in "
                f"{column!r}, which is not a finite number. Encode the column as it was for training, or leave it "
                "out with --ignore."
            )
        x[:, number] = numbers
    return x


def _has_decimal_commas(frame: pd.DataFrame, texts: "dict[str, pd.Series[str]]", name: str) -> bool:
    """One number such as 0,5 settles it for the table; 1,234 alone, or beside decimal points, does not."""
    with_commas = {column: text[text.str.fullmatch(_COMMA_NUMBER)] for column, text in texts.items()}
    with_commas = {column: text for column, text in with_commas.items() if len(text)}
    if not with_commas:
        return False
    settled = not all(text.str.fullmatch(_GROUPED_THOUSANDS).all() for text in with_commas.values())
    has_points = any(text.str.contains(".", regex=False).any() for text in texts.values())
    has_points |= bool((frame.select_dtypes(float) % 1 != 0).any(axis=None))
    if settled and not has_points:
        return True
    column, text = next(iter(with_commas.items()))
    doubt = "and other numbers have points" if settled else "where the comma could mark decimals or thousands"
    raise InputError(
        f"{name}: {_place(text, text.notna())} has {text.iloc[0]!r} in {column!r}, {doubt}. Write all numbers with "
        "one decimal mark, and nothing between thousands."
    )


def _refuse_gaps(column: "pd.Series[Any]", name: str) -> None:
    if (missing := column.isna()).any():
        raise InputError(
            f"{name}: {_place(column, missing)} has no value in {column.name!r}. Fill it in as for training, or "
            "remove the row."
        )


def _place(column: "pd.Series[Any]", marked: Any) -> str:
    """Of the first marked cell: its line in a file, or its row."""
    return f"{'line' if column.index.name == 'line' else 'row'} {column.index[int(np.argmax(marked))]}"
