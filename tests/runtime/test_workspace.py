"""Arrays share a call's workspace only if they are never live together."""

from itertools import combinations

from workbench.codegen.module import Array, Launch, Module, Repeat
from workbench.runtime.workspace import ALIGNMENT, plan_workspace
from workbench.targets import Target


def module_of(sizes, steps):
    arrays = tuple(Array(f"T{at}", (size,), "uint8", "temporary") for at, size in enumerate(sizes))
    return Module(Target("cpu"), "", arrays, tuple(steps))


def test_a_chain_takes_the_space_of_two_arrays_and_a_host_loop_that_of_all():
    chain = tuple(Launch("f", (at, at + 1), (at + 1,)) for at in range(5))

    for steps, arrays in ((chain, 2), ((Repeat(2, chain),), 5)):
        offsets, size = plan_workspace(module_of([1024] * 6, steps), steps, placed={0})
        assert sorted(offsets) == [1, 2, 3, 4, 5] and size == arrays * 1024


def test_arrays_that_are_live_together_never_overlap(cases):
    for _, rng in cases.each(range(50)):
        sizes = [rng.randint(1, 2000) for _ in range(8)]
        steps = tuple(Launch("f", tuple(rng.sample(range(8), 2)), ()) for _ in range(8))
        offsets, size = plan_workspace(module_of(sizes, steps), steps, placed=())

        assert all(start % ALIGNMENT == 0 and start + sizes[at] <= size for at, start in offsets.items())
        for time in range(8):
            earlier, later = ({at for step in part for at in step.arrays} for part in (steps[: time + 1], steps[time:]))
            for first, second in combinations(sorted(earlier & later, key=offsets.get), 2):
                assert offsets[first] + sizes[first] <= offsets[second]
