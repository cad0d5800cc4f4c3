"""From verdicts to a leaderboard, and what of it may be published.

An entry's value for each model, beside its score, gives the answers away, and so do the gaps that the plots use.
The reason for a failure can hold paths, and any text that the entry chose. None of these is public.
"""

import builtins
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from pgdl.report.rows import EntryFailure, EntryKind, Standing
from pgdl.workflows.judging import Verdict

_PUBLIC_REASONS = {
    "undefined": "the entry has no value on this model",
    "unsupported": "the entry declined this model or its data",
    "invalid": "the entry returned something other than a finite number",
    "error": "the entry raised an error",
    "timeout": "the entry ran past the time limit",
    "out-of-memory": "the entry ran past the memory limit",
    "crashed": "the entry's process ended before it gave a value",
    "bad-model": "the model could not be opened",
    "missing": "there is no value for this model",
}
_UNREADABLE = "it cannot be read as a kit submission, a plugin, or predictions for these tasks and models"


def standings(verdicts: Sequence[Verdict], kinds: Mapping[str, EntryKind]) -> list[Standing]:
    """Best first; entries of equal score keep the order of `kinds`, and share a rank."""
    by_name = {verdict.measure: verdict for verdict in verdicts}
    overall = {name: by_name[name].overall for name in kinds}
    order = sorted(kinds, key=lambda name: -overall[name].score)
    board = []
    for name in order:
        mean, rows = by_name[name].mean, by_name[name].rows
        tasks_lost = sum(row.partial for row in rows)
        standing = Standing(
            rank=1 + sum(other.score > mean.score for other in overall.values()),
            submission=name,
            score=mean.score,
            low=mean.low,
            high=mean.high,
            tied_with=[other for other in order if other != name and overall[name].tied_with(overall[other])],
            status="ok" if not tasks_lost else "failed" if tasks_lost == len(rows) else "partial",
            kind=kinds[name],
            outside_rule=mean.outside_rule,
            seconds=sum(row.seconds for row in rows),
            chance=mean.chance,
            tasks={row.task: row.counted for row in rows},
            failures=[
                EntryFailure(row.task, failure.model, failure.status, failure.reason)
                for row in rows
                for failure in row.failures
                if failure.status != "skipped"
            ],
        )
        board.append(standing)
    return board


def public_standing(standing: Standing) -> Standing:
    failures = [replace(failure, reason=_public_reason(failure, standing.kind)) for failure in standing.failures]
    return replace(standing, failures=failures)


def public_provenance(provenance: Mapping[str, Any]) -> dict[str, Any]:
    """Without the entries' parameters, which are text of their choosing."""
    measures = {name: origin | {"parameters": None} for name, origin in provenance["measures"].items()}
    return {**provenance, "measures": measures}


def _public_reason(failure: EntryFailure, kind: EntryKind) -> str:
    """One of our own sentences. Of the entry's words, only the name of one of Python's exceptions is kept."""
    if kind == "unreadable":
        return _UNREADABLE
    first_word = str(failure.reason).partition("\n")[0].partition(":")[0]
    raised = vars(builtins).get(first_word)
    if failure.status == "error" and isinstance(raised, type) and issubclass(raised, BaseException):
        return f"the entry raised {raised.__name__}"
    return _PUBLIC_REASONS.get(failure.status, "the entry gave no value")
