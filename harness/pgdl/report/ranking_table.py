"""The table of `pgdl rank`."""

from collections.abc import Sequence

from pgdl.report.table import Row, Table, inner, number_column, runs, text_column

_WHICH_ERROR = "The error is against labels like the training set's: if some of those are wrong, it counts them too."


def ranking(rows: Sequence[Row], attributes: Row) -> Table:
    names, quality = attributes["measures"], attributes["quality"]
    places = {row["model"]: row["rank"] for row in rows}
    data = attributes.get("data")
    usual_scale = _usual_scale(rows, data) if data else "as given"
    doubts = list(dict.fromkeys(row["doubt"] for row in rows if row.get("doubt")))
    has_rates = any(row.get("error") is not None for row in rows)
    estimated = has_rates or bool(doubts)  # a value that is no error rate must not be taken for one
    columns = [
        number_column("rank", "rank", "d"),
        text_column("model"),
        number_column("est. error", "error", ".1%"),
        text_column("90% interval", _interval),
        number_column("value", lambda row: row["value"] if len(names) == 1 and not estimated else None, ".4g"),
        number_column("mean rank", lambda row: row["value"] if len(names) > 1 else None, ".4g"),
        *(number_column(f"by {name}", inner("ranks", name), "g") for name in names if len(names) > 1),
        text_column("tied with", lambda row: runs(places[name] for name in row["tied_with"])),
        number_column("train acc.", "train_accuracy", ".1%"),
        number_column("test acc.", lambda row: quality and quality["test_accuracy"].get(row["model"]), ".1%"),
        text_column("inputs", lambda row: "" if row["inputs"] in ("as given", usual_scale) else row["inputs"]),
        text_column("problem", "reason", prose=True),
    ]
    notes = [f"By {' and '.join(names)}{' †' if rows[0]['outside_rule'] else ''}; lower is better."]
    notes += [_WHICH_ERROR] * has_rates + [f"No error is estimated where {doubt}." for doubt in doubts]
    notes += [*attributes.get("notes", ()), *_data_notes(rows, data, usual_scale)]
    least_alike = sorted(attributes["taus_between_measures"], key=lambda pair: pair["tau"])[:5]
    notes += [f"{' and '.join(pair['measures'])} agree with tau {pair['tau']:+.2f}." for pair in least_alike]
    if quality:
        lost, at_random = 100 * quality["accuracy_lost"], 100 * quality["accuracy_lost_at_random"]
        notes.append(
            f"Against the reference: tau {quality['tau']:+.2f}; the first choice loses {lost:.2f} points of test "
            f"accuracy, and a random one {at_random:.2f}."
        )
    return Table(rows, columns, notes)


def _interval(row: Row) -> str:
    return "" if row.get("error") is None else f"{100 * row['error_low']:.1f}-{row['error_high']:.1%}"


def _usual_scale(rows: Sequence[Row], data: Row) -> str:
    """The scale that the notes name: the data's own, unless every model got one and the same other scale."""
    scales = {row["inputs"] for row in rows} - {None}
    return str(scales.pop() if len(scales) == 1 and "as given" not in scales else data["scaling"])


def _data_notes(rows: Sequence[Row], data: Row | None, usual_scale: str) -> list[str]:
    """How the data was read. Results of 0.2.0 do not say."""
    if not data:
        return []
    nouns = {"images": "images", "features": "rows of features", "tokens": "rows of tokens"}
    shape = "x".join(map(str, data["shape"])) + (", channels moved last" if data["channels_moved_last"] else "")
    if columns := data["columns"]:
        shape = f"{len(columns)} columns, {columns[0]!r} to {columns[-1]!r}" if len(columns) > 1 else repr(columns[0])
    exceptions = any(row["inputs"] not in (None, "as given", usual_scale) for row in rows)
    scaling = usual_scale + (", except as the inputs column says" if exceptions else "")
    column = f", from the column {data['label_column']!r}" if data["label_column"] else ""
    return [
        f"Inputs: {data['examples']:,} {nouns[data['kind']]} ({shape}), {scaling}.",
        f"Classes{column}: {data['numbering']}.",
    ]
