"""Stencils get tiles in time from their dependences, and only where those pay."""

import numpy as np
import pytest

import workbench as wb
from benchmarks.polybench import KERNELS
from support.checks import as_tuple
from workbench.rules.auto.cpu import time_tiles

f64 = wb.float64
TARGET = "cpu -cores=2"


def wide_line(A: f64[4001], B: f64[4001]):
    for t in range(21):  # noqa: B007
        for i in range(2, 3999):
            B[i] = (A[i - 2] + A[i] + A[i + 2]) / 4
        for i in range(1, 3998):
            A[i] = (B[i - 1] + B[i + 3]) / 2


def with_borders(A: f64[83, 37], B: f64[83, 37], heat: f64[11]):
    for t in range(11):
        for j in range(37):
            A[0, j] = heat[t]
        for i in range(83):
            A[i, 0] = 0.5
        for i in range(1, 82):
            for j in range(1, 36):
                B[i, j] = (A[i - 1, j + 1] + A[i + 1, j - 1] + A[i, j]) / 4
        for j in range(37):
            B[82, j] = B[81, j]
        for i in range(1, 83):
            for j in range(1, 36):
                A[i, j] = B[i, j]


def cube(A: f64[67, 21, 11], B: f64[67, 21, 11]):
    for t in range(7):  # noqa: B007
        for i in range(1, 66):
            for j in range(1, 20):
                for k in range(1, 10):
                    corners = A[i - 1, j + 1, k - 1] + A[i + 1, j - 1, k + 1]
                    B[i, j, k] = (corners + A[i, j + 1, k]) / 4
        for i in range(1, 66):
            for j in range(1, 20):
                for k in range(1, 10):
                    A[i, j, k] = (B[i + 1, j + 1, k] + B[i - 1, j - 1, k] + B[i - 1, j + 1, k]) / 4


def in_place(A: f64[75, 45]):
    for t in range(9):  # noqa: B007
        for i in range(1, 74):
            for j in range(2, 43):
                A[i, j] = (A[i - 1, j + 2] + A[i, j - 1] + A[i, j + 1] + A[i + 1, j - 2]) / 4


def wrapping(A: f64[80, 40], B: f64[80, 40]):
    for t in range(8):  # noqa: B007
        for i in range(80):
            for j in range(40):
                B[i, j] = (A[(i + 1) % 80, j] + A[(i + 79) % 80, j]) / 2
        for i in range(80):
            for j in range(40):
                A[i, j] = B[i, j]


@pytest.fixture
def small_caches(monkeypatch):
    """So that arrays which Python can sweep are worth tiling."""
    monkeypatch.setattr(time_tiles, "_CACHE_BYTES", 1024)
    monkeypatch.setattr(time_tiles, "_TILE_BYTES", 4096)
    monkeypatch.setattr(time_tiles, "_LEAST_TILE_WORK", 1)


def is_tiled_in_time(sch):
    return "t0" in {var.name for var in sch.program.path_to}


def checked_schedule(function, target):
    program = wb.loops(function)
    sch = wb.autoschedule(program, target)
    rng = np.random.default_rng(0)
    arrays = {buffer.name: rng.uniform(-1, 1, buffer.shape) for buffer in program.inputs}
    results = as_tuple(wb.build(sch, target)(*arrays.values()))
    function(*arrays.values())
    for buffer, got in zip(program.outputs, results, strict=True):
        np.testing.assert_allclose(got, arrays[buffer.name], atol=1e-14, rtol=0)
    return sch


@pytest.mark.parametrize("cores", [1, 2])
@pytest.mark.parametrize("function", [wide_line, with_borders, cube])
def test_tiled_sweeps_give_what_python_does_and_stay_vectorized(function, cores, small_caches):
    sch = checked_schedule(function, f"cpu -cores={cores}")
    assert is_tiled_in_time(sch)
    kinds = [loop.kind for loop in sch.program.sites[-1].loops]
    assert ("parallel" in kinds, kinds[-1]) == (cores > 1, "vectorized")


def test_a_sweep_in_place_gets_the_cores_and_interleaved_rows(small_caches):
    (site,) = checked_schedule(in_place, TARGET).program.sites
    assert (site.loops[1].kind, site.loops[-1].kind) == ("parallel", "unrolled")


def test_a_stencil_that_wraps_around_is_left_untiled(small_caches):
    assert not is_tiled_in_time(checked_schedule(wrapping, TARGET))


@pytest.mark.parametrize(
    ("name", "size", "pays"), [("jacobi-2d", 1000, True), ("jacobi-2d", 200, False), ("fdtd-2d", 600, True)]
)
def test_only_arrays_that_outgrow_the_caches_are_tiled(name, size, pays):
    function, _ = KERNELS[name].at(size)
    assert is_tiled_in_time(wb.autoschedule(wb.loops(function), TARGET)) == pays
