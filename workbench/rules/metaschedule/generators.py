"""Space generators: from a program to its sketches, the schedules whose traces still hold open choices."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping, Sequence
from typing import Self

from workbench.errors import WorkbenchError
from workbench.ir.program import Program
from workbench.rules.common.queries import exists
from workbench.rules.metaschedule.custom import SCHEDULE_RULE, ApplyCustomRule, annotations_of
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
    """Makes the sketches of a program.

    For a generator of your own, subclass this and define `initialize`, `generate` and `clone`. It gets no defaults.
    """

    postprocessors: list[Postprocessor] | None = None
    """What finishes the candidates of its sketches."""
    mutators: dict[Mutator, float] | None = None
    """The mutators with which `wb.tune` searches its sketches, and their weights."""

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
        if isinstance(rules, str):
            rules = default_rules(rules)
        if isinstance(postprocessors, str):
            postprocessors = default_postprocessors(postprocessors)
        if isinstance(mutators, str):
            mutators = default_mutators(mutators)
        self.mutators = None if mutators is None else as_mutators(mutators)
        self.rules = None if rules is None else as_rules(rules)
        self.postprocessors = None if postprocessors is None else as_postprocessors(postprocessors)
        self.target: Target | None = None

    def initialize(self, target: Target | str | None) -> Self:
        """Fill the lists that are None with the target's defaults, tell each member the target, and return self."""
        self.target = None if target is None else Target(target)
        if self.target and None in (self.rules, self.postprocessors, self.mutators):
            kind = self.target.rule_kind
            if self.rules is None:
                self.rules = default_rules(kind)
            if self.postprocessors is None:
                self.postprocessors = default_postprocessors(kind)
            if self.mutators is None:
                self.mutators = default_mutators(kind)
        for components in (self.rules, self.postprocessors, self.mutators):
            for component in components or ():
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

    `rules`, `postprocessors` and `mutators` are each given, named by a rule kind, or None for the first target's.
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
        blocks = [*sch.blocks(), sch.get_block("root")]
        if self.block_filter is not None:
            blocks = [block for block in blocks if self.block_filter(block)]
        sketches = [sch]
        for rule in self.rules:
            sketches = _walk(rule, sketches, blocks)
        return sketches


def _walk(rule: Rule, sketches: list[Schedule], blocks: list[BlockHandle]) -> list[Schedule]:
    """Apply the rule to the blocks of each sketch, from the last to the first, and depth first over its outcomes."""
    finished = []
    stack = [(sch, len(blocks)) for sch in sketches]  # each with the number of blocks that it has left
    while stack:
        sch, left = stack.pop()
        if not left:
            finished.append(sch)
        else:
            outcomes = _outcomes(rule, sch, blocks[left - 1])
            stack += [(outcome, left - 1) for outcome in outcomes]
        if len(finished) + len(stack) > MAX_SKETCHES:
            raise WorkbenchError(
                f"{type(rule).__name__} takes the design space past the limit of {MAX_SKETCHES:,} sketches. "
                "Cut the program into parts, or walk fewer blocks with PostOrderApply(block_filter=...)."
            )
    return finished


def _outcomes(rule: Rule, sch: Schedule, block: BlockHandle) -> list[Schedule]:
    """What the rule makes of the block. One that is gone, or that names a rule of its own, is passed over."""
    if not exists(sch, block):
        return [sch]
    if SCHEDULE_RULE in annotations_of(sch, block) and not isinstance(rule, ApplyCustomRule):
        return [sch]
    return schedules_from(rule.apply(sch, block), sch, rule)


class ScheduleFunction(_WithDefaults):
    """A generator that calls `function(sch)` on a fresh schedule.

    The function returns a schedule, a list of them, or nothing, which stands for `sch`. `postprocessors` and
    `mutators` are as for `PostOrderApply`.
    """

    def __init__(
        self, function: Callable[..., object], postprocessors: Postprocessors = None, mutators: Mutators = None
    ) -> None:
        super().__init__((), postprocessors, mutators)
        if not callable(function):
            raise WrongTypeError(f"ScheduleFunction needs a function of a schedule, not {function!r:.80}.")
        self.function = function

    def generate(self, program: Program) -> list[Schedule]:
        sch = Schedule(program)
        result = call(self.function, self.target, sch=sch)
        return schedules_from(result, sch, self.function)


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
        sketches = []
        for member in self.members:
            sketches += sketches_of(member, program)
        return sketches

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
    """What the generator makes of the program, checked, since it may be the user's."""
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
    """The sketches of a program: by the MetaSchedule rules for the target, by `rules`, or by another `generator`.

    A sketch is a schedule with one draw of each choice. `wb.rules.candidates` draws again and finishes them.
    """
    if not isinstance(program, Program):
        hint = " Pass its .original." if isinstance(program, Schedule) else ""
        raise WrongTypeError(f"A design space is made from a program, not from {type(program).__name__}.{hint}")
    if rules is not None and generator is not None:
        raise BadValueError("Pass either rules or a generator: PostOrderApply(rules) is the generator that runs rules.")
    chosen = PostOrderApply(rules) if generator is None else as_generator(generator)
    chosen.initialize(None if target is None else Target(target))
    return sketches_of(chosen, program)
