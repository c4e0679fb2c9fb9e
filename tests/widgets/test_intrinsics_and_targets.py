import pytest

import workbench as wb
from widgets.driver import Driver
from workbench.intrinsics import registry
from workbench.runtime.runners import why_not_timed


@pytest.fixture
def doubling(monkeypatch):
    """Makes a program that doubles `size` numbers. Intrinsics that a test defines are forgotten after it."""
    monkeypatch.setattr(registry, "defined", {})

    def program(size):
        A = wb.placeholder((size,), "float32", name="A")
        return wb.program([A], [wb.compute((size,), lambda i: A[i] * 2, name="B")])

    return program


def test_an_intrinsic_from_another_cell_is_offered_and_is_the_one_that_matches(doubling):
    page = Driver(doubling(16), "cpu")
    page.schedule.split("i", [None, 4])
    page.pick("loop:i1")
    assert page.settled("verdicts")["refused"]["tensorize"]["reason"]

    for size in (8, 4):
        wb.intrinsics.define(f"twice{size}", doubling(size), f"for (int n = 0; n < {size}; ++n) B[n] = 2 * A[n];")
    page.pick("loop:i1")

    refused = page.settled("verdicts")["refused"]["tensorize"]["options"]
    assert set(wb.intrinsics.names()) - set(refused) == {"twice4"}
    assert "8" in page.apply("tensorize", tensor_intrin="twice8")["reason"]
    assert page.apply("tensorize", tensor_intrin="twice4") is None
    assert (page.rows["loop:i1"], page.rows["block:B"]) == ("i1 4 tensorized", "B by twice4")


def test_pad_einsum_and_swizzle_work_with_their_defaults():
    page = Driver(wb.ops.matmul(20, 32, 32))
    page.pick("block:C")
    assert page.apply("pad_einsum") is None and "block:A_pad" in page.rows

    page.pick("block:C")
    page.apply("cache_read")

    assert page.apply("swizzle") is None and "swizzled" in page.pane("graph")["svg"]


def test_a_warp_buffer_is_shown_as_one(bound):
    page = Driver(bound)
    assert not page.pane("graph")["has_warp_scope"]

    page.schedule.compute_at(page.schedule.cache_read("C", 0, "warp"), "j")

    assert page.pane("graph")["has_warp_scope"] and "warp 128 B" in page.pane("graph")["svg"]


@pytest.mark.parametrize(
    ("entry", "title", "file"),
    [
        ("opencl", "OpenCL", "matmul.cl"),
        ("hexagon", "C", "matmul.c"),
        ("c", "C", "matmul.c"),
        ("avx512", "C", "matmul.c"),
        ("vnni", "C", "matmul.c"),
    ],
)
def test_each_target_of_the_menu_has_its_code_and_is_timed_only_on_its_own_hardware(bound, entry, title, file):
    page = Driver(bound if entry == "opencl" else wb.ops.matmul(8, 8, 8))

    page.send("target", kind=entry)

    toolbar, target = page.pane("toolbar"), page.bench.target
    assert entry in (target.kind, target.rule_kind) and toolbar["target"] == entry and toolbar["dialect"] == title
    assert page.tab(title)["file"] == file and page.tab(title)["text"] == wb.build(page.schedule, target).source
    assert toolbar["can_measure"] == (why_not_timed(target) is None) == (not toolbar["untimed"])


def test_a_card_from_the_menu_sets_the_target_and_the_default_stays_on_offer():
    page = Driver()
    page.act("target", kind="RTX 4060")
    toolbar = page.pane("toolbar")

    assert page.bench.target == wb.Target("cuda", card="RTX 4060") and toolbar["target"] == "RTX 4060"
    assert ("RTX 4060", "cuda · RTX 4060") in toolbar["cards"] and ("cuda", "cuda · H100") in toolbar["targets"]
    page.act("target", kind="cuda")
    assert page.bench.target == wb.Target("cuda")
    assert Driver(target=wb.Target("cuda", card="t4")).pane("toolbar")["target"] == "T4"
