"""Pure functions from a program to a program, a file for each family. Importing a family declares its primitives."""

from workbench.primitives import (
    caches,
    factorizing,
    inlining,
    kinds,
    loops,
    marks,
    matrices,
    orders,
    padding,
    partitioning,
    placement,
    reductions,
    rolling,
    sampling,
    storage,
    tensorizing,
    zeros,
)
from workbench.primitives.declare import PRIMITIVES

__all__ = [
    "PRIMITIVES",
    "caches",
    "factorizing",
    "inlining",
    "kinds",
    "loops",
    "marks",
    "matrices",
    "orders",
    "padding",
    "partitioning",
    "placement",
    "reductions",
    "rolling",
    "sampling",
    "storage",
    "tensorizing",
    "zeros",
]
