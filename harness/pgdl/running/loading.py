"""The user's loader on its way to a worker, and how to tell whether it still gives the same network.

What a loader depends on cannot be known: a file beside it, a variable of the environment, the time of day. So each run
calls it again, and results are reused only for a network with the same `digest_of_network`.
"""

import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pgdl.data.examples import Data
from pgdl.data.rows import digest_of_array
from pgdl.importers.loaders import Loader, LoaderFile, LoaderFunction
from pgdl.network.fitting import conform
from pgdl.network.forward import Forward
from pgdl.network.network import Network
from pgdl.running import digests

_PICKLE = ".pickle"
_PROBES = 4


@dataclass(frozen=True)
class SentLoader:
    location: str  # "FILE.py:FUNCTION", or the path of a pickle
    digest: str  # of its own code. The modules that it goes on to import are listed in each reply.

    @classmethod
    def of(cls, loader: Loader, scratch: Path) -> "SentLoader":
        if not callable(loader):
            file = LoaderFile.of(loader)
            return cls(str(file), digests.of_value([str(file), digests.of_file(file.path)]))
        from pgdl.running.shipping import pack_function

        with tempfile.NamedTemporaryFile(dir=scratch, suffix=_PICKLE, delete=False) as packed:
            packed.write(pack_function(loader, loader, "the loader"))
        return cls(packed.name, digests.of_file(Path(packed.name)))


def receive_loader(location: str) -> LoaderFunction:
    """In a worker."""
    if not location.endswith(_PICKLE):
        return LoaderFile.of(location).load()
    from pgdl.running.shipping import unpack

    function: LoaderFunction = unpack(Path(location).read_bytes())
    return function


def digest_of_network(network: Network, data: Data) -> str:
    """Of its structure and its weights; and of its logits on a few inputs, which show any other setting."""
    probes = conform(network, data).sample(_PROBES).inputs[:]
    if not network.takes_tokens:  # real inputs may all lie on one side of a threshold
        noise = data.rng("probes").standard_normal(probes.shape, np.float32)
        probes = np.concatenate([probes, probes + (1 + np.abs(probes).max()) * noise])
    weights, initial = network.weights, network.origin.initial_weights
    arrays = [*weights.kernels, *weights.biases, *weights.others, *weights.unfolded, *(initial() if initial else ())]
    arrays.append(network.map(Forward.__call__, probes))
    structure = [(node.name, node.kind, node.inputs, node.shape) for node in network.graph.nodes]
    return digests.of_value([structure, [digest_of_array(np.atleast_1d(array)) for array in arrays]])
