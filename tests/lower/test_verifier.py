"""The verifier passes the real pipelines, and names the pass that breaks a contract."""

from dataclasses import replace
from functools import cache

import pytest

import workbench as wb
from lower import examples
from workbench.ir.expr import Cast, Load
from workbench.ir.index import Bound, Var
from workbench.ir.nodes import map_loops
from workbench.lower.host import map_functions
from workbench.lower.pipeline import CPU, GPU, pipeline_for
from workbench.lower.statements import Barrier, Copy, For, If, Let, Shuffle, Store, Wait, map_loads, rebuild_root
from workbench.lower.verifier import BrokenContract, properties_after, verify_lowering

CUDA = "cuda -arch=sm_80"
CASES = {
    "tiles": (lambda: examples.tiled_matmul(20, 24, 40), CUDA),
    "pipeline": (lambda: examples.tiled_matmul(20, 24, 40, stages=3), CUDA),
    "pipeline on sm_75": (lambda: examples.tiled_matmul(20, 24, 40, stages=3), "cuda -arch=sm_75"),
    "tiles on a cpu": (lambda: examples.tiled_matmul(19, 21, 13), "cpu"),
    "tiles on a hexagon": (lambda: examples.tiled_matmul(19, 21, 13), "hexagon"),
    "allreduce": (examples.cross_thread_sum, CUDA),
    "host loop": (examples.two_launches_in_a_host_loop, CUDA),
    "warp": (examples.warp_buffer, "opencl"),
    "tensor cores": (examples.on_tensor_cores, CUDA),
    "table": (examples.with_a_table, "cpu"),
    "worker": (examples.off_the_stack, "cpu -cores=2"),
}


@cache
def case(name):
    make, target = CASES[name]
    return make().program, wb.Target(target)


def problem_with(case_name, pass_name, spoil):
    """What the verifier says once `spoil(before, after)` is the result of that pass. It must blame that very pass."""
    program, target = case(case_name)
    pipeline = pipeline_for(target)
    (real,) = (step for step in pipeline.each_nest if step.name == pass_name)
    broken = replace(real, run=lambda state: spoil(state, real.run(state)))
    planted = replace(pipeline, each_nest=tuple(broken if step is real else step for step in pipeline.each_nest))
    with pytest.raises(BrokenContract) as caught:
        verify_lowering(program, target, planted)
    assert caught.value.name == pass_name
    return caught.value.problem


def changing(kind, change):
    """Spoils a result by `change(statement, function)`, at every statement of that kind."""

    def in_function(function):
        def rule(statement):
            return change(statement, function) if isinstance(statement, kind) else statement

        return function.with_root(rebuild_root(function.root, rule))

    return lambda _, after: replace(after, steps=map_functions(after.steps, in_function))


@pytest.mark.parametrize("name", CASES)
def test_the_real_passes_keep_their_contracts(name):
    assert verify_lowering(*case(name)) is None


@pytest.mark.parametrize(
    ("name", "skipped", "problem"),
    [
        ("tiles", "split_reduction_inits", "the reduction C has no init"),
        ("tiles", "scalarize", "is in 0 launches"),
        ("tensor cores", "match_intrinsics", "has no form of"),
        ("tiles", "size_launch", "is longer than blockIdx.x"),
        ("tensor cores", "call_intrinsics", "is still tensorized"),
        ("tensor cores", "distribute_fragments", "is still a whole fragment"),
        ("worker", "choose_cpu_memory", "P is still allocated with the scope global"),
        ("allreduce", "lower_allreduce", "several threads add to S at once"),
        ("tiles", "distribute_threads", "is still blockIdx.x"),
        ("tiles on a cpu", "serialize_threads", "is still blockIdx.x"),
        ("tiles", "mark_virtual_loops", "is still vthread.x"),
        ("table", "fold_tables", "the unrolled loop n still indexes a table"),
        ("tiles", "compact_buffers", "has not been compacted"),
        ("tiles", "interleave", "is still virtual"),
        ("tiles", "count_work", "it counted 0 stores"),
        ("pipeline", "pipeline_fetches", "still has 3 stages"),
        ("tiles", "place_barriers", "have no barrier between them"),
        ("tiles", "flatten_buffers", "is not flat"),
        ("tensor cores", "address_operands", "still calls its intrinsic on tiles"),
        ("warp", "lower_warp_buffers", "A_warp is still allocated with the scope warp"),
        ("tiles", "vectorize_for_gpu", "is still vectorized"),
        ("tiles on a cpu", "vectorize_for_cpu", "is still vectorized"),
        ("pipeline on sm_75", "drop_idle_waits", "a wait, but no asynchronous copy"),
        ("tensor cores", "swizzle", "has not been swizzled"),
        ("tiles", "hoist_guards", "still carries a guard"),
        ("worker", "bind_worker", "still to be defined"),
    ],
)
def test_a_pass_that_does_nothing_is_caught(name, skipped, problem):
    assert problem in problem_with(name, skipped, lambda before, _: before)


def first_thread(function):
    return Bound.zero(function.threads[0].index)


def shifted(store, by):
    return map_loads(store, lambda load: Load(load.buffer, (load.indices[0] + by, *load.indices[1:])))


def divides_a_negative(store, function):
    return shifted(store, (function.threads[0].index - 3).digit(2) * 4)


FAULTS = {
    "uses stray, which nothing around it binds": (
        "tiles",
        "interleave",
        changing(Store, lambda store, _: shifted(store, Var("stray", 2).index)),
    ),
    "which nothing around it binds": ("tiles", "name_indices", changing(Let, lambda *_: ())),
    "neither allocated around it nor an argument": (
        "pipeline",
        "pipeline_fetches",
        changing(For, lambda loop, _: replace(loop, allocates=())),
    ),
    "is allocated again inside its own scope": (
        "tiles",
        "hoist_guards",
        changing(For, lambda loop, _: replace(loop, body=(For(Var("again", 1), loop.body, allocates=loop.allocates),))),
    ),
    "has the unknown kind 'unroled'": (
        "tiles",
        "interleave",
        changing(For, lambda loop, _: replace(loop, kind="unroled")),
    ),
    "0 indices for": (
        "tiles",
        "compact_buffers",
        changing(Store, lambda store, _: replace(store, target=Load(store.target.buffer, ()))),
    ),
    "stores int32 in float32": (
        "table",
        "fold_tables",
        changing(Store, lambda store, _: replace(store, value=Cast(store.value, "int32"))),
    ),
    "a barrier is under a guard that differs between threads": (
        "tiles",
        "hoist_guards",
        changing(Barrier, lambda barrier, function: If(first_thread(function), (barrier,))),
    ),
    "a shuffle of S is under a guard that differs between threads": (
        "allreduce",
        "distribute_threads",
        changing(Shuffle, lambda shuffle, function: replace(shuffle, when=(first_thread(function),))),
    ),
    "runs the same store to S": (
        "allreduce",
        "distribute_threads",
        changing(Store, lambda store, _: replace(store, when=()) if store.target.buffer.name == "S" else store),
    ),
    "guards_on_stores does not hold": (
        "tiles",
        "count_work",
        changing(Store, lambda store, function: If(first_thread(function), (store,))),
    ),
    "which is not private, has lost a guard": (
        "tiles",
        "drop_harmless_guards",
        changing(Store, lambda store, _: replace(store, when=())),
    ),
    "it removed a barrier": ("tiles", "split_interior", changing(Barrier, lambda *_: ())),
    "the stores of A_shared are gone": (
        "tiles",
        "split_interior",
        changing(Store, lambda store, _: () if store.block.name == "A_shared" else store),
    ),
    "an asynchronous copy is never waited for": ("pipeline", "hoist_guards", changing(Wait, lambda *_: ())),
    "may not be aligned": ("tiles", "swizzle", changing(Copy, lambda copy, _: shifted(copy, 1))),
    "is divided, and may be negative": ("tiles", "name_indices", changing(Store, divides_a_negative)),
}


@pytest.mark.parametrize("problem", FAULTS)
def test_a_planted_fault_is_caught(problem):
    assert problem in problem_with(*FAULTS[problem])


def test_a_buffer_allocated_too_far_in_is_caught():
    def in_innermost_loops(_, after):
        (shared,) = (buffer for buffer in after.program.buffers if buffer.name == "A_shared")
        body = map_loops(
            after.program.body, lambda loop: replace(loop, allocates=(shared,) if loop.name == "k1" else ())
        )
        return replace(after, program=replace(after.program, body=body))

    problem = problem_with("tiles", "choose_allocation_scopes", in_innermost_loops)
    assert "uses A_shared outside its allocation scope k1" in problem


@pytest.mark.parametrize(
    ("moved", "after", "needed"),
    [("place_barriers", "interleave", "no_staged_loops"), ("drop_harmless_guards", "hoist_guards", "guards_on_stores")],
)
def test_a_pass_in_the_wrong_place_is_caught_without_a_program(moved, after, needed):
    passes = {step.name: step for step in GPU.each_nest}
    order = [name for name in passes if name != moved]
    order.insert(order.index(after) + 1, moved)
    with pytest.raises(BrokenContract, match=f"{moved}: it requires {needed}"):
        properties_after(replace(GPU, each_nest=tuple(passes[name] for name in order)))


def test_two_passes_cannot_have_one_name():
    with pytest.raises(BrokenContract, match="an earlier pass has the same name"):
        properties_after(replace(CPU, each_nest=CPU.each_nest[:1] * 2))


@pytest.mark.parametrize("pipeline", [GPU, CPU], ids=["gpu", "cpu"])
def test_each_pipeline_ends_with_what_code_generation_assumes(pipeline):
    at_end = {held.name for held in properties_after(pipeline)[pipeline.passes[-1]]}
    assert at_end >= {"flat", "addressed", "no_bound_loops", "no_vector_loops", "guards_hoisted", "c_division"}


def test_a_refusal_stays_a_build_error_under_the_verifier():
    with pytest.raises(wb.BuildError, match="not on the GPU yet"):
        verify_lowering(wb.ops.matmul(4, 4, 4), wb.Target(CUDA))
