"""`pgdl tasks export`: a Codabench competition bundle."""

import datetime
import importlib.metadata
import io
import json
import shlex
import zipfile
from pathlib import Path
from typing import Any

from PIL import Image

from pgdl.errors import InputError
from pgdl.importers.files import ModelFiles
from pgdl.running.digests import files_below
from pgdl.tasks.task import REFERENCE_FILE, Locations, Task, find_tasks, reference_file
from pgdl.workflows.codabench.programs import column_key
from pgdl.workflows.judging import Judge

DOCKER_IMAGE = "pgdl-worker:latest"
_OVERVIEW = """# Predict generalization

Submit a zip with a `complexity.py` that defines `complexity(model, dataset)`, or with one Python file that defines
one `@pgdl.measure`. It is given a trained model and its training set, and returns a number that should be larger
where the generalization gap is larger. It may take {seconds:g} seconds on each model.

A task's score, from 0 to 100, is the conditional mutual information between the order of these numbers and the
order of the gaps. A task on which any model has no value counts as zero. Entries are ranked by the mean over tasks.
"""
_TERMS = "# Terms\n\nAn entry may use only the model and the training data that it is given.\n"


def export_task(
    tasks: Locations = None,
    out: str | Path | None = None,
    *,
    title: str | None = None,
    docker_image: str = DOCKER_IMAGE,
    time_limit: float = 300,
) -> Path:
    """Write a bundle in which entries see the models and the training shards, and nothing else. Returns its path."""
    opened = sorted(find_tasks(tasks), key=lambda task: task.name)
    Judge({task.name: task.path for task in opened}, "cmi", "gap", 0, 0).require_entries(opened)
    path = Path(out or ".")
    path = path if path.suffix == ".zip" else path / f"{opened[0].name}-codabench.zip"
    if not 0 < time_limit < 1e9:
        raise InputError("the time limit must be positive and finite.")
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.part")
    try:
        with zipfile.ZipFile(draft, "w", zipfile.ZIP_DEFLATED, compresslevel=1, strict_timestamps=False) as bundle:
            competition = _competition(
                opened, title or f"PGDL: {', '.join(t.name for t in opened)}", docker_image, time_limit
            )
            bundle.writestr("competition.yaml", json.dumps(competition, indent=2, ensure_ascii=False))  # JSON is YAML
            bundle.writestr("overview.md", _OVERVIEW.format(seconds=time_limit))
            bundle.writestr("terms.md", _TERMS)
            bundle.writestr("Dockerfile", _dockerfile())
            Image.new("RGB", (128, 128), "#1f5f8b").save(logo := io.BytesIO(), "PNG")
            bundle.writestr("logo.png", logo.getvalue())
            _add_program(
                bundle, "ingestion_program", f"ingest /app/input_data /app/ingested_program /app/output {time_limit:g}"
            )
            _add_program(bundle, "scoring_program", "score /app/input/ref /app/input/res /app/output")
            for task in opened:
                models = [file for model in task.models.values() for file in ModelFiles.at(model).existing()]
                for file in [*models, *task.train.files]:
                    bundle.write(file, Path("input_data", task.name, file.relative_to(task.path)))
                bundle.write(str(reference_file(task.path)), f"reference_data/{task.name}/{REFERENCE_FILE}")
        return draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _competition(tasks: list[Task], title: str, docker_image: str, time_limit: float) -> dict[str, Any]:
    columns = {"score": "Mean score"} | {column_key(number): task.name for number, task in enumerate(tasks)}
    parts = ("input_data", "reference_data", "ingestion_program", "scoring_program")
    return {
        "version": 2,
        "title": title,
        "description": "Predict the generalization gap of trained networks.",
        "image": "logo.png",
        "terms": "terms.md",
        "docker_image": docker_image,
        "enable_detailed_results": True,
        "pages": [{"title": "Overview", "file": "overview.md"}],
        "tasks": [{"index": 0, "name": title, "description": title} | {part: part for part in parts}],
        "phases": [{
            "index": 0,
            "name": "Competition",
            "description": "All tasks",
            "start": datetime.date.today().isoformat(),
            "execution_time_limit": round(600 + time_limit * sum(len(task.models) for task in tasks)),
            "tasks": [0],
        }],
        "leaderboards": [{
            "index": 0,
            "title": "Results",
            "key": "results",
            "columns": [
                {"index": index, "key": key, "title": name, "sorting": "desc"}
                for index, (key, name) in enumerate(columns.items())
            ],
        }],
    }  # fmt: skip


def _add_program(bundle: zipfile.ZipFile, folder: str, arguments: str) -> None:
    """With our own source, less the bundled task, so that the image needs only public packages."""
    package = Path(__file__).parents[2]
    for file in files_below(package):
        if file.relative_to(package).parts[0] != "bundled":
            bundle.write(file, Path(folder, "pgdl", file.relative_to(package)))
    bundle.writestr(f"{folder}/run.py", "from pgdl.workflows.codabench.programs import main\n\nmain()\n")
    bundle.writestr(f"{folder}/metadata.yaml", f"command: python3 /app/program/run.py {arguments}\n")


def _dockerfile() -> str:
    needed = [line for line in importlib.metadata.requires("pgdl") or () if "extra ==" not in line]
    return f"FROM python:3.11-slim\nRUN pip install --no-cache-dir {shlex.join([*needed, 'scikit-learn'])}\n"
