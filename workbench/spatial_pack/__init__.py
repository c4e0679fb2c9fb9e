"""Knobs, layout alteration and layout inference for `wb.ops.conv2d_spatial_pack`."""

from workbench.spatial_pack.tools import alter_layout, configuration, infer_layout, knobs

__all__ = ["alter_layout", "configuration", "infer_layout", "knobs"]
