"""A refusal survives the trip back from another process."""

import pickle

import pytest

import workbench as wb


def test_a_refusal_can_be_pickled_with_its_counter_example_and_hint():
    sch = wb.Schedule(wb.ops.matmul(4, 4, 4))
    write_back = sch.cache_write("C", 0, "local")
    with pytest.raises(wb.ScheduleError) as refused:
        sch.reverse_compute_at(write_back, "k")

    copy = pickle.loads(pickle.dumps(refused.value))

    assert str(copy) == str(refused.value) and "It can be computed at i, j." in str(copy)
    assert str(copy.conflict.element) == "C_local[0, 0]"
