"""The rows of scores and leaderboards. Their fields are the keys of the JSON and the columns of the frames."""

from dataclasses import dataclass
from typing import Literal

EntryKind = Literal["kit", "plugin", "predictions", "unreadable"]


@dataclass(frozen=True)
class Failure:
    """Why a model has no value."""

    model: str
    status: str
    reason: str | None


@dataclass(frozen=True)
class ScoreRow:
    """One measure on one task. `pgdl.scoring.score.Score` explains the figures."""

    measure: str
    task: str
    cmi: float | None
    low: float | None
    high: float | None
    chance: float | None
    chance_95: float | None
    p_value: float | None
    tau: float | None
    pair: tuple[str, ...] | None
    granulated_tau: float | None
    sign_error_worst: float | None
    sign_error_mean: float | None
    sign_error_environments: int
    tau_by_hyperparameter: dict[str, float]
    note: str | None
    models: int
    missing: int
    partial: bool
    counted: float
    outside_rule: bool
    seconds: float
    values: dict[str, float | None]
    failures: list[Failure]


@dataclass(frozen=True)
class MeanRow:
    """One measure's mean over the tasks."""

    measure: str
    score: float
    low: float | None
    high: float | None
    partial: bool
    outside_rule: bool
    chance: float | None


@dataclass(frozen=True)
class DifferenceRow:
    """The score of `measure` minus that of `against`, on a task or, where `task` is "mean", over all of them."""

    measure: str
    against: str
    task: str
    score: float
    score_against: float
    difference: float
    low: float | None
    high: float | None
    tied: bool  # whether the interval holds zero
    partial: bool  # whether either score counts a partial task as zero


@dataclass(frozen=True)
class PassedOver:
    """A measure that `all` brought in, and that cannot apply to a task."""

    measure: str
    task: str
    reason: str


@dataclass(frozen=True)
class Sweep:
    """One measure at several values of one parameter."""

    measure: str
    fixed: str  # its other settings, as "key=value,key=value"
    parameter: str
    values: list[str]
    measures: list[str]  # the label of the rows at each value


@dataclass(frozen=True)
class EntryFailure:
    task: str
    model: str
    status: str
    reason: str | None


@dataclass(frozen=True)
class Standing:
    """One entry on a leaderboard."""

    rank: int
    submission: str
    score: float
    low: float | None
    high: float | None
    tied_with: list[str]
    status: Literal["ok", "partial", "failed"]
    kind: EntryKind
    outside_rule: bool
    seconds: float
    chance: float | None
    tasks: dict[str, float]
    failures: list[EntryFailure]
