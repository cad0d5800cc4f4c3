"""Telling an author's own modules from installed libraries, and importing them from their text."""

import contextlib
import hashlib
import site
import sys
import sysconfig
from collections.abc import Collection, Iterator
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType

_BORROWED = [folder for folder in sys.path if folder.endswith("-packages")]  # through a .pth file, as pipx does
LIBRARY_FOLDERS = tuple(map(Path, sorted({*site.getsitepackages(), site.getusersitepackages(), *_BORROWED})))
_INSTALLED = tuple(f"{folder}/" for folder in (*LIBRARY_FOLDERS, sysconfig.get_path("stdlib")))
_OUR_PACKAGES = ("pgdl", "pgdl_measures")  # by name, since an editable install keeps them anywhere


def is_authored(name: str, file: str | None) -> bool:
    """Whether the module of this name and file is somebody's work in progress: not Python's, a library's or ours."""
    return file is not None and not file.startswith(_INSTALLED) and name.partition(".")[0] not in _OUR_PACKAGES


def is_authored_module(name: str | None) -> bool:
    """The same of an imported module. A script or a notebook counts."""
    namespace = getattr(sys.modules.get(name or ""), "__dict__", {})
    return name == "__main__" or is_authored(name or "", namespace.get("__file__"))


def names_in(code: CodeType) -> set[str]:
    """The globals, attributes and modules that some code names, in the functions that it defines too."""
    inner = [constant for constant in code.co_consts if isinstance(constant, CodeType)]
    return set(code.co_names).union(*map(names_in, inner))


@contextlib.contextmanager
def importing_from_text(imported: dict[str, str]) -> Iterator[None]:
    """Authored modules neither read nor write bytecode, which Python takes for current after a quick edit.

    `imported` gains the path of each, with the digest of the very text that was compiled.
    """
    usual = SourceFileLoader.get_code

    def get_code(loader: SourceFileLoader, name: str) -> CodeType | None:
        if not is_authored(name, loader.path):
            return usual(loader, name)
        text = loader.get_data(loader.path)
        imported[str(Path(loader.path).absolute())] = hashlib.sha256(text).hexdigest()
        return loader.source_to_code(text, loader.path)

    # On the class, since every way to import a file ends there, be it through sys.path or a finder of its own.
    SourceFileLoader.get_code = get_code  # type: ignore[assignment, method-assign]
    try:
        yield
    finally:
        SourceFileLoader.get_code = usual  # type: ignore[method-assign]


def unimport(files: Collection[str]) -> dict[str, ModuleType]:
    """Takes the modules of these files out of `sys.modules`, so that an import reads them again. Returns them."""
    names = [
        name for name, module in list(sys.modules.items()) if getattr(module, "__dict__", {}).get("__file__") in files
    ]
    return {name: sys.modules.pop(name) for name in names}
