"""Our own rules. Each looks at a schedule as it stands, by hand or not, and proposes a next step with its reason.

A rule stops proposing once its step is taken, so accepting proposals in the order below comes to an end.
"""

from workbench.rules.own import (
    binding,
    cpu_loops,
    cpu_product,
    dot_product,
    fusion,
    gpu_product,
    placing,
    rows,
    spatial_pack,
    staging,
    tensor_product,
    transforms,
    transposes,
    unrolling,
)
from workbench.rules.own.proposal import Proposal, Rule

GPU_RULES: tuple[Rule, ...] = (
    spatial_pack.spatial_pack,
    transforms.transform_tiles,
    fusion.inline_elementwise,
    gpu_product.split_deep_product,
    tensor_product.tile_for_tensor_cores,
    gpu_product.tile_product,
    rows.split_long_reduction,
    rows.rows_in_one_launch,
    rows.share_out_columns,
    binding.bind_reductions,
    placing.place_caches,
    staging.accumulate_in_registers,
    fusion.fuse_epilogue,
    staging.stage_in_shared,
    fusion.inline_into_copies,
    staging.share_the_fetch,
    staging.load_registers_by_vector,
    staging.pipeline_fetches,
    placing.keep_in_global,
    transposes.transpose_through_shared,
    binding.bind_the_rest,
    unrolling.unroll_register_loops,
)

CPU_RULES: tuple[Rule, ...] = (
    transforms.transform_tiles,
    fusion.inline_elementwise,
    dot_product.use_dot_product,
    cpu_product.tile_product,
    fusion.inline_into_copies,
    cpu_loops.rows_in_one_nest,
    cpu_loops.vectorize_reductions,
    cpu_loops.vectorize_updates,
    fusion.fuse_epilogue,
    cpu_loops.vectorize_innermost,
    cpu_loops.use_all_cores,
)

__all__ = ["CPU_RULES", "GPU_RULES", "Proposal", "Rule"]
