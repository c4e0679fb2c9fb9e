"""Tools for one kind of convolution each: `wb.winograd` and `wb.spatial_pack`."""
