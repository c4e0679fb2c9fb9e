"""Tools for trying Winograd ideas. The convolution itself is `wb.ops.conv2d_winograd`."""

from workbench.kits.winograd.comparison import compare
from workbench.ops.winograd.matrices import matrices

__all__ = ["compare", "matrices"]
