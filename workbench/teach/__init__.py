"""For teaching: pictures computed from a schedule, and exercises that check one."""

from workbench.teach import goals
from workbench.teach.exercises import Exercise, Verdict
from workbench.teach.pictures.caches import cache_misses
from workbench.teach.pictures.footprints import footprint
from workbench.teach.pictures.picture import Picture, compare
from workbench.teach.pictures.spaces import iteration_space
from workbench.teach.pictures.warps import banks, coalescing

__all__ = [
    "Exercise",
    "Picture",
    "Verdict",
    "banks",
    "cache_misses",
    "coalescing",
    "compare",
    "footprint",
    "goals",
    "iteration_space",
]
