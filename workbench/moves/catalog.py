"""The moves by name, which is how a history stores them."""

from collections.abc import Callable

from workbench.moves.registers import accumulate_in_registers
from workbench.moves.splitting import split_k
from workbench.moves.staging import stage_in_shared
from workbench.moves.tiling import tile

MOVES: dict[str, Callable[..., object]] = {
    "tile": tile,
    "accumulate_in_registers": accumulate_in_registers,
    "stage_in_shared": stage_in_shared,
    "split_k": split_k,
}
