"""The history as rows of a tree, and what can be done to a step: go there, name it, change it, compare it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from workbench import History, Target, WorkbenchError
from workbench.runtime import Check
from workbench.runtime.results import format_time
from workbench.schedule.history import Group, Latency
from workbench.schedule.instruction import Variable
from workbench.schedule.notes import LONGEST_NAME
from workbench.schedule.replay import ReplayError
from workbench.schedule.step import Step
from workbench_widgets import diffs, forms
from workbench_widgets.desk import Desk, Offer, Refusal, View, as_refusal
from workbench_widgets.status import comparable


class Timeline:
    def __init__(self, desk: Desk) -> None:
        self._desk, self._history = desk, desk.history
        self._opened: dict[Group, bool] = {}
        self._base: Step | None = None
        self._labels: dict[Step, View] = {}

    def handle(self, message: Mapping[str, Any]) -> None:
        desk, history = self._desk, self._history
        number = message.get("step")
        step = history[number] if isinstance(number, int) and 0 <= number < len(history) else None
        match message:
            case {"do": "undo"} if history.can_undo:
                history.undo()
            case {"do": "redo"} if history.can_redo:
                history.redo()
            case {"do": "jump"} if step:
                history.jump(step)
            case {"do": "open", "open": bool(opened)} if step and (group := history.group(step)):
                self._opened[group] = opened
            case {"do": "rename", "name": str(name)} if step:
                history.rename(step, name[:LONGEST_NAME])
            case {"do": "compare"}:
                self._base = step
            case {"do": "revise", "stamp": desk.stamp, "values": dict(values)} if desk.step.parent:
                self._revise(values)

    def tree(self) -> View:
        desk, history = self._desk, self._history
        group = history.group(desk.step)
        entered = group if group and group.steps[-1] is not desk.step else None
        key = history.revision, desk.target, entered, self._base, tuple(self._opened.items())
        return desk.memo("tree", key, lambda: {"rows": list(self._rows(entered))})

    def node(self) -> View:
        """The current step. It is apart from the tree so that a jump does not send every row again."""
        desk, history, step = self._desk, self._history, self._desk.step
        line = history.line(step)
        return {
            "stamp": desk.stamp,
            "number": history.number(step),
            "name": history.name(step),
            "form": desk.memo("revision", step, lambda: forms.form_of(step)),
            "later": len(line) - line.index(step) - 1,
            "base": self._base and history.number(self._base),
        }

    def diff(self) -> View:
        if not self._base:
            return {}
        titles = [self._title(step) for step in (self._base, self._desk.step)]
        return {"titles": titles, **diffs.compared(self._desk, self._base)}

    def _revise(self, values: Mapping[str, Any]) -> None:
        desk, step = self._desk, self._desk.step
        assert step.parent
        try:
            if changes := forms.changes(desk.at(step.parent), step, values):
                self._history.revise(step, **changes)
        except ReplayError as error:
            partway = [Offer(f"Replay the steps before step {self._history.number(error.step)}", error.reached)]
            desk.refusal = Refusal("revise", error, lambda: partway)
        except WorkbenchError as error:
            desk.refusal = Refusal("revise", as_refusal(error))

    def _title(self, step: Step) -> str:
        history, label = self._history, self._label(step)
        group = history.group(step)
        what = _group_title(group) if group and group.steps[-1] is step else f"{label['title']} {label['detail']}"
        return f"Step {history.number(step)}: {history.name(step) or what.strip()}"

    def _label(self, step: Step) -> View:
        if step not in self._labels:
            self._labels[step] = _label(step)
            if not step.parent and step.program is not self._history[0].program:
                usual = _shapes(self._history[0])
                own = ", ".join(shape for shape in _shapes(step) if shape not in usual)
                self._labels[step]["detail"] = f"of another program{own and ': '}{own:.200}"
        return self._labels[step]

    def _rows(self, entered: Group | None) -> Iterator[View]:
        """Depth first. The newest child goes on in its parent's lane, below the older ones, which are a lane out."""
        history, count = self._history, 0
        latencies = comparable(history, self._desk.target)
        pending: list[tuple[Step, int, int | None]] = [(start, 0, None) for start in history.children(None)[::-1]]
        while pending:
            step, lane, above = pending.pop()
            group, row = history.group(step), self._label(step)
            if group and group.steps[0] is step:
                needed = group is entered or any(map(self._stands_out, group.steps[:-1]))
                opened = needed or self._opened.get(group, False)
                heading = {"title": _group_title(group), "detail": "", "size": len(group.steps), "locked": needed}
                heading["code"] = "\n".join(self._label(each)["code"] for each in group.steps[:30])
                if opened:
                    yield {
                        **heading,
                        "open": True,
                        "number": history.number(group.steps[-1]),
                        "lane": lane,
                        "above": None,
                    }
                    count += 1
                else:
                    step, row, group = group.steps[-1], heading, None
            place = {"number": history.number(step), "lane": lane, "above": above}
            found = _found(history, step, self._desk.target, latencies.get(step))
            yield row | place | found | ({"member": True} if group else {})
            children = history.children(step)[::-1]
            pending += [(child, lane + (position > 0), count) for position, child in enumerate(children)]
            count += 1

    def _stands_out(self, step: Step) -> bool:
        """A group that hides such a step stays open."""
        return len(self._history.children(step)) > 1 or bool(self._history.name(step)) or step is self._base


def _found(history: History, step: Step, target: Target, latency: Latency | None) -> View:
    found: View = {"name": name} if (name := history.name(step)) else {}
    if (check := history.result(step, target, Check)) is not None:
        found["ok"] = check.ok
        if check.verdict in ("sampled", "inaccurate"):
            found["doubt"] = check.verdict
    if latency:
        time = "CPU " * (not target.is_gpu) + format_time(latency.median_us)
        found |= {"latency": time, "us": latency.median_us, "device": latency.device}
    return found


def _shapes(step: Step) -> list[str]:
    return [f"{buffer.name} {'×'.join(map(str, buffer.shape))}" for buffer in step.program.buffers]


def _group_title(group: Group) -> str:
    return group.title or ", ".join(dict.fromkeys(step.instructions[-1].method for step in group.steps))


def _label(step: Step) -> View:
    def brief(value: object) -> str:
        if isinstance(value, list | tuple):
            return f"[{', '.join(map(brief, value))}]"
        return value.name if isinstance(value, Variable) else "*" if value is None else str(value)

    if not step.instructions:
        return {"title": "start", "detail": "", "code": "The unscheduled program"}
    call = step.instructions[-1]
    detail = " ".join(map(brief, [*call.arguments, *call.keywords.values()]))
    return {"title": call.method, "detail": detail, "code": str(call)}
