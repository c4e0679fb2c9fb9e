"""The notebook's view of a schedule. After `%load_ext workbench_widgets`, every Schedule displays as a Workbench."""

from typing import Any as _Any

from workbench import Schedule as _Schedule
from workbench_widgets.widget import Workbench

__all__ = ["Workbench"]


def load_ipython_extension(ipython: _Any) -> None:
    """Display every `Schedule` as a `Workbench`. IPython calls this for `%load_ext workbench_widgets`."""
    formatter = ipython.display_formatter.ipython_display_formatter
    formatter.for_type(_Schedule, lambda schedule: Workbench(schedule)._ipython_display_())


def unload_ipython_extension(ipython: _Any) -> None:
    """Display schedules as text again. IPython calls this for `%unload_ext workbench_widgets`."""
    ipython.display_formatter.ipython_display_formatter.pop(_Schedule, None)
