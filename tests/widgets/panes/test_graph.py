import pytest

import workbench as wb
from widgets.driver import Driver, text_of, tiled_matmul
from widgets.panes import geometry


@pytest.fixture(scope="module")
def tiled():
    return tiled_matmul()


def test_a_perfect_nest_is_one_card_with_a_row_for_each_loop():
    page = Driver()

    assert page.rows == {"loop:i": "i 64", "loop:j": "j 64", "loop:k": "Σ k 64", "block:C": "C"}
    assert len(page.svg.findall(".//*[@class='node']")) == 1 + len("ABC")


def test_rows_show_bindings_and_pipelines_in_program_order(tiled):
    rows = Driver(tiled).rows

    assert rows["loop:i2_j2"] == "i2_j2 256 threadIdx.x"
    assert rows["loop:k0"] == "Σ k0 64 pipeline 2"
    assert [key for key in rows if key.startswith("block:")] == [f"block:{block.name}" for block in tiled.blocks()]


def test_arrows_carry_the_scope_and_the_stored_size(tiled):
    labels = {text_of(edge) for edge in Driver(tiled).svg.iterfind(".//*[@class='edge']")}

    assert {"shared 16 KB 2×128×16", "shared 16 KB 2×16×128"} <= labels  # a copy for each stage


def test_a_tiled_matmul_fits_half_of_a_cell(tiled):
    _, _, width, height = map(float, Driver(tiled).svg.get("viewBox").split())

    assert width < 650 and height < 770  # the pane's 490 by 580 pixels, at the smallest scale that is fitted


def test_unit_loops_are_folded_until_asked_for_or_picked(tiled):
    page = Driver(tiled)
    assert "loop:i3" not in page.rows and "unfold" in page.rows

    page.pick("loop:i3")
    assert "loop:i3" in page.rows and "loop:j3" not in page.rows

    page.send("unit_loops", show=True)
    assert {key for key in page.rows if key.startswith("loop:")} == {
        f"loop:{var.name}" for var in tiled.program.path_to
    }


@pytest.mark.parametrize("name", ['<b>"x"', "a&amp;b", r"\N\G\\", "</TD>'", "行列"])
def test_names_stay_text(name):
    A = wb.placeholder((8, 8), "float32", name=f"{name}A")
    k = wb.reduce_axis(8, name=name)
    page = Driver(wb.program([A], [wb.compute((8,), lambda i: wb.sum(A[i, k], axis=k), name=name)]), "cpu")

    page.pick(f"loop:{name}")
    assert page.apply("unroll") is None

    assert page.rows[f"block:{name}"] == name
    assert page.rows[f"loop:{name}"] == f"Σ {name} 8 unrolled"
    assert page.code("Loops") == str(page.schedule)
    assert page.code("C") == wb.build(page.schedule, "cpu").source.rstrip("\n")


def test_what_the_last_action_changed_is_marked():
    page = Driver()
    assert page.pane("graph")["changed"] == []

    page.schedule.split("j", [None, 4])
    assert page.pane("graph")["changed"] == ["loop:j0", "loop:j1"]
    page.schedule.reorder("k", "j1")
    assert page.pane("graph")["changed"] == ["loop:j1", "loop:k"]
    page.schedule.cache_read("C", 0, "shared")
    assert page.pane("graph")["changed"] == ["block:A_shared", "block:C", "loop:ai", "loop:ak"]


def test_a_folded_loop_is_one_card_that_opens_when_something_in_it_is_picked(tiled):
    page = Driver(tiled)
    page.send("fold", name="k0", folded=True)
    assert "open:k0" in page.rows and not {"loop:k0", "block:A_shared"} & page.rows.keys()
    assert "local 256 B 8×8" in {text_of(edge) for edge in page.svg.iterfind(".//*[@class='edge']")}

    page.pick("block:A_shared")
    assert "open:k0" not in page.rows and "block:A_shared" in page.rows


def test_a_scheduled_winograd_opens_at_its_product_and_fits_half_of_a_cell():
    page = Driver(wb.autoschedule(wb.ops.conv2d_winograd(1, 56, 56, 64, 64), "cuda"))
    _, _, width, _ = map(float, page.svg.get("viewBox").split())

    folded = {text.split()[1] for key, text in page.rows.items() if key.startswith("open:")}
    assert {"data_pack", "inverse"} <= folded and "block:bgemm" in page.rows and width < 650

    page.send("fold_all", folded=False)
    assert len([key for key in page.rows if key.startswith("block:")]) == len(page.schedule.blocks())


def test_an_unscheduled_program_opens_at_the_block_that_its_moves_are_for():
    page = Driver(wb.ops.conv2d_winograd(1, 56, 56, 64, 64))

    (tile,) = (form for form in page.pane("editor")["forms"] if form["name"] == "tile")
    assert tile["use"] == "It is for the block bgemm."
    assert "block:bgemm" in page.rows and "block:data_pack" not in page.rows


def test_a_size_counts_its_padding():
    schedule = wb.Schedule(wb.ops.matmul(64, 64, 32))
    schedule.compute_at(schedule.cache_read("C", 0, "shared"), schedule.split("i", [None, 32])[0])
    schedule.storage_align("A_shared", 0, axis=0, factor=32, offset=8)

    assert "shared 5 KB 32×40" in {text_of(edge) for edge in Driver(schedule).svg.iterfind(".//*[@class='edge']")}


def test_the_graph_has_no_ids_and_no_links():
    attributes = {name for element in Driver().svg.iter() for name in element.attrib}

    assert not [name for name in attributes if name == "id" or "href" in name]


def test_a_folded_launch_of_one_thread_block_shows_its_threads():
    page = Driver()
    page.schedule.bind("j", "threadIdx.x")
    page.send("fold_all", folded=True)

    assert page.rows["open:i"].endswith("1 × 64 threads")


SCHEDULED = {
    "matmul": tiled_matmul,
    "tensor cores": lambda: wb.autoschedule(wb.ops.matmul(256, 256, 256, dtype="float16"), "cuda"),
    "convolution": lambda: wb.autoschedule(wb.ops.conv2d(1, 28, 28, 32, 32), "cuda"),
    "Winograd": lambda: wb.autoschedule(wb.ops.conv2d_winograd(1, 28, 28, 32, 32), "cuda"),
}


@pytest.mark.parametrize("name", SCHEDULED)
def test_no_arrow_crosses_a_header_a_card_or_a_label(name):
    page = Driver(SCHEDULED[name]())
    drawings = [page.svg]
    page.send("fold_all", folded=False)
    page.send("unit_loops", show=True)
    drawings.append(page.svg)

    for svg in drawings:
        assert len(list(geometry.arrows(svg))) > 6 and svg.find("rect[@class='cluster']") is not None
        assert geometry.crossed(svg) == set()
        assert geometry.overlapping(svg) == []


def test_the_graph_and_the_history_show_a_label_and_keep_the_name():
    page = Driver()
    (i0, i1), (j0, j1) = page.schedule.split("i", [None, 8]), page.schedule.split("j", [None, 8])
    page.schedule.reorder(i0, j0, i1, j1)
    page.schedule.fuse(i0, j0, i1, j1)

    page.pick("loop:i0_j0_i1_j1")
    assert page.apply("bind") is None

    assert page.rows["loop:i0_j0_i1_j1"].startswith("i·j 4096")
    hover = page.svg.find("g[@data-key='loop:i0_j0_i1_j1']/title").text
    assert "loop i0_j0_i1_j1 of 4096, fused from i0 (8) × j0 (8) × i1 (8) × j1 (8)" in hover
    row = page.pane("tree")["rows"][-1]
    assert row["detail"].startswith("i·j ") and "sch.bind(i0_j0_i1_j1" in row["code"]


def test_a_long_name_is_wrapped_and_never_cut():
    name = "the_weighted_sum_of_all_the_neighbours_of_a_pixel"
    A = wb.placeholder((8,), "float32", name="A")
    page = Driver(wb.program([A], [wb.compute((8,), lambda i: A[i], name=name)]))

    assert page.rows[f"block:{name}"].split() == ["the_weighted_sum_of_all_", "the_neighbours_of_a_", "pixel"]
