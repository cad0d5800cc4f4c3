"""What a pNML learner gives, and Algorithm 2 over several of them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from pgdl import Array

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class Prediction:
    """`log_genie[i, y]` is the log-probability of label y at input i, after training on that very pair."""

    log_genie: Array
    genie_agrees: Array | None = None  # whether that fine-tuned network then predicts y
    log_model: Array | None = None  # the logarithm of the model's own softmax

    @property
    def genie(self) -> Array:
        return np.asarray(np.exp(self.log_genie))

    @property
    def regret(self) -> Array:
        """In nats."""
        return np.asarray(np.logaddexp.reduce(self.log_genie, axis=1))

    @property
    def log_probabilities(self) -> Array:
        return np.asarray(self.log_genie - self.regret[:, None])

    @property
    def probabilities(self) -> Array:
        return np.asarray(np.exp(self.log_probabilities))

    def to_frame(self) -> "pd.DataFrame":
        """A row for each input. The columns that begin with `model_` are of the model's own softmax."""
        import pandas as pd

        def columns(probabilities: Array) -> dict[str, Any]:
            label, probability = probabilities.argmax(axis=1), probabilities.max(axis=1)
            return {"label": label, "probability": probability, "probabilities": probabilities.tolist()}

        frame = pd.DataFrame({"input": np.arange(len(self.log_genie))} | columns(self.probabilities))
        frame.insert(3, "regret", self.regret)
        own = {} if self.log_model is None else columns(np.exp(self.log_model))
        return frame.assign(genie=self.genie.tolist(), **{f"model_{name}": column for name, column in own.items()})


def twice_universal(learners: Sequence[Prediction]) -> Prediction:
    """Each label's best probability among the learners, normalized again."""
    best = np.max([learner.log_probabilities for learner in learners], axis=0)
    return Prediction(best, log_model=learners[0].log_model)
