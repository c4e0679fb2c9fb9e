"""Turns a processor's vectorized loops into stores of whole vectors. The C compiler is not asked to find any.

All lanes of a vector do the same, so a test that may stop some of them becomes a branch:

    for lane: if at + lane < n: B[at + lane] = ...   ->   if at + 7 < n: B[at : at + 8] = ...
                                                          else: the same under a mask

What has no masked form goes on in narrower vectors, and then scalars.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

from workbench.ir.buffer import Buffer
from workbench.ir.dtypes import FLOATS
from workbench.ir.expr import (
    Binary,
    Cast,
    Const,
    Expr,
    Gather,
    Load,
    Lookup,
    Select,
    Unary,
    conjunction,
    implied_bounds,
    operands,
    reads,
    simplify_expr,
    vars_in,
)
from workbench.ir.gathers import has_checks
from workbench.ir.index import Bound, Index, Var, constant
from workbench.ir.simplify import NEVER, Facts, interval, simplify_bounds
from workbench.lower.declare import launch_pass
from workbench.lower.function import Function
from workbench.lower.masks import (
    can_be_masked,
    private_buffers,
    stays_inside,
    whole_buffers,
    with_blended_buffers_cleared,
)
from workbench.lower.properties import flat, interleaved, no_vector_loops
from workbench.lower.state import State
from workbench.lower.statements import Body, For, If, Statement, Store, VectorStore, rebuild_root, stores
from workbench.lower.tails import with_masked_tails
from workbench.lower.vectors import by_arms, in_pieces, in_some_lane, lane_bytes, start_of_run

_NARROWING = 4  # how many times narrower the vectors are that follow a failed test


@launch_pass(requires=[flat, interleaved], provides=[no_vector_loops])
def vectorize_for_cpu(function: Function, state: State) -> Function:
    """Turns vectorized loops into stores of whole vectors. What has no vector form, such as a scatter, stays a loop."""
    vector_bytes = state.target.cpu.vector_bytes
    if state.target.kind == "hexagon":
        return function.with_root(_replace_loops(function.root, "vectorized", _for_hexagon, vector_bytes))
    root = with_masked_tails(function.root, partial(_most_lanes, vector_bytes=vector_bytes), _has_masked_form)
    root = _replace_loops(root, "vectorized", _untested, vector_bytes)
    tested = partial(_tested, private=private_buffers(root))
    root = _replace_loops(root, "simd", tested, vector_bytes)
    root = with_blended_buffers_cleared(root)
    return function.with_root(_replace_loops(root, "vectorized", tested, vector_bytes))


def _untested(loop: For, lanes: int) -> Body:
    """Vectors that need no test of their lanes, and a "simd" loop for the rest."""

    def widen(store: Store, lane: Var) -> Body | None:
        if lane.extent * _NARROWING <= lanes:  # a wide vector behind a test is better
            return None
        if _is_vector_store(store, lane):
            return (_vector_store(store, lane),)
        return by_arms(store, lane, widen)

    return in_pieces(loop, lanes, widen, "simd")


def _tested(loop: For, lanes: int, private: set[Buffer]) -> Body:
    return in_pieces(loop, lanes, partial(_under_a_test, private=private), "simd", tests_lanes=True)


def _for_hexagon(loop: For, lanes: int) -> Body:
    """Only plain arithmetic, since clang can hang on other vectors. It is asked to try the "simd" loops that remain."""

    def widen(store: Store, lane: Var) -> Body | None:
        has_vectors = store.target.dtype in ("float32", "float64", "int32")
        if has_vectors and _is_adjacent(store.target, lane) and _is_plain_arithmetic(store.value, lane):
            return (_vector_store(store, lane),)
        return by_arms(store, lane, widen)

    return in_pieces(loop, lanes, widen, "simd")


def _replace_loops(root: For, kind: str, change: Callable[[For, int], Body], vector_bytes: int) -> For:
    def rule(loop: Statement) -> Statement | Body:
        if isinstance(loop, For) and loop.kind == kind:
            return change(loop, _most_lanes(loop, vector_bytes))
        return loop

    return rebuild_root(root, rule)


def _most_lanes(loop: For, vector_bytes: int) -> int:
    """The widest type decides, since GCC takes a vector that fits no register apart into scalars."""
    (store,) = stores(loop)
    return vector_bytes // max(lane_bytes(store.target.dtype), _widest_lane(store.value, loop.var))


def _widest_lane(expr: Expr, lane: Var) -> int:
    """An index that is only compared or converted is an int32. One from data is read a lane at a time."""
    match expr:
        case _ if lane not in vars_in(expr):
            return 1
        case Bound():
            return lane_bytes("int32")
        case Cast(Index(), dtype):
            return max(lane_bytes("int32"), lane_bytes(dtype))
        case Gather(_, _, value):
            return max(lane_bytes("int32"), lane_bytes(expr.dtype), _widest_lane(value, lane))
    own = 1 if expr.dtype == "bool" else lane_bytes(expr.dtype)
    return max([own, *(_widest_lane(operand, lane) for operand in operands(expr))])


def _vector_store(store: Store, lane: Var) -> VectorStore:
    return VectorStore(store.target, store.value, store.block, store.when, lane=lane)


def _is_adjacent(load: Load, lane: Var) -> bool:
    return start_of_run(load, lane) is not None


def _is_linear(index: Index, lane: Var) -> bool:
    return lane not in (index - lane.index * index.coefficient(lane)).vars


def _is_plain_arithmetic(expr: Expr, lane: Var) -> bool:
    match expr:
        case _ if lane not in vars_in(expr):
            return True
        case Load():
            return _is_adjacent(expr, lane)
        case Unary("-") | Binary("+" | "-" | "*" | "/"):
            return all(_is_plain_arithmetic(operand, lane) for operand in operands(expr))
    return False


def _is_vector_store(store: Store, lane: Var) -> bool:
    if not _is_adjacent(store.target, lane):
        return False
    return _has_vector_form(store.value, lane) and not any(_risky_reads(store, lane))


def _has_vector_form(expr: Expr, lane: Var) -> bool:
    """Whether `codegen/vectors.py` can print it."""
    match expr:
        case _ if lane not in vars_in(expr):
            return True
        case Cast(value, "float16") if value.dtype == "float64":  # going through float32 would round twice
            return False
        case Select(condition) if lane in vars_in(condition) and has_checks(expr):  # both arms would check theirs
            return False
        case Gather(_, index, value):  # if the index varies, it is read lane by lane
            return lane in vars_in(index) or _has_vector_form(value, lane)
        case Load() | Lookup():
            return all(_is_linear(index, lane) for index in expr.indices)
        case Index():
            return _is_linear(expr, lane) and max(map(abs, interval(expr))) < 2**31
        case Bound(index, low, high):
            return _has_vector_form(index, lane) and max(abs(low or 0), abs(high or 0)) < 2**31
        case Binary("//" | "%", left, Const(divisor)):
            return expr.dtype not in (*FLOATS, "int64") and divisor > 0 and _has_vector_form(left, lane)
        case Binary("//" | "%"):
            return False
        case Binary("**") if expr.dtype not in FLOATS:
            return False
    return all(_has_vector_form(operand, lane) for operand in operands(expr))


def _risky_reads(store: Store, lane: Var) -> Iterator[Facts]:
    """A vector computes both arms of a choice. For each read that may then leave its array, the tests that guard it."""
    for read, branches in reads(store.value):
        known = store.when
        is_guarded = False
        tests: Facts = ()
        for condition, truth in branches:
            if lane in vars_in(condition):
                tests += implied_bounds(condition, truth)
                is_guarded = True
            else:
                known += implied_bounds(condition, truth)
        if is_guarded and not stays_inside(read, known):
            yield tests


def _under_a_test(store: Store, lane: Var, private: set[Buffer]) -> Body | None:
    """A vector store for when every lane passes the same tests, and a masked or narrower ones for when they do not."""
    guards = tuple(guard for guard in store.when if lane in guard.vars)
    common = tuple(guard for guard in store.when if lane not in guard.vars)
    common = simplify_bounds((*common, *filter(None, (in_some_lane(guard, lane) for guard in guards))))
    versions = _vector_versions(store, lane, guards)
    body: Body
    if guards and _has_masked_form(store, lane, common):
        whole = whole_buffers(store, lane, common, private)
        body = (replace(_vector_store(store, lane), when=guards, whole=whole),)
    elif versions:
        body = _tested(For(lane, (replace(store, when=guards),)), lane.extent // _NARROWING, private)
    else:
        return None
    for tests, vector in reversed(versions):
        body = (If(conjunction(tests), (vector,), body),) if tests else (vector,)
    return (If(conjunction(common), body),) if common else body


def _has_masked_form(store: Store, lane: Var, known: Facts) -> bool:
    has_masks = all(_has_vector_form(guard, lane) for guard in store.when)
    return has_masks and _is_vector_store(store, lane) and can_be_masked(store, lane, known)


def _vector_versions(store: Store, lane: Var, guards: Facts) -> list[tuple[Facts, VectorStore]]:
    """The arms of a concatenation each have their own tests. A padded stencil's reads need all of theirs at once."""
    needs = list(dict.fromkeys(_risky_reads(store, lane)))
    one_by_one = [_assuming(store, lane, guards + need) for need in needs]
    versions = [version for version in one_by_one if version]
    if versions:
        return versions
    all_at_once = _assuming(store, lane, sum(needs, guards))
    return [all_at_once] if all_at_once else []


def _assuming(store: Store, lane: Var, facts: Facts) -> tuple[Facts, VectorStore] | None:
    """The tests that make `facts` hold in every lane, and the store that they allow."""
    if not all(_is_linear(fact.index, lane) for fact in facts):
        return None
    # What is linear is between its values in the first lane and the last.
    ends = [{lane: constant(0)}, {lane: constant(lane.extent - 1)}]
    tests = simplify_bounds(tuple(fact.substitute(end) for fact in facts for end in ends))
    known = tuple(dict.fromkeys(store.when + facts))
    bare = replace(store, value=simplify_expr(store.value, known), when=known)
    if NEVER in tests or not _is_vector_store(bare, lane):
        return None
    return tests, _vector_store(replace(bare, when=()), lane)
