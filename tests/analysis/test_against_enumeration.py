"""Regions, the prover, the solver and inverses, each against a list of all the points."""

from collections import defaultdict

import pytest

from support.random_indices import points, random_bound, random_facts, random_index, random_vars
from workbench.analysis.accesses import Access
from workbench.analysis.conflicts import find_conflict, proved_apart
from workbench.analysis.inverse import invert
from workbench.analysis.prover import pinned
from workbench.analysis.regions import footprint, hull
from workbench.analysis.solve import solve
from workbench.ir.buffer import Buffer
from workbench.ir.index import Index, Var
from workbench.ir.simplify import simplify

BUFFER = Buffer("X", (1000,), "float32")


def nests(cases, count):
    for _, rng in cases.each(range(count)):
        yield rng, random_vars(rng)


def random_samples(rng, variables):
    first = random_index(rng, variables, rng.randint(0, 2))
    indices = [
        first,
        *rng.sample([first + 1, first - 3, first * -1, random_index(rng, variables, 1)], rng.randint(0, 2)),
    ]
    return [(index, random_facts(rng, variables, index)) for index in indices]


def some_of(rng, variables):
    return frozenset(rng.sample(variables, rng.randint(0, 2)))


def test_a_hull_holds_every_element_touched(cases):
    for rng, variables in nests(cases, 1000):
        samples, fixed = random_samples(rng, variables), some_of(rng, variables)
        region = hull([(simplify(index, facts), facts) for index, facts in samples], fixed)
        assert region.base.vars <= fixed
        for index, facts in samples:
            for point in points(variables, facts):
                assert 0 <= index.evaluate(point) - region.base.evaluate(point) < region.extent, (samples, fixed)


def test_a_footprint_gives_each_element_its_own_digits(cases):
    for rng, variables in nests(cases, 1000):
        samples, fixed = random_samples(rng, variables), some_of(rng, variables)
        base, levels = footprint([(simplify(index, facts), facts) for index, facts in samples], fixed)
        spelled = {}
        for number, (index, facts) in enumerate(samples):
            for point in points(variables, facts):
                digits = [level.digits[number].evaluate(point) for level in levels]
                assert all(0 <= digit < level.count for digit, level in zip(digits, levels, strict=True)), samples
                offset = sum(digit * level.stride for digit, level in zip(digits, levels, strict=True))
                assert index.evaluate(point) == base.evaluate(point) + offset, samples
                assert spelled.setdefault(offset, digits) == digits, samples


def test_a_footprint_leaves_out_regular_gaps():
    tile, virtual, lane = Var("tile", 8), Var("virtual", 2), Var("lane", 4)
    base, levels = footprint([(tile.index * 4 + virtual.index * 32 + lane.index, ())], frozenset([tile]))
    assert (base, [(level.stride, level.count) for level in levels]) == (tile.index * 4, [(32, 2), (1, 4)])


def test_what_the_prover_pins_is_equal(cases):
    proofs = 0
    for rng, variables in nests(cases, 1500):
        indices = tuple(random_index(rng, variables, rng.randint(0, 2)) for _ in range(rng.randint(1, 2)))
        facts, equal = random_facts(rng, variables, indices[0]), some_of(rng, variables)
        proved = [var for var in variables if var in pinned(indices, facts, equal) - equal]
        proofs += bool(proved)
        seen = {}
        for point in points(variables, facts):
            key = (*(index.evaluate(point) for index in indices), *(point[var] for var in equal))
            values = [point[var] for var in proved]
            assert seen.setdefault(key, values) == values, (indices, facts, equal)
    assert proofs > 500


def test_the_solver_finds_the_first_point_or_shows_that_there_is_none(cases):
    for rng, variables in nests(cases, 400):
        bounds = tuple(random_bound(rng, random_index(rng, variables), variables) for _ in range(3))
        found, expected = solve(bounds, variables), points(variables, bounds)
        assert ([{var: found[var] for var in variables}] if found else []) == expected[:1], bounds


def test_a_conflict_is_found_exactly_when_there_is_one(cases):
    for rng, variables in nests(cases, 500):
        samples = random_samples(rng, variables)
        first, second = (
            Access(BUFFER, (i,), facts, tuple(variables), True, None) for i, facts in (samples[0], samples[-1])
        )
        *outer, var = variables[: rng.randint(1, 3)]
        counters = defaultdict(lambda: (set(), set()))
        for side, access in enumerate((first, second)):
            for point in points(variables, access.conditions):
                counters[access.indices[0].evaluate(point), *(point[v] for v in outer)][side].add(point[var])
        rises = any(early and late and min(early) < max(late) for early, late in counters.values())

        assert bool(find_conflict(first, second, outer, rises=var)) == rises, samples
        if proved_apart([first, second], frozenset(outer), frozenset([var])):
            assert all(len(early | late) == 1 for early, late in counters.values()), samples


def test_an_inverse_gives_back_the_axes(cases):
    found = 0
    for rng, variables in nests(cases, 600):
        indices = [random_index(rng, variables, rng.randint(0, 1)) for _ in range(rng.randint(1, 3))]
        element = [Var("element", 1000) for _ in indices]
        every = points(variables)
        indices = [index - min(index.evaluate(point) for point in every) for index in indices]
        if inverse := invert(indices, element):
            found += 1
            for point in every:
                at = {var: index.evaluate(point) for var, index in zip(element, indices, strict=True)}
                assert all(index.evaluate(at) == point[axis] for axis, index in inverse.items()), indices
    assert found > 50


I, J = Var("i", 4), Var("j", 6)  # noqa: E741
FLAT = I.index * 6 + J.index


@pytest.mark.parametrize(
    ("indices", "invertible"),
    [
        ([J.index, I.index], True),
        ([I.index * -1 + 3, J.index * 2 + 1], True),
        ([FLAT], True),
        ([FLAT.digit(8), FLAT.digit(1, 8)], True),
        ([I.index + J.index], False),
        ([I.index.digit(2), J.index], False),
    ],
    ids=["transpose", "mirror and stride", "flatten", "reshape", "window", "upsample"],
)
def test_one_to_one_accesses_have_an_inverse(indices: list[Index], invertible):
    assert (invert(indices, [Var("element", 24) for _ in indices]) is not None) == invertible
