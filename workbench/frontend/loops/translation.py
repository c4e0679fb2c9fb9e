"""Translates the statements of a function into loops and blocks."""

from __future__ import annotations

import ast
import numbers
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from types import FunctionType

from workbench.analysis.wellformed import checked_name
from workbench.errors import WorkbenchError
from workbench.frontend.arithmetic.numbers import Number
from workbench.frontend.expressions.tensors import positive
from workbench.frontend.expressions.values import Value, as_value, select
from workbench.frontend.loops.arrays import as_index, buffers_read, unboxed
from workbench.frontend.loops.assignments import Assignments, Results
from workbench.frontend.loops.calls import Callee, always_returns, given_as, inlined_body, signature_of
from workbench.frontend.loops.domains import bounds_of, counter_over, is_affine, may_be_empty
from workbench.frontend.loops.drafts import Level, Origin, stores_in
from workbench.frontend.loops.expressions import Call, Expressions, Host, apply, known_truth
from workbench.frontend.loops.formulas import Formula, NoFormula
from workbench.frontend.loops.scopes import Scalar, counter_names, find_scalars, free_names, target_of
from workbench.frontend.loops.source import Source, body_of
from workbench.frontend.loops.storage import Storage
from workbench.frontend.loops.variables import joined, same

_MOST_CALLS = 10_000
_UNSUPPORTED = (
    "@wb.loops does not support this statement. It takes `for` over a range, `if`, assignments to array elements and "
    "variables, and calls of your own functions."
)


class Callees:
    """The user's functions, each parsed once, and those of them that are being inlined."""

    def __init__(self) -> None:
        self.parsed: dict[FunctionType, Callee] = {}
        self.bodies: dict[ast.Call, tuple[list[ast.stmt], dict[ast.Name, Scalar]]] = {}  # a copy for each call
        self.calls = 0
        self._active: list[Callee] = []

    def of(self, function: FunctionType | Callee) -> Callee:
        if isinstance(function, Callee):
            return function
        if function not in self.parsed:
            self.parsed[function] = Callee.of(function)
        return self.parsed[function]

    @contextmanager
    def entering(self, callee: Callee) -> Iterator[None]:
        if callee in self._active:
            circle = [each.source.name for each in (*self._active[self._active.index(callee) :], callee)]
            raise WorkbenchError(
                f"{callee.source.name} is recursive ({' -> '.join(circle)}), so it cannot be inlined. Write a loop."
            )
        self.calls += 1
        if self.calls > _MOST_CALLS:
            raise WorkbenchError(f"A function may make {_MOST_CALLS:,} calls of others, and this one makes more.")
        self._active.append(callee)
        try:
            yield
        finally:
            self._active.pop()

    def formula(self, call: Call) -> object:
        """The call's value as one expression. Raises `NoFormula` if it has none."""
        callee = self.of(call.function)
        arguments = callee.bound(call.arguments, call.keywords)
        with self.entering(callee):
            return Formula(callee, self.formula).result(arguments)


class Translation(Host):
    """One pass over the statements of a function, or of one call of another. It adds to `storage`.

    `given` has the arguments, `outside` gives the names that the function does not define, and `callers` lead to it.
    """

    def __init__(
        self,
        source: Source,
        scalars: Mapping[ast.Name, Scalar],
        given: Mapping[str, object],
        outside: Callable[[ast.Name], object],
        storage: Storage,
        callees: Callees,
        callers: Origin = (),
    ) -> None:
        self._source = source
        self._scalars = scalars
        self._given = given
        self._outside = outside
        self._storage = storage
        self._callees = callees
        self._callers = callers
        # The function that is decorated keeps even the statements that never run, as its stored programs do.
        self._skips_dead_code = bool(callers)
        self._value = Expressions(source, self, self._skips_dead_code)
        self._assignments = Assignments(source, scalars, storage, self._value, is_called=bool(callers))
        self._results = Results(storage, callers[-1][1], source.name) if callers else None
        self._counter_names = counter_names(body_of(source.definition))
        self._counters: dict[str, Level] = {}

    def look_up(self, node: ast.Name) -> object:
        if variable := self._scalars.get(node):
            return self._assignments.value_of(variable)
        if level := self._counters.get(node.id):
            return Number("int", Value(level.var.value(level.var.index)))
        if node.id in self._given:
            return self._given[node.id]
        if node.id in self._counter_names:
            raise WorkbenchError(f"{node.id} has a value only inside its loop.")
        return self._outside(node)

    def run(self, statements: Sequence[ast.stmt]) -> None:
        for statement in statements:
            self._storage.origin = (*self._callers, (self._source, statement))
            self._value.waiting.clear()
            with self._source.at(statement):
                self._statement(statement)

    def _statement(self, statement: ast.stmt) -> None:
        match statement:
            case ast.For(ast.Name(name), _, _, []):
                self._loop(statement, name)
            case ast.For():
                raise WorkbenchError("A loop has one counter and no else, as in `for i in range(n):`.")
            case ast.If(test, then, otherwise):
                with self._source.at(test):
                    condition = self._value.condition(test)
                    if known_truth(condition) is None:
                        self._assignments.prepare_for(statement)
                    self._branch(condition, partial(self.run, then), partial(self.run, otherwise))
            case ast.Assign(targets, value):
                self._assignments.assign(targets, self._value(value))
            case ast.AnnAssign(target, _, ast.expr() as value):
                self._assignments.assign([target], self._value(value))
            case ast.AugAssign(target, kind, value):
                old = self._value(target)
                self._assignments.update(target, old, apply(kind, old, self._value(value)))
            case ast.FunctionDef(decorator_list=[]):
                self._assignments.assign([target_of(statement)], self.define(statement))
            case ast.Return(value) if self._results:
                self._results.add(self._value(value) if value else None, self._assignments.is_nested)
            case ast.Pass() | ast.Expr(ast.Constant()):
                pass
            case ast.Expr(ast.Call(callee) as call) if self._value.is_inlined(callee):
                self._value(call)
            case _:
                raise WorkbenchError(_UNSUPPORTED)

    def _branch(self, test: Value, then: Callable[[], None], otherwise: Callable[[], None]) -> None:
        """As much of the test as is affine narrows the domains of the two sides. The rest is tested by the kernel."""
        known = known_truth(test) if self._skips_dead_code else None
        if known is not None:
            then() if known else otherwise()
            return
        storage = self._storage
        origin, before = storage.origin, storage.state
        with self._assignments.nested():
            with storage.apart(bounds_of(test.expr, True)) as taken:
                then()
            after_then, storage.state = storage.state, before
            with storage.apart(bounds_of(test.expr, False)) as skipped:
                otherwise()
        storage.origin, storage.state = origin, joined(after_then, storage.state)
        if is_affine(test.expr):
            storage.drafts += taken + skipped
        else:
            storage.add_branches(test, taken, skipped)

    def _range(self, node: ast.expr) -> tuple[Value, Value, int]:
        """The start, stop and step of what a `for` runs over."""
        match node:
            case ast.Call(callee, [inner], []) if self._value(callee) is reversed:
                start, stop, step = self._range(inner)
                direction = 1 if step > 0 else -1
                final = start + (stop - start - direction) // step * step
                return final, start - step, -step
            case ast.Call(callee, arguments, []) if self._value(callee) is range and 1 <= len(arguments) <= 3:
                values = [as_index(self._value(argument)) for argument in arguments]
                if len(values) == 1:
                    values.insert(0, 0)
                if len(values) == 2:
                    values.append(1)
                first, last, stride = values
                if not isinstance(stride, numbers.Integral) or not stride:
                    raise WorkbenchError("The step of a range must be a constant integer other than 0.")
                positive(abs(int(stride)), "The size of a range's step")
                return as_value(first), as_value(last), int(stride)
        raise WorkbenchError("A loop must run over range(stop), range(start, stop) or range(start, stop, step).")

    def _loop(self, node: ast.For, name: str) -> None:
        if name in self._given or name in self._counters:
            raise self._source.error(node.target, f"{name} is already in use here. Give this loop another name.")
        storage, carried = self._storage, self._storage.plan.carried
        with self._source.at(node.iter):
            start, stop, step = self._range(node.iter)
            unique_name = storage.loop_names.fresh(checked_name(name))
            var, bounds = counter_over(unique_name, start, stop, step, storage.domain)
        self._assignments.prepare_for(node)
        before = storage.state
        # The top is reached from before the loop and from its end, which only the previous pass has seen.
        at_top = joined(before, carried.get(node, {}))
        storage.state = at_top
        self._counters[name] = Level(node, name, var)
        with storage.inside(self._counters[name], bounds), self._assignments.nested():
            self.run(node.body)
        del self._counters[name]
        at_end = {variable: storage.state[variable] for variable in before}
        carried[node] = joined(at_top, at_end)
        storage.carries_more |= not same(carried[node], at_top)
        if not same(before, storage.state) and may_be_empty(start, stop, step, storage.domain):
            storage.state = joined(before, storage.state)

    def define(self, definition: ast.Lambda | ast.FunctionDef) -> object:
        """A function inside this one. It sees this one's variables as they are when it is called."""
        source = self._source.inner(definition)
        mentions = {node.id: node for node in free_names(definition)}

        def outside(node: ast.Name) -> object:
            return self.look_up(mentions[node.id]) if node.id in mentions else callee

        def default(node: ast.expr) -> object:
            return self._storage.held(unboxed(self._value(node)), node, f"{source.name}_default")

        callee = Callee(source, signature_of(definition.args, default), outside)
        return callee

    def call(self, call: Call) -> object:
        if call.node not in self._callees.bodies:
            with suppress(NoFormula):
                return self._callees.formula(call)
        storage = self._storage
        origin, first = storage.origin, len(storage.drafts)
        results: list[object] = []
        if call.conditions:  # it stands in an arm of a choice, or after `and` or `or`
            test, *others = call.conditions
            for other in others:
                test = select(test, other, False)
            self._branch(test, lambda: results.append(self._inlined(call)), lambda: None)
        else:
            results.append(self._inlined(call))
        storage.origin = origin
        written = {store.target.buffer for store in stores_in(storage.drafts[first:])}
        if stale := sorted(buffer.name for buffer in written & buffers_read(call.waiting)):
            raise WorkbenchError(
                f"This call writes {stale[0]}, which the statement has read before it. Make the call in a statement "
                "of its own."
            )
        return results[0] if results else 0

    def _inlined(self, call: Call) -> object:
        """Add the function's statements, and give what it returns."""
        callee, storage = self._callees.of(call.function), self._storage
        arguments = callee.bound(call.arguments, call.keywords)
        if call.node not in self._callees.bodies:
            body = inlined_body(callee)
            scope = storage.levels[-1].node if storage.levels else None
            self._callees.bodies[call.node] = body, find_scalars(callee.source, body, [], scope)
        body, scalars = self._callees.bodies[call.node]
        given = {given_as(name): value for name, value in arguments.items()}
        callers = (*self._callers, (self._source, call.node))
        inner = Translation(callee.source, scalars, given, callee.outside, storage, self._callees, callers)
        assert inner._results
        remade, storage.remade = storage.remade, set()  # it cannot fill its caller's arrays again, nor they its own
        with self._callees.entering(callee):
            inner.run(body)
        storage.remade = remade
        return inner._results.value(always_returns(body_of(callee.source.definition)))

    def value_of(self, node: ast.expr) -> object:
        return self._value(node)
