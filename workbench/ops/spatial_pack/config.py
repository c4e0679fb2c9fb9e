"""What a spatial-pack convolution is asked to compute, and the block sizes and layouts that it uses."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace

from workbench.errors import WorkbenchError, did_you_mean
from workbench.frontend.expressions.tensors import positive
from workbench.ops.convolution import Window

LANES = 16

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
    """A convolution with one group, by its plain NCHW sizes. Stored tuning records hold its fields, in this order."""

    n: int
    ci: int
    co: int
    along_h: Window
    along_w: Window
    dtype: str
    weight_dtype: str
    out_dtype: str

    @property
    def operations(self) -> int:
        along_h, along_w = self.along_h, self.along_w
        return 2 * self.n * self.co * along_h.outputs * along_w.outputs * self.ci * along_h.kernel * along_w.kernel

    def layouts(self, config: Config) -> tuple[Layout, Layout, Layout]:
        """Those of the data, the weights and the result."""
        ib, ob = config.tile_ic, config.tile_oc
        along_h, along_w = self.along_h, self.along_w
        return (
            ((self.n, self.ci // ib, along_h.size, along_w.size, ib), f"NCHW{ib}c"),
            ((self.co // ob, self.ci // ib, along_h.kernel, along_w.kernel, ib, ob), f"OIHW{ib}i{ob}o"),
            ((self.n, self.co // ob, along_h.outputs, along_w.outputs, ob), f"NCHW{ob}c"),
        )

    def default_patch(self, blocked: bool) -> tuple[int, int]:
        """Its rows and columns, for NCHWc if `blocked` and otherwise for NCHW."""
        along_h, along_w = self.along_h, self.along_w
        if along_h.stride == 2:
            return (4, 4) if (self.co, along_h.kernel) == (512, 3) else (4, 5)
        if along_h.kernel == 3:
            return (2, 7) if self.co == 512 else (2, 14)
        keeps_size = all((side.stride, side.before, side.after) == (1, 3, 3) for side in (along_h, along_w))
        return (3, 4) if along_h.kernel == 7 and keeps_size and not blocked else (1, 16)

    def configured(self, given: Mapping[str, object] | None = None, base: Config | None = None) -> Config:
        """`base`, or else the default for NCHWc, with the knobs that are `given`."""
        if not isinstance(given, Mapping | None):
            raise WorkbenchError(f'config must be a dictionary, such as {{"block_ow": 7}}, not {given!r:.80}.')
        config = base or self._default_config()
        for name, value in (given or {}).items():
            if name not in asdict(config):
                guess = did_you_mean(str(name), asdict(config))
                raise WorkbenchError(f"Spatial pack has no knob {name!r:.80}. {guess}")
            config = replace(config, **{name: positive(value, name)})
        for name, tile, channels in (("tile_ic", config.tile_ic, self.ci), ("tile_oc", config.tile_oc, self.co)):
            if channels % tile:
                raise WorkbenchError(f"{name} must divide the {channels} channels, and {tile} does not.")
        return config

    def _default_config(self) -> Config:
        rows, columns = self.default_patch(blocked=True)
        return Config(tile_ic=1, tile_oc=max(divisors_up_to(self.co, LANES)), block_oh=rows, block_ow=columns)


def divisors_up_to(number: int, largest: int) -> list[int]:
    return [divisor for divisor in range(1, largest + 1) if number % divisor == 0]
