"""The tables of `pgdl measures list` and `show`."""

from collections.abc import Sequence

from pgdl.report.table import Row, Table, name_column, text_column
from pgdl.running.entries import OUR_DISTRIBUTION

_NEEDS = {"layers": "layers", "initial-weights": "init", "continuous-inputs": "no ids", "images": "images"}
_NEEDS_KEY = (
    "Needs: layers that pgdl can see into; the initial weights (init); inputs that can be blended or perturbed, so no "
    "token ids; grey or colour images."
)
_AUTOMATIC = "automatic"
_AUTOMATIC_KEY = "automatic: the measure chooses a value to suit the model and the data."


def measures(rows: Sequence[Row], _: Row) -> Table:
    several = len({row["plugin"] for row in rows}) > 1
    origin = text_column("plugin", lambda row: row["plugin"] if several else "")
    needs = text_column("needs", lambda row: ", ".join(_NEEDS[need] for need in row["needs"]))
    summary = text_column("summary", lambda row: row["doc"].partition("\n")[0], prose=True)
    return Table(rows, [name_column("name"), origin, needs, summary], [_NEEDS_KEY])


def parameters(measure: Row) -> Table:
    built_in = measure["plugin"] == OUR_DISTRIBUTION
    rows = [{"parameter": name} | _as_shown(details, built_in) for name, details in measure["parameters"].items()]
    notes = [_AUTOMATIC_KEY] if any(row["default"] == _AUTOMATIC for row in rows) else []
    return Table(rows, [text_column("parameter"), text_column("default"), text_column("type")], notes)


def _as_shown(details: Row, built_in: bool) -> dict[str, str]:
    """None leaves the choice to a built-in measure, or to any in place of `pgdl.Samples`. Else it may mean "off"."""
    given = details["type"].removesuffix(" | none")
    if details["default"] == "none" and given != details["type"] and (built_in or given == "int | all"):
        return {"default": _AUTOMATIC, "type": given}
    return dict(details)
