"""The tables of `pgdl measures list` and `show`."""

from collections.abc import Sequence

from pgdl.report.table import Row, Table, name_column, text_column

_NEEDS = {"layers": "layers", "initial-weights": "init", "continuous-inputs": "no ids", "images": "images"}
_NEEDS_KEY = (
    "Needs: layers that pgdl can see into; the initial weights (init); inputs that can be blended or perturbed, so no "
    "token ids; grey or colour images."
)


def measures(rows: Sequence[Row], _: Row) -> Table:
    several = len({row["plugin"] for row in rows}) > 1
    origin = text_column("plugin", lambda row: row["plugin"] if several else "")
    needs = text_column("needs", lambda row: ", ".join(_NEEDS[need] for need in row["needs"]))
    summary = text_column("summary", lambda row: row["doc"].partition("\n")[0], prose=True)
    return Table(rows, [name_column("name"), origin, needs, summary], [_NEEDS_KEY])


def parameters(measure: Row) -> Table:
    rows = [{"parameter": name} | details for name, details in measure["parameters"].items()]
    return Table(rows, [text_column("parameter"), text_column("default"), text_column("type")])
