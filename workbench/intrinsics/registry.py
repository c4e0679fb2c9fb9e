"""Intrinsics by name. A trace holds only the name, so that a stored file never brings code with it."""

from __future__ import annotations

from functools import cache

from workbench.errors import ScheduleError, did_you_mean
from workbench.ir.intrinsic import Intrinsic

defined: dict[str, Intrinsic] = {}
"""Those that `define` has added."""


@cache
def built_in() -> dict[str, Intrinsic]:
    """Our own intrinsics, by name."""
    # Imported on first use: making their eighty forms would slow `import workbench`.
    from workbench.intrinsics import hexagon, tensor_cores, x86

    intrinsics = (*tensor_cores.INTRINSICS, *x86.INTRINSICS, *hexagon.INTRINSICS)
    return {intrinsic.name: intrinsic for intrinsic in intrinsics}


def names() -> list[str]:
    """The intrinsics that `tensorize` knows: the built-in ones, then those from `define`."""
    return [*built_in(), *defined]


def named(name: str) -> Intrinsic:
    """The intrinsic of that name. An unknown one raises a `ScheduleError`."""
    found = defined.get(name) or built_in().get(name)
    if found:
        return found
    raise ScheduleError(
        f"There is no intrinsic {name!r:.80}.",
        hint=f"{did_you_mean(name, names())} One of your own must be defined first, with wb.intrinsics.define.",
    )
