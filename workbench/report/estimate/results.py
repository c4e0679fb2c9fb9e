"""What `Kernel.estimate` returns. Nothing here has the fields or the look of a measurement."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from html import escape

from workbench.report.display import aligned, format_time, html_row, html_table

_LEAST_SHARE_SHOWN = 0.05


def format_estimate(microseconds: float) -> str:
    """Two significant digits, which is all that an estimate has."""
    return f"≈ {_rounded(microseconds)}"


def _rounded(microseconds: float) -> str:
    return format_time(float(f"{microseconds:.2g}"))


@dataclass(frozen=True, slots=True, repr=False)
class LaunchEstimate:
    """The estimate for one launch. Times are in microseconds, summed over the host loops around it.

    Attributes:
        name: The launch's name.
        us: Its estimated time.
        low_us: The low end of the range.
        high_us: The high end.
        limits: The share of its time that is owed to each limit, largest first. They add up to 1.
        setup: Whether it depends only on constant inputs, and so is left out of a call's time.
        threads: How many threads it starts, in all its thread blocks.
    """

    name: str
    us: float
    low_us: float
    high_us: float
    limits: Mapping[str, float]
    setup: bool
    threads: int

    @property
    def limited_by(self) -> str:
        """The limit with the largest share, such as "FMA issue", "shared memory", "DRAM" or "too few warps"."""
        return next(iter(self.limits))

    def _cells(self) -> tuple[str, ...]:
        shares = [f"{limit} {share:.0%}" for limit, share in self.limits.items() if share >= _LEAST_SHARE_SHOWN]
        return f"{self.name} (setup)" if self.setup else self.name, format_estimate(self.us), ", ".join(shares)

    def __repr__(self) -> str:
        return "{}: {}; {}".format(*self._cells())


@dataclass(frozen=True, slots=True, repr=False)
class Estimate:
    """How long a call should take on `card`, in microseconds. It is a model's figure, and not a measurement.

    Attributes:
        card: The card whose figures it used.
        launches: The estimate for each launch, in the order of the source.
        notes: Sentences on what stands out, such as a launch that runs on one thread.
        doubts: Sentences on why the range is wider than usual.
        compiled: Whether it read the machine code.
    """

    card: str
    launches: tuple[LaunchEstimate, ...]
    notes: tuple[str, ...]
    doubts: tuple[str, ...]
    compiled: bool

    @property
    def _timed(self) -> list[LaunchEstimate]:
        return [launch for launch in self.launches if not launch.setup]

    @property
    def us(self) -> float:
        """The time of one call, without the setup launches."""
        return sum(launch.us for launch in self._timed)

    @property
    def low_us(self) -> float:
        """The low end of a range that should hold the real time at least four times in five."""
        return sum(launch.low_us for launch in self._timed)

    @property
    def high_us(self) -> float:
        """The high end of that range."""
        return sum(launch.high_us for launch in self._timed)

    @property
    def setup_us(self) -> float:
        """The time of the launches that depend only on constant inputs."""
        return sum(launch.us for launch in self.launches if launch.setup)

    @property
    def limits(self) -> dict[str, float]:
        """The share of a call's time that is owed to each limit, largest first."""
        shares: dict[str, float] = {}
        for launch in self._timed:
            for limit, share in launch.limits.items():
                shares[limit] = shares.get(limit, 0) + share * launch.us / self.us
        return dict(sorted(shares.items(), key=lambda item: -item[1]))

    @property
    def headline(self) -> str:
        """As in "≈ 61 µs, estimated for RTX 3090"."""
        return f"{format_estimate(self.us)}, estimated for {self.card}"

    @property
    def range_text(self) -> str:
        """As in "likely 50 µs to 74 µs"."""
        return f"likely {_rounded(self.low_us)} to {_rounded(self.high_us)}"

    def __repr__(self) -> str:
        lines = [f"{self.headline}; {self.range_text}"]
        lines += aligned([launch._cells() for launch in self.launches])
        lines += [f"  - {sentence}" for sentence in self.notes + self.doubts]
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        table = html_table([html_row(launch._cells(), 1) for launch in self.launches])
        items = "".join(f"<li>{escape(sentence)}</li>" for sentence in self.notes + self.doubts)
        title = f"<p><i>{escape(self.headline)}</i>; {escape(self.range_text)}</p>"
        return f'<div class="workbench-estimate">{title}{table}<ul>{items}</ul></div>'
