"""An imported task as one that stands alone, for others to compete on."""

import json
from dataclasses import asdict
from pathlib import Path

from pgdl.data.sources import find_source
from pgdl.errors import InputError
from pgdl.formats.documents import read_json
from pgdl.formats.manifest import MANIFEST_FILE, Link, ListedModel, Manifest
from pgdl.importers.files import ModelFiles, anonymous_name
from pgdl.tasks import fingerprints
from pgdl.tasks.importing.storing import store_data
from pgdl.tasks.task import REFERENCE_FILE, Task


def exported_files(task: Task, scratch: Path) -> dict[str, Path]:
    """Files by their paths in an archive.

    The training set is written anew, since its own files may hold the test labels. The models are numbered in the
    order of their fingerprints, since their own names and order may give their hyperparameters away.
    """
    assert task.manifest
    if task.without_loader:
        raise InputError(
            f"{task.path}: its models are opened by a loader, which a bundle cannot run. Save them as .keras or .onnx "
            "files, and import those."
        )
    data = store_data(task.train, scratch / "train")
    files = {file.relative_to(scratch).as_posix(): file for file in sorted(scratch.rglob("*")) if file.is_file()}
    entries, models, reference = read_json(task.path / REFERENCE_FILE), {}, {}
    listed = sorted(task.manifest.models.items(), key=lambda item: item[1].link.fingerprint)
    for number, (name, model) in enumerate(listed):
        path, home = task.models[name], f"model_{number}"
        for file in ModelFiles.at(path).existing():
            files[f"{home}/{anonymous_name(path, file)}"] = file
        place = home if path.is_dir() else f"{home}/{anonymous_name(path, path)}"
        models[home] = ListedModel(Link(place, None, model.link.fingerprint), model.scaling)
        reference[home] = entries[name]
    train = Link(data.path.name, None, fingerprints.of_data(find_source(data.path, "train", data.options)))
    manifest = Manifest(models, train, reading=asdict(data.options))
    (scratch / MANIFEST_FILE).write_text(manifest.text(), encoding="utf-8")
    (scratch / REFERENCE_FILE).write_text(json.dumps(reference, indent=1), encoding="utf-8")
    files[MANIFEST_FILE] = scratch / MANIFEST_FILE
    inputs = {f"input_data/{task.name}/{name}": file for name, file in files.items()}
    return inputs | {f"reference_data/{task.name}/{REFERENCE_FILE}": scratch / REFERENCE_FILE}
