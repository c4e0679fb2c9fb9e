"""Two steps side by side: their figures, their loops, their code and their Python."""

from __future__ import annotations

from collections.abc import Iterator
from difflib import SequenceMatcher
from itertools import zip_longest
from math import prod

from workbench import Kernel, Target
from workbench.report import GpuLaunchReport
from workbench.runtime import Check
from workbench.runtime.results import format_time
from workbench.schedule.history import Latency
from workbench.schedule.step import Step
from workbench_widgets.desk import Desk, View
from workbench_widgets.listings import dialect, highlighted
from workbench_widgets.nest import brief_bytes
from workbench_widgets.status import format_rate, hardware

_CONTEXT = 3


def compared(desk: Desk, base: Step) -> View:
    """`tabs` is None until it is ready."""
    steps, target = (base, desk.step), desk.target
    tabs = desk.background.get("quick", "diff", (steps, target), lambda: _tabs(desk, steps, target))
    built = desk.background.get(
        "compiler", "figures", (steps, target), lambda: [_resources(desk.kernel(step, target)) for step in steps]
    )
    sides = [_results(desk, step) | resources for step, resources in zip(steps, built or ({}, {}), strict=True)]
    old, new = (desk.history.result(step, target, Latency) for step in steps)
    if old and new and hardware(old.device) == hardware(new.device) and old is not new:
        ratio = old.median_us / new.median_us
        sides[0]["speed"], sides[1]["speed"] = (
            "the base",
            f"{max(ratio, 1 / ratio):.3g}× {'faster' if ratio >= 1 else 'slower'}",
        )
    labels = dict.fromkeys([*sides[0], *sides[1]])
    return {"tabs": tabs, "figures": [[label, *(side.get(label, "–") for side in sides)] for label in labels]}


def _results(desk: Desk, step: Step) -> dict[str, str]:
    check, latency = desk.history.result(step, desk.target, Check), desk.history.result(step, desk.target, Latency)
    found = {"check": "not checked" if check is None else check.verdict}
    if latency:
        found["latency"] = f"{format_time(latency.median_us)} ± {format_time(latency.spread_us)}"
        found |= {"rate": format_rate(latency.gflops) or "–", "device": latency.device}
    return found


def _resources(kernel: Kernel | str) -> dict[str, str]:
    if isinstance(kernel, str):
        return {"check": "cannot run yet"}
    launches = kernel.report().launches
    found = {"launches": str(len(launches))}
    if on_gpu := [launch for launch in launches if isinstance(launch, GpuLaunchReport)]:
        found |= {
            "blocks × threads": ", ".join(f"{prod(each.grid)}×{prod(each.block)}" for each in on_gpu),
            "shared memory": ", ".join(brief_bytes(each.shared_bytes) for each in on_gpu),
            "registers": ", ".join(str(each.registers or "–") for each in on_gpu),
            "spilled": brief_bytes(sum(each.spill_bytes or 0 for each in on_gpu)),
        }
    return found | {"global traffic": brief_bytes(sum(each.requested_bytes * each.repeats for each in launches))}


def _tabs(desk: Desk, steps: tuple[Step, Step], target: Target) -> list[View]:
    title, language, _ = dialect(target)
    kernels = [desk.kernel(step, target) for step in steps]
    texts = {
        ("Loops", "python"): [str(step.program) for step in steps],
        (title, language): [each.source if isinstance(each, Kernel) else "// It cannot run yet." for each in kernels],
        ("Python", "python"): [desk.at(step).trace.as_python() for step in steps],
    }
    return [{"title": name, "rows": list(_rows(old, new, lexer))} for (name, lexer), (old, new) in texts.items()]


def _rows(old: str, new: str, language: str) -> Iterator[list[str | None]]:
    """Each is a kind and two lines of HTML. Indentation is ignored, or one new loop would change every line."""
    left, right = old.splitlines(), new.splitlines()
    matcher = SequenceMatcher(None, [line.strip() for line in left], [line.strip() for line in right], autojunk=False)
    for position, hunk in enumerate(matcher.get_grouped_opcodes(_CONTEXT)):
        if position or hunk[0][1] or hunk[0][3]:
            yield ["gap", None, None]
        for kind, left_start, left_end, right_start, right_end in hunk:
            for pair in zip_longest(left[left_start:left_end], right[right_start:right_end]):
                lines = (None if line is None else highlighted(line, language) for line in pair)
                yield ["same" if kind == "equal" else "changed", *lines]
