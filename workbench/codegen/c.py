"""The C dialect, for processors."""

from __future__ import annotations

from functools import cached_property

from workbench.codegen.dialects import BFLOAT16_AS_BITS, Dialect, Half
from workbench.codegen.printer import FunctionPrinter
from workbench.codegen.vectors import vector_assignment
from workbench.ir.buffer import Buffer
from workbench.lower.statements import Call, For, Let, Statement, VectorStore, stores
from workbench.targets.cpus import CACHE_LINE

_CURRENT_WORKER = """\
#ifdef _OPENMP
#include <omp.h>
static inline int current_worker(void) { return omp_get_thread_num(); }
#else
static inline int current_worker(void) { return 0; }
#endif"""

C = Dialect(
    halves={
        "float16": Half("_Float16", "(float)", "(_Float16)", "(_Float16)"),
        "bfloat16": BFLOAT16_AS_BITS,
    },
    inline="static inline",
    table="static const",
    restrict="restrict",
    aligned=f"_Alignas({CACHE_LINE})",
    unroll="#pragma GCC unroll {extent}",
    infinity="INFINITY",
    nan="NAN",
    math_header="#include <math.h>",
    wraps_signed=True,  # by -fwrapv
)


class CPrinter(FunctionPrinter):
    dialect = C
    aligned_from = CACHE_LINE  # bytes

    def _head(self) -> str:
        return "void"

    def _prologue(self) -> None:
        pass

    def _is_aligned(self, buffer: Buffer) -> bool:
        return buffer.nbytes >= self.aligned_from or buffer in self._aligned_operands

    @cached_property
    def _aligned_operands(self) -> set[Buffer]:
        aligned = set()
        for store in stores(self._function.root):
            if not isinstance(store, Call):
                continue
            for role, load in store.operands.items():
                if store.form.operands[role].alignment > 1:
                    aligned.add(load.buffer)
        return aligned

    def _pragma(self, loop: For) -> str:
        if loop.kind == "parallel":
            return f"#pragma omp parallel for num_threads({self._target.cores})"
        return super()._pragma(loop)

    def _special(self, statement: Statement) -> None:
        match statement:
            case Let(var):
                self._preamble.need(_CURRENT_WORKER)
                self._line(f"const {self._index_type} {self._c.name(var)} = current_worker();")
            case VectorStore():
                self._line(vector_assignment(statement, self._c), block=statement.block.name)
            case _:
                raise AssertionError(f"{statement} is not for a CPU")
