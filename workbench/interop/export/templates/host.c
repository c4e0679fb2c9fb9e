typedef struct {
  const void* start;
  size_t bytes, alignment;
  int is_written;
} workbench_span;

static int workbench_check(const workbench_span* spans, int count) {
  for (int one = 0; one < count; ++one) {
    const uintptr_t start = (uintptr_t)spans[one].start, end = start + spans[one].bytes;
    if (start == end) continue;
    if (!start) return WORKBENCH_NULL_POINTER;
    if (start % spans[one].alignment) return WORKBENCH_MISALIGNED;
    for (int other = 0; other < one; ++other) {
      const uintptr_t other_start = (uintptr_t)spans[other].start, other_end = other_start + spans[other].bytes;
      const int is_written = spans[one].is_written || spans[other].is_written;
      if (is_written && start < other_end && other_start < end) return WORKBENCH_OVERLAP;
    }
  }
  return WORKBENCH_OK;
}

// Offsets count from the workspace's first aligned byte.
#define workbench_at(workspace, offset) (void*)((char*)(workspace) + (0 - (uintptr_t)(workspace)) % $alignment + (offset))

size_t ${name}_workspace_bytes(void) { return ${name}_WORKSPACE_BYTES; }

$setup

$run

const char* ${name}_error(int status) {
  switch (status) {
    case WORKBENCH_OK: return "no error";
    case WORKBENCH_BAD_INDEX: return "an index from data was out of range";
    case WORKBENCH_NULL_POINTER: return "a pointer is null";
    case WORKBENCH_MISALIGNED: return "an array is not aligned as the header says";
    case WORKBENCH_OVERLAP: return "an output or the workspace overlaps another array";
    case WORKBENCH_NOT_SET_UP: return "${name}_setup has not prepared the workspace";
    default: return $other_errors;
  }
}
