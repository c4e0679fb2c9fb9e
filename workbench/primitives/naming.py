"""Names for the loops, blocks and buffers that primitives make."""

from __future__ import annotations

import re
from collections.abc import Sequence

from workbench.ir.names import Names
from workbench.ir.program import Program

_LONGEST = 24


def loop_names(program: Program) -> Names:
    """A source of names that no loop of the program has."""
    return Names(var.name for var in program.path_to)


def block_names(program: Program) -> Names:
    """A source of names that no block or buffer of the program has."""
    return Names(["root", *(site.block.name for site in program.sites), *(buffer.name for buffer in program.buffers)])


def _stem(name: str) -> str:
    """The name without a suffix that only told it from another loop's. It is for choosing names, and means nothing."""
    return re.sub(r"(?<=[^\d_])_\d+$", "", name)


def piece_name(name: str, position: int) -> str:
    """The name of one piece of a split loop: `i` gives `i0`, and `i0` gives `i0_0`."""
    name = _stem(name)[:_LONGEST]
    return f"{name}_{position}" if name[-1].isdigit() else f"{name}{position}"


def fused_name(names: Sequence[str]) -> str:
    """The name of a fused loop: `i_j`, or where that would be too long, `first_to_last`."""
    joined = "_".join(map(_stem, names))
    return joined if len(joined) <= _LONGEST else f"{names[0][: _LONGEST // 2]}_to_{names[-1][-_LONGEST // 2 :]}"
