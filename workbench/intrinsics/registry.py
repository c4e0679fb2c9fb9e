"""Intrinsics by name. A trace holds only the name, so that a stored file never brings code with it."""

from __future__ import annotations

from functools import cache

from workbench.errors import ScheduleError, did_you_mean
from workbench.ir.intrinsic import Intrinsic

defined: dict[str, Intrinsic] = {}


@cache
def built_in() -> dict[str, Intrinsic]:
    # Made on first use: there are some eighty forms.
    from workbench.intrinsics import hexagon, tensor_cores, x86

    return {one.name: one for family in (tensor_cores, x86, hexagon) for one in family.INTRINSICS}


def names() -> list[str]:
    """The intrinsics that `tensorize` knows: the built-in ones, then those from `define`."""
    return [*built_in(), *defined]


def named(name: str) -> Intrinsic:
    if found := defined.get(name) or built_in().get(name):
        return found
    raise ScheduleError(
        f"There is no intrinsic {name!r:.80}.",
        hint=f"{did_you_mean(name, names())} One of your own must be defined first, with wb.intrinsics.define.",
    )
