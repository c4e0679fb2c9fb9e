"""Rewriting a contraction, such as a convolution, as a matmul.

Each group of axes is fused into one, which is a one-to-one renumbering of the block's points. So the matmul adds
the same products into the same elements.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from math import prod

from workbench.analysis.contraction import Axes, contraction_of
from workbench.errors import ScheduleError
from workbench.ir.buffer import Buffer
from workbench.ir.expr import Const, Load, simplify_expr, substitute
from workbench.ir.gathers import with_reads_replaced
from workbench.ir.index import ZERO, Index, Var, row_major, unravel
from workbench.ir.names import Names
from workbench.ir.nodes import Block, Site
from workbench.ir.program import Program
from workbench.ir.simplify import simplify
from workbench.primitives.declare import BlockArg, FlagArg, Outcome, primitive
from workbench.primitives.moving import require_renestable
from workbench.primitives.naming import block_names, fused_name
from workbench.primitives.nests import renested


def _merged(groups: Mapping[str, Axes]) -> dict[str, Var]:
    """One axis for each group. That of an empty group is named after its role."""
    names = Names()
    merged = {}
    for role, axes in groups.items():
        name = fused_name([axis.name for axis in axes]) if axes else role
        merged[role] = Var(names.fresh(name), prod(axis.extent for axis in axes))
    return merged


def _position(axes: Axes) -> Index:
    """The value of the one axis that stands for `axes`."""
    return row_major((axis.index for axis in axes), (axis.extent for axis in axes))


def _element(buffer: Buffer, axes: Sequence[Var]) -> Load:
    return Load(buffer, tuple(axis.index for axis in axes))


def _is_same_matrix(operand: Load, matrix: Load) -> bool:
    """Whether a copy from the one to the other would put every element where it already is."""
    if operand.buffer.shape != matrix.buffer.shape:
        return False
    return all(simplify(own - wanted) == ZERO for own, wanted in zip(operand.indices, matrix.indices, strict=True))


def _undecomposed(program: Program, site: Site) -> tuple[Program, Site]:
    """The program in which the sum has its own init again, if all that it adds to is zeros which nothing else uses."""
    block = site.block
    if not block.accumulates or block.reducer != "sum":
        return program, site
    init, *later = (user.block for user in program.users(block.buffer))
    if init.value != Const(0, block.buffer.dtype) or later[0] is not block:
        return program, site
    whole = program.with_blocks({init.key: None, block.key: replace(block, accumulates=False)})
    return whole, whole.site_of[block.key]


def _too_late(block: Block) -> str:
    if block.accumulates:
        return "Do this before decompose_reduction or peel."
    return "If a block was inlined into it, do this before that." if block.reducer else ""


@primitive
def to_matmul(program: Program, block: BlockArg, columns_last: FlagArg = False, terms_last: FlagArg = False) -> Outcome:
    """Turn a contraction, a sum of products of two operands, into a matmul with one axis each for M, N and K.

    Y[h, o] += X[h + r, c] * W[r, c, o]   ->   Y_matrix[h, o] += X_matrix[h, r_c] * W_matrix[r_c, o]

    A block `X_matrix` gathers each operand X (im2col), and a block `Y_matrix` scatters the result, unless it is that
    matrix already. Inline them into a shared fetch and a write-back, and the matrices are never stored: an implicit
    GEMM. Each matrix follows its operand's order in memory, unless `columns_last` makes the right one [K, N], or
    `terms_last` puts K last. The matmul gets fresh loops, so this also starts the schedule of a plain matmul over.
    Any other reduction over a function of two operands, such as a distance, is treated alike, and so is an operand
    that is read at indices from data.
    """
    program, block = _undecomposed(program, block)
    old = block.block
    found = contraction_of(old, with_gathers=True)
    if found is None or old.accumulates:
        raise ScheduleError(
            f"{old.name} cannot become a matmul: it is not a whole sum of products of two tensors' elements.",
            hint=_too_late(old),
        )
    require_renestable(program, block, "made a matmul")
    batch = ("b",) if found.batch else ()
    by_role = {"b": found.batch, "i": found.rows, "j": found.columns, "k": found.k_axes}
    groups = {role: by_role[role] for role in (*batch, "i", "j", "k")}
    merged = _merged(groups)
    values = dict.fromkeys(old.axes, ZERO)
    for role, axes in groups.items():
        values |= unravel(merged[role], axes)
    names = block_names(program)

    def matrix(like: Buffer, roles: Sequence[str]) -> tuple[Load, Axes]:
        """An element of a new matrix for `like`, and its axes."""
        axes = tuple(merged[role] for role in (*batch, *roles))
        buffer = Buffer(names.fresh(f"{like.name}_matrix"), tuple(axis.extent for axis in axes), like.dtype)
        return _element(buffer, axes), axes

    gathers, operands = [], []
    for load, side in ((found.left, "i"), (found.right, "j")):
        k_last = terms_last or found.is_k_major(load)
        if columns_last and side == "j":
            k_last = False
        target, axes = matrix(load.buffer, (side, "k") if k_last else ("k", side))
        source = simplify_expr(substitute(found.gathers.get(load, load), values))
        # One tensor on both sides still needs two names, for each side to have a cache of its own.
        is_own = found.left.buffer is not found.right.buffer
        if is_own and isinstance(source, Load) and _is_same_matrix(source, target):
            operands.append(Load(source.buffer, target.indices))
        else:
            gathers.append(Block(target.buffer.name, axes, target, source))
            operands.append(target)
    reads = (found.gathers.get(load, load) for load in (found.left, found.right))
    value = with_reads_replaced(old.value, dict(zip(reads, operands, strict=True)))

    result, spatial = matrix(old.buffer, ("i", "j"))
    position = tuple(_position(groups[role]) for role in (*batch, "i", "j"))
    scattered = Load(result.buffer, position)
    scatters = []
    if _is_same_matrix(old.target, scattered):
        result = Load(old.buffer, result.indices)
    else:
        scatters.append(Block(result.buffer.name, old.spatial_axes, old.target, scattered))
    matmul = replace(old, spatial_axes=spatial, reduce_axes=(merged["k"],), target=result, value=value, bindings={})
    return Outcome(renested(program, block, gathers, matmul, scatters))
