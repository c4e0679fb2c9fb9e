"""From a schedule to a kernel."""

from __future__ import annotations

from workbench.codegen.generate import generate
from workbench.errors import BuildError, ScheduleError, WorkbenchError
from workbench.ir.program import Program
from workbench.lower import lower
from workbench.runtime.kernel import Kernel
from workbench.schedule import Schedule
from workbench.schedule.trace import Trace
from workbench.targets import Target
from workbench.targets.cpus import HEXAGON_VERSIONS, hexagon_version


def build(sch: Schedule | Program, target: Target | str = "cuda") -> Kernel:
    """Lower a schedule, or an unscheduled program, to a `Kernel` for `target`. It is compiled on first use.

    `target` is a `Target` or its text, such as "cpu" or "cuda -arch=sm_90". Raises `BuildError` for what the target
    cannot run: an unbound nest on a GPU, a race between thread blocks, or more threads or memory than it has.
    """
    if not isinstance(sch, Schedule | Program):
        raise WorkbenchError(f"wb.build needs a Schedule or a program, not {sch!r:.80}.")
    program, reference = (sch.program, sch.original) if isinstance(sch, Schedule) else (sch, sch)
    device = Target(target)
    if device.kind not in ("cuda", "opencl", "cpu", "hexagon", "c"):
        raise BuildError(
            f"There is no code generator for {device.kind}: it has a design space, but only cuda, opencl, cpu, "
            "hexagon and c build."
        )
    if device.kind == "hexagon" and not hexagon_version(device.mcpu):
        known = ", ".join(f"hexagonv{version}" for version in HEXAGON_VERSIONS)
        raise BuildError(f"{device.mcpu!r} is not a Hexagon with HVX. The target's mcpu must be one of {known}.")
    if device.is_gpu:
        _ = device.gpu  # a bad architecture is the first thing to hear of
    try:
        lowered = lower(program, device)
    except ScheduleError as undecided:
        raise BuildError(str(undecided)) from None
    # Only the calls: the schedule's own trace would keep the program of every step alive.
    trace = Trace(sch.trace.instructions) if isinstance(sch, Schedule) else Trace()
    return Kernel(generate(program, lowered, device), program, reference, lowered, trace)
