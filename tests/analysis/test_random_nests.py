"""On random nests, against enumeration: a step is accepted exactly when it keeps every dependence.

The oracle lists every run with its time, a tuple of positions and counters, and applies each step to those times.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass
from itertools import combinations

import pytest

import workbench as wb
from support.checks import refusal, witness
from support.random_loops import define, random_source
from workbench.ir.expr import loads
from workbench.ir.nodes import Loop


@dataclass(frozen=True, eq=False)
class Run:
    """`time` is (position, counter, position, counter, ..., position), so the counter at depth d is at 2d + 1."""

    block: str
    name: str
    time: tuple
    loops: tuple
    writes: str
    reads: frozenset


def runs_of(body, counters=None, time=()):
    counters = counters or {}
    for position, node in enumerate(body):
        if isinstance(node, Loop):
            for counter in range(node.extent):
                yield from runs_of(node.body, {**counters, node.var: counter}, (*time, position, counter))
        elif all(bound.evaluate(counters) for bound in node.conditions):
            at = {axis: index.evaluate(counters) for axis, index in node.bindings.items()}
            touched = (node.target, *(load for load, _ in loads(node.value)))
            writes, *reads = (f"{x.buffer.name}{[index.evaluate(at) for index in x.indices]}" for x in touched)
            name = f"{node.name}({', '.join(f'{axis.name}={axis.value(at[axis])}' for axis in node.axes)})"
            yield Run(node.name, name, (*time, position), tuple(counters), writes, frozenset(reads))


def dependences(runs):
    """Each (kind, earlier run, later run, element)."""
    users = defaultdict(list)
    for run in runs:
        for element in {run.writes, *run.reads}:
            users[element].append(run)
    for element, touching in users.items():
        for early, late in combinations(touching, 2):
            first, second = early.writes == element, late.writes == element
            kinds = {"flow": first and element in late.reads, "anti": element in early.reads and second}
            kinds["output"] = first and second
            yield from ((kind, early, late, element) for kind, holds in kinds.items() if holds)


def changed(time, changes):
    return tuple(changes.get(place, value) for place, value in enumerate(time))


def steps_on(program, path, rng):
    """The steps worth trying on the last loop of `path`, each with what it does to the time of a run inside it.

    A loop may be parallel exactly if it could run backwards.
    """
    loop, at, name = path[-1], 2 * len(path) - 1, path[-1].name
    for step in ("reverse", "parallel"):
        yield (step, name), lambda t: changed(t, {at: -t[at]})
    if loop.extent > 1:
        yield ("peel", name, rng.choice([1, -1])), lambda t: t
    for cut in range(1, len(loop.body)):
        yield ("fission", name, cut), lambda t, c=cut: changed(t, {at - 1: t[at - 1] + (t[at + 1] >= c) / 2})
    for depth, outer in enumerate(path[:-1]):
        there, factor = 2 * depth + 1, rng.choice([1, 2, -1])
        yield ("skew", outer.name, name, factor), lambda t, o=there, f=factor: changed(t, {at: t[at] + f * t[o]})
        if all(len(between.body) == 1 for between in path[depth:-1]):
            yield ("reorder", name, outer.name), lambda t, o=there: changed(t, {at: t[o], o: t[at]})
    siblings = program.children(path[:-1])
    if (place := siblings.index(loop)) and isinstance(first := siblings[place - 1], Loop):
        shift, misfit = divmod(loop.var.start - first.var.start, loop.var.step)
        shift *= loop.var.step == first.var.step and not misfit
        for delay in (0, 1, -1):
            moves = {at - 1: -1, at: shift + delay, at + 1: len(first.body)}
            yield ("merge", first.name, name, delay), lambda t, m=moves: changed(t, {n: t[n] + m[n] for n in m})


def steps(program, runs, rng):
    for var, path in program.path_to.items():
        for step, change in steps_on(program, path, rng):
            yield step, {run: change(run.time) if var in run.loops else run.time for run in runs}


def random_nest(rng):
    return wb.Schedule(wb.loops(define(random_source(rng, largest=4, scalars=False))))


def original_name(run):
    return run.name.replace("_peeled", "")


def test_a_step_is_accepted_exactly_when_it_keeps_every_dependence(cases):
    verdicts = Counter()
    for seed, rng in cases.each(range(45)):
        sch = random_nest(rng)
        for _ in range(2):
            runs, legal = list(runs_of(sch.program.body)), []
            pairs = list(dependences(runs))
            for (step, *arguments), times in steps(sch.program, runs, rng):
                broken = {(a.name, b.name, element) for _, a, b, element in pairs if times[a] > times[b]}
                verdicts[step, bool(broken)] += 1
                trial = sch.copy()
                if broken:
                    assert witness(refusal(trial, step, *arguments)) in broken, (seed, step, arguments)
                    continue
                getattr(trial, step)(*arguments)
                if step != "parallel":
                    order = [original_name(run) for run in runs_of(trial.program.body)]
                    assert order == [original_name(run) for run in sorted(runs, key=times.get)], (seed, step, arguments)
                    legal += [trial] * (step != "peel")
            sch = rng.choice(legal or [sch])
    for step in ("reverse", "parallel", "fission", "merge", "reorder"):
        assert min(verdicts[step, True], verdicts[step, False]) >= 5, verdicts
    assert min(verdicts["skew", False], verdicts["peel", False]) >= 50


SIGNS = {"<": {1}, "=": {0}, ">": {-1}, "<=": {0, 1}, ">=": {-1, 0}, "*": {-1, 0, 1}}


@pytest.mark.parametrize("first", [100, 120])
def test_the_listed_dependences_are_those_that_enumeration_finds(first, cases):
    for seed, rng in cases.each(range(first, first + 20)):
        sch = random_nest(rng)
        if seed % 2:
            sch.split(rng.choice(list(sch.program.path_to)).name, [None, 2])
        distances, examples = defaultdict(set), defaultdict(set)
        for kind, early, late, element in dependences(list(runs_of(sch.program.body))):
            shared = [a for a, b in zip(early.loops, late.loops, strict=False) if a is b]
            distance = tuple(late.time[2 * d + 1] - early.time[2 * d + 1] for d in range(len(shared)))
            carrier = next((var.name for var, gap in zip(shared, distance, strict=True) if gap), None)
            key = kind, element.partition("[")[0], early.block, late.block, carrier
            distances[key].add(distance)
            examples[key].add((early.name, late.name, element))

        listed = defaultdict(list)
        for one in sch.dependences():
            key = one.kind, one.buffer, one.source, one.sink, one.carried_by
            listed[key].append(one)
            assert (str(one.example.source), str(one.example.sink), str(one.example.element)) in examples[key], seed
        assert listed.keys() == distances.keys(), seed
        for key, found in distances.items():
            for depth, gaps in enumerate(map(set, zip(*found, strict=True))):
                signs = {(gap > 0) - (gap < 0) for gap in gaps}
                claimed = set().union(*(SIGNS[one.direction[depth]] for one in listed[key]))
                assert claimed == signs or (claimed == SIGNS["*"] and signs == {-1, 1}), (seed, key)
                constants = {one.distance[depth] for one in listed[key]}
                assert constants == gaps or (None in constants and len(gaps) > 1), (seed, key)


def test_dependences_as_text_and_html():
    a, k = wb.placeholder((4, 4), name="A"), wb.reduce_axis(4)
    sch = wb.Schedule(wb.program([a], [wb.compute((4,), lambda i: wb.sum(a[i, k], k), name="<S>")]))
    found = sch.dependences()
    assert (
        repr(found[0])
        == "flow (reduction) on <S>, <S> -> <S>: distance (0, *) and direction (=, <) in (i, k), carried by k"
    )
    assert "&lt;S&gt;" in found._repr_html_() and "<S>" not in found._repr_html_()
    assert found.carried_by(sch.get_loops("<S>")[1]) == found
    assert repr(found.carried_by("i")) == "No dependences."
