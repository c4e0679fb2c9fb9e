"""Handing a loop nest to an instruction."""

from __future__ import annotations

from dataclasses import replace

from workbench.errors import ScheduleError
from workbench.intrinsics.registry import named
from workbench.ir.nodes import Block, Loop, Node, Site
from workbench.ir.program import Program
from workbench.primitives.declare import BlockOrLoopArg, Outcome, TextArg, primitive


@primitive
def tensorize(program: Program, block_or_loop: BlockOrLoopArg, tensor_intrin: TextArg) -> Outcome:
    """Do a loop and all inside it by one call of an intrinsic, such as "mma_sync". `wb.intrinsics.names()` has them.

    for i1 in range(16):                    ->   mma_sync(C[16 * i0, 8 * j0], A[16 * i0, 16 * k0], B[16 * k0, 8 * j0])
        for j1 in range(8):
            for k1 in range(16): C += A * B

    The loops must hold one block, and be the intrinsic's in any order, with its arithmetic and types. Given a block,
    it takes as many of its innermost loops as that needs. Later steps must keep the match.
    """
    intrinsic = named(tensor_intrin)
    if block_or_loop is None:
        raise ScheduleError("The whole program cannot be tensorized.", hint="Pass a loop or a block.")
    for other in program.sites:
        user = other.block
        if user.intrinsic and user.intrinsic.name == intrinsic.name and user.intrinsic is not intrinsic:
            raise ScheduleError(
                f"{intrinsic} has been defined again since {user.name} was tensorized with it.",
                hint="Undo that step and take it again.",
            )
    if isinstance(block_or_loop, Site):
        site = block_or_loop
        longer = [loop for loop in site.loops if loop.extent > 1]
        if not longer:
            raise ScheduleError(f"{site.block.name} has no loops to tensorize.")
        rank = max(len(form.axes) for form in intrinsic.forms)
        top = longer[-rank:][0]
    else:
        top = program.loop(block_or_loop)

    def marked(node: Node) -> Node:
        if isinstance(node, Block):
            return replace(node, intrinsic=intrinsic)
        if len(node.body) > 1:
            raise ScheduleError(
                f"{top.name} cannot be tensorized: an intrinsic is one statement, and {node.name} holds "
                f"{', '.join(site.block.name for site in node.sites)}.",
                hint="Place the others further out.",
                where=[node.name],
            )
        if node.kind not in ("serial", "unrolled", "vectorized", "tensorized"):
            raise ScheduleError(f"{node.name} cannot be tensorized, because it is {node.kind}.", where=[node.name])
        return Loop(node.var, (marked(node.body[0]),), "tensorized", node.allocates, annotations=node.annotations)

    # This only marks the loops. The match is proved by the check that follows every step.
    return Outcome(program.splice(top.var, marked(top)))
