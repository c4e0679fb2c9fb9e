"""Convolutions in NumPy, a tap at a time, and random layers with every option of Winograd's."""

from fractions import Fraction

import numpy as np

import workbench as wb


def _pair(value):
    return value if isinstance(value, tuple) else (value, value)


def _wide(array):
    return array.astype("int64" if array.dtype.kind in "iu" else "float64")


def _under_each_tap(data, kernel, stride, padding, groups):
    """The pixels [n, h, w, group, ci] that each tap (y, x) meets, for NHWC data."""
    top, left, bottom, right = padding
    image = np.pad(_wide(data), ((0, 0), (top, bottom), (left, right), (0, 0)))
    image = image.reshape(*image.shape[:3], groups, -1)
    rows, columns = image.shape[1] - kernel[0] + 1, image.shape[2] - kernel[1] + 1
    for y, x in np.ndindex(*kernel):
        yield y, x, image[:, y : y + rows : stride[0], x : x + columns : stride[1]]


def convolve(data, weight, padding=(1, 1, 1, 1), layout="NHWC", stride=1, groups=1, **_):
    if layout == "NCHW":
        moved = data.transpose(0, 2, 3, 1), weight.transpose(2, 3, 1, 0)
        return convolve(*moved, padding, "NHWC", stride, groups).transpose(0, 3, 1, 2)
    if layout == "NCW":
        return convolve(data.transpose(0, 2, 1), weight.T, padding, "NWC", stride, groups).transpose(0, 2, 1)
    if layout == "NWC":
        return convolve(data[:, None], weight[None], (0, padding[0], 0, padding[1]), "NHWC", stride, groups)[:, 0]
    taps = _wide(weight).reshape(*weight.shape[:3], groups, -1)
    total = 0
    for y, x, pixels in _under_each_tap(data, weight.shape[:2], _pair(stride), padding, groups):
        total = total + np.einsum("nhwgi,igo->nhwgo", pixels, taps[y, x])
    return total.reshape(*total.shape[:3], -1)


def weight_gradient(data, gradient, kernel=3, padding=(1, 1, 1, 1), layout="NHWC", stride=1, groups=1, **_):
    if layout == "NCHW":
        moved = data.transpose(0, 2, 3, 1), gradient.transpose(0, 2, 3, 1)
        return weight_gradient(*moved, kernel, padding, "NHWC", stride, groups).transpose(3, 2, 0, 1)
    slopes = _wide(gradient).reshape(*gradient.shape[:3], groups, -1)
    taps = _under_each_tap(data, _pair(kernel), _pair(stride), padding, groups)
    sums = np.array([np.einsum("nhwgi,nhwgo->igo", pixels, slopes) for _, _, pixels in taps])
    return sums.reshape(*_pair(kernel), -1, gradient.shape[3])


def _random_side(rng, dtype, largest):
    """The options along one side of a tile. `largest` bounds the tile and the kernel together."""
    stride = rng.choice([1, 1, 2])
    kernel = rng.randint(1, min(7, largest - 1))
    tile = rng.randint(1, min(8, max((largest - kernel) // stride, 2)))
    side = {"kernel": kernel, "tile": tile, "stride": stride, "points": None, "scales": None}
    plain = wb.winograd.matrices(tile, kernel, stride=stride)
    if rng.random() < 0.4 and len(plain.points) <= 4:
        side["points"] = rng.sample([0, 1, -1, 2, "-1/2"], len(plain.points))
    if rng.random() < 0.4 and "int8" not in dtype:
        both = [[Fraction(rng.randint(1, 4), rng.randint(1, 3)) for _ in range(plain.alpha)] for _ in range(2)]
        side["scales"] = rng.choice([both, both[0]])
    return side


def random_layer(rng, op, dtype, largest):
    """The sizes and the options for a call of `op`, the name of one of Winograd's in `wb.ops`."""
    groups = rng.choice([1, 1, 2, 3])
    channels = [groups * rng.choice([1, 1, 2, 3, 5]) for _ in range(2)]
    sides = [_random_side(rng, dtype, largest) for _ in range(1 if op == "conv1d_winograd" else 2)]
    sizes = [rng.randint(side["kernel"], 13) for side in sides]
    options = {"groups": groups, "dtype": dtype, "padding": tuple(rng.randint(0, 2) for _ in sides * 2)}
    if len(sides) == 1:
        options |= sides[0] | {"layout": rng.choice(["NWC", "NCW"])}
    else:
        options |= {name: tuple(side[name] for side in sides) for name in sides[0]}
        options["layout"] = rng.choice(["NHWC", "NCHW"])
    if "int8" in dtype:
        del options["scales"]
    return (rng.randint(1, 3), *sizes, *channels), options
