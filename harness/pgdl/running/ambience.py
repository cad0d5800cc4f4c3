"""The settings of a whole process that a measure's value can depend on, and that its code can change."""

import contextlib
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pgdl.backends.settings import read_settings, write_settings

_NUMPY_ERRORS = {"divide": "warn", "over": "warn", "under": "ignore", "invalid": "warn"}  # NumPy's own defaults


@dataclass(frozen=True)
class Ambience:
    working_folder: str
    environment: dict[str, str]
    numpy_errors: Mapping[str, Any]
    frameworks: dict[str, Any]

    @classmethod
    def present(cls) -> "Ambience":
        return cls(os.getcwd(), dict(os.environ), np.geterr(), read_settings())  # noqa: PTH109

    def standardized(self) -> "Ambience":
        """This folder and environment, with all else as in a fresh process whose user has no `keras.json`."""
        return replace(self, numpy_errors=_NUMPY_ERRORS, frameworks={})

    def establish(self) -> None:
        os.chdir(self.working_folder)
        if os.environ != self.environment:
            os.environ.clear()
            os.environ.update(self.environment)
        np.seterr(**self.numpy_errors)
        write_settings(self.frameworks)

    @contextlib.contextmanager
    def established(self) -> Iterator[None]:
        """Whatever the block changes, the settings from before it come back."""
        before = Ambience.present()
        self.establish()
        try:
            yield
        finally:
            before.establish()
