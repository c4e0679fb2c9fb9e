"""Our own rules. Each looks at a schedule as it stands, by hand or not, and proposes a next step with its reason.

A rule stops proposing once its step is taken, so accepting proposals in the order below comes to an end.
"""

from workbench.rules.auto import fusion, placing, plain_loops, transforms, unrolling
from workbench.rules.auto.cpu import dot_product
from workbench.rules.auto.cpu import loops as cpu_loops
from workbench.rules.auto.cpu import matmul as cpu_product
from workbench.rules.auto.gpu import binding, staging, transposes
from workbench.rules.auto.gpu import matmul as gpu_product
from workbench.rules.auto.gpu import matmul_rows as product_rows
from workbench.rules.auto.gpu import reductions as rows
from workbench.rules.auto.gpu import subgroup_convolution as spatial_pack
from workbench.rules.auto.gpu import tensor_core_matmul as tensor_product
from workbench.rules.auto.proposal import Proposal, Rule

GPU_RULES: tuple[Rule, ...] = (
    plain_loops.sum_updates_apart,
    plain_loops.wavefront,
    spatial_pack.spatial_pack,
    transforms.transform_tiles,
    fusion.inline_elementwise,
    product_rows.fuse_where_it_pays,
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
    plain_loops.sum_updates_apart,
    transforms.transform_tiles,
    fusion.inline_elementwise,
    dot_product.use_dot_product,
    cpu_product.tile_product,
    fusion.inline_into_copies,
    cpu_loops.split_long_reduction,
    cpu_loops.rows_in_one_nest,
    cpu_loops.vectorize_reductions,
    cpu_loops.vectorize_updates,
    fusion.fuse_epilogue,
    transposes.transpose_in_tiles,
    cpu_loops.vectorize_innermost,
    cpu_loops.use_all_cores,
)

# Steps that may well be slower. They are suggested after the others, and `autoschedule` leaves them out.
GPU_OFFERS: tuple[Rule, ...] = (product_rows.offer_to_fuse,)
CPU_OFFERS: tuple[Rule, ...] = (plain_loops.wavefront,)

__all__ = ["CPU_OFFERS", "CPU_RULES", "GPU_OFFERS", "GPU_RULES", "Proposal", "Rule"]
