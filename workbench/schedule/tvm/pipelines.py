"""TVM's `software_pipeline_*` annotations, as the stages of our `pipeline`.

TVM gives each statement of a loop a stage of its own. A pipeline here has two groups: the shared fetches, and the rest.

    fetch A; fetch B; multiply      software_pipeline_stage = [0, 0, 2]      pipeline(loop, stages=3)
"""

from __future__ import annotations

from workbench.analysis.fetches import fetches
from workbench.errors import ScheduleError, did_you_mean
from workbench.ir.nodes import Loop, blocks_of

STAGE = "software_pipeline_stage"
ORDER = "software_pipeline_order"
ASYNC_STAGES = "software_pipeline_async_stages"
KEYS = (STAGE, ORDER, ASYNC_STAGES)


def is_pipeline_key(key: object) -> bool:
    """Whether it is one of `KEYS`, or a misspelling that must not pass as a plain note."""
    return isinstance(key, str) and key.startswith("software_pipeline")


def annotations_of(loop: Loop) -> dict[str, list[int]]:
    """The annotations that say what the loop's pipeline does."""
    ahead = fetches(loop)
    stages = [0 if node in ahead else loop.stages - 1 for node in loop.body]
    return {STAGE: stages, ORDER: list(range(len(stages))), ASYNC_STAGES: [0]}


def stages_asked(loop: Loop, key: str, value: object) -> int:
    """The stages that the loop must have for the annotation to hold. One that no pipeline here fulfils is refused."""
    if key not in KEYS:
        raise ScheduleError(f"There is no annotation {key!r:.80}.", hint=did_you_mean(key, KEYS))
    if not isinstance(value, list | tuple) or not all(isinstance(number, int) and number >= 0 for number in value):
        raise ScheduleError(f"{key} must be a list of integers from 0 up, not {value!r:.80}.")
    numbers = list(value)
    if key == STAGE:
        return _stages(loop, numbers)
    if key == ORDER and numbers != list(range(len(loop.body))):
        raise _refusal(loop, key, numbers, f"a pipeline here keeps its statements in their order. {_statements(loop)}")
    if key == ASYNC_STAGES and loop.stages == 1 and numbers:
        raise _refusal(loop, key, numbers, f"only a pipeline's fetches are asynchronous. Give it {STAGE} first.")
    if key == ASYNC_STAGES and loop.stages > 1 and set(numbers) != {0}:
        raise _refusal(loop, key, numbers, "a pipeline here makes its fetches, stage 0, asynchronous, and no other.")
    return loop.stages


def _stages(loop: Loop, numbers: list[int]) -> int:
    if len(numbers) != len(loop.body):
        raise _refusal(loop, STAGE, numbers, f"it needs one number for each statement. {_statements(loop)}")
    last = max(numbers)
    ahead = fetches(loop)
    if last and not ahead:
        raise _refusal(loop, STAGE, numbers, "only what fills shared memory from global runs ahead, and it has none.")
    possible = [0 if node in ahead else last for node in loop.body]
    if numbers != possible:
        reason = f"the shared fetches run in stage 0 and all else in the last, as in {possible}. {_statements(loop)}"
        raise _refusal(loop, STAGE, numbers, reason)
    return last + 1


def _statements(loop: Loop) -> str:
    names = []
    for node in loop.body:
        names.append(" with ".join(block.name for block in blocks_of(node)))
    return f"{loop.name} holds {len(names)}: {', '.join(names)}."


def _refusal(loop: Loop, key: str, numbers: list[int], reason: str) -> ScheduleError:
    return ScheduleError(
        f"{loop.name} cannot have the {key} {numbers!r:.80}: {reason}",
        hint=f"pipeline({loop.name}, stages) runs the shared fetches that stand in the loop ahead.",
        where=[loop.name],
    )
