"""Deep pNML (Bibas, Fogel and Feder, 2019): the learner, its regret, and the paper's experiments."""

from pgdl_measures.pnml.analytic import predict_analytic
from pgdl_measures.pnml.experiments import run_experiment
from pgdl_measures.pnml.learner import Diverged, Prediction, Tuning, predict, twice_universal

__all__ = ["Diverged", "Prediction", "Tuning", "predict", "predict_analytic", "run_experiment", "twice_universal"]
