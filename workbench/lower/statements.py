"""The statements of a lowered launch, and ways to walk and rebuild them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from typing import TypeVar

from workbench.analysis.accesses import Access, touched
from workbench.analysis.roles import spread_variation
from workbench.ir.buffer import Buffer
from workbench.ir.expr import (
    Binary,
    Expr,
    Load,
    Select,
    indices_in,
    loads,
    map_indices,
    rewrite_loads,
    simplify_expr,
    vars_in,
)
from workbench.ir.gathers import innermost
from workbench.ir.index import Bound, Index, Var
from workbench.ir.intrinsic import Form
from workbench.ir.nodes import Block
from workbench.ir.simplify import NEVER, Facts, simplify_bounds


@dataclass(frozen=True, eq=False)
class Ahead:
    """What the stores of one fetch have in common: the pipeline of `loop` runs them `lead` iterations early.

    Their shared targets are kept in `copies`. If the fetch `only_copies` from global memory, it may be asynchronous.
    """

    loop: Var
    lead: int
    copies: int
    only_copies: bool


@dataclass(frozen=True, eq=False)
class Store:
    """`target = value` wherever the guards `when` hold, on behalf of `block`. Subclasses do the same by other means.

    `ahead` is set if a pipeline runs it early. With `everywhere`, no thread may skip it. `spread` holds the
    hardware indices whose values fill one copy of the target together; `distribute_threads` sets it.
    """

    target: Load
    value: Expr
    block: Block
    when: Facts = ()
    ahead: Ahead | None = None
    everywhere: bool = False
    spread: frozenset[Var] = frozenset()

    @cached_property
    def touches(self) -> list[tuple[Load, Facts, bool]]:
        """The write, then each distinct read, with the conditions on the way to it and whether it writes."""
        return touched(self.target, self.value)

    @cached_property
    def elements(self) -> list[Load]:
        """The element that it writes, then each that it reads."""
        return [load for load, _, _ in self.touches]

    @property
    def increment(self) -> Expr | None:
        """`x`, if the store is `target = target + x`."""
        value = self.value
        if isinstance(value, Binary) and value.operator == "+" and value.left == self.target:
            return value.right
        return None

    @property
    def buffers(self) -> list[Buffer]:
        return [load.buffer for load in self.elements]

    @cached_property
    def vars(self) -> frozenset[Var]:
        return vars_in(self.target).union(vars_in(self.value), *(bound.vars for bound in self.when))

    def runs_ahead_in(self, loop: Var) -> bool:
        return self.ahead is not None and self.ahead.loop is loop

    def accesses(self, loops: tuple[Var, ...]) -> list[Access]:
        return [
            Access(load.buffer, load.indices, self.when + known, loops, writes, self.block)
            for load, known, writes in self.touches
        ]


@dataclass(frozen=True, eq=False, kw_only=True)
class Shuffle(Store):
    """Combines `target` over each aligned group of `width` lanes, and gives all of them the result.

    Only the lanes that are a multiple of `nearest` apart are combined.
    """

    reducer: str
    width: int
    nearest: int = 1
    lanes_present: int


@dataclass(frozen=True, eq=False, kw_only=True)
class LaneRead(Store):
    """Every lane of a group of `width` offers its own `value`, a load, and takes what the lane `source` offers."""

    source: Index
    width: int

    @cached_property
    def vars(self) -> frozenset[Var]:
        return vars_in(self.target) | vars_in(self.value) | self.source.vars


@dataclass(frozen=True, eq=False, kw_only=True)
class Copy(Store):
    """Moves `lanes` adjacent elements in one aligned access. `value` reads the first, or else may be zero.

    An `asynchronous` copy is only issued; it lands at the `Wait` that covers its `Commit`.
    """

    lanes: int
    asynchronous: bool = False

    @property
    def source(self) -> Load:
        """The first element that it reads. Any other read only finds a gather's index."""
        source = innermost(self.value.then if isinstance(self.value, Select) else self.value)
        assert isinstance(source, Load)
        return source


@dataclass(frozen=True, eq=False, kw_only=True)
class VectorStore(Store):
    """The store for all values of `lane` at once. Its target is contiguous in `lane`, and a read may be strided.

    Guards that depend on `lane` are its mask. The other lanes touch no memory, except in the `whole` buffers.
    """

    lane: Var
    whole: frozenset[Buffer] = frozenset()

    @property
    def mask(self) -> Facts:
        return tuple(guard for guard in self.when if self.lane in guard.vars)


@dataclass(frozen=True, eq=False, kw_only=True)
class IntrinsicStore(Store):
    """One use of an intrinsic. Each of its `roles` is the operand that the target, then each load, stands for."""

    form: Form
    roles: tuple[Buffer, ...]

    @property
    def operands(self) -> dict[Buffer, Load]:
        reads = [load for load, _ in loads(self.value)]
        return dict(zip(self.roles, (self.target, *reads), strict=True))


@dataclass(frozen=True, eq=False, kw_only=True)
class TileCall(IntrinsicStore):
    """An intrinsic on tiles: each load ranges over its operand's `axes`, and so covers all that one thread touches."""

    axes: Mapping[Buffer, tuple[Var, ...]]

    @property
    def tile_axes(self) -> tuple[Var, ...]:
        return tuple(chain.from_iterable(self.axes.values()))

    def accesses(self, loops: tuple[Var, ...]) -> list[Access]:
        return super().accesses(loops + self.tile_axes)


@dataclass(frozen=True, eq=False, kw_only=True)
class Call(IntrinsicStore):
    """An intrinsic on pointers: each load is an operand's first element, and `strides` are the further arguments."""

    strides: tuple[int, ...]


@dataclass(frozen=True, eq=False)
class For:
    """A loop, and the allocation scope of the buffers that it `allocates`. One of extent 1 is nothing but a scope.

    Besides a program's kinds, "virtual" marks independent iterations that are to be interleaved, and "simd" a loop
    that was vectorized and has no vector form. `origin` is the program's loop that it came from.

    A thread block may skip the iterations in which `when` fails, and `hoist_guards` has it do so where that pays.
    """

    var: Var
    body: Body
    kind: str = "serial"
    allocates: tuple[Buffer, ...] = ()
    stages: int = 1
    origin: Var | None = None
    when: Facts = ()


@dataclass(frozen=True, eq=False)
class If:
    condition: Expr
    then: Body
    otherwise: Body = ()


@dataclass(frozen=True, slots=True)
class Let:
    """Names an index for the rest of the body. With no `value`, it is the number of the CPU thread that runs it."""

    var: Var
    value: Index | None


@dataclass(frozen=True, slots=True)
class Barrier:
    """All threads of the block wait here for each other."""


@dataclass(frozen=True, slots=True)
class Commit:
    """Closes a group of asynchronous copies."""


@dataclass(frozen=True, slots=True)
class Wait:
    """Waits until at most `pending` of the thread's groups are in flight."""

    pending: int


Statement = Store | For | If | Let | Barrier | Commit | Wait
Body = tuple[Statement, ...]
S = TypeVar("S", bound=Store)

ARRAY_SCOPES = ("global", "constant")
"""The scopes of what outlives a launch, and is the same for all of its threads."""
PRIVATE_SCOPES = ("local", "vtcm")
"""The scopes of which each thread has its own copy. "vtcm" is a Hexagon's on-chip memory."""


def scope(body: Iterable[Statement], allocates: tuple[Buffer, ...] = ()) -> For:
    return For(Var("scope", 1), tuple(body), allocates=allocates)


def scoped(body: Body, allocates: tuple[Buffer, ...]) -> Body:
    """`body`, inside a scope if there is anything to allocate."""
    return (scope(body, allocates),) if allocates else body


def loop_over(var: Var, body: Body, kind: str = "serial", origin: Var | None = None) -> Body:
    """`body`, inside a loop unless that would run only once."""
    return (For(var, body, kind, origin=origin),) if var.extent > 1 else body


def walk(body: Body, path: tuple[For, ...] = ()) -> Iterator[tuple[Statement, tuple[For, ...]]]:
    """Every statement, parents first, with the loops around it."""
    for statement in body:
        yield statement, path
        if isinstance(statement, For):
            yield from walk(statement.body, (*path, statement))
        elif isinstance(statement, If):
            yield from walk(statement.then + statement.otherwise, path)


def stores(*body: Statement) -> list[Store]:
    return [statement for statement, _ in walk(body) if isinstance(statement, Store)]


def loops(*body: Statement) -> list[For]:
    return [statement for statement, _ in walk(body) if isinstance(statement, For)]


def placed_stores(*body: Statement) -> list[tuple[Store, tuple[For, ...]]]:
    """Every store, with the loops around it."""
    return [(statement, path) for statement, path in walk(body) if isinstance(statement, Store)]


def loop_paths(*body: Statement) -> list[tuple[For, ...]]:
    """For every loop, the loops from the outermost down to itself."""
    return [(*path, statement) for statement, path in walk(body) if isinstance(statement, For)]


def allocated_in(*body: Statement) -> list[Buffer]:
    """The buffers that are allocated inside, in order."""
    return list(dict.fromkeys(buffer for loop in loops(*body) for buffer in loop.allocates))


def touched_buffers(*body: Statement) -> list[Buffer]:
    """The buffers that are read or written inside, in order."""
    return list(dict.fromkeys(load.buffer for store in stores(*body) for load in store.elements))


def is_warp_call(statement: Statement) -> bool:
    """Whether it is an intrinsic that the lanes of a warp run together."""
    return isinstance(statement, IntrinsicStore) and statement.form.lanes > 1


def synchronizes(*body: Statement) -> bool:
    """Whether all threads must reach it together."""
    for statement, _ in walk(body):
        if isinstance(statement, Barrier | Shuffle | LaneRead | Commit | Wait) or is_warp_call(statement):
            return True
    return False


def rebuild(body: Body, rule: Callable[[Statement], Statement | Body]) -> Body:
    """Apply `rule` to every statement, innermost first. It may return several, or none; emptied loops go."""
    result: list[Statement] = []
    for statement in body:
        if isinstance(statement, For):
            statement = replace(statement, body=rebuild(statement.body, rule))
            if not statement.body:
                continue
        elif isinstance(statement, If):
            statement = If(statement.condition, rebuild(statement.then, rule), rebuild(statement.otherwise, rule))
        new = rule(statement)
        result += new if isinstance(new, tuple) else (new,)
    return tuple(result)


def rebuild_root(root: For, rule: Callable[[Statement], Statement | Body]) -> For:
    """`rebuild` for the scope that is a launch's body, which `rule` must leave a scope."""
    rebuilt = rule(replace(root, body=rebuild(root.body, rule)))
    assert isinstance(rebuilt, For)
    return rebuilt


def map_stores(body: Body, change: Callable[[Store], Statement | Body]) -> Body:
    return rebuild(body, lambda statement: change(statement) if isinstance(statement, Store) else statement)


def map_loads(store: S, change: Callable[[Load], Load]) -> S:
    return replace(store, target=change(store.target), value=rewrite_loads(store.value, change))


def replace_buffers(root: For, successors: Mapping[Buffer, Buffer]) -> For:
    """`root` with some buffers replaced by others that are indexed in the same way."""

    def redirect(load: Load) -> Load:
        return Load(successors.get(load.buffer, load.buffer), load.indices)

    def rule(statement: Statement) -> Statement:
        if isinstance(statement, For):
            return replace(statement, allocates=tuple(successors.get(buffer, buffer) for buffer in statement.allocates))
        if isinstance(statement, Store):
            return map_loads(statement, redirect)
        return statement

    return rebuild_root(root, rule) if successors else root


def rescope(root: For, scopes: Mapping[Buffer, str]) -> For:
    """`root` with some buffers moved to other memory."""
    moved = {buffer: replace(buffer, scope=new) for buffer, new in scopes.items() if buffer.scope != new}
    return replace_buffers(root, moved)


def reindexed(store: S, change: Callable[[Index], Index]) -> S:
    target = Load(store.target.buffer, tuple(map(change, store.target.indices)))
    when = tuple(Bound(change(bound.index), bound.low, bound.high) for bound in store.when)
    changed = replace(store, target=target, value=map_indices(store.value, change), when=when)
    return replace(changed, source=change(changed.source)) if isinstance(changed, LaneRead) else changed


def simplified(store: S, values: Mapping[Var, Index] | None = None, extra: Facts = ()) -> tuple[S, ...]:
    """The store with `values` substituted and `extra` guards, simplified; nothing if it can never run."""
    if values:
        store = reindexed(store, lambda index: index.substitute(values))
    when = simplify_bounds(extra + store.when)
    target = simplify_expr(store.target, when)
    assert isinstance(target, Load)
    if NEVER in when:
        return ()
    return (replace(store, target=target, value=simplify_expr(store.value, when), when=when),)


def substituted(body: Body, values: Mapping[Var, Index], extra: Facts = ()) -> Body:
    """`body` with `values` in place of counters from outside it, and `extra` guards on its stores."""

    def rule(statement: Statement) -> Statement | Body:
        if isinstance(statement, For):
            when = simplify_bounds(bound.substitute(values) for bound in statement.when)
            return () if NEVER in when else replace(statement, when=when)
        return simplified(statement, values, extra) if isinstance(statement, Store) else statement

    return rebuild(body, rule)


def varying_with(loop: For) -> tuple[set[Store], set[Buffer]]:
    """The stores that do different work in each iteration, and the loop's private buffers whose contents differ."""
    inside = stores(loop)
    using_counter = {store for store in inside if loop.var in store.vars}
    uses = [(store, store.target.buffer, store.buffers) for store in inside]
    return spread_variation(using_counter, uses, set(allocated_in(loop)))


def indices_of(statement: Statement) -> list[Index]:
    """The indices that the statement itself evaluates, without those of the statements inside it."""
    expressions: list[Expr] = []
    if isinstance(statement, Store):
        expressions = [statement.target, statement.value, *statement.when]
        if isinstance(statement, LaneRead):
            expressions.append(statement.source)
    elif isinstance(statement, If):
        expressions = [statement.condition]
    elif isinstance(statement, Let) and statement.value is not None:
        expressions = [statement.value]
    return [index for expr in expressions for index in indices_in(expr)]


def count_barriers(root: For) -> int:
    return sum(isinstance(statement, Barrier) for statement, _ in walk(root.body))
