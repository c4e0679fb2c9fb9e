"""A transposed convolution in one dimension, in the ways that users write it."""

import workbench as wb


def transposed_convolution(spelling, size, ci, co, kernel, stride=2, padding=1, dilation=1, extra=0, dtype="float32"):
    x, w = wb.placeholder((size, ci), dtype, name="X"), wb.placeholder((kernel, ci, co), dtype, name="W")
    r, c = wb.reduce_axis(kernel, "r"), wb.reduce_axis(ci, "c")
    reach, length = (kernel - 1) * dilation, (size - 1) * stride + 1
    outputs = length + reach - 2 * padding + extra
    wide = "int32" if dtype == "int8" else "float32"

    spread = wb.compute((length, ci), lambda y, k: wb.if_then_else(y % stride == 0, x[y // stride, k], 0), name="Z")

    def pixel(y, k):
        return wb.if_then_else(
            (y >= reach - padding) & (y < length + reach - padding), spread[y - reach + padding, k], 0
        )

    padded = wb.compute((outputs + reach, ci), pixel, name="P")

    def term(h, o):
        weight = w[r, c, o].astype(wide)
        if spelling == "stages":
            return padded[h + reach - r * dilation, c].astype(wide) * weight
        y = h + padding - r * dilation
        value = x[y // stride, c].astype(wide)
        if spelling == "negated":
            return weight * wb.if_then_else((y % stride != 0) | (y < 0) | (y >= length), 0, value)
        is_real = (y % stride == 0) & (y >= 0) & (y // stride < size)
        if spelling == "factor":
            return wb.if_then_else(is_real, value, 0) * weight
        return wb.if_then_else(is_real, value * weight, 0)

    return wb.program([x, w], [wb.compute((outputs, co), lambda h, o: wb.sum(term(h, o), [r, c]), name="Y")])
