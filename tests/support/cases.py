"""Hands random tests their seeded cases, and has one that fails shrunk. Only shrinking needs Hypothesis."""

import traceback
from collections import Counter
from functools import partial
from importlib.util import find_spec
from random import Random


class Cases:
    """What the `cases` fixture gives. `seed` is that of the case under way, if one is."""

    def __init__(self):
        self.seed = None

    def one(self, seed):
        self.seed = seed
        return Random(seed)

    def each(self, seeds):
        for seed in seeds:
            yield seed, self.one(seed)
        self.seed = None  # what fails from here on is about all of them, and has nothing to shrink


class OneCase:
    """Stands in for `Cases` while a test is run again on the case that failed."""

    def __init__(self, seed, rng):
        self.seed, self.rng = seed, rng

    def one(self, seed):
        return self.rng

    def each(self, seeds):
        yield self.seed, self.rng


def shrunk_report(case, seed):
    """How the simplest case found from `seed` fails."""
    if not find_spec("hypothesis"):  # `make gpu` does without
        return f"Seed {seed!r} failed. With Hypothesis installed, it would be shrunk."
    from support.shrinking import shrink

    error = shrink(case, seed)
    if error is None:
        return f"Seed {seed!r} failed, and passed when it was run again."
    return f"Seed {seed!r} failed. Shrunk, it fails like this:\n{''.join(traceback.format_exception(error, limit=-3))}"


def long_run(case, seeds):
    """Counts the labels that `case(seed, rng)` returns, and the failures. Shrinks the first, and returns how many."""
    tally = Counter()
    for seed in seeds:
        try:
            tally.update(case(seed, Random(seed)))
        except Exception:
            print(f"FAILED seed {seed}\n{traceback.format_exc()}", flush=True)
            tally["failed"] += 1
            if tally["failed"] == 1:
                print(shrunk_report(partial(case, seed), seed), flush=True)
    print(dict(tally.most_common()))
    return tally["failed"]
