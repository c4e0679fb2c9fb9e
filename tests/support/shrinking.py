"""Hypothesis shrinks the record of a case that fails: it leaves out steps, lowers draws, and does both again."""

import time
import traceback
from contextlib import suppress
from pathlib import Path
from random import Random

import pytest
from hypothesis import HealthCheck, Phase, Verbosity, find, settings
from hypothesis import strategies as st
from hypothesis.errors import NoSuchExample
from hypothesis.internal.conjecture.providers import AVAILABLE_PROVIDERS, PrimitiveProvider

from support.draws import Draw, Draws, Record

TESTS = Path(__file__).parents[1]
_MOST_AT_ONCE = 1000  # Hypothesis gives up on an example of several thousand choices


class Largest(PrimitiveProvider):
    """The backend that has Hypothesis begin with the case that failed, in which every integer is at its limit."""

    def draw_integer(self, min_value=None, max_value=None, **_):
        return max_value

    def _unused(self, *_, **__):
        raise NotImplementedError("Only integers are shrunk.")

    draw_boolean = draw_float = draw_string = draw_bytes = _unused


AVAILABLE_PROVIDERS["largest"] = Largest
SETTINGS = settings(
    backend="largest",
    max_examples=2,
    phases=[Phase.generate, Phase.shrink],
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
    verbosity=Verbosity.quiet,
)


def shrink(case, seed, seconds=60):
    """The error of the simplest case found that fails as `case(Random(seed))` does, or None if that passes."""
    shrinker = _Shrinker(case, seed, seconds)
    if shrinker.error is None:
        return None
    before = None
    while before != shrinker.record and shrinker.has_time():
        before = shrinker.record
        shrinker.leave_out_steps()
        shrinker.lower_draws()
    return shrinker.error


class _Shrinker:
    def __init__(self, case, seed, seconds):
        self.case, self.seed, self.end = case, seed, time.monotonic() + seconds
        self.record, self.error = self.run(None)

    def has_time(self):
        return time.monotonic() < self.end

    def run(self, replayed):
        draws = Draws(self.seed, replayed)
        try:
            self.case(draws)
        except (Exception, pytest.fail.Exception) as error:
            return draws.record, error
        return draws.record, None

    def leave_out_steps(self):
        steps, draws = self.record.steps, self.record.draws

        def with_steps(kept):
            return Record([address for address, keep in zip(steps, kept, strict=True) if keep], draws)

        self.minimize([1] * len(steps), with_steps)

    def lower_draws(self):
        steps, draws = self.record.steps, self.record.draws
        addresses = []
        for address, draw in draws.items():
            if draw.size and address[0] in ((), *steps) and len(addresses) < _MOST_AT_ONCE:
                addresses.append(address)

        def with_sizes(sizes):
            lowered = dict(draws)
            for address, size in zip(addresses, sizes, strict=True):
                if size < draws[address].size:
                    lowered[address] = Draw(size)
            return Record(steps, lowered)

        self.minimize([draws[address].size for address in addresses], with_sizes)

    def minimize(self, limits, record_of):
        """Finds the smallest integers up to `limits` whose record still fails, and makes that the current one."""
        outcomes = {tuple(limits): (self.record, self.error)}
        fault = _fault(self.error)

        def fails(numbers):
            if numbers not in outcomes:
                record, error = self.run(record_of(numbers)) if self.has_time() else (None, None)
                outcomes[numbers] = (record, error) if error is not None and _fault(error) == fault else None
            return outcomes[numbers] is not None

        with suppress(NoSuchExample):
            strategy = st.tuples(*(st.integers(0, limit) for limit in limits))
            self.record, self.error = outcomes[find(strategy, fails, settings=SETTINGS, random=Random(0))]


def _fault(error):
    """What tells one fault from another, so that shrinking does not drift to a case that is merely invalid."""
    places = [(frame.filename, frame.lineno) for frame in traceback.extract_tb(error.__traceback__)]
    in_tests = [place for place in places if Path(place[0]).is_relative_to(TESTS)]
    return type(error), places[-1], in_tests[-1]
