"""Tensor-core schedules written with primitives alone, and a seeded test that disturbs them at random.

python -m intrinsics.by_hand 0 1000      # from tests/: the long run
"""

import sys

import numpy as np

import workbench as wb
from support.cases import long_run
from support.checks import whole_numbers
from support.random_schedules import GPU_MOVES, MOVES, Chooser, attempt

# The operands' types, the sum's, the intrinsic, and its M and K.
FORMS = [
    ("float16", "float16", "float32", "mma_sync", 16, 16),
    ("float16", "float16", "float16", "mma_sync", 16, 16),
    ("float16", "float16", "float32", "mma_sync", 16, 8),
    ("float16", "float16", "float16", "mma_sync", 16, 8),
    ("bfloat16", "bfloat16", "float32", "mma_sync", 16, 16),
    ("bfloat16", "bfloat16", "float32", "mma_sync", 16, 8),
    *(
        (a, b, "int32", "mma_sync", *shape)
        for a in ("int8", "uint8")
        for b in ("int8", "uint8")
        for shape in ((16, 32), (8, 16))
    ),
    ("float32", "float32", "float32", "mma_tf32", 16, 8),
    ("float32", "float32", "float32", "mma_tf32x3", 16, 8),
]
HALF = FORMS[0]


def product(m, n, k, form=HALF, flip_a=False, flip_b=False):
    """C = A @ B, with either operand stored transposed; and NumPy's version of it."""
    left, right, total = form[:3]
    a = wb.placeholder((k, m) if flip_a else (m, k), left, name="A")
    b = wb.placeholder((n, k) if flip_b else (k, n), right, name="B")
    r = wb.reduce_axis(k, name="k")

    def element(i, j):
        x, y = a[r, i] if flip_a else a[i, r], b[j, r] if flip_b else b[r, j]
        return wb.sum(x.astype(total) * y.astype(total), axis=r)

    def reference(x, y):
        return ((x.T if flip_a else x).astype("float64") @ (y.T if flip_b else y).astype("float64")).astype(total)

    return wb.program([a, b], [wb.compute((m, n), element, name="C")]), reference


def tiled(program, form=HALF, warps=(2, 2), calls=(2, 2), steps=2, load=None, swizzle=True, stages=1, tensorize=True):
    """`load` is the shape that one ldmatrix fills, or None for ordinary loads."""
    *_, intrinsic, mma_m, mma_k = form
    sch = wb.Schedule(program)
    sch.pad_einsum("C", [warps[0] * calls[0] * mma_m, warps[1] * calls[1] * 8, steps * mma_k])
    i, j, k = sch.get_loops("C")
    i0, i1, i2, i3 = sch.split(i, [None, warps[0], calls[0], mma_m])
    j0, j1, j2, j3 = sch.split(j, [None, warps[1], calls[1], 8])
    k0, k1, k2 = sch.split(k, [None, steps, mma_k])
    sch.reorder(i0, j0, i1, j1, k0, k1, i2, j2, i3, j3, k2)
    sch.bind(sch.fuse(i0, j0), "blockIdx.x")
    warp = sch.fuse(i1, j1)
    sch.bind(warp, "threadIdx.y")
    sch.reverse_compute_at(sch.cache_write("C", 0, "local"), warp)
    for operand in (0, 1):
        fetch, fragment = sch.cache_read("C", operand, "shared"), sch.cache_read("C", operand, "local")
        sch.compute_at(fragment, k1)
        sch.compute_at(fetch, k0)
        _, y, x, vector = sch.split(sch.fuse(*sch.get_loops(fetch)[-2:]), [None, warp.extent, 32, 8])
        sch.bind(y, "threadIdx.y")
        sch.bind(x, "threadIdx.x")
        sch.vectorize(vector)
        if swizzle:
            sch.swizzle(fetch)
        if load and load[operand]:
            rows, columns = sch.get_loops(fragment)[-2:]
            r0, r1 = sch.split(rows, [None, load[operand][0]])
            c0, c1 = sch.split(columns, [None, load[operand][1]])
            sch.reorder(r0, c0, r1, c1)
            sch.tensorize(r1, "ldmatrix")
    for block in sch.blocks():
        if block.name == "C_pad":
            sch.reverse_compute_inline(block)
        elif block.name in ("A_pad", "B_pad"):
            sch.compute_inline(block)
    if tensorize:
        sch.tensorize(i3, intrinsic)
    if stages > 1:
        sch.pipeline(k0, stages)
    return sch


def assert_exact(sch, reference, target="cuda"):
    """Whole numbers make every sum exact, in TF32 and in float16 too."""
    kernel = wb.build(sch, target)
    arrays = [whole_numbers(b.shape, b.dtype, seed) for seed, b in enumerate(kernel.inputs)]
    np.testing.assert_array_equal(
        kernel(*arrays), reference(*arrays), strict=True, err_msg=f"{sch.trace}\n{kernel.source}"
    )
    return kernel


def run_case(rng):
    """How many random steps were accepted on top of a tensorized schedule, and built."""
    form = rng.choice(FORMS)
    program, reference = product(*(rng.randint(2, 70) for _ in "mnk"), form, rng.random() < 0.3, rng.random() < 0.5)
    line = 16 // np.dtype(form[0].removeprefix("b")).itemsize
    shapes = [None, (8, line), (16, line), (8, 2 * line), (16, 2 * line)]
    options = {
        "warps": (rng.randint(1, 3), rng.randint(1, 2)),
        "calls": (rng.randint(1, 3), rng.randint(1, 4)),
        "steps": rng.randint(1, 3),
        "swizzle": rng.random() < 0.6,
        "stages": rng.randint(1, 3),
    }
    for load in (*((rng.choice(shapes), rng.choice(shapes)) for _ in range(8)), None):
        try:
            sch = tiled(program, form, load=load, **options)
            break
        except wb.ScheduleError:
            assert load
    if rng.random() < 0.5:
        sch.unroll("k1")
    chooser, start = Chooser(sch, rng, "cuda"), sch.step
    for _ in range(rng.choice([0, 6, 12, 30])):
        attempt(rng.choice(MOVES + GPU_MOVES), chooser)
    while sch.step is not start:
        try:
            wb.build(sch)
            break
        except wb.BuildError:
            sch.undo()
    assert_exact(sch, reference)
    return sch.step is not start


def _labels(seed, rng):
    return ["disturbed" if run_case(rng) else "plain"]


if __name__ == "__main__":
    sys.exit(bool(long_run(_labels, range(*map(int, sys.argv[1:])))))
