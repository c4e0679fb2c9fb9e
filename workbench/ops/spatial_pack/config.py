"""What a spatial-pack convolution is asked to compute, and the block sizes and layouts that it may use."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import asdict, astuple, dataclass, replace

from workbench.errors import WorkbenchError, did_you_mean
from workbench.frontend.tensors import positive
from workbench.ops.convolution import Window

LANES = 16
_FEWEST_CHOICES = 5

Layout = tuple[tuple[int, ...], str]
"""A shape, and the name of its layout."""


@dataclass(frozen=True, slots=True)
class Config:
    """Input and output channels in a chunk, and the rows and columns of the patch that one sub-group computes."""

    tile_ic: int
    tile_oc: int
    block_oh: int
    block_ow: int


@dataclass(frozen=True, slots=True)
class Workload:
    """A convolution with one group, by its plain NCHW sizes."""

    n: int
    ci: int
    co: int
    down: Window
    across: Window
    dtype: str
    weight_dtype: str
    out_dtype: str

    @property
    def operations(self) -> int:
        down, across = self.down, self.across
        return 2 * self.n * self.co * down.outputs * across.outputs * self.ci * down.kernel * across.kernel

    def key(self, blocked: Config | None = None) -> tuple[object, ...]:
        """What its tuned configuration is filed under: as NCHW, or in the layouts of `blocked`."""
        layouts = [name for _, name in self.layouts(blocked)] if blocked else ["NCHW", "OIHW", "NCHW"]
        return "conv2d_spatial_pack", *layouts, *astuple(self)

    def layouts(self, config: Config) -> tuple[Layout, Layout, Layout]:
        """Those of the data, the weights and the result."""
        ib, ob, down, across = config.tile_ic, config.tile_oc, self.down, self.across
        return (
            ((self.n, self.ci // ib, down.size, across.size, ib), f"NCHW{ib}c"),
            ((self.co // ob, self.ci // ib, down.kernel, across.kernel, ib, ob), f"OIHW{ib}i{ob}o"),
            ((self.n, self.co // ob, down.outputs, across.outputs, ob), f"NCHW{ob}c"),
        )

    def default_patch(self, blocked: bool) -> tuple[int, int]:
        down, across = self.down, self.across
        if down.stride == 2:
            return (4, 4) if (self.co, down.kernel) == (512, 3) else (4, 5)
        if down.kernel == 3:
            return (2, 7) if self.co == 512 else (2, 14)
        keeps_size = all((side.stride, side.before, side.after) == (1, 3, 3) for side in (down, across))
        return (3, 4) if down.kernel == 7 and keeps_size and not blocked else (1, 16)

    def configured(self, given: Mapping[str, object] | None = None, base: Config | None = None) -> Config:
        """`base`, or else the default for NCHWc, with the knobs that are `given`."""
        if not isinstance(given, Mapping | None):
            raise WorkbenchError(f'config must be a dictionary, such as {{"block_ow": 7}}, not {given!r:.80}.')
        config = base or Config(1, _divisors(self.co, LANES)[-1], *self.default_patch(blocked=True))
        for name, value in (given or {}).items():
            if name not in asdict(config):
                raise WorkbenchError(
                    f"Spatial pack has no knob {name!r:.80}. {did_you_mean(str(name), asdict(config))}"
                )
            config = replace(config, **{name: positive(value, name)})
        for name, tile, channels in (("tile_ic", config.tile_ic, self.ci), ("tile_oc", config.tile_oc, self.co)):
            if channels % tile:
                raise WorkbenchError(f"{name} must divide the {channels} channels, and {tile} does not.")
        return config

    def knob_values(self) -> dict[str, list[int]]:
        rows, columns = self.down.outputs, self.across.outputs
        return {
            "tile_ic": _divisors(self.ci, 32),
            "tile_oc": [size for size in _divisors(self.co, 64) if size >= min(self.co, 8)] or [1, self.co],
            "block_oh": _patch_sides(rows, range(2, rows)),
            "block_ow": _patch_sides(columns, range(min(columns - 1, LANES), 1, -1)),
        }


def _divisors(number: int, largest: int) -> list[int]:
    return [divisor for divisor in range(1, largest + 1) if number % divisor == 0]


def _patch_sides(outputs: int, spares: Iterable[int]) -> list[int]:
    sides = _divisors(outputs, LANES)[::-1]
    for spare in spares:
        if len(sides) >= _FEWEST_CHOICES:
            break
        sides += [spare] * (spare not in sides)
    return sides
