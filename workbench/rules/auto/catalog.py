"""The heuristic rules for each kind of target, in the order in which their steps are best taken."""

from workbench.rules.auto import attention, distribution, fusion, hidden_matmuls, tile_transforms, updates, wavefronts
from workbench.rules.auto.cpu import attention as cpu_attention
from workbench.rules.auto.cpu import (
    borders,
    convolution,
    dot_product,
    parallelism,
    plain_loops,
    recurrences,
    row_fusion,
    stencils,
    time_tiles,
    vectorization,
)
from workbench.rules.auto.cpu import fused_transforms as cpu_fused_transforms
from workbench.rules.auto.cpu import matmul as cpu_matmul
from workbench.rules.auto.cpu import scans as cpu_scans
from workbench.rules.auto.cpu import transposes as cpu_transposes
from workbench.rules.auto.gpu import (
    access_patterns,
    binding,
    cache_placement,
    fused_transforms,
    matmul_row_fusion,
    packed_matmul,
    pipelining,
    reductions,
    registers,
    shared_memory,
    split_k,
    subgroup_convolution,
    tensor_core_attention,
    tensor_core_matmul,
    unrolling,
)
from workbench.rules.auto.gpu import attention as gpu_attention
from workbench.rules.auto.gpu import matmul as gpu_matmul
from workbench.rules.auto.gpu import plain_loops as gpu_plain_loops
from workbench.rules.auto.gpu import scans as gpu_scans
from workbench.rules.auto.gpu import transposes as gpu_transposes
from workbench.rules.auto.heuristic import Heuristic

GPU_RULES: tuple[Heuristic, ...] = (
    updates.make_updates_a_reduction,
    distribution.sum_products_first,
    gpu_plain_loops.spread_around_pivots,
    wavefronts.wavefront,
    subgroup_convolution.spatial_pack,
    fused_transforms.fuse_transforms_where_it_pays,
    tile_transforms.transform_tiles,
    gpu_attention.split_keys,
    tensor_core_attention.tile_attention,
    gpu_attention.tile_attention,
    hidden_matmuls.skip_inserted_zeros,
    updates.distribute_products,
    hidden_matmuls.split_groups,
    packed_matmul.unpack_in_the_fetch,
    hidden_matmuls.extract_operands,
    fusion.inline_elementwise,
    hidden_matmuls.write_phases_in_place,
    gpu_scans.scan_in_parallel,
    matmul_row_fusion.fuse_where_it_pays,
    split_k.split_k,
    tensor_core_matmul.tile_for_tensor_cores,
    gpu_matmul.tile_matmul,
    reductions.split_long_reduction,
    reductions.rows_in_one_launch,
    reductions.reduce_columns_across_threads,
    binding.bind_reductions,
    cache_placement.place_caches,
    registers.accumulate_in_registers,
    fusion.fuse_epilogue,
    shared_memory.stage_in_shared,
    fusion.inline_into_copies,
    shared_memory.fetch_cooperatively,
    registers.load_registers_by_vector,
    pipelining.pipeline_fetches,
    cache_placement.keep_in_global,
    gpu_transposes.transpose_through_shared,
    gpu_plain_loops.spread_plain_loops,
    binding.bind_unbound_loops,
    unrolling.unroll_register_loops,
)

CPU_RULES: tuple[Heuristic, ...] = (
    updates.make_updates_a_reduction,
    distribution.sum_products_first,
    cpu_fused_transforms.fuse_transforms,
    tile_transforms.transform_tiles,
    cpu_attention.tile_attention,
    hidden_matmuls.skip_inserted_zeros,
    updates.distribute_products,
    hidden_matmuls.split_groups,
    hidden_matmuls.extract_operands,
    fusion.inline_elementwise,
    hidden_matmuls.write_phases_in_place,
    cpu_scans.schedule_scans,
    dot_product.use_dot_product,
    convolution.tile_convolution,
    cpu_matmul.tile_matmul,
    fusion.inline_into_copies,
    parallelism.split_long_reduction,
    row_fusion.rows_in_one_nest,
    stencils.slide_windows,
    time_tiles.tile_in_time,
    vectorization.vectorize_reductions,
    vectorization.vectorize_updates,
    plain_loops.cut_at_pivots,
    plain_loops.update_rows_at_once,
    plain_loops.vectorize_plain_loops,
    recurrences.interleave_rows,
    fusion.fuse_epilogue,
    cpu_transposes.transpose_in_tiles,
    borders.partition_borders,
    vectorization.vectorize_innermost,
    parallelism.use_all_cores,
)

# These build the kernel several times to read its report. They are suggested, and `autoschedule` leaves them out.
GPU_REPORT_RULES: tuple[Heuristic, ...] = (access_patterns.fix_access_patterns,)

# Steps that may well be slower. They are suggested after the others, and `autoschedule` leaves them out.
GPU_OFFERS: tuple[Heuristic, ...] = (
    fused_transforms.offer_to_fuse_transforms,
    gpu_attention.offer_to_tile_attention,
    matmul_row_fusion.offer_to_fuse,
    attention.offer_to_join,
)
CPU_OFFERS: tuple[Heuristic, ...] = (wavefronts.wavefront, attention.offer_to_join)
