"""What this machine's processor can do."""

import functools
from pathlib import Path


@functools.cache
def multiplies_bfloat16() -> bool:
    """Natively, as AMD's do from Zen 4 and Intel's from Sapphire Rapids. Only Linux is asked."""
    description = Path("/proc/cpuinfo")
    return description.exists() and "avx512_bf16" in description.read_text()
