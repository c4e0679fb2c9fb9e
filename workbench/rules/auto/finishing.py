"""The few steps that make a schedule run on a GPU: binding its launches, and placing its on-chip caches."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from operator import methodcaller

from workbench.analysis.roles import ON_CHIP_SHARED
from workbench.errors import ScheduleError
from workbench.ir.buffer import Buffer
from workbench.ir.nodes import HARDWARE_TAGS, Loop, Node, Site, blocks_of, common_loops
from workbench.ir.program import Program
from workbench.rules.auto.choices import Choices
from workbench.rules.auto.gpu.binding import bind_unbound_loops
from workbench.rules.auto.gpu.shared_memory import fetch_cooperatively, fetch_each_k_tile
from workbench.rules.auto.heuristic import Context, Proposal
from workbench.rules.common.queries import only_moves_data, outermost_reduction_depth, own_loops
from workbench.rules.common.schedule_helpers import fused, if_legal, names
from workbench.rules.metaschedule.rule import attempt
from workbench.runtime.obstacles import diagnose, unfinished_parts
from workbench.schedule import Schedule
from workbench.schedule.replay import replayed
from workbench.targets import Target


@dataclass(frozen=True, slots=True)
class Remedy:
    """Steps that have been tried on a copy. Each of `deeds` says what some of them did, as in "move A_shared to k0"."""

    after: Schedule
    deeds: tuple[str, ...] = ()

    @property
    def text(self) -> str:
        return ", then ".join(dict.fromkeys(self.deeds))

    @property
    def title(self) -> str:
        return self.text[:1].upper() + self.text[1:]

    def then(self, other: Remedy) -> Remedy:
        return Remedy(other.after, self.deeds + other.deeds)


def finished(sch: Schedule, target: Target) -> Remedy | None:
    """A copy of `sch` that builds for `target`, or None if binding and placing do not make one."""
    remedy = Remedy(sch.copy())
    # Binding can cut a nest into launches, which strands its caches. So there may be more rounds than parts.
    for _ in range(2 * len(sch.program.sites) + 2):
        diagnosis = diagnose(remedy.after.program, target)
        if diagnosis.runs:
            return remedy
        if any(obstacle.kind != "warp width" for obstacle in diagnosis.obstacles):
            return None
        following = None if diagnosis.obstacles else _next_part(remedy.after, target)
        following = following or _without_warp_scope(remedy.after)
        if following is None:
            return None
        remedy = remedy.then(following)
    return None


def _next_part(sch: Schedule, target: Target) -> Remedy | None:
    """The launches that compute come first, so that the copies have threads to join."""
    program = sch.program
    unbound, stranded = unfinished_parts(program)
    context = _context(program, target)
    computing = [nest for nest in unbound if not _awaits_a_place(program, nest, stranded)]
    if computing:
        return _bound(sch, computing, context)
    beside_threads = [buffer for buffer in stranded if any(map(_is_in_a_bound_loop, program.users(buffer)))]
    if unbound and not beside_threads:
        return _bound(sch, unbound[-1:], context)
    return _placed(sch, (beside_threads or stranded)[0], context)


def _placed(sch: Schedule, buffer: Buffer, context: Context) -> Remedy | None:
    def is_placed(after: Program) -> bool:
        return buffer not in unfinished_parts(after)[1]

    return (
        _first_sound(sch, placements(sch.program, buffer, context), context.target, is_placed)
        or _for_one_reader(sch, buffer)
        or _first_sound(sch, wider_scopes(sch.program, buffer), context.target, is_placed)
    )


def _without_warp_scope(sch: Schedule) -> Remedy | None:
    """For a launch whose threads cannot be made whole warps."""
    for buffer in sch.program.buffers:
        if buffer.scope == "warp":
            proposal = next(wider_scopes(sch.program, buffer))
            after = attempt(sch, proposal.steps)
            return Remedy(after, (proposal.title,)) if after else None
    return None


def _is_in_a_bound_loop(site: Site) -> bool:
    return any(loop.kind in HARDWARE_TAGS for loop in site.loops)


def _context(program: Program, target: Target) -> Context:
    """A warp-scope buffer needs rows of exactly one warp."""
    wanted: dict[str, int] = {}
    for buffer in program.buffers:
        if buffer.scope == "warp":
            wanted |= {f"{site.block.name}.threads": target.gpu.warp for site in program.users(buffer)}
    return Context(target, Choices(wanted))


def _awaits_a_place(program: Program, nest: Node, stranded: Iterable[Buffer]) -> bool:
    """Whether it fills or drains a stranded buffer, and is the side that had best move."""
    block, *others = blocks_of(nest)
    if others or block.reducer or block.buffer in block.inputs:
        return False
    if block.buffer in stranded:
        return only_moves_data(block) or not all(only_moves_data(site.block) for site in program.readers(block.buffer))
    return only_moves_data(block) and any(buffer in stranded for buffer in block.inputs)


def _bound(sch: Schedule, launches: Iterable[Node], context: Context) -> Remedy | None:
    after = sch
    for launch in launches:
        part = replace(sch.program, body=(launch,))
        proposals = [*bind_unbound_loops(part, context), _on_one_thread(launch)]
        remedy = _first_sound(after, proposals, context.target, partial(_leaves_copies_in_place, after.program))
        after = remedy.after if remedy else after
    return None if after is sch else Remedy(after, ("bind to thread blocks and threads",))


def _leaves_copies_in_place(before: Program, after: Program) -> bool:
    """A cache's copy that got thread blocks of its own would be a launch of its own."""
    newly_stranded = set(unfinished_parts(after)[1]) - set(unfinished_parts(before)[1])
    for buffer in newly_stranded:
        bound = [site.block for site in after.users(buffer) if _is_in_a_bound_loop(site)]
        if bound and all(map(only_moves_data, bound)):
            return False
    return True


def _on_one_thread(launch: Node) -> Proposal:
    def steps(sch: Schedule) -> None:
        sch.bind(sch.add_unit_loop(launch.name), "blockIdx.x")

    return Proposal(f"run {launch.name} on one thread", "", steps)


def _first_sound(
    sch: Schedule, proposals: Iterable[Proposal], target: Target, will_do: Callable[[Program], bool]
) -> Remedy | None:
    """The first that is accepted, gives a program that `will_do`, and makes no obstacle."""
    for proposal in proposals:
        after = attempt(sch, proposal.steps)
        if not after or after.step is sch.step or not will_do(after.program):
            continue
        if not diagnose(after.program, target).obstacles:
            return Remedy(after, (proposal.title,))
    return None


def placements(program: Program, buffer: Buffer, context: Context) -> Iterator[Proposal]:
    """Ways to bring a buffer's producer and its consumers into one loop, the usual ones first."""
    writer = program.writers(buffer)[-1]
    readers = [site for site in program.readers(buffer) if site.block.buffer is not buffer]
    if not readers:
        return
    writer_is_bound, reader_is_bound = _is_in_a_bound_loop(writer), _is_in_a_bound_loop(readers[0])
    ways = []  # nothing leaves a bound loop for an unbound nest
    if reader_is_bound or not writer_is_bound:
        ways.append(_producer_places(buffer, writer, readers, context))
    if len(readers) == 1 and (writer_is_bound or not reader_is_bound):
        ways.append(_consumer_places(writer, readers[0]))
    if only_moves_data(readers[0].block) and not only_moves_data(writer.block):  # the reader is a write-back
        ways.reverse()
    for way in ways:
        yield from way


def _inside_a_launch(loops: tuple[Loop, ...]) -> list[Loop]:
    """From the innermost bound loop inwards, and then the loops around it, outwards."""
    bound = [depth for depth, loop in enumerate(loops) if loop.kind in HARDWARE_TAGS]
    if not bound:
        return list(loops)
    ordered = [*loops[bound[-1] :], *reversed(loops[bound[0] : bound[-1]])]
    return [loop for loop in ordered if loop.kind != "vectorized"]


def _producer_places(buffer: Buffer, writer: Site, readers: list[Site], context: Context) -> Iterator[Proposal]:
    name = writer.block.name
    reader = readers[0]
    loops = _inside_a_launch(common_loops(*(site.loops for site in readers)))
    reduction_depth = outermost_reduction_depth(reader)
    if buffer.scope == "shared" and reduction_depth and not writer.block.reducer:
        fetch = partial(fetch_each_k_tile, fetches=[name], reader=reader.block.name, context=context)
        yield Proposal(f"fetch {name} a tile at a time", "", fetch)
    if buffer.scope == "local" and reduction_depth is not None:  # few registers, rather than a whole row
        loops.sort(key=lambda loop: -reader.loops.index(loop))
    for loop in loops:
        title = f"move {name} to {loop.name}"
        if buffer.scope in ON_CHIP_SHARED:
            yield Proposal(title, "", partial(_fetch_at, name=name, at=loop.name, context=context))
        yield Proposal(title, "", methodcaller("compute_at", name, loop.name))


def _fetch_at(sch: Schedule, name: str, at: str, context: Context) -> None:
    """Compute the block there, with the threads around it sharing the work."""
    sch.compute_at(name, at)
    site = sch.step.block_named(name)
    if site.block.buffer.scope == "warp":
        _, lane = sch.split(fused(sch, names(own_loops(site))), [None, context.gpu.warp])
        sch.bind(lane, "threadIdx.x")
        return
    for proposal in fetch_cooperatively(sch.program, context):
        if proposal.title == f"Fetch {name} cooperatively":
            with if_legal(sch):
                proposal.steps(sch)


def _consumer_places(writer: Site, reader: Site) -> Iterator[Proposal]:
    name = reader.block.name
    outside_the_sum = writer.loops[: outermost_reduction_depth(writer)]
    for loop in _inside_a_launch(outside_the_sum):
        yield Proposal(f"move {name} to {loop.name}", "", methodcaller("reverse_compute_at", name, loop.name))


def wider_scopes(program: Program, buffer: Buffer) -> Iterator[Proposal]:
    """The last resort, for a buffer that has no place in its own memory."""
    writer = program.writers(buffer)[0].block.name
    for scope in ("shared", "global") if buffer.scope in ("warp", "local") else ("global",):
        yield Proposal(f"keep {buffer.name} in {scope} memory", "", methodcaller("set_scope", writer, 0, scope))


def _for_one_reader(sch: Schedule, buffer: Buffer) -> Remedy | None:
    """A read cache that serves several nests fits in none. Take its step again, for the block that it named."""
    if len({site.node_at(0) for site in sch.program.readers(buffer)}) < 2:
        return None
    steps = sch.step.from_start()
    made_at = next(at for at, step in enumerate(steps) if buffer.name in buffers_by_name(step.program))
    call = steps[made_at].instructions[-1] if made_at else None
    if call is None or call.method != "cache_read" or len(call.keywords.get("consumer_blocks", ())) == 1:
        return None
    reader = call.arguments[0]
    after = sch.copy()
    try:
        *_, after.step = replayed(sch, steps[made_at:], {"consumer_blocks": [reader]})
    except ScheduleError:
        return None
    return Remedy(after, (f"let {buffer.name} serve {reader} alone",))


def buffers_by_name(program: Program) -> dict[str, Buffer]:
    return {buffer.name: buffer for buffer in program.buffers}
