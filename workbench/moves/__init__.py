"""Compound moves: the usual runs of primitives, each given by its numbers and taken as one."""

from workbench.moves.registers import accumulate_in_registers
from workbench.moves.revising import revise
from workbench.moves.splitting import split_k
from workbench.moves.staging import stage_in_shared
from workbench.moves.tiling import tile

__all__ = ["accumulate_in_registers", "revise", "split_k", "stage_in_shared", "tile"]
