// The kernel $name, for $target, from Loop Workbench. $readme says how to build it.
#ifndef WORKBENCH_${name}_H
#define WORKBENCH_${name}_H

#include <stddef.h>
#include <stdint.h>
$declarations
#ifndef WORKBENCH_STATUSES
#define WORKBENCH_STATUSES
// What the functions return. For CUDA, a positive status is a cudaError_t.
enum {
  WORKBENCH_OK = 0,
  WORKBENCH_BAD_INDEX = -1,  // an index from data was out of range, and the nearest element was read in its place
  // After these, nothing has been written.
  WORKBENCH_NULL_POINTER = -2,
  WORKBENCH_MISALIGNED = -3,
  WORKBENCH_OVERLAP = -4,
  WORKBENCH_NOT_SET_UP = -5
};
#endif

$sizes

#ifdef __cplusplus
extern "C" {
#endif

// A workspace is so many bytes of $memory, at any address. Calls that overlap in time need one each.
size_t ${name}_workspace_bytes(void);

$setup

$run

// A status in words.
const char* ${name}_error(int status);

#ifdef __cplusplus
}
#endif
#endif
