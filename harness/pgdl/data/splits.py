"""Which split a folder, file or array belongs to, however its name is spelled."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, TypeAlias

from pgdl.errors import InputError
from pgdl.formats.documents import a_few

Split: TypeAlias = Literal["train", "test"]
_ROLES = {
    **dict.fromkeys(("train", "training", "trn"), "train"),
    **dict.fromkeys(("test", "testing", "tst"), "test"),
    **dict.fromkeys(("val", "valid", "validation", "validate", "dev", "eval", "evaluation", "holdout"), "validation"),
}
_RUN_TOGETHER = re.compile(rf"([xy]?)({'|'.join(_ROLES)})([xy]|set|data|dataset|images|imgs|labels)?")


@dataclass(frozen=True)
class SplitName:
    """`X_train` has the role "train" and the rest "x". A name that speaks of no split has no role."""

    role: str | None
    rest: str

    @classmethod
    def of(cls, name: str) -> "SplitName":
        spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower().replace("t10k", "test")
        words = re.findall(r"[^\W\d_]+|\d+", spaced)
        for number, word in enumerate(words):
            if match := _RUN_TOGETHER.fullmatch(word):
                rest = [*words[:number], match[1], match[3], *words[number + 1 :]]
                return cls(_ROLES[match[2]], "_".join(filter(None, rest)))
        return cls(None, "_".join(words))


def role_for(split: Split, names: Iterable[str]) -> str | None:
    """The role among these names that serves as the split: validation data stands in for a missing test set."""
    roles = {SplitName.of(name).role for name in names}
    return next((role for role in (("train",) if split == "train" else ("test", "validation")) if role in roles), None)


def choose_split(split: Split, names: Iterable[str], place: object) -> str:
    """The one name that is the split's."""
    names = list(names)
    role = role_for(split, names)
    if role is None:
        raise InputError(f"{place}: has no {split} split, only {a_few(names)}. Add one, or give the one that you mean.")
    candidates = [name for name in names if SplitName.of(name).role == role]
    plain = [name for name in candidates if not SplitName.of(name).rest]
    if len(plain or candidates) > 1:
        raise InputError(f"{place}: any of {a_few(candidates)} could be the {split} split. Give the one that you mean.")
    return (plain or candidates)[0]
