"""Follows the hints of refusals as a user would: by typing the calls that they name.

python -m support.hints 0 500      # from tests/: every refusal on the way to that many random schedules
"""

import ast
import contextlib
import re
import sys
from collections import Counter

import workbench as wb
from support import draws
from support.cases import long_run
from support.random_loops import random_loops
from support.random_programs import random_program
from support.random_schedules import GPU_MOVES, MOVES, Chooser
from workbench.primitives import PRIMITIVES

_CALL = re.compile(rf"\b(?:{'|'.join(PRIMITIVES)})\([^()]*\)")


def _typed(sch, text):
    call = ast.parse(text, mode="eval").body
    arguments = [node.id if isinstance(node, ast.Name) else ast.literal_eval(node) for node in call.args]
    getattr(sch, call.func.id)(*arguments, **{word.arg: ast.literal_eval(word.value) for word in call.keywords})


def followed(sch, hint, again):
    """A schedule for each sentence that names calls. After one that ends in "first", `again` repeats the step."""
    results = []
    for sentence in re.split(r"(?<=\.) ", hint):
        calls = _CALL.findall(sentence)
        if not calls or "..." in sentence:
            continue
        results.append(sch.copy())
        for call in calls:
            _typed(results[-1], call)
        if sentence.endswith(" first."):
            again(results[-1])
    return results


class Following:
    """Stands in for a schedule, and follows the hint of each primitive that is refused."""

    def __init__(self, sch, tally):
        self.sch, self.tally = sch, tally

    def __getattr__(self, name):
        if name not in PRIMITIVES:
            return getattr(self.sch, name)

        def step(*arguments, **keywords):
            try:
                return getattr(self.sch, name)(*arguments, **keywords)
            except wb.ScheduleError as refusal:
                try:
                    hint = refusal.hint
                    results = followed(self.sch, hint, lambda sch: getattr(sch, name)(*arguments, **keywords))
                except wb.ScheduleError as second:
                    raise AssertionError(f"{self.sch}\n{name}{arguments}: {refusal.reason}") from second
                self.tally[name] += len(results)
                raise

        return step


def follow_random_refusals(seed, rng):
    """How many hints of each primitive were followed."""
    tally = Counter()
    program, _, _ = (random_loops if seed % 2 else random_program)(rng)
    sch = Following(wb.Schedule(program), tally)
    chooser = Chooser(sch, rng, "cuda")
    for _ in range(30):
        with contextlib.suppress(wb.ScheduleError), sch.transaction():
            draws.step(rng, rng.choice(MOVES + GPU_MOVES), chooser, sch)
    return tally


if __name__ == "__main__":
    sys.exit(bool(long_run(follow_random_refusals, range(int(sys.argv[1]), int(sys.argv[2])))))
