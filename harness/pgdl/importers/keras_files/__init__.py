"""Models that Keras 2 or 3 saved, each rebuilt by the Keras that wrote it, without running anything from the file."""
