"""The conversion of each of PyTorch's operators, by family. Importing this fills the table."""

from workbench.interop.importing.operators import (
    attention,
    contractions,
    convolutions,
    creation,
    gathers,
    norms,
    pointwise,
    pooling,
    reductions,
    resampling,
    shapes,
)

__all__ = [
    "attention",
    "contractions",
    "convolutions",
    "creation",
    "gathers",
    "norms",
    "pointwise",
    "pooling",
    "reductions",
    "resampling",
    "shapes",
]
