"""Reading ONNX files as PyTorch modules."""
