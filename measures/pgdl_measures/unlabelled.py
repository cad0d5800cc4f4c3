"""The field's estimates of the error on unlabelled inputs. All are outside the competition's rule.

P is the (N, K) matrix of the model's softmax outputs on those inputs. The authors calibrate on a validation set, and a
task has none, so here the training set takes its place.
"""

import math
from typing import Literal

import numpy as np

import pgdl
from pgdl import Array, Samples
from pgdl_measures.sampling import affordable, draw
from pgdl_measures.softmax import log_softmax

SAMPLES = 5000
Prediction = Literal["gap", "error"]


@pgdl.measure(unlabelled=True, predicts_error={"predict": "error"})
def average_thresholded_confidence(
    net: pgdl.Network,
    data: pgdl.Data,
    *,
    samples: Samples | None = None,
    score: Literal["entropy", "confidence"] = "entropy",
    predict: Prediction = "gap",
) -> float:
    """The share of unlabelled inputs on which the model is less sure than a threshold (Garg et al. 2022).

    The threshold leaves as many training examples below it as the model gets wrong. `predict=gap` takes the training
    error off. `samples` defaults to 5,000 of each kind.
    """
    sample = _labelled(net, data, samples)
    labelled, unlabelled = (
        sureness(log_softmax(logits), score)
        for logits in (net.logits(sample.inputs), unlabelled_logits(net, data, samples))
    )
    mistakes = np.count_nonzero(net.margins(sample) <= 0)
    threshold = np.sort(labelled)[mistakes - 1] if mistakes else -np.inf
    return _as_asked(float(np.mean(unlabelled < threshold)), net, sample, predict)


@pgdl.measure(unlabelled=True, predicts_error={"predict": "error"})
def confidence_optimal_transport(
    net: pgdl.Network, data: pgdl.Data, *, samples: Samples | None = None, predict: Prediction = "gap"
) -> float:
    """The cost of moving the softmax outputs to labels in the training set's proportions (Lu et al. 2023).

    Moving an output p to the label k costs half their L1 distance, which is 1 - p_k. `predict=gap` takes the training
    error off. `samples` defaults to 5,000.
    """
    costs = 1 - np.exp(log_softmax(unlabelled_logits(net, data, samples)))
    error = transport_cost(costs, class_shares(net, data))
    return _as_asked(error, net, _labelled(net, data, samples), predict)


@pgdl.measure(unlabelled=True, predicts_error=True)
def nuclear_norm(net: pgdl.Network, data: pgdl.Data, *, samples: Samples | None = None) -> float:
    """Minus the nuclear norm of the softmax outputs on unlabelled inputs, over sqrt(N min(N, K)) (Deng et al. 2023).

    It is -1 for sure predictions that use all classes alike. `samples` defaults to 5,000.
    """
    outputs = np.exp(log_softmax(unlabelled_logits(net, data, samples)))
    return -float(np.linalg.norm(outputs, "nuc")) / math.sqrt(len(outputs) * min(outputs.shape))


def unlabelled_logits(net: pgdl.Network, data: pgdl.Data, samples: Samples | None) -> Array:
    inputs, count = data.unlabelled_inputs, samples or affordable(net, SAMPLES, least=200)
    if count != "all" and count < len(inputs):
        inputs = inputs.take(data.rng("unlabelled").permutation(len(inputs))[:count])
    return net.logits(inputs)


def class_shares(net: pgdl.Network, data: pgdl.Data) -> Array:
    return np.bincount(data.y, minlength=net.classes) / len(data)


def sureness(log_p: Array, score: Literal["entropy", "confidence"]) -> Array:
    """Minus the entropy of each row, or the logarithm of its largest probability."""
    return np.asarray(np.sum(np.exp(log_p) * log_p, axis=1) if score == "entropy" else log_p.max(axis=1))


def transport_cost(costs: Array, shares: Array) -> float:
    """The least mean cost of giving the N rows to the K classes in these shares, to about 1e-4.

    By duality it is the largest, over a price v_k for each class, of mean_i min_k (costs_ik - v_k) + shares . v. That
    has K unknowns where the plan has N K. The minimum is softened, less at each round, so that L-BFGS can climb it.
    """
    from scipy.optimize import minimize

    costs, shares = costs[:, shares > 0], shares[shares > 0]

    def negated_dual(prices: Array, softness: float) -> tuple[float, Array]:
        priced = costs - prices
        least = priced.min(axis=1, keepdims=True)
        weights = np.exp(np.maximum((least - priced) / softness, -40))
        totals = weights.sum(axis=1, keepdims=True)
        value = np.mean(least - softness * np.log(totals)) + shares @ prices
        return -float(value), np.mean(weights / totals, axis=0) - shares

    prices = np.zeros(len(shares))
    for softness in (1e-1, 1e-2, 1e-3, 1e-4):
        prices = minimize(negated_dual, prices, (softness,), "L-BFGS-B", jac=True, options={"maxfun": 60}).x
    return float(np.mean((costs - prices).min(axis=1)) + shares @ prices)


def _labelled(net: pgdl.Network, data: pgdl.Data, samples: Samples | None) -> pgdl.Data:
    return draw(net, data, samples, SAMPLES)


def _as_asked(error: float, net: pgdl.Network, sample: pgdl.Data, predict: Prediction) -> float:
    return float(error if predict == "error" else error - np.mean(net.margins(sample) <= 0))
