"""`ResultsFolder`: what `score` and `predict` write to `--out`."""

from collections.abc import Sequence
from pathlib import Path

from pgdl.report import files
from pgdl.report.folder import FileContents, OutputFolder
from pgdl.report.rows import ScoreRow
from pgdl.report.stored import StoredMeasure, by_measure_and_task, record_of, recorded_in
from pgdl.running.results import Result
from pgdl.tasks.predictions import KIT_SCORES, kit_scores_text, measure_homes, predict_files


class ResultsFolder:
    """A run replaces the earlier results and scores. If it scores this folder's own results, those stay."""

    def __init__(self, out: str | Path, stored: Sequence[StoredMeasure] = ()) -> None:
        root = Path(out).expanduser().resolve()
        self._stored = stored
        self._in_place = {
            measure.name: "" if measure.folder == root else f"{measure.folder.name}/"
            for measure in stored
            if root in (measure.folder, measure.folder.parent)
        }
        self._recorded = recorded_in(root) if self._in_place else []
        self._folder = OutputFolder(out, replaces=["scores"] if self._in_place else ["results", "scores"])
        self._homes: dict[str, str] = {}
        self._tasks: Sequence[str] = ()

    def reserve(self, computed: Sequence[str], tasks: Sequence[str], report_names: Sequence[str] = ()) -> None:
        """Call it before the `computed` measures run. A run with `report_names` writes scores too."""
        self._tasks = tasks
        measures = [*(measure.name for measure in self._stored), *computed]
        arriving = [measure for measure in measures if measure not in self._in_place]
        self._homes = self._in_place | measure_homes(arriving, taken=self._in_place.values())
        names = list(report_names)
        if report_names:
            names += map(self._kit_scores_name, measures)
        if computed or self._unrecorded([result for measure in self._stored for result in measure.results]):
            names += files.table_names("results")
        for measure in arriving:
            for task in tasks:
                names += predict_files(self._homes[measure], task, {}, outside_rule=True)
        self._folder.require_free(names)

    def write(
        self,
        results: Sequence[Result],
        scores: Sequence[ScoreRow] = (),
        report: FileContents | None = None,
        seconds: float = 0.0,
    ) -> None:
        score_files = dict(report or {})
        for measure in dict.fromkeys(row.measure for row in scores):
            counted = dict.fromkeys(self._tasks, 0.0) | {
                row.task: row.counted for row in scores if row.measure == measure
            }
            score_files[self._kit_scores_name(measure)] = kit_scores_text(counted, seconds)
        self._folder.write({"results": self._result_files(results), "scores": score_files})

    def _result_files(self, results: Sequence[Result]) -> FileContents:
        contents: dict[str, str | bytes] = {}
        if added := self._unrecorded(results):
            renewed = {(result.measure, result.task) for result in added}
            kept = [result for result in self._recorded if (result.measure, result.task) not in renewed]
            contents |= files.table_files("results", files.frame_of([*kept, *added]))
        for group in by_measure_and_task(result for result in results if result.measure not in self._in_place):
            first, values = group[0], {result.model: result.value for result in group}
            contents |= predict_files(self._homes[first.measure], first.task, values, outside_rule=first.outside_rule)
        return contents

    def _unrecorded(self, results: Sequence[Result]) -> list[Result]:
        """All but those that were read from this folder and that its `results.json` holds already."""
        return [
            result
            for group in by_measure_and_task(results)
            if not (group[0].measure in self._in_place and record_of(group, self._recorded))
            for result in group
        ]

    def _kit_scores_name(self, measure: str) -> str:
        return KIT_SCORES if len(self._homes) == 1 else f"{self._homes[measure]}{KIT_SCORES}"
