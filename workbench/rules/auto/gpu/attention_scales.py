"""A scale inside the sum of attention's scores, which hides their matmul from the tensor cores."""

from __future__ import annotations

from operator import methodcaller

from workbench.ir.dtypes import HALVES
from workbench.ir.names import Names
from workbench.ir.nodes import Block
from workbench.primitives.factorizing import distributed_sums
from workbench.primitives.operands import extracted_operands
from workbench.rules.auto.heuristic import Proposal
from workbench.rules.auto.packed_operands import unpacks
from workbench.rules.metaschedule.tensor_cores import WANTED_INTRINSIC, instruction_for
from workbench.targets import Target


def take_scale_out(scores: Block, target: Target) -> Proposal | None:
    """A scale on the products goes after the sum. One that is rounded into an operand goes before it."""
    is_wide_sum = scores.buffer.dtype == "float32" and any(buffer.dtype in HALVES for buffer in scores.inputs)
    if not is_wide_sum or WANTED_INTRINSIC in scores.annotations or instruction_for(scores, target):
        return None
    name = scores.name
    reason = f"{name} is then a plain matmul, which attention on the tensor cores needs."
    distributed = distributed_sums(scores, Names())
    if distributed and len(distributed[0]) == 1 and instruction_for(distributed[0][0], target):
        rounding = "That may change how the result rounds."
        return Proposal(f"Scale {name} after its sum", f"{reason} {rounding}", methodcaller("distribute_sum", name))
    extracted = extracted_operands(scores, Names())
    if extracted and not any(map(unpacks, extracted[0])) and instruction_for(extracted[1], target):
        return Proposal(f"Compute the operands of {name} first", reason, methodcaller("extract_operands", name))
    return None
