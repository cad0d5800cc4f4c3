"""The tables of `pgdl measures list` and `show`."""

from collections.abc import Sequence

from pgdl.report.table import Row, Table, name_column, text_column


def measures(rows: Sequence[Row], _: Row) -> Table:
    several = len({row["plugin"] for row in rows}) > 1
    origin = text_column("plugin", lambda row: row["plugin"] if several else "")
    return Table(
        rows,
        [name_column("name"), origin, text_column("summary", lambda row: row["doc"].partition("\n")[0], prose=True)],
    )


def parameters(measure: Row) -> Table:
    rows = [{"parameter": name} | details for name, details in measure["parameters"].items()]
    return Table(rows, [text_column("parameter"), text_column("default"), text_column("type")])
