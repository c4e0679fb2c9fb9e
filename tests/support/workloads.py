"""Small programs of the kinds that the MetaSchedule rules were made for."""

import workbench as wb

GPU, CPU = "cuda -arch=sm_70", "cpu -mcpu=haswell -cores=4"


def nest(sch, block):
    return [(loop.extent, loop.kind) for loop in sch.get_loops(block)]


def nests(sch):
    return {block.name: nest(sch, block) for block in sch.blocks()}


def names(sch):
    return [block.name for block in sch.blocks()]


def notes(sch, name):
    return next(site.block.annotations for site in sch.program.sites if site.block.name == name)


def calls(sch, method):
    return [instruction for instruction in sch.trace if instruction.method == method]


def matmul(m=64, n=96, k=48, dtype="float32", annotations=None, epilogue=None, constant=False):
    a, b = wb.placeholder((m, k), dtype, name="A"), wb.placeholder((k, n), dtype, name="B", constant=constant)
    r = wb.reduce_axis(k, name="k")
    c = wb.compute((m, n), lambda i, j: wb.sum(a[i, r] * b[r, j], axis=r), name="C", annotations=annotations or {})
    return wb.program([a, b], [epilogue(c) if epilogue else c])


def relu(x):
    biased = wb.compute(x.shape, lambda i, j: x[i, j] + 1, name="biased")
    return wb.compute(x.shape, lambda i, j: wb.maximum(biased[i, j], 0), name="relu")


def transposed(x):
    return wb.compute(x.shape[::-1], lambda i, j: x[j, i], name="T")


def add(rows, columns, annotations=None):
    a = wb.placeholder((rows, columns), "float32", name="A")
    return wb.program([a], [wb.compute(a.shape, lambda i, j: a[i, j] + 1, name="C", annotations=annotations or {})])


def row_sum(rows=40, columns=250):
    x, k = wb.placeholder((rows, columns), "float32", name="X"), wb.reduce_axis(columns, name="k")
    return wb.program([x], [wb.compute((rows,), lambda i: wb.sum(x[i, k], axis=k), name="S")])


def norm():
    x = wb.placeholder((3, 20, 48), "float32", name="X")
    i, j = wb.reduce_axis(20, name="i"), wb.reduce_axis(48, name="j")
    squares = wb.compute((3,), lambda b: wb.sum(x[b, i, j] * x[b, i, j], axis=[i, j]), name="squares")
    return wb.program([x], [wb.compute((3,), lambda b: wb.sqrt(squares[b]), name="norm")])


def softmax(rows=24, columns=100):
    x, k = wb.placeholder((rows, columns), "float32", name="X"), wb.reduce_axis(columns, name="k")
    top = wb.compute((rows,), lambda i: wb.max(x[i, k], axis=k), name="top")
    shifted = wb.compute(x.shape, lambda i, j: wb.exp(x[i, j] - top[i]), name="shifted")
    total = wb.compute((rows,), lambda i: wb.sum(shifted[i, k], axis=k), name="total")
    return wb.program([x], [wb.compute(x.shape, lambda i, j: shifted[i, j] / total[i], name="softmax")])


def winograd(layout, raw=False, level=3):
    sch = wb.Schedule(wb.ops.conv2d_winograd(1, 8, 7, 8, 8, tile=2, layout=layout.upper(), pretransformed=not raw))
    sch.annotate("bgemm", "meta_schedule.write_cache_level", [level])
    return sch.program


def grouped_heads(heads=8, group=4, queries=2, keys=24, depth=16, dtype="float16"):
    """Attention's scores, where each `group` of heads shares its keys."""
    q = wb.placeholder((heads, queries, depth), dtype, name="Q")
    k = wb.placeholder((-(-heads // group), keys, depth), dtype, name="K")
    d = wb.reduce_axis(depth, "d")

    def score(h, i, j):
        return wb.sum(q[h, i, d].astype("float32") * k[h // group, j, d].astype("float32"), d)

    return wb.program([q, k], [wb.compute((heads, queries, keys), score, name="S")])
