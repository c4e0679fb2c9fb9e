"""The table of PyTorch's operators that have a conversion, and what a conversion is told about its call."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

from workbench.interop.importing.options import Options
from workbench.interop.importing.views import Shape
from workbench.ir.names import Names


@dataclass
class Call:
    """One use of an operator. Its chief stage takes `name`, and any other one `part(...)`."""

    wanted_name: str
    names: Names
    layer: str
    """The module that makes the call, as in `named_modules()`."""
    is_own_layer: bool
    """Whether that module is one of PyTorch's that stands for this operator alone, such as a Conv2d."""
    shapes: tuple[Shape, ...]
    dtypes: tuple[str, ...]
    operand_type: Callable[[], str]
    """The type to which PyTorch promotes the first two arguments."""
    options: Options
    convolutions: dict[str, bool]
    """For each layer with a convolution so far, whether one was taken as Winograd's."""
    _has_chief_stage: bool = False

    @cached_property
    def _stem(self) -> str:
        """Taken only when it is needed, so that a reshape does not use up its layer's name."""
        return self.names.fresh(self.wanted_name)

    @property
    def name(self) -> str:
        self._has_chief_stage = True
        return self._stem

    def name_of_result(self) -> str:
        """For the stage that finishes the result, as by adding a bias."""
        return self.part("result") if self._has_chief_stage else self.name

    @property
    def shape(self) -> Shape:
        """Of the first result."""
        return self.shapes[0]

    @property
    def dtype(self) -> str:
        return self.dtypes[0]

    def part(self, what: str) -> str:
        return f"{self._stem}.{what}"


@dataclass(frozen=True, slots=True)
class Conversion:
    """`function` takes the call and the operator's arguments, with views for tensors, and gives a view or a list."""

    function: Callable[..., Any]
    is_pointwise: bool


CONVERSIONS: dict[str, Conversion] = {}
F = TypeVar("F", bound=Callable[..., Any])


def converts(operators: str, is_pointwise: bool = False) -> Callable[[F], F]:
    """Enters a function for ATen's `operators`, such as "relu max.dim". A name alone stands for all its overloads."""

    def enter(function: F) -> F:
        CONVERSIONS.update(dict.fromkeys(operators.split(), Conversion(function, is_pointwise)))
        return function

    return enter


def conversion_of(target: object) -> Conversion | None:
    namespace, _, overload = str(target).partition(".")
    if namespace != "aten":
        return None
    return CONVERSIONS.get(overload) or CONVERSIONS.get(overload.partition(".")[0])
