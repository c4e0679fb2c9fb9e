"""The widget. Each pane is drawn from the History and sends it primitives; this file connects them to the page."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Protocol

import anywidget
import traitlets
from IPython.display import display

from workbench import History, Kernel, Program, Schedule, Target, WorkbenchError
from workbench.runtime.executors import Executor
from workbench.schedule.autosave.file import HistoryFile
from workbench.search.knobs import Knobs
from workbench.search.records import Records
from workbench.teach import Exercise
from workbench_widgets import assets, listings, status
from workbench_widgets.advice import Advice
from workbench_widgets.background import favour_clicks
from workbench_widgets.desk import Desk, View
from workbench_widgets.dials import Dials, title_of
from workbench_widgets.editor import Editor
from workbench_widgets.graph import Graph
from workbench_widgets.keeper import Keeper
from workbench_widgets.pictures import Pictures
from workbench_widgets.runner import Runner
from workbench_widgets.sketches import Sketches, checked
from workbench_widgets.snapshot import Snapshot
from workbench_widgets.stored_checks import StoredChecks
from workbench_widgets.targets import Targets
from workbench_widgets.timeline import Timeline
from workbench_widgets.tuning import Tuner


class _Pane(Protocol):
    def handle(self, message: Mapping[str, Any]) -> None: ...


def _pane() -> Any:
    """All that one part of the page draws. Only the panes that change are sent."""
    return traitlets.Dict().tag(sync=True)


def _opened(given: Any, path: str | os.PathLike[str] | None) -> HistoryFile:
    if isinstance(given, Exercise):
        raise WorkbenchError("That is an exercise. Open its schedule: Workbench(exercise.start(), exercise.target).")
    if isinstance(given, str | os.PathLike):
        raise WorkbenchError("A Workbench needs a program first. Give a history as path=, or a schedule by wb.load.")
    default = given() if isinstance(given, Knobs) else None
    schedule = given.copy() if isinstance(given, Schedule) else Schedule(default.original if default else given)
    file = HistoryFile(path, schedule)
    if default and len(file.history) == 1:  # one that is reopened stays where it was
        file.history.branch(default.step, title_of(given.default))
    return file


class Workbench(anywidget.AnyWidget):
    """Schedule a program by clicking on its loop nest, and see its code, its check and its latency.

    A Schedule is copied. `schedule` is the live one: a primitive called on it redraws the widget. Knobs get a control
    each, and a list of schedules is a design space to browse. With `path`, the history is kept in that file and
    reopened from it. Without, it is kept in the user's data folder, for `restore`. With `auto`, each step is checked
    and measured unasked. Checks, measurements and tuning run on `executor`, if there is one, and `records` is as for
    `wb.tune`.
    """

    _esm = assets.script("workbench.js")
    _css = assets.styles("theme.css", "panes.css", "history.css", "pictures.css")

    _toolbar, _results, _plots, _graph, _code, _report = (_pane() for _ in range(6))
    _editor, _verdicts, _advice, _tree, _node, _diff = (_pane() for _ in range(6))
    _pictures, _sketches, _knobs, _tuning, _earlier, _poster = (_pane() for _ in range(6))

    def __init__(
        self,
        program: Program | Schedule | Knobs | Sequence[Schedule],
        target: str | Target = "cuda",
        path: str | os.PathLike[str] | None = None,
        *,
        auto: bool = True,
        executor: Executor | None = None,
        records: Records | str | os.PathLike[str] | bool | None = None,
    ) -> None:
        if executor is not None and not hasattr(executor, "submit"):
            raise WorkbenchError(
                f"An executor is a Dask client or a concurrent.futures executor, not {executor!r:.80}."
            )
        chosen, kept = Target(target), records if records is None or records is False else Records(records)
        knobs = program if isinstance(program, Knobs) else None
        space = checked(program) if isinstance(program, list | tuple) else []
        file = _opened(space[0].original if space else program, path)
        super().__init__()
        desk = self._desk = Desk(file.history, chosen, self._redraw, executor)
        self._keeper = Keeper(desk, file)
        self._targets = Targets(desk, target)
        self._illustrator, self._browser = Pictures(desk), Sketches(desk, space)
        self._tuner, self._dials = Tuner(desk, knobs, kept), Dials(desk, knobs) if knobs else None
        self._checks = StoredChecks(desk)
        self._runner, self._snapshot = Runner(desk, bool(auto), self._checks), Snapshot(self._send_poster)
        self._nest, self._forms, self._advisor, self._timeline = Graph(desk), Editor(desk), Advice(desk), Timeline(desk)
        self._handling = False
        self._seen = False  # until it is shown, it does no work but saving
        desk.history.observe(self._moved)
        self.on_msg(self._receive)

    @property
    def schedule(self) -> Schedule:
        return self.history.schedule

    @property
    def history(self) -> History:
        """Every step taken, with its checks and measurements."""
        return self._desk.history

    @property
    def target(self) -> Target:
        return self._desk.target

    @target.setter
    def target(self, target: str | Target) -> None:
        with self._change():
            self._targets.choose(target)

    def restore(self, path: str | os.PathLike[str] | None = None) -> None:
        """Add the latest earlier history of this program, or the one at `path`, and go to where it was left."""
        with self._change():
            self._keeper.restore(path)

    def __repr__(self) -> str:
        blocks = ", ".join(block.name for block in self.schedule.blocks())
        return f"<Workbench of {blocks:.80} on {self.target}{', closed' * self._desk.closed}>"

    def close(self) -> None:
        """Stop all work in the background. `schedule` and `history` stay, and are still saved."""
        if hasattr(self, "_tuner"):  # a widget whose arguments were refused is closed too
            self._desk.closed = True
            self._desk.background.cancel()
            self._tuner.stop()
        super().close()

    def _ipython_display_(self) -> None:
        if self._desk.closed:
            print(self)
            return
        with self._change():
            self._seen = True
        if bundle := self._repr_mimebundle_():
            display(bundle[0], metadata=bundle[1], raw=True)  # type: ignore[no-untyped-call]
            self._snapshot.display()

    @contextmanager
    def _change(self) -> Iterator[None]:
        """Draw once, when all that happens inside is over."""
        with self._desk.lock:
            outer, self._handling = self._handling, True
            try:
                yield
            finally:
                self._handling = outer
                if not outer:
                    self._draw()

    def _moved(self) -> None:
        with self._change():
            self._desk.step = self.history.current
            self._desk.refusal = self._desk.preview = None

    def _receive(self, _: object, message: Mapping[str, Any], __: object) -> None:
        with self._change():
            self._seen = True
            match message:
                case {"do": "auto", "on": bool(on)}:
                    self._runner.auto = on
                case {"do": "check" | "measure" as action}:
                    self._runner.ask(action)
                case {"do": "want", "tab": "report" | "steps" | "roofline" | "sketches" as tab}:
                    self._desk.want(tab)
            editing = self._keeper, self._targets, self._nest, self._forms, self._advisor, self._timeline
            panes: list[_Pane | None] = [*editing, self._illustrator, self._browser, self._dials, self._tuner]
            for pane in filter(None, panes):
                pane.handle(message)

    def _redraw(self) -> None:
        """For the background's threads, which have more work to do whatever happens here."""
        try:
            self._draw()
        except Exception:
            self.log.exception("The workbench could not be drawn.")

    def _draw(self) -> None:
        desk = self._desk
        with desk.lock:
            self._keeper.save()
            if desk.closed or not self._seen:
                return
            favour_clicks()
            with self.hold_sync():
                self._targets.follow()
                self._browser.follow()
                self._checks.follow(is_timing=desk.tuning or not self._runner.idle)
                # First all that this thread works out, since the background's threads would slow it.
                editor = self._editor = self._forms.view()
                self._graph, self._tree, self._node = self._nest.view(), self._timeline.tree(), self._timeline.node()
                self._runner.follow()
                self._pictures = self._illustrator.view()
                self._code = listings.code(desk) or self._code
                self._report = listings.report(desk) or self._report
                self._verdicts = self._forms.verdicts(editor)
                self._advice, self._diff = self._advisor.view(), self._timeline.diff()
                self._results, self._plots = status.results(desk, self._runner), status.figures(desk, self._runner)
                self._sketches, self._tuning = self._browser.view(), self._tuner.view()
                self._knobs = self._dials.view() if self._dials else {}
                self._earlier, self._toolbar = self._keeper.offer(), self._controls()
            if not desk.preview:
                self._snapshot.update(self._nest.nest.poster(status.caption(self._results, desk.target)))

    def _send_poster(self, poster: View) -> None:
        with self._desk.lock:
            self._poster = poster

    def _controls(self) -> View:
        desk = self._desk
        return {
            "stamp": desk.stamp,
            **self._targets.view(),
            "dialect": listings.dialect(desk.target)[0],
            "can_undo": self.history.can_undo,
            "can_redo": self.history.can_redo,
            "builds": None if desk.built is None else isinstance(desk.built, Kernel),
            "tuning": desk.tuning,
            "auto": self._runner.auto,
            **self._keeper.place(),
            "problems": [*self._keeper.problems, *desk.background.take_errors()],
        }
