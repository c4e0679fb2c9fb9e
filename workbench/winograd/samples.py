"""Tiles and filters on which to find an algorithm's error: random ones, or some of the user's own."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from workbench.winograd.transforms import Array, rounded


@dataclass(frozen=True)
class Sample:
    """`patches` are [α, α, tiles, ci] and `filters` are [r, r, co, ci]. Both hold values of the type under test."""

    patches: Array
    filters: Array

    @cached_property
    def exact(self) -> Array:
        """Their direct convolution in float64, as [m, m, tiles, co]."""
        patches, filters = self.patches.astype("float64"), self.filters.astype("float64")
        rows, columns = np.subtract(patches.shape[:2], filters.shape[:2]) + 1
        total = np.zeros((rows, columns, patches.shape[2], filters.shape[2]))
        for y, x in np.ndindex(filters.shape[:2]):
            total += patches[y : y + rows, x : x + columns] @ filters[y, x].T
        return total


@dataclass(frozen=True, slots=True)
class Source:
    """Where samples come from."""

    dtype: str
    channels: int

    def sample(self, patch: tuple[int, ...], kernel: tuple[int, ...], tiles: int, filters: int, seed: int) -> Sample:
        rng = np.random.default_rng(seed)
        patches = rng.uniform(-1, 1, (*patch, tiles, self.channels))
        weights = rng.uniform(-1, 1, (*kernel, filters, self.channels))
        return Sample(rounded(patches, self.dtype), rounded(weights, self.dtype))
