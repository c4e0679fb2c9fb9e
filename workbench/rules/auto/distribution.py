"""Loop distribution: giving statements nests of their own, as far as the cycles among their dependences allow."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import replace
from functools import partial
from itertools import combinations, product

from workbench.analysis.accesses import accesses, write_of
from workbench.analysis.conflicts import carried_conflict, find_conflict
from workbench.analysis.dependences import iteration_conflict, swap_conflict
from workbench.errors import ScheduleError
from workbench.ir.expr import loads
from workbench.ir.index import Var
from workbench.ir.nodes import HARDWARE_TAGS, Loop, Site, blocks_of, loops_of
from workbench.ir.program import Program
from workbench.primitives.orders import buffers_in
from workbench.primitives.updates import term_of
from workbench.rules.auto.heuristic import Context, Proposal
from workbench.rules.common.queries import is_plain_loop, iterations, own_loops
from workbench.rules.common.schedule_helpers import name_of, names
from workbench.schedule import Schedule

_SHORTEST_SUM = 8


def path_of(sch: Schedule, loop: str) -> tuple[Loop, ...]:
    """The loops down to the one of that name, as they now stand."""
    return sch.program.path_to[sch.step.loop_named(loop)]


def _argument_bytes(program: Program) -> int:
    return sum(buffer.nbytes for buffer in {*program.inputs, *program.outputs})


def require_modest_memory(before: Program, after: Program) -> None:
    """Refuse steps that have grown the temporary arrays past twice the arguments."""
    if _temporary_bytes(after) > max(2 * _argument_bytes(after), _temporary_bytes(before)):
        raise ScheduleError("The temporary arrays would take more than twice the memory of the arguments.")


def _temporary_bytes(program: Program) -> int:
    """A variable has a dimension for each loop of its scope, and becomes an array once it leaves one of them."""
    total = 0
    for buffer in program.buffers:
        if buffer.scope == "global" and not program.is_argument(buffer):
            scope = program.allocation_path(buffer)
            if len(scope) < len(buffer.shape) and not any(loop.kind in HARDWARE_TAGS for loop in scope):
                total += buffer.nbytes
    return total


def _components(program: Program, path: tuple[Loop, ...]) -> list[list[int]]:
    """The positions in a loop's body, in groups that must share a loop, and in an order in which those can run."""
    loop = path[-1]
    body = loop.body
    positions = range(len(body))
    # A variable that is cut off from its readers becomes an array, so a large one keeps them together.
    large = {buffer for buffer in loop.allocates if buffer.nbytes > _argument_bytes(program)}
    precedes = {(position, position) for position in positions}
    for early, late in combinations(positions, 2):
        first, second = body[early], body[late]
        is_tied = bool(large & buffers_in((first,)) & buffers_in((second,)))
        if is_tied or swap_conflict(path, (second,), (first,), rises=loop.var):
            precedes.add((late, early))
        is_needed_at_once = is_tied or iteration_conflict(path, first, second)
        if is_needed_at_once or swap_conflict(path, (first,), (second,), rises=loop.var):
            precedes.add((early, late))
    for middle, start, end in product(positions, repeat=3):
        if (start, middle) in precedes and (middle, end) in precedes:
            precedes.add((start, end))

    groups = []
    left = list(positions)
    while left:
        ready = next(at for at in left if all((at, other) in precedes for other in left if (other, at) in precedes))
        groups.append([other for other in left if (other, ready) in precedes])
        left = [other for other in left if other not in groups[-1]]
    return groups


def isolate(sch: Schedule, loop: str, blocks: Collection[str]) -> list[str]:
    """Cut the loop, and those inside it, before and after each of `blocks`. Returns the loops that it has become.

    for i: A; B; C; D   ->   for i: A; B      for C
                             for i: C
                             for i: D
    """

    def is_wanted(*positions: int) -> bool:
        body = path_of(sch, loop)[-1].body
        return any(block.name in blocks for position in positions for block in blocks_of(body[position]))

    for node in path_of(sch, loop)[-1].body:
        if isinstance(node, Loop) and any(block.name in blocks for block in blocks_of(node)):
            isolate(sch, node.name, blocks)

    parts: list[list[int]] = []
    for group in _components(sch.program, path_of(sch, loop)):
        if parts and not is_wanted(*parts[-1], *group):
            parts[-1] = sorted(parts[-1] + group)
        else:
            parts.append(group)
    order = [position for part in parts for position in part]
    if order != sorted(order):
        sch.reorder_statements(loop, order)
    pieces = [loop]
    for part in parts[:-1]:
        pieces.append(name_of(sch.fission(pieces[-1], len(part))))
    return pieces


def sum_products_first(program: Program, context: Context) -> Iterator[Proposal]:
    """A product whose outer loops run in order only because they overwrite its target or its operand.

    for r: (for p, s: row[p] += A[r, s] * C[s, p]); ...   ->   for r, p: row_rf[r, p] = sum over s of A[r, s] * C[s, p]
                                                               for r: (for p: row[p] += row_rf[r, p]); ...
    """
    for site in program.sites:
        if _is_product(site) and _is_ordered_by_its_target(site) and not _reads_results(site):
            block = site.block
            yield Proposal(
                f"Sum the products of {block.name} first",
                f"The loops around {block.name} run in order because they overwrite {block.buffer.name}, but its sums "
                "need nothing that those compute. In a nest of their own they are independent. Reassociating them may "
                "change how the result rounds.",
                partial(_sum_first, name=block.name),
            )


def _is_product(site: Site) -> bool:
    """Whether it is an update by several operands, summed over loops of its own, among plain loops."""
    block = site.block
    term = term_of(block)
    if term is None or len(site.loops) < 3 or len(list(loads(term))) < 2:
        return False
    return iterations(_summed_loops(site)) >= _SHORTEST_SUM and all(map(is_plain_loop, loops_of(site.loops[:1])))


def _summed_loops(site: Site) -> list[Loop]:
    """Those that hold only the update, and stay at one element."""
    return [loop for loop in own_loops(site) if loop.var not in _written(site)]


def _written(site: Site) -> set[Var]:
    return {var for index in write_of(site).simple_indices for var in index.vars}


def _is_ordered_by_its_target(site: Site) -> bool:
    """A loop that only repeats the update is more of its sum, and does not count."""
    group = accesses([site], site.block.buffer)
    summed = _summed_loops(site)
    for depth, loop in enumerate(site.loops):
        if loop not in summed and carried_conflict(group, site.vars[:depth], loop.var):
            return True
    return False


def _reads_results(site: Site) -> bool:
    """Whether its term reads an element after its nest has written it."""
    sites = site.loops[0].sites
    earlier = {other.block for other in sites[: sites.index(site)]}
    term = replace(site.block, value=term_of(site.block) or site.block.value)
    for other, read in product(sites, accesses([Site(term, site.loops)])):
        write = write_of(other)
        if read.writes or read.buffer is not write.buffer:
            continue
        shared = [var for var in write.loops if var in read.loops]
        if any(find_conflict(write, read, shared[:level], rises=var) for level, var in enumerate(shared)):
            return True
        if other.block in earlier and find_conflict(write, read, shared):
            return True
    return False


def _sum_first(sch: Schedule, name: str) -> None:
    before = sch.program
    site = sch.step.block_named(name)
    own, summed = names(own_loops(site)), names(_summed_loops(site))
    order = [*(loop for loop in own if loop not in summed), *summed]
    if order != own:
        sch.reorder(*order)
    sums = name_of(sch.rfactor(sch.add_unit_loop(summed[0]), factor_axis=0))
    isolate(sch, sch.step.block_named(sums).loops[0].name, [sums])
    if len(sch.step.block_named(sums).loops[0].sites) > 1:
        raise ScheduleError(f"The sums of {name} need what its loops compute.")
    require_modest_memory(before, sch.program)
