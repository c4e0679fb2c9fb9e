# mypy: disable-error-code="valid-type, index"
"""Exercises on skewing and wavefronts."""

from workbench.frontend.expressions.types import float32
from workbench.frontend.loops import loops
from workbench.teach import goals
from workbench.teach.exercises import Exercise


@loops
def _cheapest_path(cost: float32[24, 24]) -> None:
    for i in range(1, 24):
        for j in range(1, 24):
            cost[i, j] += min(cost[i - 1, j], cost[i, j - 1], cost[i - 1, j - 1])


@loops
def _dither(A: float32[24, 24]) -> None:
    for i in range(1, 24):
        for j in range(1, 23):
            A[i, j] += (7 * A[i, j - 1] + A[i - 1, j - 1] + 5 * A[i - 1, j] + 3 * A[i - 1, j + 1]) / 16


@loops
def _sweeps(A: float32[1024]) -> None:
    for t in range(16):
        for i in range(1, 1023):
            A[i] = (A[i - 1] + A[i] + A[i + 1]) / 3


cheapest_path = Exercise(
    "The cheapest path",
    _cheapest_path,
    [goals.inner_parallel(), goals.steps_at_most(45)],
    task="Edit distance and sequence alignment fill their tables like this. Fill it in 45 steps instead of 529.",
    hints=[
        "The distances are (1, 0), (0, 1) and (1, 1). Which cells can be filled as soon as the first one is?",
        "All cells with the same `i + j` are independent.",
        "Skew `j` by `i`, put `j` outside, and make `i` parallel.",
    ],
)

steeper = Exercise(
    "A steeper front",
    _dither,
    [goals.inner_parallel(), goals.steps_at_most(66)],
    task="Dithering spreads an error in this pattern. The wavefront of the last exercise is refused here.",
    hints=[
        "Skew by 1, and look at the distances. One of them now has a 0 in the place of `j`.",
        "(1, -1) becomes (1, -1 + factor). After the interchange `j` must carry it, so that must be above 0.",
        '`sch.skew("i", "j", factor=2)`. A larger factor is legal too, but takes more steps.',
    ],
)

time_tiles = Exercise(
    "Tiles in time",
    _sweeps,
    goals.misses_at_most(150),
    task="Sixteen sweeps fetch all 128 lines of `A` sixteen times. Do all the sweeps on a piece while it is at hand.",
    hints=[
        "Split `i` and try to move its outer part outside `t`. Draw the refusal: which way does the red arrow point?",
        "Tiles are legal once no distance has a negative entry. Skew `i` by `t` first.",
        "After the skew, split `i` by `[None, 64]` and reorder to `i0`, `t`, `i1`.",
    ],
)
