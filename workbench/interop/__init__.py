"""Programs from PyTorch, and kernels for PyTorch and C++."""
