"""The PTX and SASS tabs. A listing can be long, so it goes as plain text and numbers, and the page does the rest."""

from __future__ import annotations

from workbench import Target, WorkbenchError
from workbench.report.listings import LaunchListing
from workbench.runtime.worker import AbandonedError
from workbench.schedule.step import Step
from workbench_widgets.panes.code.tabs import file_stem, lines_of, marked_up, source_keys, unbuilt
from workbench_widgets.state import View, WidgetState


def machine_tab(state: WidgetState, step: Step, target: Target, name: str) -> View:
    """`name` is "ptx" or "sass"."""
    title = name.upper()
    kernel = state.kernel(step, target)
    if isinstance(kernel, str):
        return unbuilt(name, title, step, target, kernel)
    try:
        listing = kernel.ptx() if name == "ptx" else kernel.sass()
    except AbandonedError:
        raise
    except WorkbenchError as error:
        return {"name": name, "title": title, "heading": f"There is no {title} to show", "message": str(error)}
    module = kernel.module
    return {
        "name": name,
        "title": title,
        "text": listing.text,
        "file": f"{file_stem(step)}.{name}",
        "machine": {
            "arch": target.arch,
            "launches": [_launch(launch) for launch in listing.launches],
            "busiest": max(module.launches, key=lambda launch: (not launch.setup, launch.work)).name,
            "source": marked_up([line.strip() for line in lines_of(module.source)], "cuda"),
            "keys": source_keys(module),
        },
    }


def _launch(launch: LaunchListing) -> View:
    loop = launch.main_loop
    return {
        "name": launch.name,
        "start": launch.start,
        "source_lines": [line.source_line or 0 for line in launch.lines],
        "main_loop": {"start": loop.start, "stop": loop.stop} if loop else None,
        "mix": list(launch.mix.items()),
    }
