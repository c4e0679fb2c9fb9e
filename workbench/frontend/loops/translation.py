"""Translates the statements of a function into loops and blocks."""

from __future__ import annotations

import ast
import numbers
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from math import prod
from typing import Any

from workbench.analysis.wellformed import check_index_size, checked_name
from workbench.errors import WorkbenchError
from workbench.frontend.arithmetic.numbers import Choice, Dynamic, Number, converted, is_constant
from workbench.frontend.arithmetic.operations import require_fit
from workbench.frontend.expressions.tensors import Tensor, checked_shape, positive
from workbench.frontend.expressions.values import Value, adopt, as_value, is_index
from workbench.frontend.loops.domains import bounds_of, counter_over, may_be_empty
from workbench.frontend.loops.expressions import Expressions, apply, as_index, scalar
from workbench.frontend.loops.scopes import Scalar
from workbench.frontend.loops.source import Source
from workbench.frontend.loops.variables import Plan, State, Variable, joined, kinds_of, same, tag_of
from workbench.ir.buffer import Buffer
from workbench.ir.expr import Gather, Load, loads, substitute
from workbench.ir.index import Var
from workbench.ir.limits import MAX_BLOCKS
from workbench.ir.names import Names
from workbench.ir.nodes import Block, Loop, Node
from workbench.ir.program import Program
from workbench.ir.simplify import Facts, simplify_bounds


def look_outside(node: ast.Name, names: Mapping[str, Any]) -> Any:
    """The value of a name that the function does not define."""
    if node.id not in names:
        raise WorkbenchError(f"{node.id} is not defined here.")
    return names[node.id]


@dataclass(frozen=True, slots=True)
class _Level:
    """A loop that is being translated. `name` is the user's; the counter's own is unique in the program.

    `allocates` gathers the variables that are allocated in it, of which each iteration has its own.
    """

    node: ast.For
    name: str
    var: Var
    allocates: list[Buffer]


class Translation:
    """One pass over the function. It is redone until it finds nothing that `plan` did not foresee."""

    def __init__(
        self,
        source: Source,
        arguments: Mapping[str, Tensor],
        scalars: Mapping[ast.Name, Scalar],
        plan: Plan,
    ) -> None:
        self._source = source
        self._arguments = arguments
        self._scalars = scalars
        self._plan = plan
        self._value = Expressions(source, self._look_up)
        self._levels: list[_Level] = []
        self._named: dict[Scalar, object] = {}  # variables that only name an index or a constant
        self._variables: dict[Scalar, Variable] = {}
        self._state: State = {}
        self._loop_names = Names()
        self._block_names = Names(["root"])
        self._buffer_names = Names(arguments)
        self.statements: dict[Block, ast.stmt] = {}
        self.domains: dict[Block, Facts] = {}
        self._carries_more = False  # whether a loop's end has kinds that its top did not expect

    def program(self) -> Program:
        statements = self._source.definition.body
        last = statements[-1]
        if isinstance(last, ast.Return):
            statements = statements[:-1]
        body = self._suite(statements, ())
        inputs = tuple(tensor.buffer for tensor in self._arguments.values())
        written = {block.buffer for block in self.statements}
        outputs = tuple(buffer for buffer in inputs if buffer in written)
        if not outputs:
            raise self._source.error(self._source.definition, "The function must write to one of its arguments.")
        if isinstance(last, ast.Return) and last.value:
            listed = ", ".join(buffer.name for buffer in outputs)
            if ast.unparse(last.value) not in (listed, f"({listed})", "None"):
                raise self._source.error(last, f"The arguments that are written ({listed}) are returned, and no more.")
        return Program(inputs, outputs, body)

    @property
    def integer_variables(self) -> list[Buffer]:
        return [variable.place.buffer for variable in self._variables.values() if variable.holds_integers]

    def revise_plan(self) -> bool:
        """Put what this pass found into the plan. Returns whether that changed it."""
        plan, variables = self._plan, self._variables
        large = plan.large | {name for name, variable in variables.items() if variable.is_large}
        dtypes = {name: variable.narrowest_dtype(name in large) for name, variable in variables.items()}
        if self._carries_more or dtypes != plan.dtypes:
            # Until integers have their narrow types, a copy of one looks large.
            is_settled = not self._carries_more and bool(plan.dtypes)
            plan.large = large if is_settled else set()
            plan.dtypes = {name: variable.narrowest_dtype(name in plan.large) for name, variable in variables.items()}
            return True
        read = {buffer for block in self.statements for buffer in block.inputs}
        tagged = {name for name, variable in variables.items() if variable.tag.buffer in read} - plan.tagged
        plan.tagged |= tagged
        return bool(tagged)

    def _look_up(self, node: ast.Name) -> object:
        if variable := self._scalars.get(node):
            if variable in self._named:
                return self._named[variable]
            return self._variables[variable].read(self._state[variable])
        for level in self._levels:
            if level.name == node.id:
                return Number("int", Value(level.var.value(level.var.index)))
        if node.id in self._source.function.__code__.co_varnames and node.id not in self._arguments:
            raise WorkbenchError(f"{node.id} has a value only inside its loop.")
        return self._arguments.get(node.id) or look_outside(node, self._source.names)

    def _suite(self, statements: list[ast.stmt], domain: Facts) -> tuple[Node, ...]:
        nodes: list[Node] = []
        for statement in statements:
            with self._source.at(statement):
                nodes += self._statement(statement, domain)
        return tuple(nodes)

    def _statement(self, statement: ast.stmt, domain: Facts) -> Iterator[Node]:
        match statement:
            case ast.For(ast.Name(name), _, _, []):
                yield from self._loop(statement, name, domain)
            case ast.For():
                raise WorkbenchError("A loop has one counter and no else, as in `for i in range(n):`.")
            case ast.If(test, then, otherwise):
                with self._source.at(test):
                    condition = self._value.condition(test).expr
                    taken = _narrowed(domain, bounds_of(condition, True))
                    skipped = _narrowed(domain, bounds_of(condition, False))
                before = self._state
                yield from self._suite(then, taken)
                after_then = self._state
                self._state = before
                yield from self._suite(otherwise, skipped)
                self._state = joined(after_then, self._state)
            case ast.Assign([target], value):
                yield from self._assign(statement, target, self._value(value), domain)
            case ast.AugAssign(target, kind, value):
                updated = apply(kind, self._value(target), self._value(value))
                yield from self._assign(statement, target, updated, domain)
            case ast.Pass() | ast.Expr(ast.Constant()):
                pass
            case _:
                raise WorkbenchError(
                    "@wb.loops does not support this statement. It takes `for` over a range, `if`, and assignments "
                    "to one array element or variable."
                )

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

    def _loop(self, node: ast.For, name: str, domain: Facts) -> Iterator[Loop]:
        if name in self._arguments or any(level.name == name for level in self._levels):
            raise self._source.error(node.target, f"{name} is already in use here. Give this loop another name.")
        with self._source.at(node.iter):
            start, stop, step = self._range(node.iter)
            unique_name = self._loop_names.fresh(checked_name(name))
            var, inside = counter_over(unique_name, start, stop, step, domain)
        self._levels.append(_Level(node, name, var, []))
        before = self._state
        # The top is reached from before the loop and from its end, which only the previous pass has seen.
        at_top = joined(before, self._plan.carried.get(node, {}))
        self._state = at_top
        body = self._suite(node.body, _narrowed(domain, inside))
        at_end = {variable: self._state[variable] for variable in before}
        self._plan.carried[node] = joined(at_top, at_end)
        self._carries_more |= not same(self._plan.carried[node], at_top)
        if not same(before, self._state) and may_be_empty(start, stop, step, domain):
            self._state = joined(before, self._state)
        allocates = self._levels.pop().allocates
        if body:
            yield Loop(var, body, allocates=tuple(allocates))

    def _assign(self, statement: ast.stmt, target: ast.expr, value: object, domain: Facts) -> Iterator[Block]:
        if isinstance(target, ast.Tuple) and isinstance(value, tuple) and len(value) == len(target.elts):
            if not all(self._names_value(*pair) for pair in zip(target.elts, value, strict=True)):
                raise WorkbenchError("Assign one element or variable at a time; to swap two, use a third.")
            return
        if self._names_value(target, value):
            return
        number = scalar(value)
        if isinstance(target, ast.Name) and target in self._scalars:
            for place, stored in self._set(self._scalars[target], number):
                yield self._block(statement, place, stored, domain)
            return
        if not isinstance(target, ast.Subscript) and not isinstance(statement, ast.AugAssign):
            raise self._source.error(target, "Assign to one element, as in `A[i, j] = ...`, or to a new variable.")
        element = scalar(self._value(target))
        if isinstance(element, Number) and element.value is not None and isinstance(element.value.expr, Gather):
            raise self._source.error(
                target,
                "A write at an index that comes from data or is not affine (a scatter) is not supported. Loop over "
                "the elements to write, and select: `H[b] += 1 if ids[i] == b else 0`.",
            )
        if not isinstance(element, Number) or element.value is None or not isinstance(element.value.expr, Load):
            raise self._source.error(target, "Only an argument can be written, at affine indices with no min or max.")
        require_fit(number, element.kind)
        if isinstance(number, Number) and number.value is not None and is_index(number.value.expr):
            adopt(replace(number.value, weak=True), element.kind)  # refuses an index that does not fit
        yield self._block(statement, element.value.expr, converted(number, element.kind), domain)

    def _names_value(self, target: ast.expr, value: object) -> bool:
        """Make `target` stand for `value`, if that is all it ever holds and no array has a part in it."""
        variable = self._scalars.get(target) if isinstance(target, ast.Name) else None
        if not variable or not variable.set_once or isinstance(value, Tensor):
            return False
        if isinstance(value, tuple):
            if not all(map(is_constant, value)):
                return False
        elif not is_constant(value) and any(loads(converted(scalar(value), "float64").expr)):
            return False
        self._named[variable] = value
        return True

    def _set(self, name: Scalar, number: Dynamic) -> Iterator[tuple[Load, Value]]:
        """The stores of an assignment to a variable."""
        if name not in self._variables:
            place = self._declare(name, name.name, self._plan.dtypes.get(name, "float64"), used=True)
            tag = self._declare(name, f"{name.name}_type", "int32", used=name in self._plan.tagged)
            self._variables[name] = Variable(place, tag)
        variable = self._variables[name]
        self._state = self._state | {name: kinds_of(number)}
        runs = prod(level.var.extent for level in self._levels)
        stored = variable.stored(number, runs)
        if name not in self._plan.tagged:
            yield variable.place, stored
            return
        new_tag = tag_of(number)
        if isinstance(number, Choice):  # the value and the tag may each depend on what the other was
            next_tag = self._declare(name, f"{name.name}_next_type", "int32", used=True)
            yield next_tag, new_tag
            new_tag = Value(next_tag)
        yield variable.place, stored
        yield variable.tag, new_tag

    def _declare(self, variable: Scalar, name: str, dtype: str, used: bool) -> Load:
        """The current element of a variable's array, which has one for each iteration of the variable's scope.

        An array that is not `used` takes no name and no memory.
        """
        depth = 0
        for position, level in enumerate(self._levels):
            if level.node is variable.scope:
                depth = position + 1
        counters = [level.var for level in self._levels[:depth]]
        if used:
            name = self._buffer_names.fresh(checked_name(name))
        buffer = Buffer(name, checked_shape([var.extent for var in counters], name), dtype)
        if depth and used:
            self._levels[depth - 1].allocates.append(buffer)
        return Load(buffer, tuple(var.index for var in counters))

    def _block(self, statement: ast.stmt, target: Load, value: Value, domain: Facts) -> Block:
        if len(self.statements) == MAX_BLOCKS:
            raise WorkbenchError(f"A program may have {MAX_BLOCKS:,} statements, and this one has more.")
        axes = {level.var: level.var.renamed(level.name) for level in self._levels}
        own = {var: axis.index for var, axis in axes.items()}
        block = Block(
            self._block_names.fresh(target.buffer.name),
            tuple(axes.values()),
            replace(target, indices=tuple(index.substitute(own) for index in target.indices)),
            substitute(value.expr, own),
            domain=tuple(bound.substitute(own) for bound in domain),
            bindings={axis: var.index for var, axis in axes.items()},
        )
        self.statements[block] = statement
        self.domains[block] = domain
        return block


def _narrowed(domain: Facts, more: Facts) -> Facts:
    check_index_size((bound.index for bound in more), "This condition")
    return simplify_bounds(domain + more)
