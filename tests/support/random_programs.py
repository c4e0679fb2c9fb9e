"""Random multi-stage programs, each stage defined twice: as a tensor expression and in plain NumPy.

Inputs are small whole numbers, so results are exact in any order of summation.
"""

import numpy as np

import workbench as wb
from support import draws

EXTENTS = [1, 2, 3, 4, 4, 5, 6, 7, 8, 8, 9, 12, 13, 16]


class Builder:
    def __init__(self, rng, dtype):
        self.rng, self.dtype = rng, dtype
        self.inputs, self.arrays, self.stages = [], [], []
        self.names = iter("PQRSTUVWXYZ")
        # A loop of one iteration is both spatial and a reduction's, which has traps of its own.
        self.extents = EXTENTS if rng.random() < 0.8 else [1, 1, 2, 4]

    def input(self, shape):
        values = np.random.default_rng(self.rng.getrandbits(32)).integers(-3, 4, shape)
        self.inputs.append(wb.placeholder(shape, self.dtype, name=f"In{len(self.inputs)}"))
        self.arrays.append(values.astype(self.dtype))
        return self.inputs[-1], values

    def indices(self, count, low, high):
        values = np.random.default_rng(self.rng.getrandbits(32)).integers(low, high, count)
        dtype = self.rng.choice(["int32", "int64", "int16"])
        self.inputs.append(wb.placeholder((count,), dtype, name=f"In{len(self.inputs)}"))
        self.arrays.append(values.astype(dtype))
        return self.inputs[-1], values

    def stage(self, element, values):
        self.stages.append((wb.compute(values.shape, element, name=next(self.names)), values))
        return self.stages[-1]

    def skip(self, tensor, values):
        """In place of a stage that shrinking left out. The later ones keep their names, by which steps find them."""
        next(self.names)
        return tensor, values


def put(index, axis, value):
    return (*index[:axis], value, *index[axis + 1 :])


def scale(b, x, v):
    return b.stage(lambda *i: x[i] * 2 + 1, v * 2 + 1)


def relu(b, x, v):
    return b.stage(lambda *i: wb.maximum(x[i], 0), np.maximum(v, 0))


def add_position(b, x, v):
    return b.stage(lambda *i: x[i] + ((i[0] - 3) // 2).astype(b.dtype), v + (np.indices(v.shape)[0] - 3) // 2)


def pad(b, x, v):
    axis, before, after = b.rng.randrange(v.ndim), b.rng.randint(0, 2), b.rng.randint(0, 2)
    fill = b.rng.choice([0, 0, 5])

    def element(*i):
        inside = wb.all(i[axis] >= before, i[axis] < before + v.shape[axis])
        return wb.if_then_else(inside, x[put(i, axis, i[axis] - before)], fill)

    return b.stage(element, np.pad(v, put(((0, 0),) * v.ndim, axis, (before, after)), constant_values=fill))


def clamp(b, x, v):
    axis = b.rng.randrange(v.ndim)
    padded = np.pad(v, put(((0, 0),) * v.ndim, axis, (1, 2)), mode="edge")
    return b.stage(lambda *i: x[put(i, axis, wb.minimum(wb.maximum(i[axis] - 1, 0), v.shape[axis] - 1))], padded)


def transpose(b, x, v):
    order = b.rng.sample(range(v.ndim), v.ndim)
    return b.stage(lambda *i: x[tuple(i[order.index(d)] for d in range(v.ndim))], v.transpose(order))


def reshape(b, x, v):
    first = b.rng.choice([d for d in range(1, v.size + 1) if v.size % d == 0])
    shape = b.rng.choice([(v.size,), (first, v.size // first)])

    def element(*i):
        flat = i[0] if len(i) == 1 else i[0] * shape[1] + i[1]
        return x[tuple(flat // int(np.prod(v.shape[d + 1 :])) % v.shape[d] for d in range(v.ndim))]

    return b.stage(element, v.reshape(shape))


def mirror(b, x, v):
    axis = b.rng.randrange(v.ndim)
    return b.stage(lambda *i: x[put(i, axis, v.shape[axis] - 1 - i[axis])], np.flip(v, axis))


def add_mirrored(b, x, v):
    axis = b.rng.randrange(v.ndim)
    return b.stage(lambda *i: x[i] - 2 * x[put(i, axis, v.shape[axis] - 1 - i[axis])], v - 2 * np.flip(v, axis))


def rotate(b, x, v):
    axis = b.rng.randrange(v.ndim)
    return b.stage(lambda *i: x[put(i, axis, (i[axis] - 2) % v.shape[axis])], np.roll(v, 2, axis))


def stencil(b, x, v):
    axis = b.rng.randrange(v.ndim)
    reach = min(b.rng.randint(1, 2), v.shape[axis] - 1)
    near, far = (np.take(v, range(start, v.shape[axis] - reach + start), axis) for start in (0, reach))
    return b.stage(lambda *i: x[i] - 2 * x[put(i, axis, i[axis] + reach)], near - 2 * far)


def subsample(b, x, v):
    axis = b.rng.randrange(v.ndim)
    start, step = b.rng.randrange(min(2, v.shape[axis])), b.rng.randint(1, 3)
    taken = np.take(v, range(start, v.shape[axis], step), axis)
    return b.stage(lambda *i: x[put(i, axis, i[axis] * step + start)], taken)


def upsample(b, x, v):
    axis = b.rng.randrange(v.ndim)
    return b.stage(lambda *i: x[put(i, axis, i[axis] // 2)], np.repeat(v, 2, axis))


def outer(b, x, v):
    y, w = b.input((b.rng.choice(b.extents),))
    return b.stage(lambda *i: x[i[:-1]] + y[i[-1]], v[..., None] + w)


def diagonal(b, x, v):
    return b.stage(lambda i: x[(i,) * v.ndim], np.array([v[(n,) * v.ndim] for n in range(min(v.shape))]))


def join(b, x, v):
    """Adds an earlier stage, which gives that one a second consumer."""
    y, w = b.rng.choice(b.stages) if b.stages else b.input(v.shape)
    wrapped = w[tuple(np.indices(v.shape)[d % v.ndim] % n for d, n in enumerate(w.shape))]
    return b.stage(lambda *i: x[i] + y[tuple(i[d % v.ndim] % n for d, n in enumerate(w.shape))], v + wrapped)


def reduce(b, x, v):
    axes = sorted(b.rng.sample(range(v.ndim), b.rng.randint(1, v.ndim)))
    reducer, ks = b.rng.choice(["sum", "sum", "max", "min"]), {d: wb.reduce_axis(v.shape[d]) for d in axes}

    def element(*i):
        kept = iter(i)
        return getattr(wb, reducer)(
            x[tuple(ks[d] if d in ks else next(kept) for d in range(v.ndim))], list(ks.values())
        )

    return b.stage(element, np.asarray(getattr(v, reducer)(axis=tuple(axes))))


def centre_rows(b, x, v):
    k = wb.reduce_axis(v.shape[-1])
    peak, top = b.stage(lambda *i: wb.max(x[(*i, k)], k), np.asarray(v.max(axis=-1)))
    return b.stage(lambda *i: x[i] - peak[i[:-1]], v - top[..., None])


def matmul(b, x, v):
    (y, w), k = b.input((v.shape[-1], b.rng.choice(b.extents))), wb.reduce_axis(v.shape[-1])
    return b.stage(lambda *i: wb.sum(x[(*i[:-1], k)] * y[k, i[-1]], k), v @ w)


def convolve(b, x, v):
    axis = b.rng.randrange(v.ndim)
    taps, step = min(3, v.shape[axis]), b.rng.randint(1, 2)
    w = np.array([b.rng.randint(-2, 2) for _ in range(taps)])
    table, k = wb.constant(w, b.dtype, name="taps"), wb.reduce_axis(taps)
    windows = np.lib.stride_tricks.sliding_window_view(v, taps, axis) @ w
    taken = np.take(windows, range(0, windows.shape[axis], step), axis)
    return b.stage(lambda *i: wb.sum(x[put(i, axis, i[axis] * step + k)] * table[k], k), taken)


def transform(b, x, v):
    """Multiplies the last axes, two at most, by a constant table each: a separable sum."""
    sides = v.shape[-2:]
    ws = [np.array([[b.rng.choice([0, 0, 1, -1, 2]) for _ in range(3)] for _ in range(side)]) for side in sides]
    tables, ks = [wb.constant(w, b.dtype, name="taps") for w in ws], [wb.reduce_axis(side) for side in sides]

    def element(*i):
        term = x[(*i[: -len(sides)], *ks)]
        for table, k, own in zip(tables, ks, i[-len(sides) :], strict=True):
            term = term * table[k, own]
        return wb.sum(term, ks)

    return b.stage(element, v @ ws[0] if len(ws) == 1 else ws[0].T @ v @ ws[1])


def take(b, x, v):
    """Picks along one axis by an input's indices."""
    axis = b.rng.randrange(v.ndim)
    ids, w = b.indices(b.rng.choice(b.extents), 0, v.shape[axis])
    return b.stage(lambda *i: x[put(i, axis, ids[i[axis]])], np.take(v, w, axis))


def take_or_pad(b, x, v):
    axis = b.rng.randrange(v.ndim)
    ids, w = b.indices(b.rng.choice(b.extents), -2, v.shape[axis])
    is_padding = np.expand_dims(w < 0, [d for d in range(v.ndim) if d != axis])
    taken = np.where(is_padding, 5, np.take(v, np.maximum(w, 0), axis))
    return b.stage(lambda *i: wb.if_then_else(ids[i[axis]] < 0, 5, x[put(i, axis, ids[i[axis]])]), taken)


def look_up(b, x, v):
    """Each element's own bits pick from a table, which is an input or a constant."""
    w = np.array([b.rng.randint(-3, 3) for _ in range(4)])
    table, w = b.input((4,)) if b.rng.random() < 0.5 else (wb.constant(w, b.dtype, name="entries"), w)
    return b.stage(lambda *i: table[x[i].astype("int32") >> 1 & 3], w[v >> 1 & 3])


def halve(b, x, v):
    rounding, ours = b.rng.choice([(np.floor, wb.floor), (np.rint, wb.round)])
    return b.stage(lambda *i: ours(x[i] / 2).astype(b.dtype), rounding(v / 2).astype(int))


def accumulate(b, x, v):
    axis = b.rng.randrange(v.ndim)
    return b.stage(lambda *i: wb.cumsum(x[i], i[axis]), np.cumsum(v, axis))


def locate(b, x, v):
    """As a float32, since the interpreter's float64 cannot hold the key of a 64-bit value."""
    axis, name = b.rng.randrange(v.ndim), b.rng.choice(["argmax", "argmin"])
    k, found = wb.reduce_axis(v.shape[axis]), np.asarray(getattr(v, name)(axis))
    dtype = b.dtype.replace("64", "32")
    place = wb.compute(
        found.shape, lambda *i: getattr(wb, name)(x[(*i[:axis], k, *i[axis:])].astype(dtype), k), "place"
    )
    return b.stage(lambda *i: place[i].astype(b.dtype), found)


STAGES = [scale, relu, add_position, pad, pad, clamp, transpose, transpose, reshape, reshape, mirror, add_mirrored]
STAGES += [rotate, stencil, stencil, subsample, upsample, outer, diagonal, join, join, reduce, reduce, centre_rows]
STAGES += [matmul, matmul, matmul, matmul, convolve, transform, transform]
STAGES += [take, take, take_or_pad, look_up, halve, accumulate, accumulate, locate]


def random_program(rng):
    """A program, its input arrays, and the outputs that NumPy gives."""
    b = Builder(rng, rng.choice(["float32"] * 4 + ["int32", "float64"]))
    x, v = b.input(tuple(rng.choice(b.extents) for _ in range(rng.choice([1, 2, 2, 2, 3]))))
    for _ in range(rng.randint(1, 4)):
        kind = outer if v.ndim == 0 else reduce if v.size > 400 or v.ndim > 3 else rng.choice(STAGES)
        x, v = draws.step(rng, kind, b, x, v) or b.skip(x, v)
        if np.abs(v).max() > 10_000:
            break
    outputs = [*rng.sample(b.stages[:-1], len(b.stages) > 1 and rng.random() < 0.12), b.stages[-1]]
    program = wb.program(b.inputs, [tensor for tensor, _ in outputs])
    return program, b.arrays, [values.astype(b.dtype) for _, values in outputs]
