"""Bounds on the absolute values of the integers that plain loops compute, at each statement."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from itertools import groupby

from workbench.frontend.arithmetic.conversions import magnitude, size_of_result, span
from workbench.integers import ceil_div
from workbench.ir.buffer import Buffer
from workbench.ir.dtypes import FLOATS
from workbench.ir.expr import Binary, Cast, Expr, Load, Select, Unary, substitute
from workbench.ir.index import Index, Var, constant
from workbench.ir.nodes import Block, Loop, Node, sites_of
from workbench.ir.simplify import Facts

LARGEST_INT64 = 2**63 - 1
UNBOUNDED = 2**200
_LARGEST_FLOAT16 = 65504
_DEEPEST = 8  # each loop of a nest multiplies the work
_LONGEST_FOLLOWED = 200  # an innermost loop up to this long is followed through all its iterations
_TRIES = 3  # guesses at a variable's growth, before it counts as unbounded

Sizes = Mapping[Buffer, int]


class IntegerSizes:
    """Runs a program on sizes in place of values. A size is a bound on an absolute value.

    `before` has, for each block, the sizes of the integers in `variables`. `int(x)` counts as at most `of_a_float`.
    """

    def __init__(
        self, body: Sequence[Node], variables: Collection[Buffer], domains: Mapping[Block, Facts], of_a_float: int
    ) -> None:
        self._domains = domains
        self._of_a_float = of_a_float
        self.before: dict[Block, Sizes] = defaultdict(dict)
        self._counters: dict[Var, Index] = {}
        self._natural = set(variables)
        self._drop_negative_variables(body)
        self._run(body, dict.fromkeys(variables, 0), depth=0)

    def _drop_negative_variables(self, body: Sequence[Node]) -> None:
        """By induction, those that remain are never negative: no store makes one so unless one already was."""
        blocks = [site.block for node in body for site in sites_of(node)]
        while True:
            stores = [block for block in blocks if block.buffer in self._natural]
            negative = {block.buffer for block in stores if not self._is_natural(block.value)}
            if not negative:
                return
            self._natural -= negative

    def size(self, expr: Expr, sizes: Sizes) -> int:
        """The size of `expr`, given those of the variables. Of a float, that of the integers which it may stand for."""
        return min(self._size(expr, sizes), UNBOUNDED)

    def _size(self, expr: Expr, sizes: Sizes) -> int:
        match expr:
            case Load(buffer) if buffer in sizes:
                return sizes[buffer]
            case Binary("min", Binary("max", _, low), high) | Binary("max", Binary("min", _, high), low):
                return max(self.size(low, sizes), self.size(high, sizes))
            case Binary("min", other, Index() as cap) | Binary("min", Index() as cap, other) if self._is_natural(other):
                return self.size(cap, sizes)
            case Binary("//", left, Index() as divisor) if span(divisor)[0] > 0:
                return ceil_div(self.size(left, sizes), int(span(divisor)[0]))
            case Binary(">>", left, Index() as count) if span(count)[0] >= 0:
                return (self.size(left, sizes) >> int(span(count)[0])) + 1
            case Binary("&", left, right) if self._is_natural(left) or self._is_natural(right):
                return min(self.size(side, sizes) for side in (left, right) if self._is_natural(side))
            case Unary("floor" | "round" | "-", inner) if expr.dtype in FLOATS:
                return self.size(inner, sizes)
            case Select(_, left, right) | Binary("max" | "min", left, right):
                return max(self.size(left, sizes), self.size(right, sizes))
            case Cast(inner, "int64") if inner.dtype == "float16":
                return _LARGEST_FLOAT16
            case Cast(inner, "int64") if inner.dtype in FLOATS:
                return max(self.size(inner, sizes), self._of_a_float)
            case Cast(inner, "int64"):
                return min(self.size(inner, sizes), LARGEST_INT64)
            case Cast(inner, "float64"):
                return self.size(inner, sizes)
            case Binary(operator, left, right) if expr.dtype == "int64":
                return self._of_arithmetic(operator, self.size(left, sizes), self.size(right, sizes))
        if expr.dtype in FLOATS:
            return 0
        return int(min(magnitude(span(expr)), LARGEST_INT64))

    def _is_natural(self, expr: Expr) -> bool:
        """Whether it is certainly not negative."""
        match expr:
            case Load(buffer) if buffer in self._natural:
                return True
            case Cast(inner, "int64") if inner.dtype == "int32":
                return self._is_natural(inner)
            case Binary("|" | "^" | "<<" | ">>" | "**", left, right) if expr.dtype == "int64":
                return self._is_natural(left) and self._is_natural(right)
            case Binary("max" | "&", left, right):
                return self._is_natural(left) or self._is_natural(right)
            case Select(_, left, right) | Binary("+" | "*" | "//" | "%" | "min", left, right) if expr.dtype == "int64":
                return self._is_natural(left) and self._is_natural(right)
        return expr.dtype not in FLOATS and span(expr)[0] >= 0

    @staticmethod
    def _of_arithmetic(operator: str, left: int, right: int) -> int:
        size = int(min(size_of_result(operator, left, right), UNBOUNDED))
        stays_in_64_bits = operator in ("&", "|", "^") and max(left, right) <= LARGEST_INT64
        return min(size, LARGEST_INT64) if stays_in_64_bits else size

    def _run(self, body: Sequence[Node], sizes: Sizes, depth: int) -> Sizes:
        """The sizes after `body`."""
        # Neighbours under one condition run together or not at all.
        for domain, nodes in groupby(body, self._domain_of):
            if_skipped = sizes
            for node in nodes:
                sizes = self._block(node, sizes) if isinstance(node, Block) else self._loop(node, sizes, depth + 1)
            if domain:
                sizes = _larger(if_skipped, sizes)
        return sizes

    def _domain_of(self, node: Node) -> Facts:
        return self._domains[node] if isinstance(node, Block) else ()

    def _block(self, block: Block, sizes: Sizes) -> Sizes:
        self.before[block] = sizes  # the last visit is the one that covers every iteration
        if block.buffer not in sizes:
            return sizes
        value = block.value
        if self._counters:
            axes = {axis: binding.substitute(self._counters) for axis, binding in block.bindings.items()}
            value = substitute(value, axes)
        return {**sizes, block.buffer: self.size(value, sizes)}

    def _each_iteration(self, loop: Loop, sizes: Sizes, depth: int) -> Sizes:
        """With the counter's own values, which is what bounds `c = c * (n - k) // (k + 1)`."""
        seen: dict[Block, Sizes] = {}
        for count in range(loop.extent):
            self._counters = {loop.var: constant(count)}
            sizes = self._run(loop.body, sizes, depth)
            for site in sites_of(loop):
                now = self.before[site.block]
                seen[site.block] = _larger(seen.get(site.block, now), now)
        self._counters = {}
        self.before.update(seen)
        return sizes

    def _loop(self, loop: Loop, start: Sizes, depth: int) -> Sizes:
        private = {buffer: 0 for buffer in loop.allocates if buffer in start}  # each iteration has its own

        def iterate(sizes: Sizes) -> Sizes:
            after = self._run(loop.body, {**sizes, **private}, depth)
            return {**after, **private}

        written = {site.block.buffer for site in sites_of(loop)}
        carried = (written & start.keys()) - private.keys()
        if not carried or depth > _DEEPEST:
            at_worst = {**start, **dict.fromkeys(carried, UNBOUNDED)}
            return _larger(start, iterate(at_worst))

        is_short = loop.extent <= _LONGEST_FOLLOWED and all(isinstance(node, Block) for node in loop.body)
        # Growth reaches every variable within as many iterations as there are variables.
        iterations = loop.extent if is_short else 1 + len(carried)
        top = start
        for _ in range(iterations):
            earlier = top
            top = _larger(top, iterate(top))
            if top == earlier:
                break
        if is_short and any(top[buffer] > LARGEST_INT64 for buffer in carried):
            return {**self._each_iteration(loop, start, depth), **private}
        if is_short or top == earlier:
            return top
        growth = {buffer: top[buffer] - earlier[buffer] for buffer in top}
        return _larger(start, _extrapolated(iterate, earlier, growth, loop.extent))


def _extrapolated(iterate: Callable[[Sizes], Sizes], first: Sizes, growth: dict[Buffer, int], extent: int) -> Sizes:
    """The sizes after `extent` iterations from `first`. `growth` is a guess at what each adds, raised until it holds.

    Every bound is convex, so steady growth that holds for the first iteration and the last holds for all.
    """
    tries = 0
    while True:
        last = {buffer: min(first[buffer] + growth[buffer] * extent, UNBOUNDED) for buffer in growth}
        after = iterate(last)
        faster = [buffer for buffer in growth if after[buffer] > last[buffer] + growth[buffer]]
        if not faster:
            return after
        tries += 1
        for buffer in faster:
            growth[buffer] = after[buffer] - last[buffer] if tries < _TRIES else UNBOUNDED


def _larger(first: Sizes, second: Sizes) -> Sizes:
    return {buffer: max(size, second[buffer]) for buffer, size in first.items()}
