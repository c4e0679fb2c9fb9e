import itertools
import threading
from dataclasses import replace

import pytest

import workbench as wb
from search.lab import A100, CPU, FakeDevice, fake_cpu, on_gpu, tile_knobs, tiled
from workbench.runtime.executors import device_lock
from workbench.runtime.turns import Ticket, ticket
from workbench.search.sweeps import filling
from workbench.targets import devices


def sweep(*arguments, **options):
    return wb.sweep(*arguments, progress=False, **options)


def small(rows, across):
    return on_gpu(rows=rows, down=4, across=across, side=512)


def texts(figure):
    return [text.get_text() for text in figure.axes[0].texts]


@pytest.fixture(scope="module")
def estimated():
    """512 across is 2,048 threads."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(devices, "installed_gpu", lambda: None)
        return sweep(wb.Knobs(small, {"rows": (1, 4), "across": (8, 32, 512)}), A100)


def test_with_no_gpu_each_row_has_what_its_own_kernel_gives(estimated):
    assert [tuple(row.config.values()) for row in estimated] == list(itertools.product((1, 4), (8, 32, 512)))
    for row in (estimated[0], estimated[4]):
        kernel = wb.build(small(**row.config), A100)
        (launch,) = kernel.report().launches

        assert row.us == kernel.estimate().us
        assert (row.registers, row.occupancy) == (launch.resources.registers, launch.occupancy.fraction)
        assert wb.build(row.schedule, A100).source == kernel.source
    assert estimated.best.us == min(us for us in estimated["estimated_us"] if us)


def test_an_estimate_is_never_written_as_a_measurement(estimated):
    timed = [row for row in estimated if row.ok]

    assert estimated.by == "estimate" and len(timed) == 4
    assert all(row.median_us is None and row.spread is None for row in estimated)
    assert estimated["measured_us"] == [None] * 6
    for shown in (repr(estimated), estimated._repr_html_(), "".join(texts(estimated.plot()))):
        assert shown.count("≈") == 4 and "measured" not in shown
    assert "estimated for A100" in repr(estimated)
    assert "estimated for A100" in estimated.plot().axes[0].get_title()


def test_a_refused_row_says_why_and_has_no_figures(estimated):
    row = estimated[2]

    assert (row.status, row.us, row.registers) == ("refused", None, None)
    assert row.reason.endswith("and the limit is 1,024.")  # with no advice on editing
    assert "2,048 threads" in row.reason and "2,048 threads" in repr(estimated)


def test_a_heat_map_has_each_figure_in_its_cell_and_a_line_the_fastest_at_each_value(estimated):
    cells = {text.get_position(): text.get_text() for text in estimated.plot("registers").axes[0].texts}
    line = estimated.plot(x="rows").axes[0].lines[0]

    assert cells[1, 0] == str(estimated[1].registers) and cells[2, 1] == "refused"
    assert list(line.get_ydata()) == [min(row.us for row in rows) for rows in (estimated[0:2], estimated[3:5])]
    assert line.get_linestyle() == "--"
    assert estimated.plot("occupancy")._repr_png_()[0].startswith(b"\x89PNG")
    with pytest.raises(wb.WorkbenchError, match="'row' was not swept"):
        estimated.plot(x="row")
    with pytest.raises(wb.WorkbenchError, match="not 'speed'"):
        estimated.plot("speed")


def test_a_wrong_kernel_has_no_time_and_the_others_are_measured(monkeypatch):
    def damaged(function, intrinsics, sch, *rest, time_limit):
        found = in_builder(function, intrinsics, sch, *rest, time_limit=time_limit)
        if sch.get_loops("C")[3].extent != 2:
            return found
        module = found.work.module
        return replace(
            found, work=replace(found.work, module=replace(module, source=module.source.replace("+=", "-=")))
        )

    in_builder = filling.in_builder
    monkeypatch.setattr(filling, "in_builder", damaged)

    table = sweep(tiled(1, 8), CPU, {"i1": [1, 2]})

    right, wrong = table
    assert table.by == "measurement" and right.us == right.median_us > 0 and right.estimate is None
    assert (wrong.status, wrong.us) == ("wrong", None) and "C[" in wrong.reason
    assert table.best is right and table["estimated_us"] == [None, None]
    assert "≈" not in repr(table)
    with pytest.raises(wb.WorkbenchError, match="only for CUDA"):
        table.plot("registers")


def test_an_executors_gpu_times_each_kernel_for_its_own_architecture():
    times = {wb.build(small(rows, 32), "cuda -arch=sm_80").source: 10.0 * rows for rows in (1, 4)}
    device = FakeDevice(time=lambda work: times[work.module.source])

    table = sweep(small(1, 32), "cuda", {"i2": [4, 1]}, executor=device)

    assert (table.device, table["measured_us"], table["estimated_us"]) == (device.name, [40.0, 10.0], [None, None])
    assert table.best.config == {"i2": 1} and table.best.registers > 0


def test_knobs_that_are_not_swept_stay_at_their_defaults():
    table = sweep(tile_knobs(default={"columns": 8}), CPU, {"rows": [2, 3]}, executor=fake_cpu())

    assert [row.config for row in table] == [{"rows": 2, "columns": 8}, {"rows": 3, "columns": 8}]


def test_a_templates_own_error_is_a_row_and_its_text_stays_text():
    def template(status):
        assert status == "fits", "<b>too wide</b>"
        return tiled(1, 8)

    table = sweep(wb.Knobs(template, {"status": ["fits", "$<i>$"]}), CPU, executor=fake_cpu())

    assert table["status"] == ["ok", "refused"] and table["knob_status"] == ["fits", "$<i>$"]
    assert "&lt;b&gt;too wide" in table._repr_html_() and "<i>" not in table._repr_html_()
    assert table.plot()._repr_png_()[0].startswith(b"\x89PNG")
    with pytest.raises(wb.WorkbenchError, match="There is no schedule for"):
        _ = table[1].schedule


def test_stop_returns_the_rows_that_have_finished():
    stop = threading.Event()

    table = sweep(tile_knobs(), CPU, executor=fake_cpu(), stop=stop, on_row=lambda _: stop.set())

    assert table.stopped and 0 < len(table) < 16 and "(stopped)" in repr(table)
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("workbench-sweep")]


def test_nothing_is_compiled_while_a_kernel_is_timed_on_this_processor():
    stop = threading.Event()
    timing = Ticket("measurement")
    sweeping = Ticket("sweep", changed=lambda: sweeping.obstacle is timing and stop.set())

    token = ticket.set(timing)
    try:
        with device_lock(wb.Target("cpu")):
            ticket.set(sweeping)
            table = sweep(small(1, 32), A100, "i2", by="estimate", stop=stop)
    finally:
        ticket.reset(token)

    assert table.stopped and len(table) == 0


def never(**_):
    raise SystemExit("A schedule was made.")


@pytest.mark.parametrize(
    ("what", "options", "message"),
    [
        (wb.Knobs(never, dict.fromkeys("abcdef", range(100))), {}, "1,000,000,000,000 configurations"),
        (wb.Knobs(never, {"a": [1]}), {"over": {"a": itertools.count()}}, "a alone has more values"),
        (wb.Knobs(never, {"tile": [1]}), {"over": "tiles"}, "no knob 'tiles' to sweep.*tile"),
        (wb.Knobs(never, {"a": [1]}), {"over": {"a": []}}, "a has no values"),
        (wb.Knobs(never, {"a": [1]}), {"over": {"a": 4}}, "must be a list, not 4"),
        (wb.Knobs(never, {"a": [1]}), {"by": "guess"}, "by must be"),
        (wb.Knobs(never, {"a": [1]}), {"limit": 0}, "limit must be"),
        (wb.Knobs(never, {"a": [1]}), {"target": "cpu", "by": "estimate"}, "estimated only for NVIDIA"),
        (wb.Knobs(never, {"a": [1]}), {"target": "hexagon"}, "Cannot measure a sweep for 'hexagon"),
        (wb.Knobs(never, {"a": [1]}), {"by": "measurement"}, "Leave out by= to estimate it"),
        (never, {}, "needs their values: wb.Knobs"),
        (wb.Schedule(wb.ops.matmul(8, 8, 8)), {}, "no number to sweep"),
        (tiled(2, 4), {"over": {"i1": [1.5]}}, "whole numbers, not 1.5"),
    ],
)
def test_bad_input_is_refused_before_anything_is_made(monkeypatch, what, options, message):
    monkeypatch.setattr(devices, "installed_gpu", lambda: None)

    with pytest.raises(wb.WorkbenchError, match=message):
        sweep(what, **options)
