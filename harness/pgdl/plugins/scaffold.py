"""`pgdl measures new`: an installable plugin package."""

import keyword
import re
from pathlib import Path

import jinja2

from pgdl.errors import InputError
from pgdl.formats.writing import draft_of, is_taken, writing_to
from pgdl.plugins import catalogue as plugins


def new_plugin(name: str, parent: Path = Path()) -> Path:
    """Write the package in `parent/name`, and return that folder."""
    measure = name.lower().replace("_", "-")
    if not re.fullmatch(r"[a-z][a-z0-9]*(-[a-z0-9]+)*", measure) or measure == "all":
        raise InputError(f"{name!r} cannot name a measure. Use letters, digits and hyphens, as in median-margin.")
    if measure in plugins.catalogue():
        raise InputError(f"a measure named {measure!r} is installed already. Choose another name.")
    if is_taken(folder := parent / name):
        raise InputError(f"{folder}: exists already. Choose another name or folder.")
    word = measure.replace("-", "_")
    # The prefix keeps a measure named `random` or `keras` from hiding that module.
    names = {
        "measure": measure,
        "module": f"pgdl_plugin_{word}",
        "function": f"{word}_" if keyword.iskeyword(word) or word in ("np", "pgdl", "float") else word,
    }
    templates = jinja2.Environment(loader=jinja2.PackageLoader("pgdl"), keep_trailing_newline=True)
    places = {"pyproject.toml": "pyproject.toml", "README.md": "README.md", "measure.py": f"{names['module']}.py"}
    with writing_to(folder), draft_of(folder) as draft:
        (draft / "tests").mkdir(parents=True)
        for template, place in (places | {"test.py": f"tests/test_{word}.py"}).items():
            (draft / place).write_text(templates.get_template(f"plugin/{template}.jinja").render(names))
    return folder
