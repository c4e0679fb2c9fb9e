"""The properties that the passes' contracts are made of, in the order in which they come to hold."""

from __future__ import annotations

from collections import Counter
from collections.abc import Container
from itertools import pairwise

from workbench.ir.index import ZERO, Digit, Index, Var
from workbench.ir.nodes import HARDWARE_TAGS, THREAD_TAGS, VIRTUAL_TAGS, blocks_of
from workbench.ir.printer import format_expr, format_index
from workbench.ir.simplify import interval, simplify
from workbench.lower.buffers import PitchedBuffer
from workbench.lower.declare import Problems, launch_property, program_property
from workbench.lower.function import Function
from workbench.lower.launches import reduces_across_threads
from workbench.lower.state import State
from workbench.lower.statements import (
    Barrier,
    Commit,
    Copy,
    If,
    Let,
    Store,
    TileCall,
    VectorStore,
    Wait,
    allocated_in,
    indices_of,
    loops,
    placed_stores,
    stores,
    touched_buffers,
    walk,
)


def _loops_of_kind(function: Function, kinds: Container[str]) -> Problems:
    for loop in loops(function.root):
        if loop.kind in kinds:
            yield f"the loop {loop.var.name} is still {loop.kind}"


def _buffers_in(function: Function, scope: str) -> Problems:
    for buffer in function.buffers(scope):
        yield f"{buffer.name} is still allocated with the scope {scope}"


@program_property
def explicit_inits(state: State) -> Problems:
    """Each reduction has an init of its own, unless its threads will store the total outright."""
    for site in state.program.sites:
        block = site.block
        stored_outright = state.target.is_gpu and reduces_across_threads(site)
        if block.reducer and not block.accumulates and not stored_outright:
            yield f"the reduction {block.name} has no init"


@program_property
def launches(state: State) -> Problems:
    """Each block belongs to exactly one launch."""
    launched = Counter(block.key for function in state.functions for block in blocks_of(function.nest))
    for site in state.program.sites:
        if launched[site.block.key] != 1:
            yield f"{site.block.name} is in {launched[site.block.key]} launches"


@launch_property
def guards_on_stores(function: Function) -> Problems:
    """There is no `if` statement: each store carries all of its own guards."""
    for statement, _ in walk(function.root.body):
        if isinstance(statement, If):
            yield f"there is a branch on {format_expr(statement.condition)}"


@launch_property
def matched(function: Function) -> Problems:
    """Each tensorized block has a form of its intrinsic."""
    for block in blocks_of(function.nest):
        if block.intrinsic and block not in function.matches:
            yield f"{block.name} has no form of {block.intrinsic}"


@launch_property
def sized(function: Function) -> Problems:
    """Each bound loop has a hardware index that is at least as long."""
    for loop in loops(function.root):
        index = function.hardware.get(loop.kind)
        available = index.extent if index else 1
        if loop.kind in HARDWARE_TAGS and loop.var.extent > available:
            yield f"the loop {loop.var.name} is longer than {loop.kind}"


@launch_property
def no_tensorized_loops(function: Function) -> Problems:
    """Calls have replaced the tensorized loops."""
    return _loops_of_kind(function, ("tensorized",))


@launch_property
def no_fragments(function: Function) -> Problems:
    """No statement touches a whole fragment, only one lane's part."""
    for buffer in touched_buffers(function.root):
        if buffer in function.fragments:
            yield f"{buffer.name} is still a whole fragment"


@launch_property
def memory_chosen(function: Function) -> Problems:
    """No loop allocates a global buffer."""
    return _buffers_in(function, "global")


@launch_property
def private_reductions(function: Function) -> Problems:
    """Where threads share a reduction axis, each adds to a partial result that they then combine."""
    combined = {store.target.buffer for store in stores(function.root) if store.everywhere}
    for store, path in placed_stores(function.root):
        reducing = store.block.feeding(store.block.reduce_axes)
        is_shared = any(loop.kind in THREAD_TAGS and loop.var in reducing for loop in path)
        if is_shared and store.target.buffer not in combined:
            yield f"several threads add to {store.target.buffer.name} at once"


@launch_property
def no_bound_loops(function: Function) -> Problems:
    """No loop is bound to blockIdx or threadIdx."""
    return _loops_of_kind(function, HARDWARE_TAGS)


@launch_property
def distributed(function: Function) -> Problems:
    """Threads that share a store's target differ in what they do there, or only one of them runs it."""
    allocated = allocated_in(function.root)
    for buffer in function.private_to:
        if buffer not in allocated:
            yield f"`private_to` lists {buffer.name}, which the launch does not allocate"
    for store in stores(function.root):
        buffer = store.target.buffer
        separate = {*function.replicated_over(buffer), *function.private_to.get(buffer, ())}
        for var in function.hardware.values():
            if var not in separate and var not in store.vars and var not in store.spread:
                yield f"every {var.name} runs the same store to {buffer.name}"


@launch_property
def virtual_loops_marked(function: Function) -> Problems:
    """Each loop that is to be interleaved is "virtual" or "vectorized", and none has a vthread tag."""
    return _loops_of_kind(function, VIRTUAL_TAGS)


@launch_property
def compact(function: Function) -> Problems:
    """Each allocated buffer has a layout that gives one offset."""
    for buffer in allocated_in(function.root):
        if buffer.layout is None or len(buffer.layout.position) != 1:
            yield f"{buffer.name} has not been compacted"


@launch_property
def interleaved(function: Function) -> Problems:
    """No loop is virtual, and a vectorized loop holds exactly one store."""
    yield from _loops_of_kind(function, ("virtual",))
    for loop in loops(function.root):
        holds_one_store = len(loop.body) == 1 and isinstance(loop.body[0], Store)
        if loop.kind == "vectorized" and not holds_one_store:
            yield f"the vectorized loop {loop.var.name} does not hold exactly one store"


@launch_property
def no_staged_loops(function: Function) -> Problems:
    """Each software pipeline is written out."""
    for loop in loops(function.root):
        if loop.stages > 1:
            yield f"the loop {loop.var.name} still has {loop.stages} stages"


@launch_property
def synchronized(function: Function) -> Problems:
    """Barriers are in place, and one follows each wait for copies that other threads may read."""
    if not function.threads:
        return
    statements = [statement for statement, _ in walk(function.root.body)]
    for statement, following in pairwise(statements):
        if isinstance(statement, Wait) and not isinstance(following, Barrier):
            yield "no barrier follows a wait"


@launch_property
def flat(function: Function) -> Problems:
    """Each buffer has one dimension and no layout, and scratch memory has become arrays."""
    yield from _buffers_in(function, "scratch")
    yield from _buffers_in(function, "vtcm")
    for buffer in (*allocated_in(function.root), *touched_buffers(function.root)):
        if len(buffer.shape) != 1 or buffer.layout:
            yield f"{buffer.name} is not flat"


@launch_property
def addressed(function: Function) -> Problems:
    """Each intrinsic takes pointers and strides."""
    for store in stores(function.root):
        if isinstance(store, TileCall):
            yield f"{store.block.name} still calls its intrinsic on tiles"


@launch_property
def no_warp_buffers(function: Function) -> Problems:
    """Registers and shuffles have replaced the warp-scope buffers."""
    return _buffers_in(function, "warp")


@launch_property
def no_vector_loops(function: Function) -> Problems:
    """Wide statements or scalar loops have replaced the vectorized loops."""
    return _loops_of_kind(function, ("vectorized",))


@launch_property
def aligned_copies(function: Function) -> Problems:
    """Each wide copy reads and writes at a multiple of its width."""
    for store in stores(function.root):
        if not isinstance(store, Copy):
            continue
        for load in (store.target, store.source):
            remainder = simplify(load.indices[0].digit(1, store.lanes), store.when)
            if remainder != ZERO:
                yield f"a copy of {store.lanes} elements at {format_expr(load)} may not be aligned"


@launch_property
def waits_match_copies(function: Function) -> Problems:
    """A launch commits and waits exactly if it has an asynchronous copy."""
    kinds = {type(statement) for statement, _ in walk(function.root.body)}
    copies = any(isinstance(store, Copy) and store.asynchronous for store in stores(function.root))
    if copies and not {Commit, Wait} <= kinds:
        yield "an asynchronous copy is never waited for"
    if not copies and not kinds.isdisjoint({Commit, Wait}):
        yield "there is a wait, but no asynchronous copy"


@launch_property
def swizzled(function: Function) -> Problems:
    """No buffer is still to be swizzled."""
    for buffer in allocated_in(function.root):
        if isinstance(buffer, PitchedBuffer):
            yield f"{buffer.name} has not been swizzled"


@launch_property
def shared_placed(function: Function) -> Problems:
    """Each shared buffer has its place in the thread block's memory."""
    for buffer in function.buffers("shared"):
        if buffer not in function.shared_space.offsets:
            yield f"{buffer.name} has no place"


@launch_property
def guards_hoisted(function: Function) -> Problems:
    """Each guard is an `if` statement or a vector's mask. Code generation prints no other."""
    for store in stores(function.root):
        if store.when != (store.mask if isinstance(store, VectorStore) else ()):
            yield f"a store of {store.block.name} still carries a guard"


@launch_property
def worker_bound(function: Function) -> Problems:
    """The number of the CPU thread is defined where it is used."""
    if function.worker is not None:
        yield "the worker's number is still to be defined"


@launch_property
def c_division(function: Function) -> Problems:
    """No index divides a negative number, so C's division gives the floor."""
    named: dict[Var, Index] = {}
    for statement, _ in walk(function.root.body):
        if isinstance(statement, Let) and statement.value is not None:
            named[statement.var] = statement.value.substitute(named)
        for index in indices_of(statement):
            yield from _negative_dividends(index.substitute(named))


def _negative_dividends(index: Index) -> Problems:
    for atom, _ in index.terms:
        if isinstance(atom, Digit):
            least, _ = interval(atom.of)
            if least < 0:
                yield f"{format_index(atom.of)} is divided, and may be negative"
            yield from _negative_dividends(atom.of)


def keeps_every_block(before: Function, after: Function, state: State) -> Problems:
    """A postcondition of the passes that only move or copy stores."""
    kept = {store.block.key for store in stores(after.root)}
    for store in stores(before.root):
        if store.block.key not in kept:
            yield f"the stores of {store.block.name} are gone"
