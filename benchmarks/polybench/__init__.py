"""The 30 algorithms of PolyBench 4.2 (Pouchet and Yuki), written afresh as plain Python loops."""

from benchmarks.polybench import products, solvers, stencils
from benchmarks.polybench.catalog import KERNELS

__all__ = ["KERNELS", "products", "solvers", "stencils"]
