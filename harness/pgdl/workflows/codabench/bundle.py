"""`pgdl tasks export`: a Codabench competition bundle."""

import datetime
import importlib.metadata
import io
import json
import shlex
import tempfile
import zipfile
from pathlib import Path
from typing import Any

from PIL import Image

from pgdl.errors import InputError
from pgdl.formats.writing import draft_of, writing_to
from pgdl.importers.files import ModelFiles
from pgdl.network.importing import GROUP as IMPORTERS
from pgdl.progress import note
from pgdl.running.digests import files_below
from pgdl.tasks.importing.exporting import exported_files
from pgdl.tasks.task import REFERENCE_FILE, Locations, Task, find_tasks, reference_file
from pgdl.workflows.codabench.programs import column_key
from pgdl.workflows.codabench.seal import require_replaceable, seal
from pgdl.workflows.judging import Judge

DOCKER_IMAGE = "pgdl-worker:latest"
# Codabench's limits: on a whole run in its default queue, and on the fields of its database.
DEFAULT_QUEUE_SECONDS = 600
_LONGEST_RUN = 2**31 - 1
_LONGEST_TITLE, _LONGEST_IMAGE_NAME, _LONGEST_COLUMN_TITLE = 256, 128, 36
_OVERVIEW = """# Predict generalization

Submit a zip with a `complexity.py` that defines `complexity(model, dataset)`, or with one Python file that defines
one `@pgdl.measure`. It is given a trained model and its training set, and returns a number that should be larger
where the generalization gap is larger. {limits}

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
    queue: str | None = None,
) -> Path:
    """Write a bundle in which entries see the models and the training shards, and nothing else. Returns its path.

    `queue` is the vhost of a Codabench queue of your own. The default queue stops a whole run at 600 seconds.
    """
    opened = sorted(find_tasks(tasks), key=lambda task: task.name)
    Judge({task.name: task.path for task in opened}, "cmi", "gap", 0, 0).require_entries(opened)
    path = Path(out or ".").expanduser()
    path = path if path.suffix.lower() == ".zip" else path / f"{opened[0].name}-codabench.zip"
    title = title or _shortened(f"PGDL: {', '.join(task.name for task in opened)}", _LONGEST_TITLE)
    if not 0 < time_limit < 1e9:
        raise InputError("the time limit must be positive and finite.")
    if len(title) > _LONGEST_TITLE or len(docker_image) > _LONGEST_IMAGE_NAME:
        raise InputError(
            f"Codabench takes {_LONGEST_TITLE} characters in a title, and {_LONGEST_IMAGE_NAME} in an image's name. "
            "Shorten --title or --docker-image."
        )
    require_replaceable(path)
    models = sum(len(task.models) for task in opened)
    # On a queue of one's own, every model gets its time, and opening them all gets as long as a default run.
    run_seconds = min(round(DEFAULT_QUEUE_SECONDS + (time_limit * models if queue else 0)), _LONGEST_RUN)
    limits = f"It may take {time_limit:g} seconds on each model."
    if time_limit * models > run_seconds:
        share = f"{models} models, which is {run_seconds / models:.3g} seconds a model, opening it included"
        limits = (
            f"The whole run may take {run_seconds} seconds for {share}. No one model may take over "
            f"{min(time_limit, run_seconds):g} seconds."
        )
        note(f"Codabench stops a run at {run_seconds} seconds for {share}. For more, give a --queue of your own.")
    competition = _competition(opened, title, docker_image, run_seconds) | ({"queue": queue} if queue else {})
    with writing_to(path), draft_of(path) as draft:
        with zipfile.ZipFile(draft, "w", zipfile.ZIP_DEFLATED, compresslevel=1, strict_timestamps=False) as bundle:
            bundle.writestr("competition.yaml", json.dumps(competition, indent=2, ensure_ascii=False))  # JSON is YAML
            bundle.writestr("overview.md", _OVERVIEW.format(limits=limits))
            bundle.writestr("terms.md", _TERMS)
            bundle.writestr("Dockerfile", _dockerfile(opened))
            Image.new("RGB", (128, 128), "#1f5f8b").save(logo := io.BytesIO(), "PNG")
            bundle.writestr("logo.png", logo.getvalue())
            ingest = f"ingest /app/input_data /app/ingested_program /app/output {time_limit:g}"
            _add_program(bundle, "ingestion_program", ingest)
            _add_program(bundle, "scoring_program", "score /app/input/ref /app/input/res /app/output")
            for task in opened:
                _add_task(bundle, task)
            seal(bundle)
        require_replaceable(path)
    return path


def _add_task(bundle: zipfile.ZipFile, task: Task) -> None:
    if task.manifest:
        with tempfile.TemporaryDirectory(prefix="pgdl-export-") as scratch:
            for name, file in exported_files(task, Path(scratch)).items():
                bundle.write(file, name)
        return
    models = [file for model in task.models.values() for file in ModelFiles.at(model).existing()]
    for file in [*models, *task.train.files]:
        bundle.write(file, Path("input_data", task.name, file.relative_to(task.path)))
    bundle.write(str(reference_file(task.path)), f"reference_data/{task.name}/{REFERENCE_FILE}")


def _shortened(text: str, longest: int) -> str:
    return text if len(text) <= longest else f"{text[: longest - 1]}…"


def _column_title(number: int, task: Task) -> str:
    """A long name keeps both ends, and gets its number, so that no two titles become one."""
    if len(task.name) <= _LONGEST_COLUMN_TITLE:
        return task.name
    end = task.name[-14:]
    return _shortened(f"{number + 1}: {task.name}", _LONGEST_COLUMN_TITLE - len(end)) + end


def _competition(tasks: list[Task], title: str, docker_image: str, run_seconds: int) -> dict[str, Any]:
    columns = {"score": "Mean score"} | {
        column_key(number): _column_title(number, task) for number, task in enumerate(tasks)
    }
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
            "execution_time_limit": run_seconds,
            "hide_prediction_output": True,  # a good entry's values would give the answers away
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
    package, installed = Path(__file__).parents[2], importlib.metadata.distribution("pgdl")
    for file in files_below(package):
        if file.relative_to(package).parts[0] != "bundled":
            bundle.write(file, Path(folder, "pgdl", file.relative_to(package)))
    # Our importers are found as any plugin's are, by their entry points.
    importers = [f"{point.name} = {point.value}" for point in installed.entry_points.select(group=IMPORTERS)]
    records = f"{folder}/pgdl-{installed.version}.dist-info"
    bundle.writestr(f"{records}/METADATA", f"Metadata-Version: 2.1\nName: pgdl\nVersion: {installed.version}\n")
    bundle.writestr(f"{records}/entry_points.txt", "\n".join([f"[{IMPORTERS}]", *importers, ""]))
    bundle.writestr(f"{folder}/run.py", "from pgdl.workflows.codabench.programs import main\n\nmain()\n")
    bundle.writestr(f"{folder}/metadata.yaml", f"command: python3 /app/program/run.py {arguments}\n")


def _dockerfile(tasks: list[Task]) -> str:
    backends = {ModelFiles.at(model).backend for task in tasks for model in task.models.values()}
    requirements = [line.partition(";") for line in importlib.metadata.requires("pgdl") or ()]
    needed = [name for name, _, extra in requirements if not extra or ("torch" in backends and "torch" in extra)]
    return f"FROM python:3.11-slim\nRUN pip install --no-cache-dir {shlex.join([*needed, 'scikit-learn'])}\n"
