"""The draws of a random case, recorded so that the case can be run again with fewer steps and smaller values.

A draw is found again by its address: the step that it belongs to, the line that asks for it, and how often that line
has asked in that step. So leaving out one step does not hand its draws to the next.
"""

import inspect
from collections import Counter
from dataclasses import dataclass, field
from random import Random

_MOST_DRAWS = 100_000  # a generator that draws until it is content might never be, with the simplest values


@dataclass(frozen=True)
class Draw:
    """The smaller `size`, the simpler. `value` is the name of the option chosen, or the number drawn."""

    size: int
    value: object = None


@dataclass(frozen=True)
class Record:
    steps: list = field(default_factory=list)
    draws: dict = field(default_factory=dict)


def step(rng, function, *arguments):
    """Calls `function` as a step that shrinking may leave out. False means that it was left out, or did nothing."""
    if isinstance(rng, Draws):
        return rng.step(function, arguments)
    return function(*arguments)


class Draws:
    """Stands in for `Random`. It draws what `Random(seed)` does, or else what `replayed` holds, and keeps a record.

    A replay always gives a value that `Random` could have given, and the simplest where it has no record.
    """

    def __init__(self, seed, replayed=None):
        self.record = Record()
        self._random, self._replayed = Random(seed), replayed
        self._step, self._asked = (), Counter()

    def step(self, function, arguments):
        address = self._address()
        if self._replayed and address not in self._replayed.steps:
            return False
        self.record.steps.append(address)
        outer, self._step = self._step, address
        try:
            result = function(*arguments)
        finally:
            self._step = outer
        if result is False:
            self.record.steps.remove(address)
        return result

    def choice(self, options):
        return options[self._position(options, self._random.randrange(len(options)))]

    def choices(self, options, weights=None, k=1):
        positions = self._random.choices(range(len(options)), weights, k=k)
        return [options[self._position(options, position)] for position in positions]

    def sample(self, options, k):
        left, taken = list(range(len(options))), []
        for position in self._random.sample(left, k):
            fresh = 0 if self._replayed else left.index(position)
            taken.append(left.pop(self._position([options[each] for each in left], fresh)))
        return [options[position] for position in taken]

    def randrange(self, *limits):
        return self.choice(range(*limits))

    def randint(self, low, high):
        return self.choice(range(low, high + 1))

    def random(self):
        """Generators add something `if rng.random() < share`, so the simplest value is a high one."""
        return self._number(self._random.random(), simplest=0.999)

    def getrandbits(self, count):
        return self._number(self._random.getrandbits(count), simplest=0) % 2**count

    def randbytes(self, count):
        return self.getrandbits(8 * count).to_bytes(count, "little")

    def _position(self, options, position):
        address = self._address()
        if self._replayed:
            draw = self._replayed.draws.get(address, Draw(0))
            position = min(draw.size, len(options) - 1)
            # With an earlier step gone, the same block or loop may stand elsewhere in the list.
            if draw.value is not None:
                names = [_name(option) for option in options]
                if draw.value in names and names[position] != draw.value:
                    position = names.index(draw.value)
        self.record.draws[address] = Draw(position, _name(options[position]))
        return position

    def _number(self, number, simplest):
        address = self._address()
        if self._replayed:
            draw = self._replayed.draws.get(address, Draw(0))
            number = simplest if draw.value is None else draw.value
        self.record.draws[address] = Draw(int(number != simplest), number)
        return number

    def _address(self):
        frame = inspect.currentframe()
        while frame.f_code.co_filename == __file__:
            frame = frame.f_back
        place = self._step, frame.f_code.co_filename, frame.f_lineno
        self._asked[place] += 1
        if self._asked[place] > _MOST_DRAWS:
            raise RuntimeError("This case never stops drawing.")
        return *place, self._asked[place]


def _name(option):
    name = getattr(option, "name", None)
    return name if isinstance(name, str) else None
