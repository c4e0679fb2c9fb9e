"""Tells whether a constant input still holds the values that it was set up from."""

from __future__ import annotations

import ctypes

import numpy as np
import torch
from numpy.lib.stride_tricks import as_strided

_PIECES = 16
_PIECE_BYTES = 256


def is_versioned(tensor: torch.Tensor, traced: bool) -> bool:
    """Whether PyTorch counts the writes to it.

    An inference tensor has no count. Compiled code reuses its own buffers without counting, so once an operator has
    been `traced`, any tensor but a Parameter may be one of those.
    """
    if tensor.is_inference():
        return False
    return not traced or isinstance(tensor, torch.nn.Parameter) or isinstance(tensor._base, torch.nn.Parameter)


class Stamp:
    """A tensor's state. One on a GPU must be `versioned`, since reading it would wait for the GPU.

    Writes through `.data` or NumPy are not counted either. So on the host some pieces of a versioned tensor are
    compared too, which shows any change to the whole of it. Of any other, everything is compared.
    """

    def __init__(self, tensor: torch.Tensor, versioned: bool) -> None:
        self._versioned = versioned
        self._storage = tensor.untyped_storage()  # so that no other tensor gets its address
        self._marks = self._marks_of(tensor)
        self._watched = _watched_bytes(tensor, versioned) if tensor.is_cpu else np.empty(0, np.uint8)
        self._values = self._watched.tobytes()

    def matches(self, tensor: torch.Tensor, versioned: bool) -> bool:
        if versioned != self._versioned or self._marks_of(tensor) != self._marks:
            return False
        return self._watched.tobytes() == self._values  # the marks show that this memory is still the tensor's

    def _marks_of(self, tensor: torch.Tensor) -> tuple[object, ...]:
        return tensor.data_ptr(), tensor.stride(), tensor._version if self._versioned else None


def _watched_bytes(tensor: torch.Tensor, versioned: bool) -> np.ndarray:
    last = sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
    span = (last + 1) * tensor.element_size()
    memory = np.frombuffer((ctypes.c_char * span).from_address(tensor.data_ptr()), np.uint8)
    if not versioned or span <= _PIECES * _PIECE_BYTES:
        return memory
    return as_strided(memory, (_PIECES, _PIECE_BYTES), ((span - _PIECE_BYTES) // (_PIECES - 1), 1))
