"""Plain Python loops as a program: a loop for each `for`, and a block for each assignment."""

from workbench.frontend.loops.decorator import loops

__all__ = ["loops"]
