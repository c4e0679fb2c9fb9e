"""What is known of the PyTorch model behind a program, beyond its stages and its weights."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

from workbench.ir.program import Program

Shapes = Sequence[Sequence[int]]


@dataclass(frozen=True, slots=True)
class Model:
    """How a model is called. `inputs` and `outputs` have PyTorch's type for each tensor; a program's bool is uint8."""

    name: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    flatten: Callable[[tuple[Any, ...]], list[Any]]
    """From the model's arguments to the tensors among them, which are the program's first inputs."""
    unflatten: Callable[[Sequence[Any]], Any]
    """From the program's outputs to what the model returns."""
    is_flat: bool
    """Whether it takes only tensors, and returns one or a tuple of several, as a registered operator does."""
    resized: Callable[[Shapes], Program]
    """The program for inputs of other shapes, with the same weights and options."""


models: WeakKeyDictionary[Program, Model] = WeakKeyDictionary()
