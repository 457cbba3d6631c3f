"""The networks, as plain PyTorch."""
