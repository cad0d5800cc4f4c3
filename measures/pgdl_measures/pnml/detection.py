"""How well a score tells two sets of inputs apart."""

import numpy as np

from pgdl import Array

BINS = 20
PSEUDOCOUNT = 0.5  # added to every bin, so that an empty one keeps the divergences finite


def separation(usual: Array, unusual: Array) -> dict[str, float]:
    """D_KL and D_LRT, in nats, between histograms with shared edges; and AUROC, where unusual inputs score higher."""
    edges = np.histogram_bin_edges(np.concatenate([usual, unusual]), BINS)
    counts = [np.histogram(scores, edges)[0] + PSEUDOCOUNT for scores in (usual, unusual)]
    p, q = (count / count.sum() for count in counts)
    # The tilted distribution that is as far from p as from q is the one of least normalizer: Chernoff's.
    tilts = np.linspace(0, 1, 2001)[:, None]
    below, at_most = (np.searchsorted(np.sort(usual), unusual, side) for side in ("left", "right"))
    return {
        "d_kl": float(np.sum((p - q) * np.log(p / q)) / 2),
        "d_lrt": float(abs(np.log(np.sum(p**tilts * q ** (1 - tilts), axis=1).min()))),
        "auroc": float(np.mean(below + at_most) / (2 * len(usual))),
    }
