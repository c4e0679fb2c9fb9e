"""The CUDA dialect. Inline PTX stands only in small functions, which the emulator replaces with its own."""

from __future__ import annotations

from functools import cached_property
from math import prod

from workbench.codegen import cuda_maths
from workbench.codegen.dialects import Dialect, Half
from workbench.codegen.pairs import pair_assignment
from workbench.codegen.printer import FunctionPrinter
from workbench.ir.buffer import Buffer
from workbench.ir.dtypes import itemsize
from workbench.ir.expr import Gather, Select
from workbench.ir.nodes import FAST_MATH
from workbench.lower.function import launch_shape
from workbench.lower.statements import (
    Barrier,
    Call,
    Commit,
    Copy,
    LaneRead,
    Shuffle,
    Statement,
    Store,
    VectorStore,
    Wait,
    stores,
    touched_buffers,
)
from workbench.targets.devices import VECTOR_BYTES

_DYNAMIC_SHARED = """\
#ifdef __CUDACC__
__device__ __forceinline__ unsigned char* dynamic_shared() {
  extern __shared__ __align__(16) unsigned char dynamic_shared_bytes[];
  return dynamic_shared_bytes;
}
#endif"""

_ASYNC_COPIES = """\
#ifdef __CUDACC__
// Starts a copy from global to shared memory. Where it is not valid, it reads nothing and writes zeros.
template <int bytes>
__device__ __forceinline__ void copy_async(void* to, const void* from, bool valid = true) {
  const unsigned address = (unsigned)__cvta_generic_to_shared(to);
  const size_t source = __cvta_generic_to_global(from);
  const int size = valid ? bytes : 0;
  if (bytes == 16) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(address), "l"(source), "r"(size) : "memory");
  } else {
    asm volatile("cp.async.ca.shared.global [%0], [%1], %3, %2;"
                 ::"r"(address), "l"(source), "r"(size), "n"(bytes) : "memory");
  }
}
__device__ __forceinline__ void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }
template <int pending>
__device__ __forceinline__ void wait_copies() { asm volatile("cp.async.wait_group %0;" ::"n"(pending) : "memory"); }
#endif"""

KERNEL_LINKAGE = 'extern "C" __global__'
NVIDIA_ONLY = (_DYNAMIC_SHARED, _ASYNC_COPIES, *cuda_maths.SOURCES)

CUDA = Dialect(
    halves={
        "float16": Half("__half", "__half2float", "__float2half", "__double2half", "#include <cuda_fp16.h>"),
        "bfloat16": Half(
            "__nv_bfloat16", "__bfloat162float", "__float2bfloat16", "__float2bfloat16", "#include <cuda_bf16.h>"
        ),
    },
    inline="__device__ __forceinline__",
    table="static __device__ const",
    restrict="__restrict__",
    aligned=f"__align__({VECTOR_BYTES})",
    unroll="#pragma unroll",
    infinity="__int_as_float(0x7f800000)",
    nan="__int_as_float(0x7fc00000)",
    math_header="",
    wraps_signed=False,
    has_rsqrt=True,
    # A conversion runs at a quarter of an addition's rate or less. Around 1.5 × 2²³, floats are 1 apart.
    small_int_to_float="__int_as_float(0x4b400000 + {}) - 12582912.0f",
    constant_symbol="__constant__",
)


class CudaPrinter(FunctionPrinter):
    dialect = CUDA
    expressions = cuda_maths.CudaExpressions
    _c: cuda_maths.CudaExpressions

    @property
    def dynamic_shared(self) -> bool:
        return self._function.shared_space.nbytes > self._target.gpu.static_shared

    def _head(self) -> str:
        function = self._function
        grid, block = launch_shape(function.hardware)
        shared_bytes = function.shared_space.nbytes
        extra = f", {shared_bytes} bytes of dynamic shared memory" if self.dynamic_shared else ""
        self._line(f"// Launch with grid {grid}, block {block}{extra}.")
        bounds = str(prod(block))
        if function.min_blocks_per_sm:
            bounds += f", {function.min_blocks_per_sm}"
        return f"{KERNEL_LINKAGE} void __launch_bounds__({bounds})"

    def _prologue(self) -> None:
        for tag, var in self._function.hardware.items():
            self._line(f"const {self._index_type} {self._c.name(var)} = {tag};", loop=var)
            if self._function.fragments:  # or each digit of a lane's number would be worked out for either sign
                self._line(f"__builtin_assume({self._c.name(var)} >= 0);", loop=var)
        space = self._function.shared_space
        aligned = self.dialect.aligned
        if self.dynamic_shared:
            self._preamble.need(_DYNAMIC_SHARED)
            self._point_into_shared("dynamic_shared()")
        elif space.overlapping:
            name = self._c.names(space, "shared_space")
            self._line(f"__shared__ {aligned} unsigned char {name}[{space.nbytes}];")
            self._point_into_shared(name)
        else:
            for buffer in space.offsets:
                self._line(f"__shared__ {aligned} {self._c.type(buffer.dtype)} {self._c.name(buffer)}[{buffer.size}];")

    @cached_property
    def _moved_wide(self) -> set[Buffer]:
        wide = [store for store in stores(self._function.root) if isinstance(store, Copy | Call | VectorStore)]
        return set(touched_buffers(*wide))

    def _is_aligned(self, buffer: Buffer) -> bool:
        return buffer in self._moved_wide

    def _statement(self, statement: Statement, alone: bool = False) -> None:
        if isinstance(statement, Store):
            on_tensor_cores = bool(self._function.fragments)
            is_reduction = statement.block.reducer is not None
            self._c.has_extremes = on_tensor_cores and is_reduction and self._target.gpu.has_nan_extremes
            self._c.fast_math = bool(statement.block.annotations.get(FAST_MATH))
        super()._statement(statement, alone)

    def _special(self, statement: Statement) -> None:
        match statement:
            case Barrier():
                self._line("__syncthreads();")
            case Commit():
                self._line("commit_copies();")
            case Wait(pending):
                self._line(f"wait_copies<{pending}>();")
            case Shuffle(target=target, lanes_present=present):
                offer = f"{_first_lanes(present)}, {self._c.value(target)}"
                self._butterfly(statement, lambda distance: f"__shfl_xor_sync({offer}, {distance})")
            case LaneRead():
                self._line(self._lane_read(statement), block=statement.block.name)
            case Copy():
                self._line(self._copy(statement), block=statement.block.name)
            case VectorStore():
                self._line(pair_assignment(statement, self._c), block=statement.block.name)
            case _:
                raise AssertionError(f"{statement} is not for a GPU")

    def _copy(self, copy: Copy) -> str:
        c = self._c
        source = copy.value if isinstance(copy.value, Gather) else copy.source
        size = copy.lanes * itemsize(source.dtype)
        to = c.element(copy.target)
        origin = c.element(source)
        if copy.asynchronous:
            self._preamble.need(_ASYNC_COPIES)
            valid = f", {c.value(copy.value.condition)}" if isinstance(copy.value, Select) else ""
            return f"copy_async<{size}>(&{to}, &{origin}{valid});"
        if source.dtype in ("float32", "float64", "int32"):
            carrier = f"{c.type(source.dtype)}{copy.lanes}"
        else:
            carrier = {2: "unsigned short", 4: "unsigned", 8: "uint2", 16: "uint4"}[size]
        return f"*({carrier}*)&{to} = *(const {carrier}*)&{origin};"

    def _lane_read(self, read: LaneRead) -> str:
        c = self._c
        _, (_, rows, layers) = launch_shape(self._function.hardware)
        mask = f"{_first_lanes(read.width)}u"
        if rows * layers % 2 == 0:  # all of the block reaches it, so two rows that share a warp shuffle as one
            mask = "0xffffffffu"
        elif read.width < self._target.gpu.warp and rows * layers > 1:  # the last warp is half empty
            mask += f" << (threadIdx.y + {rows} * threadIdx.z) % 2 * {read.width}"
        arguments = f"{mask}, {c.value(read.value)}, {c.index(read.source)}, {read.width}"
        return f"{c.element(read.target)} = __shfl_sync({arguments});"


def _first_lanes(count: int) -> str:
    """The mask of a warp's first `count` lanes."""
    return f"{(1 << count) - 1:#x}"
