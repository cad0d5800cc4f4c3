import numpy as np

import pgdl


@pgdl.measure
def median_margin(net: pgdl.Network, data: pgdl.Data, *, samples: pgdl.Samples = 1000) -> float:
    """Minus the median output margin. A larger value predicts a larger gap."""
    return -float(np.median(net.margins(data.sample(samples))))
