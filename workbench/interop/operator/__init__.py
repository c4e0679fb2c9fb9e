"""A kernel as a PyTorch operator. These modules import PyTorch, and are loaded by `Kernel.as_torch`."""
