"""A tile transform, a batched matmul and the inverse transform in one launch, as in a fused Winograd convolution.

for k-tile: fetch the input's tiles and the weights     (global to shared, pipelined)
            transform each tile in a thread's registers (shared to shared)
            multiply at every position of a tile        (shared to registers)
gather the products, which threads hold by position     (registers to shared)
invert each tile in a thread's registers, and store it
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from math import inf

from workbench.ir.dtypes import itemsize
from workbench.ir.program import Program
from workbench.report.requests import BANK_BYTES
from workbench.rules.auto.gpu.fused_transform_steps import fuse_chain
from workbench.rules.auto.gpu.fused_transform_tiles import best_fused_us, choose_fused_tiling
from workbench.rules.auto.gpu.fused_transform_work import FusedProblem, fused_problem, separate_transforms_us
from workbench.rules.auto.gpu.split_k import best_matmul_us
from workbench.rules.auto.heuristic import Context, Proposal
from workbench.rules.auto.transform_chains import Chain, transform_chains
from workbench.rules.metaschedule.tensor_cores import instruction_for


@dataclass(frozen=True, slots=True)
class _Fusion:
    """A chain that fits the card, and its estimates as one launch and as three."""

    chain: Chain
    problem: FusedProblem
    fused_us: float
    separate_us: float

    @property
    def pays(self) -> bool:
        return self.fused_us < self.separate_us


def fuse_transforms_where_it_pays(program: Program, context: Context) -> Iterator[Proposal]:
    for fusion in _fusions(program, context):
        if context.choose(f"{fusion.chain.product.name}.one_launch", int(fusion.pays), (0, 1)):
            yield _proposal(fusion, context)


def offer_to_fuse_transforms(program: Program, context: Context) -> Iterator[Proposal]:
    for fusion in _fusions(program, context):
        if not fusion.pays:
            yield _proposal(fusion, context, " Three tiled launches are estimated to be faster, so measure both ways.")


def _fusions(program: Program, context: Context) -> Iterator[_Fusion]:
    # Other makers' GPUs come here as a plain CUDA one, and their registers are not known.
    if "cuda" not in context.target.keys:
        return
    for chain in transform_chains(program, context):
        if itemsize(chain.product.buffer.dtype) != BANK_BYTES:
            continue
        instruction = instruction_for(chain.product, context.target)
        if instruction and not _suits_ldmatrix(chain):
            continue
        problem = fused_problem(chain, instruction)
        fused_us = best_fused_us(problem, context.gpu)
        if fused_us < inf:
            matmul_us = best_matmul_us(program, program.site_of[chain.product.key], chain.matmul, context)
            yield _Fusion(chain, problem, fused_us, matmul_us + separate_transforms_us(problem, context.gpu))


def _suits_ldmatrix(chain: Chain) -> bool:
    """It transposes only 16-bit elements."""
    matmul = chain.matmul
    return itemsize(chain.tiles.dtype) == 2 or (matmul.is_k_major(chain.tiles) and matmul.is_k_major(chain.weights))


def _proposal(fusion: _Fusion, context: Context, caveat: str = "") -> Proposal:
    chain, problem = fusion.chain, fusion.problem
    tiling = choose_fused_tiling(chain.product.name, problem, context)
    where = "on the tensor cores" if problem.instruction else "in registers"
    return Proposal(
        chain.title,
        f"{chain.cost_of_separate_launches} A thread block can transform each k-tile in shared memory, sum "
        f"{tiling.block_m}×{tiling.block_n} products at every position of a tile {where}, and invert them.{caveat}",
        partial(fuse_chain, chain=chain, problem=problem, tiling=tiling, gpu=context.gpu),
    )
