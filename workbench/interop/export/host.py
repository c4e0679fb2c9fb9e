"""The host functions: they check their arguments, fill the workspace and make the launches."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from functools import partial
from typing import ClassVar

from workbench.codegen.hosting import host_lines, indented
from workbench.codegen.module import Launch
from workbench.interop.export.interface import Interface, Parameter
from workbench.interop.export.texts import filled, label, listed
from workbench.runtime.steps import Steps
from workbench.runtime.workspace import ALIGNMENT


class HostPrinter(ABC):
    """What processors and GPUs have in common. Each has a subclass."""

    other_errors: ClassVar[str] = '"an unknown status"'

    def __init__(self, interface: Interface) -> None:
        self._interface = interface
        self._module = interface.module

    def functions(self) -> str:
        """All that the header declares."""
        interface = self._interface
        return filled(
            "host.c",
            name=interface.name,
            alignment=ALIGNMENT,
            other_errors=self.other_errors,
            setup=self._function(setup=True, body=self._setup()),
            run=self._function(setup=False, body=self._run()),
        )

    @abstractmethod
    def _type(self, dtype: str) -> str:
        """As the launches spell it."""

    @abstractmethod
    def _copy(self, to: str, source: str, nbytes: int) -> str: ...

    @abstractmethod
    def _call(self, steps: Steps, launch: Launch, counters: tuple[str, ...]) -> list[str]:
        """The statements that make `launch`, which is one of `steps`."""

    @abstractmethod
    def _before(self, steps: Steps, alarms: Sequence[str]) -> list[str]:
        """What precedes the launches. It clears the `alarms`."""

    @abstractmethod
    def _after(self, alarms: Sequence[str], setup: bool) -> list[str]:
        """What follows the launches, down to the function's result."""

    @abstractmethod
    def _is_set_up(self) -> str:
        """A condition."""

    def _function(self, setup: bool, body: Iterator[str]) -> str:
        return "\n".join([*self._interface.signature(setup, ending=" {"), *indented(body), "}"])

    def _setup(self) -> Iterator[str]:
        interface = self._interface
        yield from self._checks(interface.constants, with_weights=bool(interface.in_weights))
        if not interface.needs_setup:
            yield "return WORKBENCH_OK;"
            return
        for constant in interface.constants:
            yield self._copy(self._address(constant.position), constant.name, constant.array.nbytes)
        for position, offset in interface.in_weights.items():
            array = self._module.arrays[position]
            copy = self._copy(self._address(position), f"(const char*)weights + {offset}", array.nbytes)
            yield f"{copy}  // {label(array.name)}"
        yield from self._launches(setup=True)

    def _run(self) -> Iterator[str]:
        interface = self._interface
        yield from self._checks(interface.arguments, with_weights=False)
        if interface.needs_setup:
            yield f"if (!({self._is_set_up()})) return WORKBENCH_NOT_SET_UP;"
        for argument in interface.arguments:
            start = argument.array.copy_of
            if start is not None and start in interface.in_weights:
                yield self._copy(argument.name, self._address(start), argument.array.nbytes)
        yield from self._launches(setup=False)

    def _checks(self, parameters: Sequence[Parameter], with_weights: bool) -> Iterator[str]:
        interface = self._interface
        yield "const workbench_span workbench_spans[] = {"
        for parameter in parameters:
            is_written = int(parameter.array.role == "output")
            yield f"    {{{parameter.name}, {parameter.array.nbytes}u, {parameter.alignment}, {is_written}}},"
        if with_weights:
            yield f"    {{weights, {interface.name}_WEIGHTS_BYTES, 1, 0}},"
        yield f"    {{workspace, {interface.name}_WORKSPACE_BYTES, 1, 1}}}};"
        yield f"const int workbench_refusal = workbench_check(workbench_spans, {len(parameters) + with_weights + 1});"
        yield "if (workbench_refusal) return workbench_refusal;"

    def _launches(self, setup: bool) -> Iterator[str]:
        steps = self._interface.steps(setup)
        launches = [launch for launch in self._module.launches if launch.setup == setup]
        written = dict.fromkeys(position for launch in launches for position in launch.writes)
        alarms = [self._pointer(position) for position in written if self._module.arrays[position].role == "alarm"]
        yield from self._before(steps, alarms)
        for line in host_lines(steps, partial(self._call, steps)):
            yield line.removeprefix("  ")
        yield from self._after(alarms, setup)

    def _address(self, position: int) -> str:
        if position in self._interface.in_workspace:
            return f"workbench_at(workspace, {self._interface.in_workspace[position]}u)"
        return next(argument.name for argument in self._interface.arguments if argument.position == position)

    def _pointer(self, position: int) -> str:
        """The array, with the type that launches give it."""
        array = self._module.arrays[position]
        scalar = self._type(array.dtype)
        if position not in self._interface.in_workspace and scalar == self._interface.c_type(array.dtype):
            return self._address(position)
        const = "const " if array.role == "input" else ""
        return f"({const}{scalar}*){self._address(position)}"

    def _with_arguments(
        self, opening: str, first: Sequence[str], launch: Launch, counters: tuple[str, ...], closing: str
    ) -> list[str]:
        return listed(opening, [*first, *map(self._pointer, launch.arrays), *counters], closing)
