"""What the tabs' views have in common."""

from __future__ import annotations

import re
from collections.abc import Iterable

from workbench import Target
from workbench.codegen.module import Module
from workbench.ir.definitions import program_name
from workbench.runtime.obstacles import diagnose
from workbench.schedule.step import Step
from workbench_widgets.common.highlighting import highlighted
from workbench_widgets.common.labels import relabelled
from workbench_widgets.common.picks import block_key, loop_key
from workbench_widgets.state import View

_LONGEST_STEM = 60


def file_stem(step: Step) -> str:
    """Downloads are named for the whole program, so the name is the same at every step. It is safe in a shell."""
    words = re.findall(r"\w+", program_name(step.original))
    return "_".join(words)[:_LONGEST_STEM] or "kernel"


def unbuilt(name: str, title: str, step: Step, target: Target, reason: str) -> View:
    """Every schedule for a GPU starts out unfinished, so that is told apart from a fault."""
    diagnosis = diagnose(step.program, target)
    is_unfinished = diagnosis.is_unfinished and not diagnosis.obstacles
    return {
        "name": name,
        "title": title,
        "heading": "This schedule cannot run yet" if is_unfinished else "This schedule cannot run",
        "message": relabelled(str(diagnosis.obstacles[0].error) if diagnosis.obstacles else reason, step),
        "unbuilt": "unfinished" if is_unfinished else "refused",
    }


def marked_up(lines: Iterable[str], language: str) -> list[str]:
    return [highlighted(line, language) for line in lines]


def lines_of(text: str) -> list[str]:
    return text.rstrip("\n").split("\n")


def source_keys(module: Module) -> list[list[str]]:
    """For each line of the source, its loops and its block, outermost first."""
    keys = []
    for origin in module.origins:
        around = [loop_key(name) for name in origin.loops]
        if origin.block:
            around.append(block_key(origin.block))
        keys.append(around)
    return keys
