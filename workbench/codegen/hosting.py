"""What all host code in C has in common: one area for many arrays, and the loops around the launches."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from workbench.codegen.module import Launch, Repeat
from workbench.integers import round_up

# For source that a user compiles, with flags that we cannot choose.
GCC_PRAGMAS = """\
// GCC 12 gets these wrong.
#pragma GCC optimize("no-tree-loop-vectorize", "no-tree-slp-vectorize")
#pragma GCC optimize("no-tree-loop-distribute-patterns", "stack-reuse=none")"""

CallLines = Callable[[Launch, tuple[str, ...]], Iterable[str]]
"""The statements that make one call, given the names of the host loops' counters."""


@dataclass
class Area:
    """Memory in which arrays lie one after another."""

    alignment: int
    nbytes: int = 0

    def place(self, nbytes: int) -> int:
        """Make room for an array, and return its offset."""
        start = round_up(self.nbytes, self.alignment)
        self.nbytes = start + nbytes
        return start


def host_lines(steps: Sequence[Launch | Repeat], call: CallLines, counters: tuple[str, ...] = ()) -> Iterator[str]:
    """The statements that run `steps`, indented for a function's body."""
    for step in steps:
        if isinstance(step, Repeat):
            counter = f"workbench_counter_{len(counters)}"
            head = f"for (long long {counter} = 0; {counter} < {step.extent}; ++{counter})"
            lines = [f"{head} {{", *host_lines(step.body, call, (*counters, counter)), "}"]
        elif step.margins:
            condition = " && ".join(_margin_holds(margin, counters) for margin in step.margins)
            lines = [f"if ({condition}) {{", *indented(call(step, counters)), "}"]
        else:
            lines = list(call(step, counters))
        yield from indented(lines)


def indented(lines: Iterable[str]) -> list[str]:
    return [f"  {line}" for line in lines]


def _margin_holds(margin: tuple[int, ...], counters: tuple[str, ...]) -> str:
    constant, *coefficients = margin
    text = str(constant)
    for coefficient, counter in zip(coefficients, counters, strict=False):
        if coefficient:
            text += f" {'+' if coefficient > 0 else '-'} {abs(coefficient)} * {counter}"
    return f"{text} >= 0"
