"""Score complexity measures against the generalization of trained models."""

import lazy_loader

# The names are listed in __init__.pyi, and imported on first use: `pgdl --help` must not wait for pandas, nor a
# cached run for TensorFlow.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
