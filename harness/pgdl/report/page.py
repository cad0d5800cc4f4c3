"""The report: one HTML page that needs nothing else."""

from collections.abc import Mapping, Sequence
from typing import Any

import jinja2

from pgdl.progress import printable
from pgdl.report import ranking_table, tables
from pgdl.report.glossary import meanings

_PAGES = {
    "scores": ("Scores of complexity measures", tables.scores),
    "leaderboard": ("Leaderboard", tables.leaderboard),
    "submission": ("Your submission", tables.submission),
    "ranking": ("Models by predicted generalization", ranking_table.ranking),
}


def render_page(
    key: str, rows: Sequence[Mapping[str, Any]], attributes: Mapping[Any, Any], charts: dict[str, Any] | None
) -> str:
    """`charts` is what `report.js` plots; with None the page has tables alone."""
    from plotly.offline import get_plotlyjs

    title, make_table = _PAGES[key]
    table = make_table(rows, attributes)
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("pgdl"),
        autoescape=True,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    templates.policies["json.dumps_kwargs"] = {}  # keep the order of the keys
    return templates.get_template("report/page.html").render(
        title=title,
        table=table,
        meanings=meanings([column.title for column in table.columns], attributes.get("target")),
        failures=_failures(rows),
        passed_over=tables.passed_over_notes(attributes.get("passed_over", ())),
        attributes=attributes,
        charts=charts,
        plotly=get_plotlyjs() if charts else "",
    )


def _failures(rows: Sequence[Mapping[str, Any]]) -> list[dict[str, Any]]:
    """Models that failed alike are listed together."""
    alike: dict[tuple[str, ...], list[str]] = {}
    for row in rows:
        for failure in row.get("failures", [row] if row.get("reason") else []):
            who = [row.get("measure") or row.get("submission"), failure.get("task") or row.get("task")]
            key = " on ".join(filter(None, who)), failure["status"], failure["reason"]
            alike.setdefault(key, []).append(failure["model"])
    return [
        {"who": who, "status": status, "reason": reason, "models": models}
        for (who, status, reason), models in alike.items()
    ]
