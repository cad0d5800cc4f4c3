"""Validation of documents that people type."""

from pathlib import Path
from typing import Any, TypeVar

import pydantic

from pgdl.errors import InputError, suggestion
from pgdl.formats.documents import lower_keys

T = TypeVar("T")


class Section(pydantic.BaseModel, frozen=True, allow_inf_nan=False):
    """Keys in any case, and numbers as numbers or strings."""

    @pydantic.model_validator(mode="before")
    @classmethod
    def _any_case(cls, value: Any) -> Any:
        value = lower_keys(value)
        if isinstance(value, dict) and cls.model_config.get("extra") == "forbid":
            for key in sorted(value.keys() - cls.model_fields.keys()):
                raise ValueError(f"unknown key {key!r}; {suggestion(key, cls.model_fields)}")
        return value


def validate(kind: type[T], document: Any, path: Path) -> T:
    try:
        return pydantic.TypeAdapter(kind).validate_python(document)
    except pydantic.ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"])) or "top level"
        found = "" if isinstance(first["input"], dict | list) else f" (found {first['input']!r:.60})"
        fault = first["msg"].removeprefix("Value error, ")
        raise InputError(f"{path}: {where}: {fault}{found}. Correct that entry.".replace("?.", "?")) from None
