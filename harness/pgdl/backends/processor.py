"""What this machine's processor can do."""

import functools
import os
from pathlib import Path


@functools.cache
def multiplies_bfloat16() -> bool:
    """Natively, as AMD's do from Zen 4 and Intel's from Sapphire Rapids. Only Linux is asked."""
    if "ONEDNN_MAX_CPU_ISA" in os.environ or "DNNL_MAX_CPU_ISA" in os.environ:
        return False  # TensorFlow aborts where oneDNN is kept from instructions that the processor has
    description = Path("/proc/cpuinfo")
    return description.exists() and "avx512_bf16" in description.read_text()
