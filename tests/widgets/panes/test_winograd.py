import json

import numpy as np
import pytest

import workbench as wb
from widgets.driver import TIMED, Driver
from workbench_widgets import Workbench, background
from workbench_widgets.panes.advice.advice import AdvicePane
from workbench_widgets.panes.estimate.estimate import EstimatePane
from workbench_widgets.panes.winograd import timing, trial


def layer(**options):
    return wb.ops.conv2d_winograd(1, 8, 8, 4, 4, **{"tile": 2, **options})


class View(Driver):
    def __init__(self, program=None, *arguments, **options):
        super().__init__(program or layer(), *arguments, **options)
        self.send("winograd", open=True)

    @property
    def variant(self):
        return self.pane("variant")

    @property
    def costs(self):
        return self.ready("variant", lambda variant: variant["costs"])["costs"]

    def matrix(self, name):
        return next(matrix["rows"] for matrix in self.variant["matrices"] if matrix["name"] == name)

    def tile(self, tile, axis=0):
        self.send("winograd_tile", axis=axis, tile=tile)

    def type_points(self, text, axis=0):
        self.send("winograd_points", axis=axis, points=text, edit=text)

    def open(self, schedule="replayed"):
        self.send("winograd_open", schedule=schedule)
        return self.pane("winograd")["opened"]

    def latencies(self):
        return {row["schedule"]: row for row in self.settled("variant_latency")["rows"]}


@pytest.fixture(autouse=True)
def only_this_view_works(monkeypatch):
    monkeypatch.setattr(AdvicePane, "view", lambda _: {})
    monkeypatch.setattr(EstimatePane, "follow", lambda *_, **__: None)
    monkeypatch.setitem(background._SETTLE_SECONDS, "variants", 0)
    monkeypatch.setitem(background._SETTLE_SECONDS, "points", 0)


@pytest.fixture
def no_search(monkeypatch):
    monkeypatch.setattr(trial, "searched", lambda *_: [])


@pytest.fixture
def only_figures(monkeypatch, no_search):
    monkeypatch.setattr(timing.Timer, "follow", lambda *_, **__: None)


def agrees_with(schedule, direct):
    rng = np.random.default_rng(0)
    arrays = [rng.uniform(-1, 1, buffer.shape).astype("float32") for buffer in direct.inputs]
    return np.allclose(wb.build(schedule, "cpu")(*arrays), wb.evaluate(direct, *arrays), atol=1e-4)


def test_only_a_winograd_convolution_has_the_view_and_it_is_idle_until_opened():
    assert Driver().pane("winograd") == {}
    with pytest.raises(wb.WorkbenchError, match="conv2d_winograd"):
        Workbench(wb.ops.matmul(8, 8, 8)).open_winograd()

    page = Driver(layer())
    assert page.pane("winograd") == {"open": False, "opened": None}
    assert page.settled("variant") == page.pane("variant_latency") == page.pane("searched_points") == {}


def test_the_matrices_the_counts_and_the_error_follow_the_tile_and_the_points(only_figures):
    page = View()
    assert page.variant["title"] == "F(2×2, 3×3)" and page.variant["is_current"]
    assert [(stage["multiplications"], stage["additions"]) for stage in page.costs["stages"]][::3] == [
        ("0", "32"),
        ("0", "24"),
    ]

    page.tile(4)
    assert page.variant["costs"] is None  # and not those of the last tile
    usual = float(page.costs["error"]["value"])
    page.type_points("0 ±1, 2, − 2, ∞")

    assert page.variant["axes"][0]["points"] == ["0", "1", "-1", "2", "-2"]
    assert page.matrix("Bᵀ")[0] == ["4", "0", "-5", "0", "1", "0"]
    assert page.matrix("Aᵀ")[3] == ["0", "1", "-1", "8", "-8", "1"]
    assert float(page.costs["error"]["value"]) > usual
    page.type_points("0, 1, 2, 3, 40")
    assert page.costs["error"]["inaccurate"]


@pytest.mark.parametrize(
    ("text", "said", "on_the_line"),
    [
        ("0, 1, 1", "1 is repeated", ["0", "1", "1"]),
        ("0, 1", "needs 3 points", ["0", "-1", "1"]),
        ("", "needs 3 points", ["0", "-1", "1"]),
        ("0, 1, 1/0", "finite number", ["0", "-1", "1"]),
        ("0, 1, <b>", "finite number", ["0", "-1", "1"]),
    ],
)
def test_bad_points_are_explained_and_have_no_figures(only_figures, text, said, on_the_line):
    page = View()
    page.type_points(text)

    variant = page.settled("variant")
    assert said in variant["problem"] and variant["axes"][0]["points"] == on_the_line
    assert not (variant["matrices"] or variant["costs"] or page.pane("variant_latency")["rows"] or page.open())

    page.send("winograd_default")
    assert not page.variant["problem"] and page.costs


def test_integers_show_their_bits_even_where_they_overflow(only_figures):
    page = View(wb.ops.conv2d_winograd(1, 8, 8, 512, 4, tile=2))
    page.send("winograd_type", dtype="int8")
    bits = {stage["name"]: stage["bits"] for stage in page.costs["bits"]}
    assert bits["data_pack"] == 10 and max(bits.values()) <= 32 and not page.variant["problem"]

    page.tile(4)
    assert "overflow" in page.variant["problem"] and max(stage["bits"] for stage in page.costs["bits"]) > 32


@pytest.mark.parametrize(
    ("program", "lines"),
    [
        (lambda: layer(kernel=(1, 7), padding=(0, 3)), 1),
        (lambda: layer(kernel=(5, 3), tile=(2, 4), layout="NCHW"), 2),
        (lambda: layer(stride=2, groups=4), 1),
        (lambda: layer(kernel=1, padding=0), 1),
        (lambda: layer(kernel=1, padding=0, tile=1, stride=(1, 2)), 2),
        (lambda: layer(points="0, 1, 1/2", scales=[1, 2, 2, 1], dtype="float16", pretransformed=True), 1),
        (lambda: wb.ops.conv1d_winograd(1, 16, 4, 4, kernel=5, stride=2), 1),
        (lambda: wb.ops.conv2d_winograd_weight_gradient(1, 8, 8, 4, 4, tile=2), 1),
    ],
)
def test_any_algorithm_is_shown_as_it_was_given(only_figures, program, lines):
    page = View(program())
    assert len(page.variant["axes"]) == lines and page.costs["error"]
    for matrix in page.variant["matrices"]:
        assert len(matrix["owners"]) == len(matrix["rows"] if matrix["by"] == "rows" else matrix["rows"][0])
    tile = page.variant["axes"][0]["tile"]

    page.tile(3)
    assert page.open()
    page.history.undo()
    page.send("winograd", open=True)
    assert page.variant["axes"][0]["tile"] == tile and page.variant["is_current"]
    assert page.history.start_of(page.bench._winograd_pane._trial._program()) is page.history[0]


def test_opening_replays_the_schedule_and_keeps_the_history(only_figures):
    page = View(wb.autoschedule(layer(tile=4), "cpu"), "cpu")
    before, steps = page.history.current, list(page.history.steps)
    page.send("winograd_link", linked=False)
    page.tile(2, axis=0)
    opened = page.open()

    assert opened["title"] == "F(2×4, 3×3) in float32" and not page.pane("winograd")["open"]
    assert opened["departures"] and all(departure["adapted"] for departure in opened["departures"])
    assert "B is B_h and B_w" in " ".join(departure["reason"] for departure in opened["departures"])
    assert agrees_with(page.schedule, wb.ops.conv2d(1, 8, 8, 4, 4))
    assert list(page.history.steps)[: len(steps)] == steps
    page.send("undo")
    assert page.history.current is before and page.pane("winograd")["opened"] is None


def test_steps_that_do_not_replay_are_named_with_their_reasons(only_figures):
    page = View()
    eps, nu, *_ = page.schedule.get_loops("bgemm")
    outer, _ = page.schedule.split(eps, [None, 4], disable_predication=True)
    page.schedule.unroll(outer)
    page.schedule.split(nu, [2, 2])
    page.schedule.compute_inline("data_pad")
    page.tile(4)
    opened = page.open()

    refused, adapted = opened["departures"]
    assert opened["summary"] == "2 of 4 steps replayed, 1 adapted."
    assert (refused["number"], refused["adapted"], refused["dependents"]) == (1, False, [2])
    assert "split" in refused["code"] and "6" in refused["reason"]
    assert (adapted["number"], adapted["adapted"]) == (3, True)
    assert [loop.extent for loop in page.schedule.get_loops("bgemm")[:3]] == [6, 3, 2]


def with_relu(convolution):
    x, w = (wb.placeholder(buffer.shape, name=buffer.name) for buffer in convolution.inputs)
    bias = wb.placeholder(4, name="bias")
    y = wb.include(convolution, x, w)
    return wb.program([x, w, bias], [wb.compute(y.shape, lambda n, h, v, c: wb.maximum(y[n, h, v, c] + bias[c], 0))])


@pytest.mark.parametrize("wrap", [lambda program: program, with_relu], ids=["alone", "included"])
def test_a_variant_is_known_again_when_its_history_is_reopened(only_figures, tmp_path, wrap):
    path = tmp_path / "history.json"
    page = View(wrap(layer()), path=path)
    page.tile(3)
    page.type_points("0, 1, -1, 1/3")
    page.open()
    page.bench.close()

    page = View(wrap(layer()), path=path)
    assert page.variant["axes"][0]["points"] == ["0", "1", "-1", "1/3"] and page.variant["is_current"]
    page.tile(4)
    page.open()
    assert page.schedule.get_loops("bgemm")[0].extent == 6
    assert agrees_with(page.schedule, wrap(wb.ops.conv2d(1, 8, 8, 4, 4)))


def test_a_saved_call_that_is_no_operators_is_ignored(only_figures, tmp_path):
    path = tmp_path / "history.json"
    page = View(path=path)
    page.tile(3)
    page.open()
    page.bench.close()
    saved = json.loads(path.read_text())
    saved["steps"][-1]["call"]["name"] = "matmul(1, 1, 1); print('ran'); wb.ops.conv2d_winograd"
    path.write_text(json.dumps(saved))

    page = View(path=path)
    assert page.pane("winograd") == {} and "ran" not in page.code("Python")


def test_a_searched_set_is_taken_with_the_figures_that_it_was_listed_with(monkeypatch):
    monkeypatch.setattr(timing.Timer, "follow", lambda *_, **__: None)
    page = View(layer(tile=4))
    search = page.ready("searched_points", lambda search: search["found"])
    best = search["found"][0]
    (usual,) = (found for found in search["found"] if found["chosen"])
    assert usual["is_default"] and best["value"] < 0.8 * usual["value"]

    page.send("winograd_found", of=search["key"], position=0)
    assert page.costs["error"]["value"] == best["text"]
    assert page.settled("searched_points")["own"] == {"value": best["value"], "cost": best["cost"]}


def test_latencies_are_estimates_of_the_variant_on_show(no_gpu, no_search, monkeypatch):
    monkeypatch.setattr(timing, "_COMPILE_SECONDS", 1e-9)
    page = View(wb.ops.conv2d_winograd(4, 16, 16, 32, 32, tile=2, constant_weights=True))
    rows = page.latencies()
    assert page.pane("variant_latency")["source"].startswith("≈ estimated for")
    assert all(rows[name]["estimated"] and rows[name]["time"].startswith("≈") for name in rows)
    assert [len(rows[name]["launches"]) for name in ("unfused", "fused", "direct")] == [3, 1, 1]

    with page.bench._state.lock:
        page.type_points("0, 1, 2")
        assert [row["schedule"] for row in page.pane("variant_latency")["rows"] if row["time"]] == ["direct"]
        page.send("winograd_reset")
    assert page.open("fused") and len(wb.build(page.schedule, "cuda").module.launches) == 2  # one is the setup


def test_without_auto_a_variant_is_measured_when_asked(made_up_gpu, no_search, monkeypatch):
    monkeypatch.setattr(timing, "_COMPILE_SECONDS", 1e-9)
    page = View()
    assert page.latencies()["unfused"]["estimated"] and page.pane("variant_latency")["can_measure"]

    page.send("winograd_measure")
    row = page.latencies()["unfused"]
    assert not row["estimated"] and row["time"].startswith("54")
    assert page.pane("variant_latency")["source"] == f"measured on the {TIMED.device}"
