"""The one method by which our kernels and a vendor's are timed on a GPU.

Replaying a CUDA graph of many calls leaves Python and the cost of launching out of the time.
"""

from __future__ import annotations

import time
from collections.abc import Callable

CALLS_PER_GRAPH = 20
REPLAYS = 15
_MAX_GRAPH_NODES = 2_000
_BUDGET_US = 2e6

# An idle GPU drops its clocks, to a fifth on an H200. Work brings them back, so a timing starts with some.
_COLD_AFTER_SECONDS = 0.5
_WARMING_US = {"cold": 200_000, "warm": 10_000}
_LEAST_REPLAY_US = 10.0  # bounds the turns where a graph is empty
_last_busy = float("-inf")

Replay = Callable[[], float]
"""Runs a graph once, and gives its microseconds."""


def sample_graph(capture: Callable[[int], Replay], nodes: int = 1) -> list[float]:
    """Samples of the microseconds of one call, which has `nodes` launches. `capture` makes a graph of so many calls."""
    global _last_busy
    state = "cold" if time.monotonic() - _last_busy > _COLD_AFTER_SECONDS else "warm"
    once = max(capture(1)(), 1.0)
    within_size = _MAX_GRAPH_NODES // max(nodes, 1)
    within_budget = int(_BUDGET_US / REPLAYS / once)
    count = max(1, min(CALLS_PER_GRAPH, within_size, within_budget))
    replay = capture(count)
    warmed = last = 0.0
    while warmed < _WARMING_US[state]:
        last = max(replay(), _LEAST_REPLAY_US)
        warmed += last
    replays = max(3, min(REPLAYS, int(_BUDGET_US / last)))
    samples = [replay() / count for _ in range(replays)]
    _last_busy = time.monotonic()
    return samples
