"""On loops that update an array in place, a step is accepted exactly when it keeps every dependence."""

from itertools import combinations

import workbench as wb
from support.checks import assert_keeps_meaning, refusal, witness
from support.random_indices import points
from workbench.ir.buffer import Buffer
from workbench.ir.expr import Binary, Load
from workbench.ir.index import Bound, Var
from workbench.ir.nodes import Block, nest
from workbench.ir.program import Program


def in_place(extents, write, *reads, domain=lambda *_: ()):
    """`A[write] = A[read] + A[read] + ...`, where each is a function of the axes."""
    array = Buffer("A", (64, 64), "float32")
    axes, loops = (tuple(map(Var, "ijk", extents)) for _ in range(2))
    indices = [axis.index for axis in axes]
    target, value, *others = (Load(array, tuple(access(*indices))) for access in (write, *reads))
    for other in others:
        value = Binary("+", value, other)
    bindings = {axis: loop.index for axis, loop in zip(axes, loops, strict=True)}
    block = Block("A", axes, target, value, domain=domain(*indices), bindings=bindings)
    return wb.Schedule(Program((array,), (array,), (nest(loops, block),)))


def random_stencil(rng):
    def access():
        di, dj = rng.choice([0, 0, 1, -1, 2]) + 8, rng.choice([0, 0, 1, -1, -2]) + 8
        forms = [lambda i, j: (i + di, j + dj)] * 6
        forms += [lambda i, j: (j + di, i + dj), lambda i, j: (i * 2 + di, j + dj), lambda i, j: (i + di, i - j + dj)]
        return rng.choice([*forms, lambda i, j: (i + di, j.digit(2) + dj)])

    triangle = rng.random() < 0.2
    accesses = [access() for _ in range(rng.randint(2, 3))]
    sch = in_place(
        (rng.randint(2, 5), rng.randint(2, 6)), *accesses, domain=lambda i, j: (Bound(i - j, 0, None),) * triangle
    )
    for _ in range(rng.randint(0, 2)):
        loops = sch.get_loops("A")
        if len(loops) > 1 and rng.random() < 0.3:
            sch.fuse(*loops[-2:])
        else:
            sch.split(rng.choice(loops), [None, rng.randint(2, 3)])
    return sch


def dependences(program):
    """Each two iterations that touch one element, one of them writing it, with the witness that would show them."""
    (site,) = program.sites
    block, runs = site.block, []
    reads = [block.value] if isinstance(block.value, Load) else [block.value.left, block.value.right]
    for loops in points(site.vars, block.conditions):
        at = {axis: index.evaluate(loops) for axis, index in block.bindings.items()}
        touched = [f"A{[index.evaluate(at) for index in load.indices]}" for load in (block.target, *reads)]
        runs.append((loops, "A(i={}, j={})".format(*at.values()), touched))
    for (early, source, first), (late, sink, second) in combinations(runs, 2):
        for element in ({first[0]} & {*second}) | ({second[0]} & {*first}):
            yield early, late, (source, sink, element)


def assert_accepted_unless(broken, sch, step, *arguments):
    if broken:
        assert witness(refusal(sch, step, *arguments)) in broken, sch
    else:
        getattr(sch, step)(*arguments)
    return bool(broken)


def test_reorder_is_accepted_exactly_when_no_dependence_is_reversed(cases):
    refused = 0
    for _, rng in cases.each(range(300)):
        sch = random_stencil(rng)
        order = rng.sample(sch.get_loops("A"), len(sch.get_loops("A")))
        broken = {
            shown
            for early, late, shown in dependences(sch.program)
            if [early[loop.var] for loop in order] > [late[loop.var] for loop in order]
        }
        refused += assert_accepted_unless(broken, sch, "reorder", *order)
    assert 50 < refused < 250


def test_parallel_is_accepted_exactly_when_the_loop_carries_no_dependence(cases):
    refused = 0
    for _, rng in cases.each(range(300)):
        sch = random_stencil(rng)
        *outer, loop = sch.get_loops("A")[: rng.randint(1, 4)]
        broken = {
            shown
            for early, late, shown in dependences(sch.program)
            if early[loop.var] != late[loop.var] and all(early[o.var] == late[o.var] for o in outer)
        }
        refused += assert_accepted_unless(broken, sch, rng.choice(["parallel", "vectorize"]), loop)
    assert 50 < refused < 250


def test_the_witness_is_the_smallest_one():
    sch = in_place((8, 8), lambda i, j: (i + 1, j), lambda i, j: (i, j + 2))
    assert witness(refusal(sch, "reorder", "j", "i")) == ("A(i=0, j=2)", "A(i=1, j=0)", "A[1, 2]")


def test_a_reorder_cannot_take_away_what_made_a_loop_parallel():
    sch = in_place((8, 8), lambda i, j: (i + 1, j + 1), lambda i, j: (i, j))
    sch.parallel("j")
    assert "j cannot be parallel" in str(refusal(sch, "reorder", "j", "i"))


def test_a_block_that_updates_in_place_reads_a_fresh_copy_of_each_row():
    sch = in_place((8, 8), lambda i, j: (i + 1, j), lambda i, j: (i, j))
    copy = sch.cache_read("A", 0, "local")
    assert [loop.name for loop in sch.get_loops(copy)] == ["i", "aj"]
    assert_keeps_meaning(sch)
