"""The primitives that draw a choice."""

from collections import Counter

import numpy as np
import pytest

import workbench as wb
from support.checks import assert_keeps_meaning, block_names, refusal, two_stages
from workbench.primitives.sampling import divisors


def test_tiles_are_drawn_evenly_from_all_factorisations_within_the_limit():
    sch = wb.Schedule(wb.ops.matmul(12, 1, 1))
    drawn = Counter(tuple(sch.sample_perfect_tile("i", n=3, max_innermost_factor=3)) for _ in range(1300))
    sizes = range(1, 13)
    assert set(drawn) == {(a, b, c) for a in sizes for b in sizes for c in (1, 2, 3) if a * b * c == 12}
    assert min(drawn.values()) > 60  # 100 each, on average


def test_divisors_are_those_that_trial_division_finds():
    for number in (*range(1, 200), 720_720, 257**2, 65_537 * 4):
        candidates = np.arange(1, number + 1)
        assert divisors(number) == candidates[number % candidates == 0].tolist()


@pytest.mark.parametrize(("small", "large"), [(16_777_199, 16_777_213), (65_539, 65_539), (3, 2**31 - 1)])
def test_a_long_loop_with_two_prime_factors_is_tiled_by_them(small, large):
    sch = wb.Schedule(wb.ops.matmul(small * large, 1, 1))
    drawn = {tuple(sch.sample_perfect_tile("i", 2, max_innermost_factor=small)) for _ in range(20)}
    assert drawn == {(small * large, 1), (large, small)}


def test_a_decision_is_obeyed_or_repaired():
    sch = wb.Schedule(wb.ops.matmul(12, 1, 1))
    assert sch.sample_perfect_tile(loop="i", n=3, decision=[2, 3, 2]) == [2, 3, 2]
    assert sch.sample_perfect_tile("i", 3, decision=[2, 8, 4]) == [1, 3, 4]
    assert sch.sample_categorical(candidates=[16, 64], probs=[0.5, 0.5], decision=1) == 64
    assert "cannot be 2" in str(refusal(sch, "sample_categorical", [16, 64], decision=2))


def test_a_weight_of_zero_is_never_drawn():
    sch = wb.Schedule(wb.ops.matmul(1, 1, 1))
    assert {sch.sample_categorical([1, 2, 3], [1, 0, 2]) for _ in range(50)} == {1, 3}
    assert "a number" in str(refusal(sch, "sample_categorical", [1], [float("nan")]))


def test_draws_depend_on_the_seed_alone():
    def draws(seed):
        sch = wb.Schedule(wb.ops.matmul(720, 1, 1), seed=seed)
        return [sch.sample_perfect_tile("i", 4) for _ in range(3)]

    assert draws(1) == draws(1) != draws(2)


def test_every_sampled_location_can_be_used():
    seen = set()
    for seed in range(30):
        sch = two_stages(lambda p, q: p[q]).copy(seed)
        sch.split("q", [None, 4])
        sch.compute_at("P", sch.sample_compute_location(block="P"))
        seen.add(sch.get_loops("P")[-1].name + str(len(sch.get_loops("P"))) if "P" in block_names(sch.blocks()) else "")
        assert_keeps_meaning(sch)
    assert seen == {"", "p1", "p2", "q12"}


def test_a_location_from_an_undone_step_is_refused():
    sch = two_stages(lambda p, q: p[q])
    inline = sch.sample_compute_location("P", decision=-2)
    sch.undo()
    assert "a step that was undone" in str(refusal(sch, "compute_at", "P", inline))
