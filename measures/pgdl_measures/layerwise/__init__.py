"""Inside one model: the terms of the layer-wise measures, layer by layer."""

from pgdl_measures.layerwise.figure import plot_layers
from pgdl_measures.layerwise.terms import by_layer

__all__ = ["by_layer", "plot_layers"]
