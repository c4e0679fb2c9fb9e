"""What running a notebook's cells does to the widgets that they have made and shown."""

import threading
import time
from base64 import b64decode
from itertools import count

import pytest
from IPython import InteractiveShell

import workbench as wb
from widgets.driver import until
from workbench.runtime.worker import in_worker
from workbench_widgets import Workbench
from workbench_widgets.panes.graph.poster import Poster

MAKE = "bench = Workbench(program, auto=False)"


class Notebook:
    """A shell that is told which cell it runs, as a kernel is by its front end."""

    def __init__(self, shell, metadata):
        self._shell, self._metadata, self._requests = shell, metadata, count()
        self.variables = shell.user_ns

    def run(self, cell, source):
        self._shell.parent_header = {"header": {"msg_id": str(next(self._requests))}, "metadata": self._metadata(cell)}
        self._shell.run_cell(source, store_history=True).raise_error()
        return self.variables.get("bench")


@pytest.fixture
def shell():
    variables = {"Workbench": Workbench, "program": wb.ops.matmul(64, 64, 64)}
    shell = InteractiveShell.instance(user_ns=variables)
    yield shell
    shell.restore_sys_module_state()
    InteractiveShell.clear_instance()


@pytest.fixture
def notebook(shell):
    return Notebook(shell, lambda cell: {"cellId": cell})


def send(bench, action, **details):
    bench._receive(bench, {"do": action, **details}, [])


def start_tuning(bench):
    send(bench, "tune", by="estimate", trials="100000")
    assert bench._state.tuning


def goes_on_tuning(bench):
    with bench._state.lock:
        bench._draw()
        return bench._tuning["run"]["state"] == "running"


def is_at_rest(bench):
    state = bench._state
    return not (state.tuning or state.sweeping) and state.background.idle and bench._runner.idle


@pytest.mark.parametrize("metadata", [lambda cell: {"cellId": cell}, lambda cell: {"colab": {"cell_id": cell}}])
def test_running_the_cell_again_stops_the_tuner_and_keeps_the_schedule(shell, metadata):
    notebook = Notebook(shell, metadata)
    old = notebook.run("a", f"{MAKE}\nbench")
    start_tuning(old)

    new = notebook.run("a", f"{MAKE}\nbench")

    until(lambda: is_at_rest(old))
    old.schedule.split("i", [None, 4])
    assert is_at_rest(old) and len(old.history) == 2 and len(new.history) == 1


def test_the_old_tuner_is_stopped_before_the_rest_of_the_cell_runs(notebook):
    old = notebook.run("a", f"{MAKE}\nbench")
    start_tuning(old)
    notebook.variables["wait"] = lambda: until(lambda: is_at_rest(old))

    notebook.run("a", f"{MAKE}\nwait()\nbench")

    assert old._pulse["stage"] == "unseen"


def test_a_cell_that_now_shows_something_else_stops_the_tuner(notebook):
    bench = notebook.run("a", f"{MAKE}\nbench")
    start_tuning(bench)

    notebook.run("a", "1 + 1")

    until(lambda: is_at_rest(bench))


def test_showing_the_same_widget_again_keeps_its_tuner(notebook):
    bench = notebook.run("a", MAKE)
    notebook.run("b", "bench")
    start_tuning(bench)
    since = bench._pulse["serial"]

    notebook.run("b", "bench")
    send(bench, "hide", since=since)  # the old view's farewell waited behind the cell

    assert goes_on_tuning(bench)


def test_it_works_while_any_cell_shows_it(notebook):
    bench = notebook.run("a", f"{MAKE}\nbench")
    notebook.run("b", "bench")
    start_tuning(bench)

    notebook.run("b", "pass")
    assert goes_on_tuning(bench)

    send(bench, "hide", since=bench._pulse["serial"])
    until(lambda: is_at_rest(bench))


def test_one_that_is_replaced_while_on_show_takes_no_clicks_until_a_cell_shows_it(notebook):
    old = notebook.run("a", MAKE)
    notebook.run("b", "bench")
    start_tuning(old)

    notebook.run("a", MAKE)
    until(lambda: is_at_rest(old))
    send(old, "show")  # the page is reloaded
    send(old, "pick", keys=["loop:i"])
    assert old._pulse["stage"] == "replaced" and not old._state.picked

    old.schedule.split("i", [None, 4])
    notebook.variables["kept"] = [old]
    notebook.run("c", "kept[0]")
    assert (old._pulse["stage"], old._pulse["lost_name"]) == ("shown", "") and "loop:i1" in old._graph["svg"]


def test_one_that_has_another_name_is_not_replaced(notebook):
    old = notebook.run("a", MAKE)
    notebook.run("b", "first = bench\nfirst")

    notebook.run("a", MAKE)

    assert (old._pulse["stage"], old._pulse["lost_name"]) == ("shown", "")


def test_a_name_that_another_cell_reuses_is_mentioned_and_the_work_goes_on(notebook):
    first = notebook.run("a", f"{MAKE}\nbench")
    start_tuning(first)

    notebook.run("b", f"{MAKE}\nbench")
    assert first._pulse["lost_name"] == "bench" and goes_on_tuning(first)

    notebook.variables["bench"] = first
    notebook.run("c", "pass")
    assert first._pulse["lost_name"] == ""


def test_widgets_of_one_cell_and_one_path_leave_each_other_alone(notebook, tmp_path):
    make = f"Workbench(program, path={str(tmp_path / 'h.json')!r}, auto=False)"
    notebook.run("a", f"benches = []\nfor _ in range(2):\n bench = {make}\n display(bench)\n benches.append(bench)")
    notebook.run("b", make)

    assert [(bench._pulse["stage"], bench._pulse["lost_name"]) for bench in notebook.variables["benches"]] == [
        ("shown", "")
    ] * 2


def test_running_the_cell_again_stops_a_check(notebook, bound, monkeypatch):
    checking = threading.Event()
    monkeypatch.setattr(
        wb.Kernel, "check", lambda *_, **__: checking.set() or in_worker(time.sleep, 600, time_limit=600)
    )
    notebook.variables["program"] = bound
    old = notebook.run("a", f"{MAKE}\nbench")
    send(old, "check")
    assert checking.wait(60)

    notebook.run("a", f"{MAKE}\nbench")

    until(lambda: is_at_rest(old))


def test_running_the_cell_again_stops_a_sweep(notebook):
    notebook.variables["program"] = wb.autoschedule(notebook.variables["program"])
    old = notebook.run("a", f"{MAKE}\nbench")
    send(old, "sweeper", open=True)
    until(lambda: old._sweep["form"])

    with old._state.lock:  # so that it cannot finish first
        send(old, "sweep", axes=old._sweep["form"]["axes"], by="estimate")
        assert old._state.sweeping
        notebook.run("a", f"{MAKE}\nbench")

    until(lambda: is_at_rest(old))
    assert old._sweep_pane.view()["run"]["state"] == "stopped"


def test_closing_leaves_a_picture_of_the_last_step(notebook):
    bench = notebook.run("a", f"{MAKE}\nbench")
    first = bench._snapshot._latest["image/png"]

    notebook.run("b", "bench.schedule.split('i', [None, 4])\nbench.close()")

    assert bench._poster["data"]["image/png"] != first


def test_a_step_taken_while_the_first_picture_is_drawn_reaches_the_picture(notebook, monkeypatch):
    bench = notebook.run("a", MAKE)
    png = Poster.png

    def overtaken(poster):
        monkeypatch.setattr(Poster, "png", png)
        bench.schedule.split("i", [None, 4])
        return png(poster)

    monkeypatch.setattr(Poster, "png", overtaken)
    notebook.run("b", "bench")

    assert bench._snapshot.pending
    until(lambda: bench._poster)
    assert b64decode(bench._poster["data"]["image/png"]) == bench._snapshot._poster.png()
