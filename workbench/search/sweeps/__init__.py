"""Trying every combination of a few values, to see how a kernel's figures depend on them."""

from workbench.search.sweeps.listing import Factor, factors
from workbench.search.sweeps.rows import SweepRow
from workbench.search.sweeps.running import sweep
from workbench.search.sweeps.table import Sweep

__all__ = ["Factor", "Sweep", "SweepRow", "factors", "sweep"]
