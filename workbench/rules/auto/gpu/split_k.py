"""Split-K: equal slices of K become a batch of matmuls, and a second launch adds up their results."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial

from workbench.analysis.contraction import Contraction
from workbench.integers import ceil_div
from workbench.ir.dtypes import itemsize
from workbench.ir.nodes import Site
from workbench.ir.program import Program
from workbench.report.estimate import hardware, time_us
from workbench.report.estimate.work import Instructions, Traffic, Work
from workbench.report.occupancy import occupancy
from workbench.rules.auto.choices import powers_of_two
from workbench.rules.auto.gpu.matmul import scalar_problem
from workbench.rules.auto.gpu.matmul_tiles import VECTOR, best_tile
from workbench.rules.auto.gpu.matmul_work import Problem, problem_of
from workbench.rules.auto.gpu.tensor_core_tiles import best_tiling, suits_tensor_cores
from workbench.rules.auto.heuristic import Context, Proposal
from workbench.rules.auto.matmuls import make_plain_matmul, tileable_matmuls
from workbench.rules.common.queries import combining_block, is_untouched
from workbench.rules.common.schedule_helpers import THREADS
from workbench.rules.metaschedule.tensor_cores import WANTED_INTRINSIC, instruction_for
from workbench.schedule import Schedule
from workbench.targets import Gpu

_FULL_TILE = 64
_MOST_TILES_PER_SM = 16  # of that size, which is four thread blocks of the largest
_SHORTEST_SLICE = 128
_GAIN_WORTH_A_LAUNCH = 1.2  # it also takes memory, and the epilogue moves out of the matmul
_LOADS_IN_FLIGHT = 16


def split_k(program: Program, context: Context) -> Iterator[Proposal]:
    sms = context.gpu.sms
    for site, matmul in tileable_matmuls(program, context):
        name = site.block.name
        *_, k = matmul.sizes
        most = _most_slices(matmul, context.gpu)
        # The slices of partial results have been chosen already, under the name of the block that they came from.
        if most < 2 or not is_untouched(site) or combining_block(program, site.block):
            continue
        usual = _best_slices(_slice_counts(k, most), _timer(program, site, matmul, context))
        options = [count for count in powers_of_two(1, most) if k % count == 0]
        slices = context.choose(f"{name}.parts", usual, options)
        if slices > 1:
            yield Proposal(
                f"Split-K: compute {name} in {slices} slices",
                f"{name} has a reduction axis of K = {k:,}, but too few output tiles to fill {sms} multiprocessors. "
                "The slices of K are multiplied side by side, and a second launch adds them up.",
                partial(_split_k, name=name, slices=slices),
            )


def best_matmul_us(program: Program, site: Site, matmul: Contraction, context: Context) -> float:
    """The estimate for the matmul as the rules will tile it, in slices if that pays."""
    us_in_slices = _timer(program, site, matmul, context)
    counts = _slice_counts(matmul.sizes[-1], _most_slices(matmul, context.gpu))
    return us_in_slices(_best_slices(counts, us_in_slices))


def _most_slices(matmul: Contraction, gpu: Gpu) -> int:
    batch, m, n, k = matmul.sizes
    tiles = batch * ceil_div(m, _FULL_TILE) * ceil_div(n, _FULL_TILE)
    return 1 if tiles > gpu.sms else min(k // _SHORTEST_SLICE, _MOST_TILES_PER_SM * gpu.sms // tiles)


def _slice_counts(k: int, most: int) -> list[int]:
    """Divisors of K: the greatest up to each power of two, and up to `most`."""
    even = [count for count in range(2, most + 1) if k % count == 0]
    # Slices made of whole vectors are fetched by vectors.
    usable = [count for count in even if k // count % VECTOR == 0] or even
    counts = set()
    for bound in (*powers_of_two(2, most), most):
        counts.add(max((count for count in usable if count <= bound), default=1))
    return sorted(counts - {1})


def _best_slices(counts: list[int], us_in_slices: Callable[[int], float]) -> int:
    best, best_us = 1, us_in_slices(1) / _GAIN_WORTH_A_LAUNCH
    for count in counts:
        us = us_in_slices(count)
        if us < best_us:
            best, best_us = count, us
    return best


def _timer(program: Program, site: Site, matmul: Contraction, context: Context) -> Callable[[int], float]:
    """The estimate for a number of slices, with the best tile of whichever rule will tile them."""
    gpu = context.gpu
    instruction = instruction_for(site.block, context.target)
    as_stored, repacked = problem_of(program, site, matmul), scalar_problem(program, site, matmul)

    def us_in_slices(slices: int) -> float:
        if instruction and suits_tensor_cores(as_stored, instruction):
            _, us = best_tiling(as_stored.in_slices(slices), instruction, gpu)
        else:
            _, us = best_tile(repacked.in_slices(slices), context)
        return us + _adding_us(as_stored, slices, gpu) if slices > 1 else us

    return us_in_slices


def _adding_us(problem: Problem, slices: int, gpu: Gpu) -> float:
    """The second launch has a thread for each output."""
    accesses = slices + 1
    issued = 4 * accesses + 20
    work = Work(
        blocks=ceil_div(problem.outputs, THREADS),
        threads=THREADS,
        blocks_per_sm=occupancy(gpu, THREADS, 0).blocks_per_sm,
        barriers=0,
        instructions=Instructions(
            total=issued, float32=slices, solo_cycles=2 * issued, load_trips=ceil_div(slices, _LOADS_IN_FLIGHT)
        ),
        traffic=Traffic(
            l1_cycles=accesses * hardware.REQUEST_CYCLES, l2_bytes=accesses * gpu.warp * itemsize(problem.dtype)
        ),
    )
    return time_us(work, gpu)


def _split_k(sch: Schedule, name: str, slices: int) -> None:
    loops = make_plain_matmul(sch, name)
    intrinsic = sch.step.block_named(name).block.annotations.get(WANTED_INTRINSIC)
    over_slices, _ = sch.split(loops.k, factors=[slices, None])
    partial_results = sch.rfactor(over_slices, factor_axis=0)
    if intrinsic is not None:
        sch.annotate(partial_results, WANTED_INTRINSIC, intrinsic)
