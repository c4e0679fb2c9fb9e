"""Programs in which a sum needs the result of an earlier reduction along the same rows, spelled in many ways.

Each takes the tensor X[rows, length], and gives its other inputs and its output. The reduction `first` runs over t.
"""

from math import inf

import numpy as np

import workbench as wb

WIDTH = 3


def reduced(name, reducer, x, term, *columns):
    k = wb.reduce_axis(x.shape[1], name="t" if name == "first" else "k")
    if columns:
        return wb.compute((x.shape[0], *columns), lambda i, e: reducer(term(i, k, e), k), name=name)
    return wb.compute(x.shape[:1], lambda i: reducer(term(i, k), k), name=name)


def peak_of(x):
    return reduced("first", wb.max, x, lambda i, j: x[i, j])


def mean_of(x):
    total = reduced("first", wb.sum, x, lambda i, j: x[i, j])
    return wb.compute(total.shape, lambda i: total[i] / x.shape[1], name="mean")


def values_for(x):
    return wb.placeholder((x.shape[1], WIDTH), x.dtype, name="V")


def softmax_parts(x, exponent=None):
    m = peak_of(x)
    exponent = exponent or (lambda own, peak: own - peak)
    e = wb.compute(x.shape, lambda i, j: wb.exp(exponent(x[i, j], m[i])), name="E")
    return m, e, reduced("L", wb.sum, x, lambda i, j: e[i, j])


def log_sum_exp(x):
    m, _, total = softmax_parts(x)
    return [], wb.compute(m.shape, lambda i: m[i] + wb.log(total[i]), name="Y")


def weighted(x, exponent=None, rounded=None):
    _, e, total = softmax_parts(x, exponent)
    p = wb.compute(x.shape, lambda i, j: (e[i, j] / total[i]).astype(rounded or x.dtype), name="P")
    projected = values_for(x)
    v = wb.compute(projected.shape, lambda j, c: projected[j, c] * 2, name="twice")  # it stands after `first`
    return [projected], reduced("Y", wb.sum, x, lambda i, j, c: p[i, j].astype(x.dtype) * v[j, c], WIDTH)


def divided_afterwards(x):
    (_, e, total), v = softmax_parts(x), values_for(x)
    product = reduced("PV", wb.sum, x, lambda i, j, c: v[j, c] * e[i, j], WIDTH)
    return [v], wb.compute(product.shape, lambda i, c: product[i, c] / total[i], name="Y")


def with_temperature(x):
    return weighted(x, lambda own, peak: (own - peak) / 0.7)


def scaled_apart(x):
    return weighted(x, lambda own, peak: own * 0.25 - 0.25 * peak)


def with_a_clamped_maximum(x):
    return weighted(x, lambda own, peak: own - wb.if_then_else(peak == -inf, 0.0, peak))


def with_a_floor(x):
    return weighted(x, lambda own, peak: -(wb.maximum(peak, -1e4) - own))


def temperature_from_data(x):
    m, t = peak_of(x), wb.placeholder(x.shape[:1], x.dtype, name="T")
    return [t], reduced("Y", wb.sum, x, lambda i, j: wb.exp((x[i, j] - m[i]) / (wb.abs(t[i]) + 0.5)))


def soft_minimum(x):
    m = reduced("first", wb.min, x, lambda i, j: -x[i, j])
    return [], reduced("Y", wb.sum, x, lambda i, j: wb.exp(m[i] + x[i, j]))


def through_log_sum_exp(x):
    (_, lse), v = log_sum_exp(x), values_for(x)
    return [v], reduced("Z", wb.sum, x, lambda i, j, c: wb.exp(x[i, j] - lse[i]) * v[j, c], WIDTH)


def squared_probabilities(x):
    _, e, total = softmax_parts(x)
    return [], reduced("Y", wb.sum, x, lambda i, j: (e[i, j] / total[i]) ** 2)


def cross_entropy(x):
    (_, lse), y = log_sum_exp(x), wb.placeholder(x.shape, x.dtype, name="Labels")
    return [y], reduced("Z", wb.sum, x, lambda i, j: -(wb.abs(y[i, j]) + 0.1) * (x[i, j] - lse[i]))


def one_label(x):
    _, lse = log_sum_exp(x)
    return [], reduced("Z", wb.sum, x, lambda i, j: wb.if_then_else(j == i * 2, lse[i] - x[i, j], 0.0))


def scaled_norm(x):
    m = reduced("first", wb.max, x, lambda i, j: wb.abs(x[i, j]))
    total = reduced("L", wb.sum, x, lambda i, j: (x[i, j] / m[i]) ** 2)
    return [], wb.compute(m.shape, lambda i: m[i] * wb.sqrt(total[i]), name="Y")


def scaled_by_a_reciprocal(x):
    m, v = reduced("first", wb.max, x, lambda i, j: wb.abs(x[i, j])), values_for(x)
    inverse = wb.compute(m.shape, lambda i: 1 / wb.maximum(m[i], 1e-6), name="inverse")
    return [v], reduced("Y", wb.sum, x, lambda i, j, c: x[i, j] * inverse[i] * v[j, c], WIDTH)


def rms_norm_matmul(x):
    squares, v = reduced("first", wb.sum, x, lambda i, j: x[i, j] * x[i, j]), values_for(x)
    gain = wb.placeholder(x.shape[1], x.dtype, name="Gain")
    normal = wb.compute(x.shape, lambda i, j: x[i, j] * wb.rsqrt(squares[i] / x.shape[1] + 1e-5) * gain[j])
    return [v, gain], reduced("Y", wb.sum, x, lambda i, j, c: normal[i, j] * v[j, c], WIDTH)


def over_a_root(x):
    squares, v = reduced("first", wb.sum, x, lambda i, j: x[i, j] ** 2 / 8), values_for(x)
    return [v], reduced("Y", wb.sum, x, lambda i, j, c: x[i, j] / wb.sqrt(squares[i]) * v[j, c], WIDTH)


def over_anothers_norm(x):
    squares, y = reduced("first", wb.sum, x, lambda i, j: x[i, j] ** 2), wb.placeholder(x.shape, x.dtype, name="Other")
    return [y], reduced("Y", wb.sum, x, lambda i, j: y[i, j] / (1 + squares[i]))


def layer_norm_matmul(x):
    mean, v, gain = mean_of(x), values_for(x), wb.placeholder(x.shape[1], x.dtype, name="Gain")
    spread = reduced("spread", wb.sum, x, lambda i, j: (x[i, j] - mean[i]) ** 2)
    normal = wb.compute(x.shape, lambda i, j: (x[i, j] - mean[i]) * wb.rsqrt(spread[i] + 1) * gain[j] + 0.5)
    return [v, gain], reduced("Y", wb.sum, x, lambda i, j, c: normal[i, j] * v[j, c], WIDTH)


def in_base_two(x):
    m = peak_of(x)
    return [], reduced("Y", wb.sum, x, lambda i, j: 2 ** ((x[i, j] - m[i]) * 1.44))


def variance(x):
    mean = mean_of(x)
    return [], reduced("Y", wb.sum, x, lambda i, j: (x[i, j] - mean[i]) ** 2 / x.shape[1])


def third_moment(x):
    mean = reduced("first", wb.sum, x, lambda i, j: x[i, j] / 4)
    return [], reduced("Y", wb.sum, x, lambda i, j: (mean[i] * (4 / x.shape[1]) - x[i, j]) ** 3)


def with_a_sink(x):
    m, sink, v = peak_of(x), wb.placeholder(x.shape[:1], x.dtype, name="Sink"), values_for(x)
    top = wb.compute(m.shape, lambda i: wb.maximum(wb.log(wb.maximum(sink[i], 0)), m[i]), name="top")  # some are -inf
    return [sink, v], reduced("Y", wb.sum, x, lambda i, j, c: wb.exp(x[i, j] - top[i]) * v[j, c], WIDTH)


def zero_in_empty_rows(x):
    x = masked(x, lambda i, j, own: wb.if_then_else(j < i, own, -inf))
    m, v = peak_of(x), values_for(x)
    e = wb.compute(x.shape, lambda i, j: wb.if_then_else(m[i] == -inf, 0.0, wb.exp(x[i, j] - m[i])), name="E")
    total = reduced("L", wb.sum, x, lambda i, j: e[i, j])
    p = wb.compute(x.shape, lambda i, j: wb.if_then_else(total[i] > 0, e[i, j] / total[i], 0.0), name="P")
    return [v], reduced("Y", wb.sum, x, lambda i, j, c: p[i, j] * v[j, c], WIDTH)


def with_a_bias_from_a_table(x):
    table = wb.placeholder(4, x.dtype, name="Table")
    buckets = wb.placeholder(x.shape, "int32", name="Buckets")
    inputs, result = weighted(masked(x, lambda i, j, own: own + table[buckets[i, j] & 3]))
    return [table, buckets, *inputs], result


def masked(x, hide):
    return wb.compute(x.shape, lambda i, j: hide(i, j, x[i, j]), name="score")


def causal(x):
    return weighted(masked(x, lambda i, j, own: wb.if_then_else(j <= i, own, -inf)))


def strictly_causal(x):
    return weighted(masked(x, lambda i, j, own: wb.if_then_else(j >= i, -inf, own) * 0.5))


def windowed(x):
    return weighted(masked(x, lambda i, j, own: wb.if_then_else(wb.abs(i - j) < 3, own, -inf)))


def added_mask(x):
    return weighted(masked(x, lambda i, j, own: own + wb.if_then_else(j > i, -inf, 0.0)))


def absent_terms(x, seen=lambda i, j: j < i):
    m, v = reduced("first", wb.max, x, lambda i, j: wb.if_then_else(seen(i, j), x[i, j], -inf)), values_for(x)
    e = wb.compute(x.shape, lambda i, j: wb.if_then_else(seen(i, j), wb.exp(x[i, j] - m[i]), 0.0), name="E")
    total = reduced("L", wb.sum, x, lambda i, j: e[i, j])

    def term(i, j, c):
        return wb.if_then_else(seen(i, j), e[i, j] / total[i] * v[j, c], 0.0)

    return [v], reduced("Y", wb.sum, x, term, WIDTH)


def absent_by_data(x):
    keep = wb.placeholder(x.shape, x.dtype, name="Keep")
    inputs, result = absent_terms(x, lambda i, j: keep[i, j] > 1)
    return [keep, *inputs], result


EXPONENTIALS = [log_sum_exp, weighted, divided_afterwards, with_temperature, scaled_apart, with_a_clamped_maximum]
EXPONENTIALS += [with_a_floor, temperature_from_data, soft_minimum, through_log_sum_exp, squared_probabilities]
EXPONENTIALS += [in_base_two, with_a_sink, with_a_bias_from_a_table]
MASKED = [causal, strictly_causal, windowed, added_mask, absent_terms, absent_by_data, zero_in_empty_rows]
OTHERS = [cross_entropy, one_label, scaled_norm, scaled_by_a_reciprocal, rms_norm_matmul, variance, third_moment]
OTHERS += [over_a_root, over_anothers_norm, layer_norm_matmul]
ALL = EXPONENTIALS + MASKED + OTHERS


def program_of(define, rows, length, dtype="float32"):
    x = wb.placeholder((rows, length), dtype, name="X")
    inputs, result = define(x)
    return wb.program([x, *inputs], [result])


def later_sums(sch):
    return [site.block.name for site in sch.original.sites if site.block.reducer and site.block.name != "first"]


def normal_inputs(program, seed=0):
    rng = np.random.default_rng(seed)
    return [(rng.standard_normal(buffer.shape) * 2).astype(buffer.dtype) for buffer in program.inputs]


def assert_close(got, want, tolerance=2e-4):
    """NaN and the infinities are in the same places, and the rest is near, for the size of its row."""
    finite = np.where(np.isfinite(want), np.abs(want), 0)
    size = np.maximum(finite.reshape(len(want), -1).max(axis=1), 1).reshape(-1, *[1] * (want.ndim - 1))
    np.testing.assert_allclose(got / size, want / size, rtol=0, atol=tolerance)
