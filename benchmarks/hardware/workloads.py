"""Every kernel whose ratio stands in `docs/performance.md`. To add one, add a `Contender`."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import workbench as wb
from benchmarks import spatial_pack
from benchmarks.common import ATTENTIONS, RESNET_LAYERS, attention_name
from benchmarks.schedules import gpu_matmul
from workbench.winograd.scheduling import scheduled

Schedules = Callable[[wb.Target], list[wb.Schedule]]

MATMUL, CONVOLUTION, WINOGRAD = "float32 matmul and softmax", "float32 direct convolution", "float32 Winograd"
FUSED = "float32 Winograd in one launch and in three"
HALF, SPATIAL_PACK, TUNED = "float16", "Spatial pack", "Tuned"
ATTENTION = "float16 attention"
TF32X3, TF32 = "float32 as three TF32 products", "TF32, which the library may use too"
# Each table, with what is aimed at.
AIMS = {
    MATMUL: "by hand 0.95× and 0.82× cuBLAS at 1024³ and 4096³; `autoschedule` 0.9× and 0.8×, 0.7× at 1000×999×777, "
    "and level with PyTorch's softmax",
    CONVOLUTION: "",
    WINOGRAD: "F(4×4, 3×3) in NHWC with constant weights, which are transformed beforehand, fused or not by "
    "the estimate: 3.3× cuDNN from raw weights as a geometric mean, 3× on n 32, 56², c 64, and 1.5× on each layer",
    FUSED: "F(4×4, 3×3) in NHWC with constant weights: 3× cuDNN from raw weights on n 32, 56², c 64",
    HALF: "0.55× the faster of cuBLAS and Triton",
    ATTENTION: "0.8× PyTorch's flash back end",
    TF32X3: "",
    TF32: "",
    SPATIAL_PACK: "3× a kernel with one thread for each output",
    TUNED: "in 256 trials on 16 cores, the matmul 1.0× cuBLAS in 60 s and Winograd 2.1× cuDNN in 120 s",
}
_METASCHEDULE_DRAWS = 4


@dataclass(frozen=True)
class Contender:
    """A cell of a table: the fastest of `schedules`. With `trials`, it is what tuning `start` finds instead.

    `seconds` is what that search should take.

    Its ratio is to the vendor's library, or to the column that it is `against`.
    """

    table: str
    column: str
    schedules: Schedules
    most_error: float = 1e-4
    against: str | None = None
    trials: int = 0
    seconds: float = 0
    start: Callable[[wb.Target], wb.Program | wb.Knobs] | None = None


@dataclass(frozen=True)
class Workload:
    """`direct` makes the operator as a library knows it, and given `dtype="float64"` the reference."""

    name: str
    direct: Callable[..., wb.Program]
    contenders: tuple[Contender, ...]
    triton: bool = False


def auto(program: Callable[[], wb.Program], tensor_cores: tuple[str, str] | None = None) -> Schedules:
    """`tensor_cores` is a block, and the intrinsic that it is to use."""

    def schedules(target: wb.Target) -> list[wb.Schedule]:
        sch = wb.Schedule(program())
        if tensor_cores:
            sch.annotate(tensor_cores[0], "tensor_cores", tensor_cores[1])
        return [wb.autoschedule(sch, target)]

    return schedules


def _launches(program: Callable[[], wb.Program], fused: bool) -> Schedules:
    """The rules' Winograd schedule of that kind, whatever the estimate prefers."""
    return lambda target: [scheduled(program(), target, fused)]


def _on_tensor_cores(program: Callable[[], wb.Program], block: str, target: wb.Target) -> list[Contender]:
    if target.gpu.capability < 80:
        return []
    return [
        Contender(TF32X3, "`mma_tf32x3`", auto(program, (block, "mma_tf32x3"))),
        Contender(TF32, "`mma_tf32`", auto(program, (block, "mma_tf32")), most_error=2e-2),
    ]


def _halves(operator: Callable[..., wb.Program]) -> Callable[..., wb.Program]:
    """It sums in float32 and returns float16, as the libraries do."""
    return lambda dtype="float16": operator(dtype=dtype, out_dtype=dtype)


def _matmuls(tiny: bool, target: wb.Target) -> Iterator[Workload]:
    for side in (64,) if tiny else (1024, 4096):
        program = partial(wb.ops.matmul, side, side, side)
        by_hand = Contender(MATMUL, "by hand", partial(lambda side, _: [gpu_matmul(side, side, side)], side))
        contenders = by_hand, Contender(MATMUL, "`autoschedule`", auto(program))
        yield Workload(f"matmul {side}³", program, (*contenders, *_on_tensor_cores(program, "C", target)))
        half = _halves(program)
        yield Workload(f"matmul {side}³", half, (Contender(HALF, "`autoschedule`", auto(half), 5e-3),), triton=True)
    uneven = (50, 49, 27) if tiny else (1000, 999, 777)
    rows = (8, 256) if tiny else (8192, 4096)
    for name, shape in (("matmul", uneven), ("softmax", rows)):
        program = partial(getattr(wb.ops, name), *shape)
        contender = Contender(MATMUL, "`autoschedule`", auto(program))
        yield Workload(f"{name} {'×'.join(map(str, shape))}", program, (contender,))


def _attention(shape: tuple[int, int, int, int, bool]) -> Workload:
    program = partial(wb.ops.attention, *shape, dtype="float16")
    return Workload(attention_name(shape), program, (Contender(ATTENTION, "`autoschedule`", auto(program), 5e-3),))


def _layer_name(layer: tuple[int, ...]) -> str:
    return f"3×3, n {layer[0]}, {layer[1]}², c {layer[3]}"


def _convolutions(layer: tuple[int, int, int, int, int], draws: int, target: wb.Target) -> Iterator[Workload]:
    direct, winograd = partial(wb.ops.conv2d, *layer), partial(wb.ops.conv2d_winograd, *layer)
    constant = partial(winograd, constant_weights=True)

    def metaschedule(target: wb.Target) -> list[wb.Schedule]:
        return wb.rules.candidates(wb.design_space(constant(), target), target, draws)

    contenders = (
        Contender(CONVOLUTION, "`autoschedule`, NHWC", auto(direct)),
        Contender(WINOGRAD, "NHWC, constant weights", auto(constant)),
        Contender(WINOGRAD, "NHWC, raw weights", auto(winograd)),
        Contender(WINOGRAD, f"MetaSchedule rules, constant, best of {_METASCHEDULE_DRAWS}", metaschedule),
        Contender(FUSED, "F(4×4), three launches", _launches(constant, fused=False)),
        Contender(FUSED, "F(4×4), one launch", _launches(constant, fused=True)),
        Contender(FUSED, "F(2×2), one launch", _launches(partial(constant, tile=2), fused=True)),
        *_on_tensor_cores(constant, "bgemm", target),
    )
    name, half = _layer_name(layer), _halves(direct)
    yield Workload(name, direct, contenders)
    planar = partial(constant, layout="NCHW")
    in_planes = (
        Contender(WINOGRAD, "NCHW, constant weights", auto(planar)),
        Contender(FUSED, "F(4×4), one launch, NCHW", _launches(planar, fused=True)),
    )
    yield Workload(name, partial(direct, layout="NCHW"), in_planes)
    yield Workload(name, half, (Contender(HALF, "`autoschedule`", auto(half), 5e-3),))


def _spatial_pack(layer: spatial_pack.Layer, trials: int) -> Workload:
    direct = partial(wb.ops.conv2d, *layer, layout="NCHW")

    def knobs(target: wb.Target) -> wb.Knobs:
        return wb.spatial_pack.knobs(spatial_pack.with_constant_weights(direct()), target)

    def packed() -> wb.Program:
        return spatial_pack.with_constant_weights(wb.ops.conv2d_spatial_pack(*layer))

    def default(target: wb.Target) -> list[wb.Schedule]:
        return [knobs(target)()]

    contenders = (
        Contender(SPATIAL_PACK, "naive", lambda _: [spatial_pack.naive(direct())]),
        Contender(SPATIAL_PACK, "NCHW", auto(packed), against="naive"),
        Contender(SPATIAL_PACK, "NCHWc", default, against="naive"),
        Contender(SPATIAL_PACK, "NCHWc, tuned", default, against="naive", trials=trials, seconds=6, start=knobs),
    )
    return Workload(spatial_pack.layer_name(layer), direct, contenders)


def _tuned(name: str, direct: Callable[..., wb.Program], program: Callable[[], wb.Program], seconds: int) -> Workload:
    contender = Contender(TUNED, "`tune`", auto(program), trials=256, seconds=seconds, start=lambda _: program())
    return Workload(name, direct, (contender,))


def workloads(tiny: bool, target: wb.Target) -> list[Workload]:
    """Most valuable first."""
    found = list(_matmuls(tiny, target))
    found += map(_attention, [(1, 1, 40, 16, True)] if tiny else ATTENTIONS)
    for layer in [(1, 8, 8, 8, 8)] if tiny else RESNET_LAYERS:
        found += _convolutions(layer, 1 if tiny else _METASCHEDULE_DRAWS, target)

    side, layer = (32, (1, 8, 8, 8, 8)) if tiny else (1024, (32, 14, 14, 256, 256))
    matmul = partial(wb.ops.matmul, side, side, side)
    winograd = partial(wb.ops.conv2d_winograd, *layer, constant_weights=True)
    found.append(_tuned(f"matmul {side}³", matmul, matmul, 60))
    found.append(_tuned(f"Winograd {_layer_name(layer)}", partial(wb.ops.conv2d, *layer), winograd, 120))
    packed_layers = [(1, 6, 6, 16, 16, 3, 1, 1)] if tiny else spatial_pack.LAYERS
    return found + [_spatial_pack(layer, 16) for layer in packed_layers]
