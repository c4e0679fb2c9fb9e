"""Refuses on-chip memory that would have to outlive a launch: first between nests, and then within each."""

from __future__ import annotations

from workbench.analysis.dependences import overlap
from workbench.analysis.nests import main_block_name
from workbench.errors import BuildError
from workbench.ir.buffer import Buffer
from workbench.ir.nodes import Loop, Node
from workbench.ir.program import Program
from workbench.lower.declare import checking_pass
from workbench.lower.launches import allocated_outside, gpu_launches, shared_between_nests
from workbench.lower.properties import explicit_inits
from workbench.lower.state import State
from workbench.lower.statements import ARRAY_SCOPES


@checking_pass()
def check_nest_lifetimes(state: State) -> None:
    """Refuses an on-chip buffer that passes between top-level nests."""
    for buffer, nests in shared_between_nests(state.program).items():
        if buffer.scope not in ARRAY_SCOPES:
            _require_one_launch(state.program, buffer, nests, ())


@checking_pass(requires=[explicit_inits])  # an init may be a launch of its own
def check_launch_lifetimes(state: State) -> None:
    """Refuses an on-chip buffer that passes between a nest's launches, or between iterations on the host."""
    host_loops = gpu_launches(state.program.body)
    for buffer, users in allocated_outside(state.program, host_loops).items():
        if buffer.scope not in ARRAY_SCOPES:
            _require_one_launch(state.program, buffer, users, host_loops[users[0]])


def _require_one_launch(program: Program, buffer: Buffer, users: list[Node], host_loops: tuple[Loop, ...]) -> None:
    lead = f"{buffer.name} is in {buffer.scope} memory, which does not outlive a launch, but"
    if len(users) > 1:
        raise BuildError(
            f"{lead} it passes between the launches {main_block_name(users[0])} and {main_block_name(users[1])}. "
            "Place its producer and its consumer in one loop nest with compute_at or reverse_compute_at.",
            cause="lifetime",
            buffers=[buffer.name],
        )
    conflict = overlap(program, buffer, host_loops, len(program.allocation_path(buffer)))
    if conflict:
        raise BuildError(
            f"{lead} it passes between iterations of a loop outside the blockIdx loops. {conflict} "
            "Move the blockIdx loops outermost.",
            cause="lifetime",
            buffers=[buffer.name],
        )
