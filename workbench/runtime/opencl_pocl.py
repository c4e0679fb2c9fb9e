"""Changes to a source that mean nothing in OpenCL, and steer round faults of PoCL 7's work-group compiler."""

from __future__ import annotations

import re

from workbench.codegen.opencl import OPENCL, PIN_SUB_GROUP

PLATFORM = "Portable Computing Language"

_THEN_BARRIER = """\
#define workbench_then_barrier(shuffle, ...) \\
  ({ __auto_type workbench_value = shuffle(__VA_ARGS__); barrier(CLK_LOCAL_MEM_FENCE); workbench_value; })
#line 1
"""
_SHUFFLE = re.compile(r"\b(intel_sub_group_shuffle(?:_xor)?)\(")
_PRIVATE_ARRAY = re.compile(r"^ +[a-z][\w ]* (\w+)\[\d+\];$", re.MULTILINE)


def adapted(source: str) -> str:
    if PIN_SUB_GROUP in source:
        # Its shuffle is a store, a barrier and a load, so in a loop the next store can overtake that load.
        source = _THEN_BARRIER + _SHUFFLE.sub(r"workbench_then_barrier(\1, ", source)
        # Unrolling so many barriers gains nothing, and takes seconds to compile.
        source = source.replace(OPENCL.unroll, "")
    if "barrier(" in source:
        # Results go wrong where it seems to take a private array for one that all work-items may share.
        source = _PRIVATE_ARRAY.sub(r"\g<0> \1[0] = get_local_id(0);", source)
    return source
