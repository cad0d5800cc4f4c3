"""Live PyTorch modules as graphs, by way of `torch.export`."""
