"""What checking and measuring a kernel return."""

from __future__ import annotations

from dataclasses import dataclass

from workbench.report.display import format_time


@dataclass(frozen=True, slots=True, repr=False)
class Check:
    """What `Kernel.check` found, by comparing with `evaluate` on random data. Its truth value is `ok`.

    Attributes:
        ok: Whether every element is within its tolerance.
        error: The largest difference over the largest expected magnitude. After a failure, the worst element's
            difference over its own value.
        tolerance: The largest difference that was allowed, on the same scale.
        where: The device, emulator or interpreter that ran the kernel.
        sampled: Whether only some of the thread blocks ran.
        detail: After a failure, the worst element. After a pass, what was not run, if anything.
        accurate: False if rounding takes the program itself far from its float64 value.
        float64_error: The relative error against float64 that 99% of an output's elements are within.
    """

    ok: bool
    error: float
    tolerance: float
    where: str
    sampled: bool = False
    detail: str = ""
    accurate: bool = True
    float64_error: float = 0.0

    def __bool__(self) -> bool:
        return self.ok

    @property
    def verdict(self) -> str:
        """The worst that is known: "wrong", "inaccurate", "sampled" or "correct"."""
        if not self.ok:
            return "wrong"
        if not self.accurate:
            return "inaccurate"
        return "sampled" if self.sampled else "correct"

    def __repr__(self) -> str:
        if not self.ok:
            text = f"WRONG on the {self.where}: relative error {self.error:.2g}"
            if self.detail:
                text += f"; {self.detail}"
            if not self.accurate:
                text += f". The program is also inaccurate, by {self.float64_error:.2g}"
            return text
        caveat = f". {self.detail}" if self.detail else ""
        if not self.accurate:
            verdict = "sampled and inaccurate" if self.sampled else "inaccurate"
            return (
                f"{verdict} on the {self.where}: the kernel follows the program, "
                f"whose rounding gives a relative error of {self.float64_error:.2g} against float64{caveat}"
            )
        return f"{self.verdict} on the {self.where}: relative error {self.error:.2g}{caveat}"


@dataclass(frozen=True, slots=True, repr=False)
class LaunchTime:
    """The time that one launch takes when it runs alone.

    Attributes:
        name: The launch's name.
        median_us: The median in microseconds, summed over the host loops around the launch.
        setup: Whether it depends only on constant inputs, and so is left out of a call's time.
    """

    name: str
    median_us: float
    setup: bool = False

    def __repr__(self) -> str:
        text = f"{self.name}: {format_time(self.median_us)}"
        return f"{text} (setup)" if self.setup else text


@dataclass(frozen=True, slots=True, repr=False)
class Measurement:
    """What `Kernel.measure` found. Times are in microseconds.

    Attributes:
        median_us: The time of one call, without the setup launches.
        spread: Half the interquartile range of `samples_us`.
        gflops: The unscheduled program's arithmetic over `median_us`, in GFLOP/s.
        device: The GPU, or the processor and the threads used.
        launches: The time of each launch alone.
        setup_us: The time of the launches that depend only on constant inputs.
        samples_us: The timings of a call that `median_us` is the median of.
    """

    median_us: float
    spread: float
    gflops: float
    device: str
    launches: tuple[LaunchTime, ...]
    setup_us: float
    samples_us: tuple[float, ...]

    def __repr__(self) -> str:
        text = f"{format_time(self.median_us)} ± {format_time(self.spread)}"
        if self.gflops >= 999.5:
            text += f", {self.gflops / 1000:.3g} TFLOP/s"
        elif self.gflops > 0:
            text += f", {self.gflops:.3g} GFLOP/s"
        text += f" on the {self.device}"
        if len(self.launches) > 1:
            for launch in self.launches:
                text += f"\n  {launch!r}"
        return text
