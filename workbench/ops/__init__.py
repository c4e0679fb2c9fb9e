"""Ready-made programs."""

from workbench.ops.attention import attention
from workbench.ops.contractions import batch_matmul, matmul
from workbench.ops.convolution import conv1d, conv2d, conv2d_weight_gradient, depthwise_conv2d
from workbench.ops.rows import softmax
from workbench.ops.spatial_pack.convolution import conv2d_nchwc, conv2d_spatial_pack
from workbench.ops.transposed_convolution import conv2d_transpose
from workbench.ops.winograd.convolution import conv1d_winograd, conv2d_winograd, winograd_weight_transform
from workbench.ops.winograd.gradient import conv2d_winograd_weight_gradient

__all__ = [
    "attention",
    "batch_matmul",
    "conv1d",
    "conv1d_winograd",
    "conv2d",
    "conv2d_nchwc",
    "conv2d_spatial_pack",
    "conv2d_transpose",
    "conv2d_weight_gradient",
    "conv2d_winograd",
    "conv2d_winograd_weight_gradient",
    "depthwise_conv2d",
    "matmul",
    "softmax",
    "winograd_weight_transform",
]
