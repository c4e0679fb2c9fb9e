"""A warp's instructions, counted in the lowered statements. It stands in for the machine code where there is none."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil, prod

from workbench.analysis.arithmetic import operations
from workbench.codegen.ranges import range_of
from workbench.ir.dtypes import FLOATS, itemsize
from workbench.ir.expr import Binary, Cast, Expr, Load, Select, Unary, operands, vars_in
from workbench.ir.nodes import FAST_MATH
from workbench.lower.function import Function
from workbench.lower.statements import Barrier, Call, For, Shuffle, Wait, walk
from workbench.report.estimate import hardware
from workbench.report.estimate.accesses import LoopFacts
from workbench.report.estimate.registers import WORKING_REGISTERS, live_words
from workbench.report.estimate.traffic import Cost, Shape
from workbench.report.estimate.work import Instructions
from workbench.report.iterations import Occurrence, Reached, reached, resolved, share_of_call, share_taken
from workbench.targets import Gpu

# The arithmetic and the special-function instructions of each, in CUDA's accurate versions.
_FUNCTIONS = {"/": (8, 1), "sqrt": (7, 1), "exp": (8, 1), "log": (18, 0), "tanh": (14, 2), "//": (20, 2), "%": (22, 2)}
_FUNCTIONS |= {"erf": (22, 1), "sin": (24, 1), "cos": (24, 1), "rsqrt": (3, 1), "sigmoid": (19, 2), "**": (60, 2)}
_FUNCTIONS |= {"floor": (1, 1), "round": (1, 1), "sort_key": (5, 0)}
_FAST_FUNCTIONS = _FUNCTIONS | {"/": (2, 0), "exp": (2, 1)}
_START = 24  # instructions, for a thread's indices and addresses
_LOOP = 4  # for a counter, a pointer, a comparison and a branch
_MOST_PARTIAL_UNROLL = 16
_UNROLLED_STATEMENTS = 64  # a short innermost loop is repeated until it has about so many
_WORDS_IN_FLIGHT = 32
_DEPENDENT_CYCLES = 4  # from an operation to the next that uses its result


@dataclass(slots=True)
class Arithmetic:
    """A warp's operations. `is_exact` if each is one instruction, so that the machine code has as many."""

    float32: float = 0
    float64: float = 0
    integer: float = 0
    special: float = 0
    tensor_calls: float = 0
    tensor_flops: float = 0
    shuffles: float = 0
    is_exact: bool = True

    @property
    def operations(self) -> float:
        return self.float32 + self.float64 + self.integer + self.special

    def add(self, expr: Expr, times: float, is_fused: bool = False, fast_math: bool = False) -> None:
        """A product that is added to something is `is_fused` into that addition."""
        if isinstance(expr, Select):
            self.is_exact = self.is_exact and not operations(expr)  # only one arm runs
            self.integer += times
        elif isinstance(expr, Cast):
            self.is_exact = False
            self.integer += times / 2
        elif isinstance(expr, Unary | Binary) and not is_fused:
            self._add_operator(expr, times, fast_math and expr.dtype == "float32")
        can_fuse = isinstance(expr, Binary) and expr.operator in ("+", "-")
        for operand in operands(expr):
            fuses = can_fuse and isinstance(operand, Binary) and operand.operator == "*"
            can_fuse = can_fuse and not fuses
            self.add(operand, times, fuses, fast_math)

    def _add_operator(self, expr: Unary | Binary, times: float, fast_math: bool) -> None:
        count, special = (_FAST_FUNCTIONS if fast_math else _FUNCTIONS).get(expr.operator, (1, 0))
        self.is_exact = self.is_exact and count == 1
        self.special += special * times
        if expr.dtype not in FLOATS or expr.operator in ("max", "min"):
            self.integer += count * times
        elif isinstance(expr, Unary) and count == 1:
            return  # a sign is a modifier of the next instruction
        elif expr.dtype == "float64":
            self.float64 += count * times
        else:
            self.float32 += count * times
            self.is_exact = self.is_exact and expr.dtype == "float32"

    def add_call(self, call: Call, times: float, gpu: Gpu) -> None:
        form = call.form
        if isinstance(form.value, Load):
            return
        points = prod(axis.extent for axis in form.axes)
        if form.lanes == 1:
            self.add(form.value, points * times)
            self.is_exact = False
            return
        sizes = [itemsize(role.dtype) for role in call.roles if role is not form.target.buffer]
        factor_bytes = max(sizes)
        # Tensor cores round a float32 to TF32, so to lose nothing takes one more product for each such factor.
        products = 1 if form.rounding else 1 + sizes.count(4)
        self.is_exact = self.is_exact and products == 1
        self.tensor_calls += products * times
        self.tensor_flops += 2 * points * products * times / gpu.tensor_speed(factor_bytes)


def arithmetic_of(found: Sequence[Occurrence], shape: Shape, gpu: Gpu) -> Arithmetic:
    counts = Arithmetic()
    for occurrence in found:
        store = occurrence.store
        times = _warp_runs(occurrence, shape)
        if isinstance(store, Call):
            counts.add_call(store, times, gpu)
        elif isinstance(store, Shuffle):
            steps = (store.width // store.nearest - 1).bit_length()
            counts.shuffles += steps * times
            counts.float32 += steps * times * (store.reducer == "sum")
        else:
            fast_math = bool(store.block.annotations.get(FAST_MATH))
            counts.add(store.value, times, fast_math=fast_math)  # a pair of 16-bit floats takes one instruction too
    return counts


def _warp_runs(occurrence: Occurrence, shape: Shape) -> float:
    """A warp issues a statement even if only one of its lanes passes the guards."""
    lanes = set(shape.thread_indices)
    uniform = tuple(branch for branch in occurrence.branches if lanes.isdisjoint(vars_in(branch[0])))
    per_thread = occurrence.iterations / (shape.blocks * shape.threads)
    if len(uniform) == len(occurrence.branches):
        return per_thread * share_taken(uniform)
    share = share_taken(occurrence.branches)
    if 0 < share < 0.5:
        # A guard such as `threadIdx.x == 0` still takes one warp of the block.
        share = max(share, share_taken(uniform) / shape.warps)
    return per_thread * share


def barriers_of(function: Function) -> float:
    """How many an average thread block passes."""
    barriers = 0.0
    for statement, loops, branches, _ in reached(function):
        if isinstance(statement, Barrier):
            barriers += prod(loop.var.extent for loop in loops) * share_of_call(function, branches)
    return barriers


def guessed_instructions(
    function: Function, found: Sequence[Occurrence], arithmetic: Arithmetic, costs: Sequence[Cost], registers: int
) -> Instructions:
    """`registers` are those that a thread may have."""
    facts = LoopFacts()
    requests = sum(cost.requests for cost in costs if cost.access.instruction.buffer.scope != "constant")
    iterations = 0.0
    for place in reached(function):
        if isinstance(place.statement, For) and not facts.is_unrolled(place.statement):
            iterations += _passes((*place.loops, place.statement), facts) * _share_in_range(function, place)
    guards = sum(cost.requests * len(cost.access.instruction.branches) for cost in costs)
    integer = arithmetic.integer + _START + _LOOP * iterations + guards
    floats = arithmetic.float32 + arithmetic.float64
    spill_loads, spill_stores = _local_memory(function, found, facts, registers, floats)
    total = floats + integer + arithmetic.special + arithmetic.tensor_calls + arithmetic.shuffles + requests
    total += spill_loads + spill_stores

    near_trips = _trips([cost for cost in costs if _reads(cost, "shared")], facts) + arithmetic.shuffles
    waits = [statement for statement, _ in walk(function.root.body) if isinstance(statement, Wait)]
    loads = [cost for cost in costs if _reads(cost, "global") and not cost.access.asynchronous]
    # With one accumulator, each operation waits for the one before.
    accumulators = max(live_words(function), 1)
    gap = max(_DEPENDENT_CYCLES / accumulators, 1.3)
    return Instructions(
        total=total,
        float32=arithmetic.float32,
        integer=integer,
        special=arithmetic.special,
        float64=arithmetic.float64,
        tensor_flops=arithmetic.tensor_flops,
        spill_loads=spill_loads,
        spill_stores=spill_stores,
        solo_cycles=floats * gap + 2 * (total - floats) + near_trips * hardware.SHARED_LATENCY,
        load_trips=_trips([cost for cost in loads if not cost.access.staging], facts),
        staging_trips=_trips([cost for cost in loads if cost.access.staging], facts) + bool(waits),
    )


def _share_in_range(function: Function, place: Reached) -> float:
    """The share of a loop's iterations that are within the bounds which it gets in the source."""
    loop = place.statement
    assert isinstance(loop, For)
    tests = [(bound, True) for bound in range_of(loop, function.root).absorbed]
    lanes = set(function.threads)
    # A warp enters the loop if any of its lanes does.
    uniform = tuple(branch for branch in place.branches if lanes.isdisjoint(vars_in(branch[0])))
    return share_of_call(function, uniform + resolved(tests, place.lets))


def _reads(cost: Cost, scope: str) -> bool:
    instruction = cost.access.instruction
    return instruction.buffer.scope == scope and not instruction.writes


def _passes(loops: Sequence[For], facts: LoopFacts) -> float:
    """How often a warp goes through the machine code of the innermost of these."""
    rolled = [loop for loop in loops if not facts.is_unrolled(loop) or facts.has_barrier(loop)]
    passes = prod(loop.var.extent for loop in rolled)
    if not rolled or facts.has_barrier(rolled[-1]):
        return passes
    innermost = rolled[-1]
    statements = facts.statements(innermost) / innermost.var.extent
    return passes / min(max(_UNROLLED_STATEMENTS / statements, 1), _MOST_PARTIAL_UNROLL, innermost.var.extent)


def _trips(loads: Sequence[Cost], facts: LoopFacts) -> float:
    """The loads of one pass through a loop are issued together, as far as there are registers for them."""
    words: defaultdict[tuple[For, ...], float] = defaultdict(float)
    for cost in loads:
        rolled = tuple(loop for loop in cost.access.loops if not facts.is_unrolled(loop) or facts.has_barrier(loop))
        words[rolled] += cost.requests * ceil(cost.access.instruction.bytes / 4)
    return sum(max(min(_passes(loops, facts), moved), moved / _WORDS_IN_FLIGHT) for loops, moved in words.items())


def _local_memory(
    function: Function, found: Sequence[Occurrence], facts: LoopFacts, registers: int, floats: float
) -> tuple[float, float]:
    """The words loaded and stored because registers run out, or because a loop's counter cannot index them."""
    needed = live_words(function) + WORKING_REGISTERS
    spilled = floats * max(needed - registers, 0) / needed
    loads = stores = spilled
    for occurrence in found:
        rolled = {loop.var for loop in occurrence.loops if not facts.is_unrolled(loop)}
        for load, _, writes in occurrence.store.touches:
            if load.buffer.scope != "local":
                continue
            offset = load.indices[0].substitute(occurrence.lets)
            if rolled.isdisjoint(offset.vars):
                continue
            times = prod(loop.var.extent for loop in occurrence.loops) * share_taken(occurrence.branches)
            if writes:
                stores += times
            else:
                loads += times
    return loads, stores
