"""Tools for trying Winograd ideas. The convolution itself is `wb.ops.conv2d_winograd`."""

from workbench.ops.winograd.convolution import bits
from workbench.ops.winograd.matrices import matrices
from workbench.winograd.assessment import assess
from workbench.winograd.comparison import compare
from workbench.winograd.point_search import search_points

__all__ = ["assess", "bits", "compare", "matrices", "search_points"]
