"""The numbers in a schedule's steps that a sweep can vary, and the values that are worth trying for each."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import Any

from workbench.errors import WorkbenchError
from workbench.integers import ceil_div
from workbench.ir.index import Var
from workbench.primitives import PRIMITIVES
from workbench.primitives.declare import Elsewhere
from workbench.primitives.sampling import divisors
from workbench.rules.auto.choices import PIPELINE_STAGES, powers_of_two
from workbench.rules.metaschedule.tiling import FEWEST_THREADS, MOST_THREADS
from workbench.schedule import Schedule
from workbench.schedule.instruction import Variable
from workbench.schedule.replay import arguments_of
from workbench.schedule.step import Move, Step, successor
from workbench.search.factors import thread_count_factors

_FEWEST_VALUES, _MOST_VALUES = 4, 5
_POSITIONS = ("axis", "at", "factor_axis", "index")  # these integers say where, and not how much
_PADDINGS = (0, 1, 2, 4, 8)


@dataclass(frozen=True, slots=True)
class Place:
    """A call's position in the trace (a move's last call's), its parameter, and if that is a list, a place in it."""

    position: int
    parameter: str
    index: int | None = None


@dataclass(frozen=True, slots=True, repr=False)
class Factor:
    """A number in one of a schedule's steps."""

    name: str
    """What `wb.sweep` calls it. A split's factor has the name of the loop that it makes."""
    value: int
    """What it is in the schedule."""
    values: tuple[int, ...]
    """What a sweep tries, unless it is given others."""
    step: Step
    place: Place
    loop: Var | None = None
    """The loop of the finished schedule that this factor sizes, alone or fused with others."""
    runs_as: str = ""

    @property
    def call(self) -> str:
        """The step that it is in, as Python, or the title of its move."""
        return self.step.move.title if self.step.move else self.step.instructions[-1].call_source()

    def __repr__(self) -> str:
        return f"<{self.name} = {self.value}, of {list(self.values)}, in {self.call}>"


def factors(sch: Schedule) -> dict[str, Factor]:
    """The numbers of a schedule that `wb.sweep` can vary, by name and in the order of its steps.

    They are split factors, pipeline stages, sampled decisions, paddings, skews, integer annotations, and the numbers of
    `wb.moves`. A factor that only repeats the number of threads, as in a cooperative fetch, is left out: a sweep keeps
    it equal to that number.
    """
    if not isinstance(sch, Schedule):
        raise WorkbenchError(f"wb.factors needs a Schedule, not {sch!r:.80}.")
    steps = sch.step.from_start()[1:]
    following = thread_count_factors(sch.original, sch.trace)
    found: dict[str, Factor] = {}
    for *_, step in actions(steps):
        if step.move:
            listed = list(_move_numbers(step, step.move, steps))
        else:
            own = _factors_of(step, steps[steps.index(step) + 1 :])
            listed = [factor for factor in own if (factor.place.position, factor.place.index) not in following]
        for factor in listed:
            name = factor.name
            while name in found:  # a trace may use one name for several loops
                name += "'"
            found[name] = replace(factor, name=name)
    return found


def actions(steps: Sequence[Step]) -> list[Sequence[Step]]:
    """`steps` in the runs in which they were taken: each move's together, and every other one alone."""
    runs: list[Sequence[Step]] = []
    end = len(steps)
    while end > 0:
        move = steps[end - 1].move
        start = end - (move.size if move else 1)
        runs.append(steps[start:end])
        end = start
    return runs[::-1]


def _move_numbers(step: Step, move: Move, steps: Sequence[Step]) -> Iterator[Factor]:
    """A number is named after its parameter. Where other moves have that too, the move or its block comes first."""
    others = [other.move for other in steps if other.move and other is not step]
    for parameter, argument in move.arguments.items():
        namesakes = [other for other in others if parameter in other.arguments]
        name = parameter
        if any(other.arguments["block"] == move.arguments["block"] for other in namesakes):
            name = f"{move.name}.{name}"
        if any(other.name == move.name for other in namesakes) or (namesakes and name == parameter):
            name = f"{move.arguments['block']}.{name}"
        for suffix, index, value in _integers(argument):
            values = _move_values(step, move, parameter, index, value)
            yield Factor(name + suffix, value, values, step, _place(step, parameter, index))


def _move_values(step: Step, move: Move, parameter: str, index: int | None, value: int) -> tuple[int, ...]:
    if parameter == "thread_tile":
        return _around(value, divisors(move.arguments["block_tile"][index]))
    if parameter == "block_tile":
        part = move.arguments["thread_tile"][index]
        longest = max(axis.extent for axis in step.block_named(move.arguments["block"]).block.spatial_axes)
        return _around(value, [part * count for count in powers_of_two(1, 2 * (longest - 1) // part)])
    values = _amounts(parameter, value)
    return tuple(slices for slices in values if slices > 1) if parameter == "slices" else values


def _factors_of(step: Step, later: Sequence[Step]) -> Iterator[Factor]:
    method = step.instructions[-1].method
    if method == "split":
        return _split_factors(step, later)
    if method == "sample_perfect_tile":
        return _drawn_tile_factors(step, later)
    if PRIMITIVES[method].samples:
        return _decision(step, later)
    return _other_numbers(step)


def _split_factors(step: Step, later: Sequence[Step]) -> Iterator[Factor]:
    given = arguments_of(step)
    call = step.instructions[-1]
    written = given["factors"]
    pieces = _results(step)
    rest = written.index(None) if None in written else None
    for index, value in enumerate(written):
        if not isinstance(value, int) or len(written) == 1:
            continue
        taker = rest if rest is not None else int(index == 0)
        others = prod(piece.extent for at, piece in enumerate(pieces) if at not in (index, taker))
        values = _sizes_near(value, ceil_div(given["loop"].extent, others))
        factor = Factor(call.targets[index], value, values, step, _place(step, "factors", index))
        yield _sizing(factor, pieces[index], [step, *later])


def _drawn_tile_factors(step: Step, later: Sequence[Step]) -> Iterator[Factor]:
    """The outermost is left out, as it takes what the others leave."""
    call = step.instructions[-1]
    decision = call.keywords["decision"]
    for index in range(1, len(decision)):
        value = decision[index]
        values = _around(value, divisors(decision[0] * value))
        yield _named_by_use(Factor(call.targets[index], value, values, step, _place(step, "decision", index)), later)


def _decision(step: Step, later: Sequence[Step]) -> Iterator[Factor]:
    """A categorical draw is swept by its candidates, and not by their positions."""
    call = step.instructions[-1]
    given = arguments_of(step)
    decision = given["decision"]
    place = _place(step, "decision")
    if "candidates" in given:
        candidates = given["candidates"]
        values = tuple(sorted(set(candidates)))
        yield _named_by_use(Factor(call.target_names[0], candidates[decision], values, step, place), later)
        return
    assert step.parent
    program = step.parent.program
    readers = program.readers(step.parent.block_named(given["block"]).block.buffer)
    depth = len(readers[0].loops) if readers else 0
    yield Factor(f"{given['block']}.location", decision, tuple(range(Elsewhere.INLINE.value, depth)), step, place)


def _named_by_use(factor: Factor, later: Sequence[Step]) -> Factor:
    """A draw that a split uses is named after the loop that it sizes, and one that an annotation uses after its key."""
    for at, step in enumerate(later):
        call = step.instructions[-1]
        if call.method == "split" and Variable(factor.name) in call.keywords["factors"]:
            index = call.keywords["factors"].index(Variable(factor.name))
            return _sizing(replace(factor, name=call.targets[index]), _results(step)[index], later[at:])
        if call.method == "annotate" and call.arguments[-1] == Variable(factor.name):
            return replace(factor, name=_annotation_name(step))
    return factor


def _other_numbers(step: Step) -> Iterator[Factor]:
    primitive = PRIMITIVES[step.instructions[-1].method]
    given = arguments_of(step)
    key = given.get("ann_key")
    if key in (FEWEST_THREADS, MOST_THREADS):  # bounds on a sketch's draws, which change no kernel
        return
    for parameter in primitive.parameters:
        is_amount = parameter.kind in ("integer", "integers", "factors") or parameter.name == "ann_val"
        if not is_amount or parameter.takes_name or parameter.name in _POSITIONS:
            continue
        name = _annotation_name(step) if key else f"{_subject(step)}.{parameter.name}"
        for suffix, index, value in _integers(given.get(parameter.name, parameter.default)):
            values = _amounts(parameter.name, value)
            yield Factor(name + suffix, value, values, step, _place(step, parameter.name, index))


def _integers(argument: Any) -> Iterator[tuple[str, int | None, int]]:
    """Each in an argument, with what ends its name, and its position if the argument is a list."""
    if _is_integer(argument):
        yield "", None, argument
    elif isinstance(argument, list | tuple):
        for index, value in enumerate(argument):
            if _is_integer(value):
                yield f"[{index}]", index, value


def _is_integer(value: object) -> bool:
    return isinstance(value, int) and not isinstance(value, bool)


def _subject(step: Step) -> str:
    call = step.instructions[-1]
    subject: Any = call.arguments[0] if call.arguments else call.method
    return subject.name if isinstance(subject, Variable) else str(subject)


def _annotation_name(step: Step) -> str:
    key = step.instructions[-1].arguments[1]
    return f"{_subject(step)}.{key.removeprefix('meta_schedule.')}"


def _place(step: Step, parameter: str, index: int | None = None) -> Place:
    return Place(step.length - 1, parameter, index)


def _results(step: Step) -> list[Var]:
    """The loops that its primitive returned."""
    by_variable = {name: var for var, name in step.variables.items()}
    return [by_variable[name] for name in step.instructions[-1].target_names]


def _sizing(factor: Factor, piece: Var, steps: Sequence[Step]) -> Factor:
    """The factor, with what has become of its `piece` by the last of `steps`."""
    for step in steps:
        if step.instructions[-1].method == "fuse" and piece in arguments_of(step)["loops"]:
            (piece,) = _results(step)
    program = steps[-1].program
    loop = successor(program, piece)
    return replace(factor, loop=loop, runs_as=program.loop(loop).kind) if loop else factor


def _sizes_near(value: int, most: int) -> tuple[int, ...]:
    """Powers of two for one that is a power of two, as vectors and warps need. For another, divisors too."""
    sizes = [*powers_of_two(1, most), most]
    if value.bit_count() != 1:
        sizes += divisors(most)
    return _around(value, sizes)


def _amounts(parameter: str, value: int) -> tuple[int, ...]:
    if parameter == "stages":
        return tuple(sorted({*PIPELINE_STAGES, value}))
    if parameter in ("offset", "delay"):
        return tuple(sorted({*_PADDINGS, value}))
    if value < 0:
        return tuple(-amount for amount in reversed(_amounts(parameter, -value)))
    return _around(value, powers_of_two(1, max(2 * value, 8)))


def _around(value: int, options: Iterable[int]) -> tuple[int, ...]:
    """`value` and its neighbours. Most are smaller, since larger tiles soon spill and take long to compile."""
    ordered = sorted({*options, value})
    end = max(ordered.index(value) + 2, _FEWEST_VALUES)
    return tuple(ordered[:end][-_MOST_VALUES:])
