"""Reads timings in Kernel Tuner's cache format, whole or cut down to `device_name` and `cache`."""

import gzip
import json
import sys
import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path

import workbench as wb
from benchmarks.estimate import families
from workbench.targets.cards import card_named

Configuration = tuple[int, ...]


@dataclass(frozen=True)
class Family:
    """`schedule` takes the values of `columns`. A row counts only if its `fixed` columns have those values."""

    name: str
    schedule: Callable[..., wb.Schedule]
    columns: str
    fixed: Mapping[str, int]


MATMUL = Family(
    "matmul",
    families.gemm,
    "MWG NWG MDIMC NDIMC MDIMA NDIMB VWM VWN SA SB",
    {"GEMMK": 0, "KWG": 32, "KWI": 2, "STRM": 0, "STRN": 0, "KREG": 1, "PRECISION": 32},
)
STENCIL = Family(
    "stencil",
    families.convolution,
    "block_size_x block_size_y tile_size_x tile_size_y use_padding",
    {"read_only": 1, "use_shmem": 1, "use_cmem": 1, "filter_height": 15, "filter_width": 15},
)


@dataclass(frozen=True)
class Table:
    """One family's microseconds on one card."""

    family: Family
    card: str
    times: dict[Configuration, float]

    def shuffled(self) -> list[Configuration]:
        """In one order for every card, so that cards of one architecture share their compiled kernels."""
        return sorted(self.times, key=lambda configuration: sha256(repr(configuration).encode()).digest())


def read_tables(folder: Path) -> list[Table]:
    """Those of every JSON file under it, gzipped or not. Any other is named, and passed over."""
    tables: dict[tuple[str, str], Table] = {}
    for path in sorted([*folder.rglob("*.json"), *folder.rglob("*.json.gz")]):
        table = _read(path)
        if isinstance(table, str):
            print(f"Passing over {path}: {table}.", file=sys.stderr)
        else:
            tables.setdefault((table.family.name, table.card), table).times.update(table.times)
    if not tables:
        raise wb.WorkbenchError(f"{folder} has no timings of the matmul or the stencil in Kernel Tuner's cache format.")
    return [tables[key] for key in sorted(tables)]


def _read(path: Path) -> Table | str:
    """The table, or why the file is none."""
    try:
        data = path.read_bytes()
        document = json.loads(gzip.decompress(data) if path.suffix == ".gz" else data)
    except (OSError, EOFError, ValueError, zlib.error) as error:
        raise wb.WorkbenchError(f"Cannot read {path}: {error}") from None
    if not isinstance(document, dict) or not isinstance(document.get("cache"), dict):
        return "it is not a cache of Kernel Tuner"
    card = card_named(str(document.get("device_name")))
    if card is None:
        return f"{document.get('device_name')!r} is not a known CUDA card"
    for family in (MATMUL, STENCIL):
        columns = family.columns.split()
        times = {}
        for row in document["cache"].values():
            is_ours = row.keys() >= set(columns) and all(row.get(k, v) == v for k, v in family.fixed.items())
            # A configuration that failed has its error in place of a time.
            if is_ours and isinstance(row.get("time"), float | int) and row["time"] > 0:
                times[tuple(int(row[column]) for column in columns)] = row["time"] * 1000
        if times:
            return Table(family, card.name, times)
    return "it has no timing of either kernel"
