"""Which configurations a sweep has, and how each becomes a schedule."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import islice, product
from math import prod
from numbers import Integral
from typing import Any

from workbench.errors import WorkbenchError, did_you_mean
from workbench.rules.knobs import Configuration, Knobs, plain
from workbench.schedule import Schedule
from workbench.search.sweeps.choosing import likeliest
from workbench.search.sweeps.listing import Factor
from workbench.search.sweeps.variants import Variants
from workbench.targets import Target

Over = str | Iterable[str] | Mapping[str, Iterable[object] | None] | None
Axes = dict[str, tuple[Any, ...]]

NO_FACTORS = "This schedule has no number to sweep. Split a loop first, or take a suggestion."


@dataclass(frozen=True, slots=True)
class Grid:
    """Every combination of the values of `axes`. `start` has the values that it was given with, swept or not."""

    axes: Axes
    start: Configuration
    schedule_of: Callable[..., Schedule]

    def configurations(self) -> list[Configuration]:
        """The last axis changes fastest."""
        combinations = product(*self.axes.values())
        return [self.start | dict(zip(self.axes, values, strict=True)) for values in combinations]


def knob_grid(knobs: Knobs, over: Over, limit: int, held: Configuration | None = None) -> Grid:
    """The knobs that are not swept stay as `held` has them, or else at their defaults."""
    axes = _axes(list(knobs.values) if over is None else over, knobs.values, "knob", limit)
    return Grid(axes, knobs.default | (held or {}), partial(_from_template, knobs))


def _from_template(knobs: Knobs, /, **config: object) -> Schedule:
    try:
        return knobs(**config)
    except WorkbenchError:
        raise
    except Exception as error:  # a template is the user's own code, and may well `assert` that its knobs fit
        raise WorkbenchError(f"The template raised {error!r:.500}.") from None


def factor_grid(sch: Schedule, known: Mapping[str, Factor], target: Target, over: Over, limit: int) -> Grid:
    """`known` is `factors(sch)`."""
    if not known:
        raise WorkbenchError(NO_FACTORS)
    if over is None:
        over = [factor.name for factor in likeliest(sch, list(known.values()), target)]
    axes = _axes(over, {name: factor.values for name, factor in known.items()}, "factor", limit)
    swept = [known[name] for name in axes]
    for factor in swept:
        _check_values(factor, axes[factor.name])
    return Grid(axes, {factor.name: factor.value for factor in swept}, Variants(sch, swept, target))


def _axes(over: Over, usual: Mapping[str, tuple[Any, ...]], noun: str, limit: int) -> Axes:
    if isinstance(over, str):
        over = [over]
    if not isinstance(over, Iterable):
        raise WorkbenchError(f"over= takes a {noun}'s name, a list of names or a dict of values, not {over!r:.80}.")
    asked = over.items() if isinstance(over, Mapping) else ((name, None) for name in over)
    axes = {}
    for name, values in asked:
        if not isinstance(name, str) or name not in usual:
            raise WorkbenchError(f"There is no {noun} {name!r:.80} to sweep. {did_you_mean(str(name), usual)}")
        axes[name] = usual[name] if values is None else _listed(name, values, limit)
    if usual and not axes:
        raise WorkbenchError(f"over= names no {noun}. {did_you_mean('', usual)}")
    size = prod(map(len, axes.values()))
    if size > limit:
        sides = " × ".join(f"{len(values):,} of {name}" for name, values in axes.items())
        raise TooManyError(f"That is {size:,} configurations ({sides:.200}), and a sweep's limit is {limit:,}.")
    return axes


class TooManyError(WorkbenchError):
    """A grid is larger than its limit."""


def _listed(name: str, values: object, limit: int) -> tuple[Any, ...]:
    if isinstance(values, str) or not isinstance(values, Iterable):
        raise WorkbenchError(f"The values of {name} must be a list, not {values!r:.80}.")
    first = list(islice(values, limit + 1))  # there may be no end to them
    if len(first) > limit:
        raise TooManyError(f"{name} alone has more values than a sweep's limit of {limit:,} configurations.")
    if not first:
        raise WorkbenchError(f"{name} has no values to sweep.")
    return tuple(dict.fromkeys(map(plain, first)))


def _check_values(factor: Factor, values: tuple[Any, ...]) -> None:
    is_categorical = factor.step.instructions[-1].method == "sample_categorical"
    for value in values:
        if not isinstance(value, Integral) or isinstance(value, bool):
            raise WorkbenchError(f"The values of {factor.name} must be whole numbers, not {value!r:.80}.")
        if is_categorical and value not in factor.values:
            raise WorkbenchError(f"{factor.name} is drawn from {list(factor.values)}, so it cannot be {value}.")
