"""A convolution in NumPy alone."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view


def convolve(data, weight, stride, margins):
    """Of NCHW data and OIHW weights. `margins` are top, left, bottom and right."""
    (top, left, bottom, right), (down, across) = np.broadcast_to(margins, 4), np.broadcast_to(stride, 2)
    padded = np.pad(data, [(0, 0), (0, 0), (top, bottom), (left, right)])
    patches = sliding_window_view(padded, weight.shape[2:], axis=(2, 3))[:, :, ::down, ::across]
    return np.einsum("nchwyx,ocyx->nohw", patches, weight)
