"""Plants one fault in generated code, and sees whether `check()` catches it.

python -m support.mutants 300      # from tests/: until 300 faults have changed a result
python -m support.mutants 300 --first 1000      # from another seed

Whether a fault changes a result is judged with no help from `check()`: the sound kernel and the faulty one run on
this module's own inputs. A fault that crashes there would be too easy to catch, and does not count.
"""

import argparse
import re
import sys
from collections import Counter
from dataclasses import replace
from functools import cache
from itertools import count
from random import Random

import numpy as np

import workbench as wb
from support.checks import TARGETS, as_tuple
from support.fuzz import build_what_fits, random_case
from support.random_loops import random_loops
from support.random_programs import random_program
from workbench.ir.dtypes import FLOATS, HALVES, numpy_dtype
from workbench.runtime import KernelFault

_STORE = r"(?m)^( +\w+\[[^=;\n]*\] [-+]?= )([^;\n]+);"
_INDEX = r"(?<=[^ ])\[([a-z][^\[\]\n]*)\]"
_LOOP = r"(for \(\w+ (\w+) = )0(; \2 < )(\d+)"

# For each kind of fault, a pattern and what takes the place of one match.
FAULTS = {
    "a loop ends early": (_LOOP, r"\g<1>0\g<3>\4 - 1"),
    "a loop starts late": (_LOOP, r"\g<1>1\3\4"),
    "an index is off by one": (_INDEX, r"[(\1) - ((\1) > 0)]"),
    "one index is wrong": (_INDEX, r"[(\1) - ((\1) == 5)]"),
    "two lanes are swapped": (_INDEX, r"[(\1) == 2 ? 1 : (\1) == 1 ? 2 : (\1)]"),
    "plus becomes minus": (r" \+ (?=\w+\[|\d+\.\d)", " - "),
    "times becomes plus": (r"(?<=[\])]) \* ", " + "),
    "an update overwrites": (r"(?<=\]) [-+]= ", " = "),
    "a statement is lost": (_STORE, ";"),
    "a constant is 5% off": (r"\b(\d+\.\d+f?)", r"(\1 * 1.05f)"),
    "a value is 1% off": (_STORE, r"\1(\2) * 1.01f;"),
    "a value is cut to 16 bits": (_STORE, r"\1(short)(\2);"),
    "large values are clamped": (_STORE, r"\1(\2) > 100 ? 100 : (\2);"),
    "small values are flushed": (_STORE, r"\1(\2) * (\2) < 1e-4f ? 0 : (\2);"),
    "a sign is lost": (_STORE, r"\1(\2) < 0 ? -(\2) : (\2);"),
    "a sum starts from 1": (r"(?<=\] = )0(\.0f?)?;", "1;"),
    "a strict test admits equality": (r"(?m)^(?! *for )(.*?) < ", r"\1 <= "),
    "a test excludes equality": (r" ([<>])= ", r" \1 "),
    "and becomes or": (r" && ", " || "),
    "maximum becomes minimum": (r"a > b", "a < b"),
    "another function is called": (r"\b(expf|sqrtf|logf)\(", "tanhf("),
    "a barrier is lost": (r"__syncthreads\(\);", ";"),
    "a thread does another's work": (r"threadIdx\.x", "(threadIdx.x - (threadIdx.x == 3))"),
    "a block does another's work": (r"blockIdx\.x", "(blockIdx.x - (blockIdx.x == 1))"),
}


def masked_scores():
    x, k = wb.placeholder((24, 24), name="X"), wb.reduce_axis(24, name="k")
    scores = wb.compute((24, 24), lambda i, j: wb.sum(x[i, k] * x[j, k], k), name="scores")
    return wb.program([x], [wb.compute((24, 24), lambda r, c: wb.if_then_else(c <= r, scores[r, c], -1e9), name="Y")])


def mixed_outputs():
    x, h = wb.placeholder((16, 40), name="X"), wb.placeholder((4, 200), "bfloat16", name="H")
    k = wb.reduce_axis(200, name="k")
    scaled = wb.compute(x.shape, lambda i, j: wb.sqrt(x[i, j] * x[i, j] + 0.5), name="Y")
    return wb.program([x, h], [scaled, wb.compute((4,), lambda r: wb.sum(h[r, k], k), name="S")])


def rare_branches():
    x, n = wb.placeholder(96, name="X"), wb.placeholder(96, "int32", name="N")
    clipped = wb.compute(96, lambda i: wb.if_then_else(x[i] * 2 >= 90, x[i] * 0.5 + 3, x[i] + 1), name="Y")
    coded = wb.compute(96, lambda j: wb.if_then_else(n[j] < 70_000, n[j] * 3, n[j] + 5), name="M")
    return wb.program([x, n], [clipped, coded])


OPERATORS = (
    masked_scores,
    mixed_outputs,
    rare_branches,
    lambda: wb.ops.softmax(12, 70),
    lambda: wb.ops.softmax(8, 40, "float16"),
    lambda: wb.ops.matmul(20, 24, 300),
    lambda: wb.ops.matmul(32, 32, 32, "float16", "float16"),
    lambda: wb.ops.matmul(16, 16, 32, "int8"),
    lambda: wb.ops.matmul(9, 10, 11, "int32"),
    lambda: wb.ops.conv2d(1, 7, 7, 4, 8),
    lambda: wb.ops.conv2d_winograd(1, 6, 6, 4, 4, tile=2),
)


@cache
def _operator_kernel(number, target):
    return wb.build(wb.autoschedule(OPERATORS[number](), target), target)


def sound_kernel(rng):
    target = rng.choice(TARGETS)
    if rng.random() < 0.5:
        return _operator_kernel(rng.randrange(len(OPERATORS)), target)
    generator = rng.choice([random_program, random_program, random_loops])
    return build_what_fits(random_case(Random(rng.getrandbits(32)), target, generator)[0], target)[0]


def with_source(kernel, source):
    return wb.Kernel(replace(kernel.module, source=source), kernel.program, kernel.reference)


def planted(kernel, rng):
    """A kind of fault, and the kernel with one such fault."""
    source = kernel.source
    kind = rng.choice([kind for kind, (pattern, _) in FAULTS.items() if re.search(pattern, source)])
    pattern, faulty = FAULTS[kind]
    match = rng.choice(list(re.finditer(pattern, source)))
    return kind, with_source(kernel, source[: match.start()] + match.expand(faulty) + source[match.end() :])


def _probes(program, seed):
    """Sets of inputs: whole numbers, and normal ones at three scales."""
    rng = np.random.default_rng([seed, 77])
    for scale in (None, 1, 0.01, 50):
        arrays = []
        for buffer in program.inputs:
            if scale is None:
                values = rng.integers(0, 11, buffer.shape)
            else:
                values = rng.normal(0, scale if buffer.dtype in FLOATS else 2000 * scale, buffer.shape)
            numbers = values if buffer.dtype in FLOATS else np.asarray(values).astype("int64")
            arrays.append(np.asarray(numbers).astype(numpy_dtype(buffer.dtype)))
        yield arrays


def _differ(got, sound):
    """By more than a change in the order of rounding could explain."""
    if sound.dtype.name not in FLOATS:
        return not np.array_equal(got, sound)
    share = 0.05 if sound.dtype.name in HALVES else 1e-3
    got, sound = got.astype("float64"), sound.astype("float64")
    small = np.percentile(np.abs(np.nan_to_num(sound)), 25)
    return not np.allclose(got, sound, rtol=share, atol=share * small, equal_nan=True)


def changes_a_result(mutant, kernel, seed):
    for arrays in _probes(kernel.reference, seed):
        pairs = zip(as_tuple(mutant(*arrays, time_limit=20)), as_tuple(kernel(*arrays)), strict=True)
        if any(_differ(got, sound) for got, sound in pairs):
            return True
    return False


def trial(seed):
    """The kind of fault that `seed` plants, and "caught", "missed", "harmless", "crashes" or "does not compile"."""
    rng = Random(seed)
    kernel = sound_kernel(rng)
    kind, mutant = planted(kernel, rng)
    try:
        if not changes_a_result(mutant, kernel, seed):
            return kind, "harmless"
    except wb.BuildError:
        return kind, "does not compile"
    except KernelFault:
        return kind, "crashes"
    try:
        return kind, "missed" if mutant.check().ok else "caught"
    except KernelFault:
        return kind, "caught"


def main(wanted, first):
    outcomes, kinds = Counter(), Counter()
    for seed in count(first):
        kind, outcome = trial(seed)
        outcomes[outcome] += 1
        kinds[kind] += outcome in ("caught", "missed")
        if outcome == "missed":
            print(f"MISSED seed {seed}: {kind}", file=sys.stderr)
        if kinds.total() == wanted:
            break
    print(dict(kinds.most_common()), dict(outcomes.most_common()), sep="\n")
    return outcomes["caught"] < 0.99 * wanted


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("wanted", type=int)
    parser.add_argument("--first", type=int, default=0)
    sys.exit(main(**vars(parser.parse_args())))
