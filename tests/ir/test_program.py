"""Programs share what a step leaves alone."""

import tracemalloc

import workbench as wb
from support.checks import chain


def test_a_step_keeps_little_more_than_a_pointer_for_each_nest():
    sch = wb.Schedule(chain(200))
    tracemalloc.start()
    try:
        for step in range(400):
            sch.annotate("S", "step", step)
        kept = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert kept / 400 < 200 * 40
