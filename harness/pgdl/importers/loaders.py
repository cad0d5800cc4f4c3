"""The user's own function from a path to a model: the only code that is ever run to open one."""

import ast
import sys
import sysconfig
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any, TypeAlias

from pgdl.errors import InputError, suggestion

LoaderFunction: TypeAlias = Callable[[Path], Any]
Loader: TypeAlias = str | Path | LoaderFunction  # "FILE.py:FUNCTION", or the function
_MODULE_NAME = "pgdl_loader_file"


class LoaderFailed(InputError):
    """It raised an exception, or gave something that is no model."""


@dataclass(frozen=True)
class LoaderFile:
    path: Path
    function: str

    @classmethod
    def of(cls, loader: str | Path) -> "LoaderFile":
        """Checked as far as is possible without running it."""
        file, _, function = str(loader).rpartition(":")
        if not (file and function.isidentifier()):
            raise InputError(f"the loader is {str(loader)!r}. Write FILE.py:FUNCTION, such as load.py:load.")
        path = Path(file).expanduser().absolute()
        try:
            tree = ast.parse(path.read_bytes(), path)
        except OSError as error:
            raise InputError(f"{file}: cannot be read ({error.strerror}). Name the file of your loader.") from None
        except (SyntaxError, ValueError) as error:
            raise InputError(f"{file}: is not valid Python ({error}). Correct it.") from None
        if not {function, "*"} & _names_bound(tree):
            defined = [node.name for node in tree.body if isinstance(node, ast.FunctionDef)]
            raise InputError(f"{file}: has no function {function!r}; {suggestion(function, defined)}")
        return cls(path, function)

    def __str__(self) -> str:
        return f"{self.path}:{self.function}"

    def load(self) -> LoaderFunction:
        """Runs the file, with its folder importable."""
        if str(self.path.parent) not in sys.path:
            sys.path.insert(0, str(self.path.parent))
        module = sys.modules[_MODULE_NAME] = ModuleType(_MODULE_NAME)
        module.__file__ = str(self.path)
        try:
            exec(compile(self.path.read_bytes(), self.path, "exec"), vars(module))  # never from stale bytecode
            function: LoaderFunction = getattr(module, self.function)
        except (Exception, SystemExit) as error:
            raise InputError(f"{self.path}: the loader cannot be imported: {_summary(error)}. Correct it.") from error
        return function


def loader_function(loader: Loader) -> LoaderFunction:
    return loader if callable(loader) else LoaderFile.of(loader).load()


def call_loader(function: LoaderFunction, path: Path) -> Any:
    """The model, or None if the loader passes the file on."""
    try:
        model = function(path)
    except MemoryError:
        raise
    except (Exception, SystemExit) as error:
        raise LoaderFailed(f"{path}: the loader raised {_summary(error)}") from error
    # `load_state_dict` returns a tuple of the keys that did not match.
    if isinstance(model, dict | tuple | list | str | Path):
        raise LoaderFailed(
            f"{path}: the loader returned a {type(model).__name__}. Build the model, load the weights into it, and "
            "return the model."
        )
    return model


def _names_bound(tree: ast.Module) -> set[str]:
    names = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            names.add(node.name)
        elif isinstance(node, ast.alias):
            names.add(node.asname or node.name)
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            names.add(node.id)
    return names


def _summary(error: BaseException) -> str:
    """In one line, with the last place in the user's own code."""
    text = " ".join(str(error).split())
    frames = traceback.extract_tb(error.__traceback__)
    others = (__file__, sysconfig.get_path("stdlib"), sysconfig.get_path("purelib"), "<frozen")
    own = [frame for frame in frames if not frame.filename.startswith(others)]
    place = f" ({Path(own[-1].filename).name}, line {own[-1].lineno})" if own else ""
    return f"{type(error).__name__}: {text[:400]}{'...' * (len(text) > 400)}{place}"
