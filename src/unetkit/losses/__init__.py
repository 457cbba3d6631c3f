"""The losses, as plain PyTorch."""
