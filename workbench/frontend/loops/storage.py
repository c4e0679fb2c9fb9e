"""Where the translation stands: the open loops, the variables that live in them, and the statements so far."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from math import prod

from workbench.analysis.wellformed import check_index_size, checked_name
from workbench.errors import WorkbenchError
from workbench.frontend.arithmetic.numbers import Choice, Dynamic, Number, dynamic
from workbench.frontend.expressions.tensors import checked_shape
from workbench.frontend.expressions.values import Value
from workbench.frontend.loops.arrays import Row, as_index, buffers_read
from workbench.frontend.loops.branches import as_one_store, predicated
from workbench.frontend.loops.drafts import Draft, Level, Nest, Origin, Store
from workbench.frontend.loops.scopes import Scalar
from workbench.frontend.loops.variables import Plan, State, Variable, kinds_of, tag_of
from workbench.ir.buffer import Buffer
from workbench.ir.expr import Load, loads
from workbench.ir.limits import MAX_BLOCKS
from workbench.ir.names import Names
from workbench.ir.simplify import Facts, simplify_bounds


class Storage:
    """Shared by a function and all that it calls. A statement that is added has the present `origin` and `domain`."""

    def __init__(self, arguments: Iterable[str], plan: Plan) -> None:
        self.plan = plan
        self.levels: list[Level] = []
        self.domain: Facts = ()
        self.origin: Origin = ()
        self.drafts: list[Draft] = []
        self.variables: dict[Scalar, Variable] = {}
        self.state: State = {}
        self.unset: set[Buffer] = set()  # made by `np.empty`
        self.remade: set[Buffer] = set()  # local arrays that a later `np.zeros` or the like may fill again
        self.carries_more = False  # whether a loop's end has kinds that its top did not expect
        self.loop_names = Names()
        self._buffer_names = Names(arguments)
        self._stores = 0

    def add(self, target: Load, value: Value, is_first: bool = False) -> None:
        if self._stores == MAX_BLOCKS:
            raise WorkbenchError(f"A program may have {MAX_BLOCKS:,} statements, and this one has more.")
        self._stores += 1
        self.drafts.append(Store(self.origin, target, value, self.domain, is_first))

    @contextmanager
    def apart(self, bounds: Facts = ()) -> Iterator[list[Draft]]:
        """Statements that are added inside run only where `bounds` hold, and go to the list that this gives."""
        check_index_size((bound.index for bound in bounds), "This condition")
        outer = self.drafts, self.domain
        self.drafts, self.domain = [], simplify_bounds(self.domain + bounds)
        yield self.drafts
        self.drafts, self.domain = outer

    @contextmanager
    def inside(self, level: Level, bounds: Facts = ()) -> Iterator[None]:
        """Statements that are added inside are the body of the loop."""
        self.levels.append(level)
        with self.apart(bounds) as body:
            yield
        self.levels.pop()
        if body:
            self.drafts.append(Nest(level, body))

    def add_branches(self, test: Value, then: list[Draft], otherwise: list[Draft]) -> None:
        """Add the two sides of an `if` on data. Its test is evaluated once, before either."""
        if only := as_one_store(test, then, otherwise, self.domain):
            self.drafts.append(only)
            return
        if (then or otherwise) and any(loads(test.expr)):
            flag = self.declare(self._local("condition"), "condition", "int32")
            self.add(flag, test.astype("int32"), is_first=True)
            test = Value(flag) != 0
        self.drafts += predicated(then, test, True) + predicated(otherwise, test, False)

    def read(self, name: Scalar) -> Dynamic:
        return self.variables[name].read(self.state[name])

    def set(self, name: Scalar, number: Dynamic) -> None:
        """Assign to a variable."""
        is_first = name not in self.variables and self._depth(name) == len(self.levels)
        if name not in self.variables:
            place = self.declare(name, name.name, self.plan.dtypes.get(name, "float64"))
            tag = self.declare(name, f"{name.name}_type", "int32", used=name in self.plan.tagged)
            self.variables[name] = Variable(place, tag)
        variable = self.variables[name]
        self.state = self.state | {name: kinds_of(number)}
        runs = prod(level.var.extent for level in self.levels)
        stored = variable.stored(number, runs)
        if name not in self.plan.tagged:
            self.add(variable.place, stored, is_first)
            return
        new_tag = tag_of(number)
        if isinstance(number, Choice):  # the value and the tag may each depend on what the other was
            next_tag = self.declare(name, f"{name.name}_next_type", "int32")
            self.add(next_tag, new_tag, is_first=True)
            new_tag = Value(next_tag)
        self.add(variable.place, stored, is_first)
        self.add(variable.tag, new_tag, is_first)

    def held(self, thing: object, key: Hashable, name: str) -> object:
        """`thing` as it is now, whatever is stored later: the numbers in it that read memory go to variables."""
        if not buffers_read(thing):
            return thing
        if isinstance(thing, tuple):
            return tuple(self.held(part, (key, position), name) for position, part in enumerate(thing))
        if isinstance(thing, Row):
            indices = self.held(tuple(map(dynamic, thing.indices)), key, f"{name}_index")
            assert isinstance(indices, tuple)
            return replace(thing, indices=tuple(map(as_index, indices)))
        if not isinstance(thing, Number | Choice):
            return thing
        variable = self.plan.temporaries.setdefault(key, self._local(name))
        self.set(variable, thing)
        return self.read(variable)

    def declare(self, variable: Scalar, name: str, dtype: str, shape: tuple[int, ...] = (), used: bool = True) -> Load:
        """A variable's array, which has a `shape` for each iteration of its scope, at the current iteration's indices.

        An array that is not `used` takes no name and no memory.
        """
        depth = self._depth(variable)
        counters = [level.var for level in self.levels[:depth]]
        if used:
            name = self._buffer_names.fresh(checked_name(name))
        buffer = Buffer(name, checked_shape([*(var.extent for var in counters), *shape], name), dtype)
        if depth and used:
            self.levels[depth - 1].allocates.append(buffer)
        return Load(buffer, tuple(var.index for var in counters))

    def _local(self, name: str) -> Scalar:
        return Scalar(name, self.levels[-1].node if self.levels else None, set_once=False)

    def _depth(self, variable: Scalar) -> int:
        """How many of the open loops are around its scope's body."""
        for position, level in enumerate(self.levels):
            if variable.scope and level.node is variable.scope:
                return position + 1
        return 0

    def revise_plan(self, read: frozenset[Buffer]) -> bool:
        """Put what this pass found into the plan, given all the buffers `read`. Returns whether that changed it."""
        plan, variables = self.plan, self.variables
        large = plan.large | {name for name, variable in variables.items() if variable.is_large}
        dtypes = {name: variable.narrowest_dtype(name in large) for name, variable in variables.items()}
        if self.carries_more or dtypes != plan.dtypes:
            # Until integers have their narrow types, a copy of one looks large.
            is_settled = not self.carries_more and bool(plan.dtypes)
            plan.large = large if is_settled else set()
            plan.dtypes = {name: variable.narrowest_dtype(name in plan.large) for name, variable in variables.items()}
            return True
        tagged = {name for name, variable in variables.items() if variable.tag.buffer in read} - plan.tagged
        plan.tagged |= tagged
        return bool(tagged)
