"""`conv2d_transpose`, against a NumPy loop that scatters each pixel."""

import numpy as np
import pytest

import workbench as wb
from support.checks import inputs_for


def scattered(data, weight, stride, padding, dilation, output_padding, groups):
    """For NHWC."""
    (n, h, w, ci), (kh, kw, _, own_co) = data.shape, weight.shape
    sides = zip((h, w), (kh, kw), stride, dilation, output_padding, strict=True)
    height, width = ((size - 1) * step + (taps - 1) * gap + 1 + extra for size, taps, step, gap, extra in sides)
    full = np.zeros((n, height, width, groups, own_co))
    for y, x, r, s, c in np.ndindex(h, w, kh, kw, ci):
        at = y * stride[0] + r * dilation[0], x * stride[1] + s * dilation[1]
        full[:, at[0], at[1], c // (ci // groups)] += data[:, y, x, c, None].astype(float) * weight[r, s, c]
    return full[:, padding[0] : height - padding[0], padding[1] : width - padding[1]].reshape(
        n, height - 2 * padding[0], -1, groups * own_co
    )


@pytest.mark.parametrize(("layout", "target", "dtype"), [("NHWC", "cuda", "float16"), ("NCHW", "cpu", "float32")])
@pytest.mark.parametrize(
    ("kernel", "stride", "padding", "dilation", "output_padding", "groups"),
    [
        ((2, 2), (2, 2), (0, 0), (1, 1), (0, 0), 1),
        ((3, 3), (2, 2), (1, 1), (1, 1), (1, 1), 2),
        ((3, 2), (2, 3), (3, 0), (2, 1), (1, 2), 1),
        ((1, 3), (2, 1), (0, 1), (1, 2), (0, 1), 1),
    ],
)
def test_it_scatters_each_pixel(kernel, stride, padding, dilation, output_padding, groups, layout, target, dtype):
    options = {"output_padding": output_padding, "groups": groups, "constant_weights": groups > 1}
    program = wb.ops.conv2d_transpose(2, 4, 3, 16, 16, kernel, stride, padding, layout, dilation, dtype, **options)
    sch = wb.autoschedule(program, target)
    assert "split_phases" in sch.trace.as_python()
    data, weight = inputs_for(program)
    got = wb.build(sch, target)(data, weight)
    if layout == "NCHW":
        data, weight, got = data.transpose(0, 2, 3, 1), weight.transpose(2, 3, 0, 1), got.transpose(0, 2, 3, 1)
    np.testing.assert_array_equal(got, scattered(data, weight, stride, padding, dilation, output_padding, groups))


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"output_padding": 2}, "less than the stride"),
        ({"output_padding": -1}, "none negative"),
        ({"padding": "same"}, "padding must be"),
        ({"padding": 9}, "crops away"),
        ({"groups": 3}, "groups must divide"),
    ],
)
def test_bad_arguments_are_named(options, reason):
    with pytest.raises(wb.WorkbenchError, match=reason):
        wb.ops.conv2d_transpose(1, 4, 4, 4, 4, **options)
