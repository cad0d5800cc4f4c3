"""The arithmetic of scores: NumPy alone, with no I/O."""
