"""What a parallel loop needs in order to become a function of its own, which any thread pool can call.

for i in parallel(64): B[i] = A[i + t]   ->   loop(A, B, t, first, last): for i in range(first, last): ...
                                              parallel_for(loop, (A, B, t), 0, 64)
"""

from __future__ import annotations

from workbench.ir.buffer import Buffer
from workbench.ir.expr import vars_in
from workbench.ir.index import Var
from workbench.lower.statements import For, If, Let, Store, walk

OWN_THREADS = "WORKBENCH_OWN_THREADS"

TASK_TYPES = """\
typedef union { const void* array; long long index; } workbench_argument;
typedef void workbench_task(const workbench_argument* arguments, long long first, long long last, int worker);"""

PARALLEL_FOR = f"""\
{TASK_TYPES}

// Runs a task on each iteration from start to stop. Each thread has its own number, `worker`, below `threads`.
#if defined({OWN_THREADS})
void workbench_parallel_for(
    workbench_task* task, const workbench_argument* arguments, long long start, long long stop, int threads);
#else
static void workbench_parallel_for(
    workbench_task* task, const workbench_argument* arguments, long long start, long long stop, int threads) {{
#if defined(_OPENMP)
  int omp_get_thread_num(void);
  const long long chunk = stop > start ? (stop - start) / (8 * threads) + 1 : 1;
#pragma omp parallel for schedule(dynamic) num_threads(threads)
  for (long long first = start; first < stop; first += chunk)
    task(arguments, first, first + chunk < stop ? first + chunk : stop, omp_get_thread_num());
#else
  task(arguments, start, stop, 0);
#endif
}}
#endif"""


def mentioned_in(loop: For) -> set[Var | Buffer]:
    """The variables and the buffers that the loop's body uses."""
    found: set[Var | Buffer] = set()
    for statement, _ in walk(loop.body):
        if isinstance(statement, Store):
            found.update(statement.vars, statement.buffers)
        elif isinstance(statement, If):
            found.update(vars_in(statement.condition))
        elif isinstance(statement, Let) and statement.value is not None:
            found.update(statement.value.vars)
    return found
