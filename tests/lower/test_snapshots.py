"""`kernel.passes` gives the text after each pass."""

from difflib import ndiff
from itertools import pairwise

import pytest

import workbench as wb
from lower import examples
from support.checks import bound, chain
from support.fuzz import build_what_fits, random_case
from support.random_loops import random_loops
from support.random_programs import random_program
from workbench.lower import snapshots
from workbench.lower.pipeline import pipeline_for

CUDA = "cuda -arch=sm_80"


def changes_by(kernel, name):
    """The lines that the pass removes and adds, without their indentation."""
    (before,) = (earlier for earlier, later in pairwise(kernel.passes) if later == name)
    lines = ndiff(kernel.passes[before].splitlines(), kernel.passes[name].splitlines())
    return [f"{line[0]} {line[1:].strip()}" for line in lines if line[0] in "+-"]


@pytest.mark.parametrize("target", [CUDA, "opencl", "cpu", "c", "hexagon"])
def test_every_pass_has_a_text_in_order(target):
    kernel = wb.build(examples.tiled_matmul(20, 24, 40), target)
    texts = dict(kernel.passes)

    assert list(texts) == [step.name for step in pipeline_for(kernel.target).passes]
    assert "def main(" in texts["split_reduction_inits"] and texts["name_indices"].startswith("launch C:")
    assert texts == wb.build(examples.tiled_matmul(20, 24, 40), target).passes


def test_the_program_is_lowered_again_only_when_a_text_is_wanted_and_only_once(monkeypatch):
    lowerings = []
    real = snapshots.states_after
    monkeypatch.setattr(snapshots, "states_after", lambda *given: lowerings.append(given) or real(*given))
    kernel = wb.build(examples.cross_thread_sum(), CUDA)

    assert "swizzle" in kernel.passes and "swizzle" in list(kernel.passes) and "swizzle" in repr(kernel.passes)
    assert not lowerings
    assert "shuffle_sum(" in kernel.passes["lower_allreduce"] and "barrier()" in kernel.passes["place_barriers"]
    assert len(lowerings) == 1


def test_the_first_text_is_the_schedule():
    sch = bound(chain(3))
    assert wb.build(sch, CUDA).passes["check_bindings"] == str(sch.program)


@pytest.mark.parametrize("target", [CUDA, "cpu"])
def test_each_text_has_all_the_launches(target):
    kernel = wb.build(bound(chain(3)), target)
    headers = [line for line in kernel.passes["flatten_buffers"].splitlines() if not line.startswith(" ")]
    assert headers == [f"launch {launch.name}:" for launch in kernel.module.launches] and len(headers) == 3


def test_launches_stand_inside_their_host_loop():
    text = wb.build(examples.two_launches_in_a_host_loop(), CUDA).passes["name_indices"]
    outer = [line for line in text.splitlines() if not line.startswith(" " * 8)]
    assert outer == ["for q0 in range(3):  # on the host", "    launch P:", "    launch Q:"]


def test_a_pass_changes_only_the_lines_that_it_is_about():
    kernel = wb.build(examples.tiled_matmul(32, 32, 32), CUDA)
    assert set(changes_by(kernel, "place_barriers")) == {"+ barrier()"}
    assert changes_by(kernel, "mark_virtual_loops") == ['- for i1 in bound(2, "vthread.x"):', "+ for i1 in virtual(2):"]
    assert changes_by(kernel, "check_races") == changes_by(kernel, "swizzle") == []


@pytest.mark.parametrize(
    ("make", "target", "name", "added"),
    [
        (examples.on_tensor_cores, CUDA, "call_intrinsics", "# over "),
        (examples.on_tensor_cores, CUDA, "address_operands", "(&"),
        (examples.on_tensor_cores, CUDA, "flatten_buffers", "swizzled, in rows of"),
        (examples.on_tensor_cores, CUDA, "pipeline_fetches", "wait_copies(pending="),
        (examples.on_tensor_cores, CUDA, "vectorize_for_gpu", "copy_async("),
        (examples.warp_buffer, "opencl", "lower_warp_buffers", "= shuffle(A_warp[0], lane="),
        (examples.with_a_table, "cpu", "fold_tables", "Y[2] = -X[2]"),
        (examples.off_the_stack, "cpu -cores=2", "bind_worker", "worker = current_worker()"),
        (lambda: examples.tiled_matmul(32, 32, 32), "cpu", "vectorize_for_cpu", "# one vector"),
    ],
)
def test_each_kind_of_statement_appears_with_its_pass(make, target, name, added):
    assert any(line.startswith("+") and added in line for line in changes_by(wb.build(make(), target), name))


def test_a_name_that_is_in_scope_twice_is_told_apart():
    text = wb.build(examples.on_tensor_cores(), CUDA).passes["call_intrinsics"]
    (call, *_) = (line for line in text.splitlines() if "mma" in line)
    assert "slot <" in call and "slot_1 <" in call


@pytest.mark.parametrize("seed", range(12))
def test_the_last_text_of_a_random_schedule_has_the_barriers_of_its_source(seed, cases):
    target = ("cuda", "cpu")[seed % 2]
    sch, _, _ = random_case(cases.one(seed), target, random_loops if seed % 3 == 0 else random_program)
    kernel, _, _ = build_what_fits(sch, target)
    *_, last = kernel.passes.values()
    assert last.count("barrier()") == kernel.source.count("__syncthreads")
    assert last.count("launch ") == len(kernel.module.launches)


def test_an_unknown_pass_is_refused_with_the_nearest_name():
    passes = wb.build(examples.with_a_table(), "cpu").passes
    with pytest.raises(KeyError, match="Did you mean 'flatten_buffers'"):
        passes["flatten_buffer"]
    assert passes.get("place_barriers") is None and passes.get(3) is None


def test_a_kernel_that_was_not_built_from_a_schedule_has_no_passes():
    built = wb.build(examples.with_a_table(), "cpu")
    with pytest.raises(wb.WorkbenchError, match="not built from one"):
        _ = wb.Kernel(built.module, built.program, built.reference).passes
