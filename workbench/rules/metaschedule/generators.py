"""Space generators: from a program to its sketches, the schedules whose traces still hold open choices."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping, Sequence
from typing import Self

from workbench.errors import WorkbenchError
from workbench.ir.program import Program
from workbench.rules.common.queries import exists, site_of
from workbench.rules.metaschedule.custom import SCHEDULE_RULE, ApplyCustomRule
from workbench.rules.metaschedule.defaults import default_postprocessors, default_rules
from workbench.rules.metaschedule.mutators import default_mutators
from workbench.rules.metaschedule.rule import (
    BadValueError,
    Mutator,
    Postprocessor,
    Rule,
    WrongTypeError,
    as_mutators,
    as_postprocessors,
    as_rules,
    call,
    schedules_from,
)
from workbench.schedule import Schedule
from workbench.schedule.handles import BlockHandle
from workbench.targets import Target

MAX_SKETCHES = 10_000

Rules = Sequence[Rule | Callable[..., object]] | str | None
Postprocessors = Sequence[Postprocessor | Callable[..., object]] | str | None
Mutators = Mapping[Mutator, float] | Sequence[Mutator] | str | None


class SpaceGenerator:
    """Subclass this, with `initialize`, `generate` and `clone`, for a generator of your own. It gets no defaults."""

    postprocessors: list[Postprocessor] | None = None
    mutators: dict[Mutator, float] | None = None

    def initialize(self, target: Target | str | None) -> object:
        """Prepare for `target`. It is called before `generate`."""
        raise self._missing("initialize(target)")

    def generate(self, program: Program) -> list[Schedule]:
        """The sketches of `program`."""
        raise self._missing("generate(program)")

    def clone(self) -> SpaceGenerator:
        """An independent copy."""
        raise self._missing("clone()")

    def _missing(self, method: str) -> WorkbenchError:
        return WorkbenchError(f"The generator {type(self).__name__} does not define {method}.")


class _WithDefaults(SpaceGenerator):
    """Each list is given, named by a rule kind, or None until the first target fills it."""

    def __init__(self, rules: Rules, postprocessors: Postprocessors, mutators: Mutators) -> None:
        rules = default_rules(rules) if isinstance(rules, str) else rules
        postprocessors = default_postprocessors(postprocessors) if isinstance(postprocessors, str) else postprocessors
        mutators = default_mutators(mutators) if isinstance(mutators, str) else mutators
        self.mutators = None if mutators is None else as_mutators(mutators)
        self.rules = None if rules is None else as_rules(rules)
        self.postprocessors = None if postprocessors is None else as_postprocessors(postprocessors)
        self.target: Target | None = None

    def initialize(self, target: Target | str | None) -> Self:
        self.target = None if target is None else Target(target)
        if self.target and None in (self.rules, self.postprocessors, self.mutators):
            kind = self.target.rule_kind
            self.rules = default_rules(kind) if self.rules is None else self.rules
            self.postprocessors = default_postprocessors(kind) if self.postprocessors is None else self.postprocessors
            self.mutators = default_mutators(kind) if self.mutators is None else self.mutators
        for component in (*(self.rules or ()), *(self.postprocessors or ()), *(self.mutators or ())):
            component.initialize(self.target)
        return self

    def clone(self) -> Self:
        twin = copy.copy(self)
        if self.rules is not None:
            twin.rules = [rule.clone() for rule in self.rules]
        if self.postprocessors is not None:
            twin.postprocessors = [postprocessor.clone() for postprocessor in self.postprocessors]
        if self.mutators is not None:
            twin.mutators = {mutator.clone(): weight for mutator, weight in self.mutators.items()}
        return twin


class PostOrderApply(_WithDefaults):
    """Takes the rules in turn, and shows each the root and then every block, consumers before producers.

    `block_filter(block)` can drop blocks from the walk. Blocks that a rule creates are never part of it.
    """

    def __init__(
        self,
        rules: Rules = None,
        postprocessors: Postprocessors = None,
        block_filter: Callable[[BlockHandle], object] | None = None,
        mutators: Mutators = None,
    ) -> None:
        super().__init__(rules, postprocessors, mutators)
        if block_filter is not None and not callable(block_filter):
            raise WrongTypeError(f"block_filter must be a function of a block, not {block_filter!r:.80}.")
        self.block_filter = block_filter

    def generate(self, program: Program) -> list[Schedule]:
        if self.rules is None:
            raise BadValueError("PostOrderApply has no rules. Pass some, or call initialize(target) for the defaults.")
        sch = Schedule(program)
        blocks = list(filter(self.block_filter, [*sch.blocks(), sch.get_block("root")]))
        sketches = [sch]
        for rule in self.rules:
            sketches = _walk(rule, sketches, blocks)
        return sketches


def _walk(rule: Rule, sketches: list[Schedule], blocks: list[BlockHandle]) -> list[Schedule]:
    finished = []
    stack = [(sch, len(blocks)) for sch in sketches]
    while stack:
        sch, left = stack.pop()
        if not left:
            finished.append(sch)
        elif _is_open_to(rule, sch, block := blocks[left - 1]):
            stack += [(outcome, left - 1) for outcome in schedules_from(rule.apply(sch, block), sch, rule)]
        else:
            stack.append((sch, left - 1))
        if len(finished) + len(stack) > MAX_SKETCHES:
            raise WorkbenchError(
                f"{type(rule).__name__} takes the design space past the limit of {MAX_SKETCHES:,} sketches. "
                "Cut the program into parts, or walk fewer blocks with PostOrderApply(block_filter=...)."
            )
    return finished


def _is_open_to(rule: Rule, sch: Schedule, block: BlockHandle) -> bool:
    if not exists(sch, block):
        return False
    site = site_of(sch, block)
    return isinstance(rule, ApplyCustomRule) or SCHEDULE_RULE not in (site.block if site else sch.program).annotations


class ScheduleFunction(_WithDefaults):
    """Calls `function(sch)` on a fresh schedule. It returns nothing, which means that one, a schedule, or a list."""

    def __init__(
        self, function: Callable[..., object], postprocessors: Postprocessors = None, mutators: Mutators = None
    ) -> None:
        super().__init__((), postprocessors, mutators)
        if not callable(function):
            raise WrongTypeError(f"ScheduleFunction needs a function of a schedule, not {function!r:.80}.")
        self.function = function

    def generate(self, program: Program) -> list[Schedule]:
        sch = Schedule(program)
        return schedules_from(call(self.function, self.target, sch=sch), sch, self.function)


class Union(_WithDefaults):
    """The sketches of each member in order. Candidates are finished by the union's own postprocessors."""

    def __init__(
        self,
        members: Sequence[SpaceGenerator | Callable[..., object]],
        postprocessors: Postprocessors = None,
        mutators: Mutators = None,
    ) -> None:
        super().__init__((), postprocessors, mutators)
        if not isinstance(members, list | tuple):
            raise WrongTypeError(f"A Union needs a list of generators, not {members!r:.80}.")
        self.members = list(map(as_generator, members))

    def initialize(self, target: Target | str | None) -> Self:
        for member in self.members:
            member.initialize(target)
        return super().initialize(target)

    def generate(self, program: Program) -> list[Schedule]:
        return [sketch for member in self.members for sketch in sketches_of(member, program)]

    def clone(self) -> Self:
        twin = super().clone()
        twin.members = [member.clone() for member in self.members]
        return twin


def as_generator(given: object) -> SpaceGenerator:
    """A bare function is a complete schedule of its own, so it gets no postprocessors or mutators."""
    if isinstance(given, SpaceGenerator):
        return given
    if callable(given) and not isinstance(given, type):
        return ScheduleFunction(given, postprocessors=(), mutators=())
    raise WrongTypeError(
        f"A generator is an instance of SpaceGenerator or a function of a schedule, not {given!r:.80}."
    )


def sketches_of(generator: SpaceGenerator, program: Program) -> list[Schedule]:
    sketches: object = generator.generate(program)
    if not isinstance(sketches, list | tuple) or not all(isinstance(sketch, Schedule) for sketch in sketches):
        raise WrongTypeError(
            f"{type(generator).__name__}.generate must return a list of schedules, not {sketches!r:.80}."
        )
    return list(sketches)


def design_space(
    program: Program,
    target: Target | str | None = "cuda",
    *,
    rules: Rules = None,
    generator: SpaceGenerator | Callable[..., object] | None = None,
) -> list[Schedule]:
    """The sketches of a program: by the classic rules for the target, by `rules`, or by another `generator`.

    A sketch is a schedule with one draw of each choice. `wb.rules.candidates` draws again and finishes them.
    """
    if not isinstance(program, Program):
        hint = " Pass its .original." * isinstance(program, Schedule)
        raise WrongTypeError(f"A design space is made from a program, not from {type(program).__name__}.{hint}")
    if rules is not None and generator is not None:
        raise BadValueError("Pass either rules or a generator: PostOrderApply(rules) is the generator that runs rules.")
    chosen = PostOrderApply(rules) if generator is None else as_generator(generator)
    chosen.initialize(None if target is None else Target(target))
    return sketches_of(chosen, program)
