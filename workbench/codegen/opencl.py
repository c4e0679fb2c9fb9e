"""The OpenCL dialect. It keeps to what is also C++, with no vector literals or swizzles, so the emulator can run it."""

from __future__ import annotations

from functools import cached_property
from math import prod

from workbench.codegen.dialects import BFLOAT16_AS_BITS, Dialect, Half
from workbench.codegen.identifiers import Vocabulary
from workbench.codegen.printer import FunctionPrinter
from workbench.ir.buffer import Buffer
from workbench.ir.dtypes import NARROW_INTEGERS
from workbench.ir.expr import Cast, Expr, Gather, Load
from workbench.ir.nodes import BLOCK_TAGS, THREAD_TAGS
from workbench.lower.function import launch_shape
from workbench.lower.statements import Barrier, Copy, LaneRead, Shuffle, Statement, stores
from workbench.targets.devices import SUB_GROUP, VECTOR_BYTES

# The runtime learns from these two what a source needs of its device.
ENABLE_FLOAT64 = "#pragma OPENCL EXTENSION cl_khr_fp64 : enable"
PIN_SUB_GROUP = f"__attribute__((intel_reqd_sub_group_size({SUB_GROUP})))"

# Every device can convert halves in memory; only some can hold one in a variable.
_TO_HALF = """\
static inline unsigned short {name}({type} x) {{
  unsigned short bits;
  vstore_half_rte(x, 0, (half*)&bits);
  return bits;
}}"""
_FROM_HALF = "static inline float from_half(unsigned short bits) { return vload_half(0, (const half*)&bits); }"

_RESERVED = r"""
kernel | global | local | constant | private | generic | uniform | pipe | read_only | write_only | read_write
| complex | imaginary | vec_step | kernel_exec | barrier | from_half | to_half | double_to_half
| u(char|short|int|long) | (bool|half|quad)\d* | (half|float|double)\d+x\d+ | (clk?|CLK?|HALF|ATOMIC)_\w+
| (get|atomic|memory|intel|vload|vstore)_\w+ | (vload|vstore)\d*
| (POCL|SPIR|LLVM|CLANG|IMG|MAX)_[A-Z0-9_]+ | INTTYPE | ALIGN\d
"""
_BUILT_IN = r"""
(as|convert|atom|native|half|fast|sub_group|work_group|async|bitfield|ndrange|enqueue|amd|arm|dot|vloada|vstorea)_\w+
| (read|write)_(image|pipe)\w* | \w*mem_fence | \w+_(event|pipe|sat|hi|common) | to_(global|local|private)
| (acos|asin|atan|atan2|tan)pi | is(equal|notequal|ordered) | (max|min)mag | (mad|mul)24 | r?hadd | pow[nr] | shuffle2?
| abs_diff | bit_reverse | bitselect | clamp | clz | cross | ctz | degrees | distance | dot | fract | length | mad | mix
| normalize | popcount | prefetch | radians | rootn | rotate | sign | smoothstep | step | upsample | wait_group_events
"""

OPENCL = Dialect(
    halves={
        "float16": Half(
            "unsigned short",
            "from_half",
            "to_half",
            "double_to_half",
            f"{_FROM_HALF}\n{_TO_HALF.format(name='to_half', type='float')}",
            _TO_HALF.format(name="double_to_half", type="double"),
        ),
        "bfloat16": BFLOAT16_AS_BITS,
    },
    inline="static inline",
    table="__constant",
    restrict="restrict",
    aligned=f"__attribute__((aligned({VECTOR_BYTES})))",
    unroll="#pragma unroll",
    infinity="INFINITY",
    nan="NAN",
    math_header="",
    wraps_signed=False,
    float_suffix="",
    has_rsqrt=True,
    array_space="__global ",
    types={"int8": "char", "int64": "long"},
    preambles={"float64": ENABLE_FLOAT64},
    vocabulary=Vocabulary(_RESERVED, _BUILT_IN),
)


def work_group(block: tuple[int, int, int]) -> tuple[int, ...]:
    """The thread block with its leading axes of 1 moved to the back.

    When the first extent is 1, PoCL 7 can run a work-item twice between barriers.
    """
    unused = _leading_unit_axes(block)
    return block[unused:] + block[:unused]


def _leading_unit_axes(block: tuple[int, int, int]) -> int:
    for axis, extent in enumerate(block):
        if extent > 1:
            return axis
    return 0


class OpenClPrinter(FunctionPrinter):
    dialect = OPENCL

    @cached_property
    def _uses_sub_groups(self) -> bool:
        return any(isinstance(store, Shuffle | LaneRead) for store in stores(self._function.root))

    def _head(self) -> str:
        grid, block = launch_shape(self._function.hardware)
        self._line(f"// Launch {grid} work-groups of {work_group(block)} work-items.")
        self._line(f"__attribute__((reqd_work_group_size{work_group(block)}))")
        if self._uses_sub_groups:
            self._line(PIN_SUB_GROUP)
        return "__kernel void"

    def _pointer(self, array: Buffer) -> str:
        if array.scope == "constant":
            return f"__constant {self._c.type(array.dtype)}*"
        return f"__global {super()._pointer(array)}"

    def _prologue(self) -> None:
        c = self._c
        for tag, var in self._function.hardware.items():
            self._line(f"const {self._index_type} {c.name(var)} = {self._hardware_index(tag)};", loop=var)
        space = self._function.shared_space
        if space.overlapping:
            name = c.names(space, "shared_space")
            self._line(f"__local unsigned char {name}[{space.nbytes}] {self.dialect.aligned};")
            self._point_into_shared(name, "local ")
        else:
            for buffer in space.offsets:
                self._line(f"__local {c.type(buffer.dtype)} {c.name(buffer)}[{buffer.size}] {self.dialect.aligned};")

    def _hardware_index(self, tag: str) -> str:
        if tag in BLOCK_TAGS:
            return f"get_group_id({BLOCK_TAGS.index(tag)})"
        axis = THREAD_TAGS.index(tag)
        _, block = launch_shape(self._function.hardware)
        if not self._uses_sub_groups:
            return f"get_local_id({axis - _leading_unit_axes(block)})"
        if block[axis] == 1:
            return "0"
        # OpenCL does not say which work-items make up a sub-group, so they are numbered by their place in one.
        index = "get_sub_group_local_id()"
        if prod(block) > SUB_GROUP:
            index = f"(get_sub_group_id() * {SUB_GROUP} + {index})"
        faster = prod(block[:axis])
        slower = prod(block[axis + 1 :])
        if faster > 1:
            index += f" / {faster}"
        if slower > 1:
            index += f" % {block[axis]}"
        return index

    def _is_aligned(self, buffer: Buffer) -> bool:
        return False  # vloadn and vstoren ask only for an element's alignment

    @cached_property
    def _fences(self) -> str:
        if self._function.ordered_by_barriers:
            return "CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE"
        return "CLK_LOCAL_MEM_FENCE"

    def _special(self, statement: Statement) -> None:
        c = self._c
        match statement:
            case Barrier():
                self._line(f"barrier({self._fences});")
            case Shuffle(target=target):
                offer = self._offered(target)
                self._butterfly(statement, lambda distance: f"intel_sub_group_shuffle_xor({offer}, {distance})")
            case LaneRead(target=target, value=value, block=block, source=source):
                theirs = f"intel_sub_group_shuffle({self._offered(value)}, {c.index(source)})"
                self._line(f"{c.element(target)} = {theirs};", block=block.name)
            case Copy(target=target, value=Load() | Gather() as value, block=block, lanes=lanes):
                vector = f"vload{lanes}(0, &{c.element(value)})"
                self._line(f"vstore{lanes}({vector}, 0, &{c.element(target)});", block=block.name)
            case _:
                raise AssertionError(f"{statement} is not for OpenCL")

    def _offered(self, value: Expr) -> str:
        """Shuffles take nothing narrower than 32 bits."""
        held = value.value if isinstance(value, Cast) else value
        text = self._c.value(value)
        return f"(int){text}" if held.dtype in NARROW_INTEGERS else text
