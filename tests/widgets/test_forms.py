import pytest

import workbench as wb
from widgets.driver import Driver
from widgets.plain_programs import two_statements
from workbench.moves.catalog import MOVES
from workbench.primitives import PRIMITIVES
from workbench.primitives.declare import IntArg, LoopArg, Outcome, primitive


@pytest.fixture
def page():
    return Driver()


def last_step(page):
    return page.schedule.trace.as_python().splitlines()[-1]


def test_every_primitive_has_a_form(page):
    page.schedule.decompose_reduction("C", "j")
    offered = set()
    for keys in ([], ["loop:i"], ["loop:j"], ["loop:i", "loop:j"], ["block:C_update"]):
        page.pick(*keys)
        offered |= set(page.forms)
        assert set(page.settled("verdicts")["refused"]) == set(page.forms) - set(MOVES)

    page.schedule.compute_at(page.schedule.cache_read("C_update", "A", "global"), "k")
    page.pick("block:A_global")

    softmax = Driver(wb.ops.softmax(4, 8), "cpu")
    softmax.pick("block:row_total")

    assert offered | set(page.forms) | set(softmax.forms) >= set(PRIMITIVES)


def test_with_nothing_picked_the_subject_is_the_program(page):
    assert page.apply("annotate") is None and page.apply("enter_postproc") is None

    assert page.schedule.program.annotations == {"pragma_auto_unroll_max_step": 64}
    assert last_step(page) == "sch.enter_postproc()"


@pytest.mark.parametrize(
    ("key", "name", "use"),
    [
        ("loop:i", "sample_perfect_tile", "sch.split(i, factors=[draw0, draw1])"),
        ("loop:i", "sample_categorical", "sch.split(i, factors=[None, draw0])"),
        ("block:A_shared", "sample_compute_location", 'sch.compute_at("A_shared", draw0, preserve_unit_loops=True)'),
    ],
)
def test_a_draw_is_used_at_once(page, key, name, use):
    page.schedule.cache_read("C", 0, "shared")
    page.pick(key)

    assert page.apply(name) is None and last_step(page).endswith(use)


def test_what_would_be_refused_is_greyed_with_the_reason(page):
    page.pick("loop:k")
    refused = page.settled("verdicts")["refused"]

    assert "all add to the same elements" in refused["parallel"]["reason"]
    assert not refused["split"]["reason"] and not refused["bind"]["reason"]
    assert "blockIdx.x" in refused["bind"]["options"] and "threadIdx.x" not in refused["bind"]["options"]
    assert len(page.history) == 1


@pytest.mark.parametrize(
    ("keys", "name", "typed", "fix", "ends"),
    [
        (["loop:k"], "bind", {"thread_axis": "blockIdx.x"}, "Bind k to threadIdx.x", 'sch.bind(k, "threadIdx.x")'),
        (["loop:k"], "parallel", {}, "rfactor k, then apply parallel", "sch.parallel("),
        (["loop:k"], "pipeline", {}, "Stage the inputs in shared memory at k, then pipeline", "sch.pipeline(k)"),
        (["loop:i"], "split", {"factors": "2, 4"}, "Split by *, 4", "factors=[None, 4]"),
        (["loop:i", "loop:k"], "fuse", {}, "Bring them together, then fuse", "sch.fuse(i, k)"),
    ],
)
def test_a_refusal_offers_a_fix_that_works(page, keys, name, typed, fix, ends):
    page.pick(*keys)
    assert page.apply(name, **typed)
    assert fix in page.settled("verdicts")["refusal"]["fixes"]

    page.act("fix", title=fix)

    assert ends in last_step(page) and page.pane("verdicts")["refusal"] is None
    page.send("undo")
    assert len(page.schedule.trace) == 0


@pytest.mark.parametrize(("loop", "onto", "order"), [("i", "k", "jki"), ("k", "i", "kij"), ("j", "k", "ikj")])
def test_a_dropped_loop_takes_the_place_of_the_one_under_it(page, loop, onto, order):
    page.act("move", key=f"loop:{loop}", onto=f"loop:{onto}")

    assert page.loops == list(order) and page.pane("editor")["picked"] == [f"loop:{loop}"]


@pytest.mark.parametrize(("loop", "onto"), [("ai", "k"), ("j_init", "j"), ("i", "ak")])
def test_a_loop_dropped_in_another_nest_is_refused(page, loop, onto):
    page.schedule.cache_read("C", 0, "shared")
    page.schedule.decompose_reduction("C", "j")
    page.act("move", key=f"loop:{loop}", onto=f"loop:{onto}")

    refusal = page.settled("verdicts")["refusal"]
    assert "neither is inside the other" in refusal["reason"] and not refusal["fixes"]


def test_a_new_primitive_gets_its_form_from_its_declaration(page, monkeypatch):
    monkeypatch.setitem(PRIMITIVES, "tilt", None)  # so that it is removed afterwards

    @primitive
    def tilt(program, outer: LoopArg, inner: LoopArg, factor: IntArg = 1):
        """Tilt a loop.

        for i   ->   for t
        """
        return Outcome(program)

    page.pick("loop:i")
    form = next(form for form in page.pane("editor")["forms"] if form["name"] == "tilt")

    assert (form["summary"], form["sketch"]) == ("Tilt a loop.", "for i   ->   for t")
    assert [(field["control"], field["value"]) for field in form["fields"]] == [("select", "loop:j"), ("text", "1")]


def test_split_offers_divisors_and_picks_the_new_outer_loop():
    page = Driver(wb.ops.matmul(24, 8, 8))
    page.pick("loop:i")
    assert [label for _, label in page.forms["split"]["factors"]["chips"]] == ["2", "3", "4", "6", "8", "12"]

    page.apply("split")

    assert last_step(page) == "i0, i1 = sch.split(i, factors=[None, 12])"
    assert page.pane("editor")["picked"] == ["loop:i0"]


@pytest.mark.parametrize(
    ("typed", "factors"),
    [("4", "[None, 4]"), ("4 *", "[4, None]"), ("[None, 2, 8]", "[None, 2, 8]"), ("8, 8", "[8, 8]")],
)
def test_factors_can_be_typed_in_several_ways(page, typed, factors):
    page.pick("loop:i")
    page.apply("split", factors=typed)

    assert last_step(page).endswith(f"factors={factors})")


@pytest.mark.parametrize("typed", ["", "four", "2 +", "4); sch.unroll('j'", "sch.unroll('j')", "open({path!r}, 'w')"])
@pytest.mark.parametrize(("name", "field"), [("split", "factors"), ("annotate", "ann_val")])
def test_typed_text_is_never_run(page, tmp_path, typed, name, field):
    page.pick("loop:i")

    refusal = page.apply(name, **{field: typed.format(path=str(tmp_path / "made"))})

    assert refusal["primitive"] == name
    assert len(page.schedule.trace) == 0 and not list(tmp_path.iterdir())


def test_several_loops_fuse_in_any_order_of_clicks(page):
    page.pick("loop:j", "loop:i")
    page.apply("fuse")

    assert last_step(page) == "i_j = sch.fuse(i, j)"
    assert page.pane("editor")["picked"] == ["loop:i_j"]


@pytest.mark.parametrize(("clicks", "order"), [("kij", "kij"), ("jk", "ikj")])
def test_reorder_takes_the_order_of_the_clicks_unless_that_changes_nothing(page, clicks, order):
    page.pick(*(f"loop:{name}" for name in clicks))
    page.apply("reorder")

    assert [loop.name for loop in page.schedule.get_loops("C")] == list(order)


def test_the_defaults_lead_to_a_correct_shared_memory_kernel(page):
    for key, primitives in [
        ("loop:k", ["split"]),
        ("loop:i", ["bind"]),
        ("loop:j", ["bind"]),
        ("block:C", ["cache_write", "reverse_compute_at"]),
        ("block:C", ["cache_read", "compute_at", "storage_align"]),
        ("loop:ak", ["bind"]),
        ("block:C", ["decompose_reduction"]),
        ("loop:k0", ["pipeline"]),
    ]:
        page.pick(key)
        for name in primitives:
            assert page.apply(name) is None

    assert [loop.kind for loop in page.schedule.get_loops("A_shared")] == [
        "blockIdx.x",
        "threadIdx.x",
        "serial",
        "threadIdx.x",
    ]
    assert "__shared__" in page.code("CUDA")
    page.send("check")
    assert page.results()["check"]["ok"]


def test_transform_layout_reads_an_index_map(page):
    page.schedule.cache_read("C", 0, "global")
    page.pick("block:A_global")
    page.apply("transform_layout")

    assert last_step(page) == 'sch.transform_layout("A_global", "A_global", lambda x0, x1: [x1, x0])'


def test_a_refusal_shows_its_counter_example_until_the_next_pick(page):
    page.pick("loop:k")

    refusal = page.apply("bind", thread_axis="blockIdx.x")

    assert "C(i=0, j=0, k=0)" in refusal["example"] and "C[0, 0]" in refusal["example"]
    assert refusal["hint"] and refusal["keys"] == ["loop:k"]
    assert len(page.schedule.trace) == 0
    page.pick("loop:i")
    assert page.pane("verdicts")["refusal"] is None


def test_a_form_of_an_earlier_step_or_pick_is_ignored(page):
    page.pick("loop:i")
    stamp = page.pane("editor")["stamp"]
    for loop in "jii":
        page.send("apply", stamp=stamp, picked=[f"loop:{loop}"], primitive="unroll", values={})

    assert [str(step.instructions[-1]) for step in page.bench.history.line()[1:]] == ["sch.unroll(i)"]


def blur():
    A = wb.placeholder((18, 16), "float32", name="A")
    P = wb.compute((18, 16), lambda y, x: A[y, x] * 2, name="P")
    Q = wb.compute((16, 16), lambda i, j: P[i, j] + P[i + 1, j] + P[i + 2, j], name="Q")
    return wb.program([A], [Q])


def needs(page, name):
    return next(entry["needs"] for entry in page.pane("editor")["entries"] if entry["name"] == name)


def test_loop_partition_is_likely_on_a_padding_and_takes_its_borders_out():
    page = Driver(wb.ops.conv2d(1, 8, 8, 4, 4, kernel=5, padding=2), "cpu")
    page.pick("loop:pw")

    assert "loop_partition" in page.pane("editor")["likely"]
    assert page.apply("loop_partition") is None
    assert "factors=[2, None, 2]" in last_step(page)
    assert page.pane("node")["form"]["fields"][0]["chips"][0] == ("2, *, 2", "borders")


def test_loop_partition_elsewhere_takes_the_ends_and_a_lone_length_is_the_first(page):
    page.pick("loop:i")

    assert "loop_partition" not in page.pane("editor")["likely"]
    assert page.forms["loop_partition"]["factors"]["value"] == "1, *, 1"
    assert page.apply("loop_partition", factors="4") is None
    assert page.schedule.program.body[0].extent == 4


@pytest.mark.parametrize("typed", ["*, *, 1", "0, *", "64, *", "60, 60", "four", ""])
def test_loop_partition_is_refused_in_its_forms_words(page, typed):
    page.pick("loop:i")
    form = next(form for form in page.pane("editor")["forms"] if form["name"] == "loop_partition")

    refusal = page.apply("loop_partition", factors=typed)

    said = " ".join([refusal["reason"], refusal["hint"], form["summary"], form["details"]])
    assert not any(word in said for word in ("None", "[", "factor"))


def test_rolling_buffer_has_a_form_once_a_stencils_producer_is_placed():
    page = Driver(blur(), "cpu")
    page.pick("block:Q")
    assert "rolling_buffer" not in page.forms and "output" in needs(page, "rolling_buffer")
    page.pick("block:P")
    assert "rolling_buffer" not in page.forms and "compute_at" in needs(page, "rolling_buffer")

    page.apply("compute_at", loop="loop:i")

    assert page.pane("editor")["likely"][0] == "rolling_buffer"
    assert page.apply("rolling_buffer") is None
    assert wb.build(page.schedule, "cpu").check().ok


def test_compute_online_offers_the_loop_over_the_maximums_tiles_to_each_later_sum():
    page = Driver(wb.ops.attention(1, 2, 12, 4), "cpu")
    page.pick("block:QK")
    assert "earlier reduction" in needs(page, "compute_online")
    page.schedule.split("km", [None, 4])

    for name in ("row_total", "O"):
        page.pick(f"block:{name}")
        assert page.pane("editor")["likely"][0] == "compute_online"
        assert page.apply("compute_online") is None
        assert last_step(page).endswith(f'sch.compute_online("{name}", km0)')
    assert wb.build(page.schedule, "cpu").check().ok


def test_cache_read_goes_one_level_further_in_each_time(page):
    page.pick("block:C")
    for _ in range(4):
        page.apply("cache_read")
        page.pick("block:C")

    assert {block.name for block in page.schedule.blocks()} >= {"A_shared_local", "B_shared_local"}


def test_statements_are_reordered_only_in_a_loop_that_has_several(page):
    page.pick("loop:k")
    assert "only one statement" in needs(page, "reorder_statements")

    page = Driver(two_statements, "cpu")
    page.pick("loop:i")

    assert page.forms["reorder_statements"]["order"]["chips"] == [("1, 0", "B first")]
    assert "That order in i would swap" in page.apply("reorder_statements")["reason"]


def test_split_scan_is_the_likeliest_step_for_the_axis_of_a_cumulative_sum():
    x = wb.placeholder((4, 100), name="X")
    page = Driver(wb.program([x], [wb.cumsum(x, 1, name="Y")]), "cpu")
    page.pick("loop:j")
    assert page.pane("editor")["likely"][0] == "split_scan"
    assert page.apply("split_scan") is None
    assert last_step(page).endswith("sch.split_scan(j, 8)")
    assert wb.build(page.schedule, "cpu").check().ok
