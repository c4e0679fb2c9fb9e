"""What the exported functions take, and where each of the module's arrays then lies.

setup(constant inputs, weights, workspace)    copies them into the workspace, and runs the setup launches
run(other inputs, outputs, workspace)         runs the rest
"""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass

from workbench.codegen.hosting import Area
from workbench.codegen.identifiers import Identifiers, Vocabulary
from workbench.codegen.module import Array, Module, launches_in
from workbench.integers import round_up
from workbench.interop.export.texts import listed
from workbench.ir.dtypes import itemsize
from workbench.runtime.steps import Steps, only, positions, touched
from workbench.runtime.workspace import ALIGNMENT, plan_workspace

# The header meets any macros that its user has, and those are mostly in capitals.
_VOCABULARY = Vocabulary(
    r"workspace | weights | stream | complex | imaginary | sched_priority | I | [A-Z][A-Z0-9_]+ | WORKBENCH_\w+"
    r"| \w+_(BYTES|kernels)"
)
_WEIGHT_ALIGNMENT = 64
# A processor's setup marks the workspace's first bytes, which any other kernel that used the memory would spoil.
_MARK_BYTES = 4


@dataclass(frozen=True, slots=True)
class Parameter:
    """The array at `position`, which the caller passes. Its address must be a multiple of `alignment`."""

    name: str
    position: int
    array: Array
    alignment: int


class Interface:
    """`bound` has the positions of the inputs whose values are exported. Arguments need at least `alignment`.

    Attributes:
        constants: The parameters of the setup function.
        arguments: The parameters of the function that runs the kernel.
        in_weights: For each bound input, by its position, its offset in the file of weights.
        in_workspace: For each array that is no argument, its offset from the workspace's first aligned byte.
    """

    def __init__(self, name: str, module: Module, bound: Collection[int], alignment: int) -> None:
        self.name = name
        self.module = module
        self.constants: list[Parameter] = []
        self.arguments: list[Parameter] = []
        self.in_weights: dict[int, int] = {}
        self.needs_setup = bool(bound or self.steps(setup=True) or any(array.constant for array in module.arrays))

        # A parameter would hide a launch of the same name.
        launches = frozenset(launch_function(launch.name) for launch in module.launches)
        names = Identifiers(_VOCABULARY, launches)
        updated = {array.copy_of for array in module.arrays}
        weights = Area(_WEIGHT_ALIGNMENT)
        for position, array in enumerate(module.arrays):
            if position in bound:
                self.in_weights[position] = weights.place(array.nbytes)
            elif position in updated:  # the caller passes it once, among the outputs
                continue
            elif array.role == "input" and array.constant:
                self.constants.append(Parameter(names(position, array.name), position, array, 1))
            elif array.role in ("input", "output"):
                needed = max(alignment, itemsize(array.dtype))
                self.arguments.append(Parameter(names(position, array.name), position, array, needed))
        self.weights_bytes = weights.nbytes
        self.in_workspace, used = self._plan_workspace()
        self.workspace_bytes = used + ALIGNMENT if used else 0  # the spare bytes let it start anywhere

    def _plan_workspace(self) -> tuple[dict[int, int], int]:
        """First what lasts from the setup to the runs. The rest serves the setup, and then each run's temporaries."""
        module = self.module
        run = self.steps(setup=False)
        from_setup = {*self.in_weights, *(constant.position for constant in self.constants)}
        from_setup |= _touched_by(self.steps(setup=True))
        for_runs = _touched_by(run) | {array.copy_of for array in module.arrays if array.copy_of is not None}
        lasting = (from_setup & for_runs).union(positions(module, "alarm"))

        area = Area(ALIGNMENT, _MARK_BYTES if self.needs_setup else 0)
        offsets = {position: area.place(module.arrays[position].nbytes) for position in sorted(lasting)}
        shared_from = round_up(area.nbytes, ALIGNMENT)
        for position in sorted(from_setup - lasting):
            offsets[position] = area.place(module.arrays[position].nbytes)
        passed = {argument.position for argument in self.arguments}
        temporaries, temporary_bytes = plan_workspace(module, run, lasting | passed)
        offsets |= {position: shared_from + offset for position, offset in temporaries.items()}
        return offsets, max(area.nbytes, shared_from + temporary_bytes)

    @property
    def is_cuda(self) -> bool:
        return self.module.target.kind == "cuda"

    def steps(self, setup: bool) -> Steps:
        return only(self.module.steps, {launch for launch in self.module.launches if launch.setup == setup})

    def is_updated(self, array: Array) -> bool:
        """Whether the caller's array is read as well as written."""
        return array.copy_of is not None and array.copy_of not in self.in_weights

    def c_type(self, dtype: str) -> str:
        """As the header spells it, for C and C++ alike."""
        halves = {"float16": "struct __half", "bfloat16": "struct __nv_bfloat16"}
        if dtype in halves:
            return halves[dtype] if self.is_cuda else "uint16_t"
        return {"float32": "float", "float64": "double", "bool": "int32_t"}.get(dtype, f"{dtype}_t")

    def signature(self, setup: bool, ending: str) -> list[str]:
        parameters = []
        for parameter in self.constants if setup else self.arguments:
            const = "const " if parameter.array.role == "input" else ""
            parameters.append(f"{const}{self.c_type(parameter.array.dtype)}* {parameter.name}")
        if setup and self.in_weights:
            parameters.append("const void* weights")
        parameters.append("void* workspace")
        if self.is_cuda:
            parameters.append("cudaStream_t stream")
        return listed(f"int {self.name}_{'setup' if setup else 'run'}(", parameters, f"){ending}")


def _touched_by(steps: Steps) -> set[int]:
    return {position for launch in launches_in(steps) for position in touched(launch)}


@dataclass(frozen=True, slots=True)
class FileNames:
    """Each has a suffix, so that none hides a system header, and several kernels can share a folder."""

    header: str
    source: str
    main: str
    expected: str
    weights: str
    readme: str


def file_names(name: str, is_cuda: bool) -> FileNames:
    suffix = "cu" if is_cuda else "c"
    endings = ("kernel.h", f"kernel.{suffix}", f"main.{suffix}", "expected.inc", "weights.bin", "README.md")
    return FileNames(*(f"{name}_{ending}" for ending in endings))


def launch_function(name: str) -> str:
    """A launch's name in exported source, which the threads' code and the system's headers leave free."""
    return f"{name}_launch"
