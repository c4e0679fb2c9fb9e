"""The evaluator of plain loops gives what Python gives, whichever iterations it runs together."""

from unittest.mock import Mock

import numpy as np
import pytest

import workbench as wb
from support.checks import as_tuple
from support.random_loops import random_loops, run_in_python
from workbench.reference import ordered


@pytest.mark.parametrize(
    ("fewest", "most", "seeds"),
    [(128, 2**18, range(60)), (1, 2**18, range(30)), (1, 6, range(30, 40)), (128, 20, range(40, 50))],
    ids=["as set", "arrays", "strips", "batches"],
)
def test_random_loops(monkeypatch, fewest, most, seeds, cases):
    monkeypatch.setattr(ordered, "_FEWEST_TOGETHER", fewest)
    monkeypatch.setattr(ordered, "_MOST_TOGETHER", most)
    for seed, rng in cases.each(seeds):
        program, arrays, expected = random_loops(rng)
        for got, want in zip(as_tuple(wb.evaluate(program, *arrays)), expected, strict=True):
            np.testing.assert_array_equal(got, want, err_msg=f"seed {seed}\n{program}")


def elimination(size, below):
    """Without `below`, the pivot's own row and column are among those that it updates."""

    def eliminate(A: wb.float64[size, size]):
        for k in range(size):
            for i in range(k + below, size):
                for j in range(k + below, size):
                    A[i, j] -= 0.01 * A[i, k] * A[k, j]

    return eliminate


@pytest.mark.parametrize("below", [0, 1])
def test_an_elimination_runs_as_arrays_only_below_its_pivot(monkeypatch, below):
    monkeypatch.setattr(ordered, "_assign_together", together := Mock(wraps=ordered._assign_together))
    function, matrix = elimination(40, below), np.random.default_rng(0).random((40, 40))
    program = wb.loops(function)

    np.testing.assert_array_equal(wb.evaluate(program, matrix), *run_in_python(function, program, [matrix]))
    assert together.call_count == 38 * below  # one for each pivot with more than one row below it
