"""Each suggestion says what it should gain, and the list is ranked by that."""

import pytest

import workbench as wb
from workbench.rules.auto.feasibility import with_all_bound
from workbench.rules.auto.heuristic import Context
from workbench.rules.suggestions import Suggestion

H100 = wb.Target("cuda", card="H100")


def estimated_us(sch):
    return wb.build(with_all_bound(sch, Context(H100)), H100).estimate(quick=True).us


def two_matmuls(first, second):
    inputs, outputs = [], []
    for name, side in (("First", first), ("Second", second)):
        a, b = (wb.placeholder((side, side), name=f"{name}_{operand}") for operand in "ab")
        k = wb.reduce_axis(side, "k")
        inputs += [a, b]
        outputs.append(wb.compute((side, side), lambda i, j: wb.sum(a[i, k] * b[k, j], axis=k), name))  # noqa: B023
    return wb.Schedule(wb.program(inputs, outputs))


@pytest.mark.parametrize(
    "sch",
    [
        wb.Schedule(wb.ops.matmul(512, 512, 512)),
        wb.Schedule(wb.ops.softmax(512, 1024)),
        wb.Schedule(wb.ops.conv2d_winograd(1, 16, 16, 64, 64, constant_weights=True)),
        two_matmuls(256, 512),
    ],
)
def test_a_gain_is_the_ratio_of_whole_estimates(sch):
    before_us = estimated_us(sch)
    for suggestion in wb.suggest(sch, H100)[:3]:
        suggestion.apply(after := sch.copy())
        assert suggestion.gain == pytest.approx(before_us / estimated_us(after), rel=0.1)


@pytest.mark.parametrize(("sides", "larger"), [((64, 1024), "Second"), ((1024, 64), "First")])
def test_the_step_that_gains_most_comes_first(sides, larger):
    first, *rest = wb.suggest(two_matmuls(*sides), H100)
    assert first.title.startswith(f"Tile {larger}:")
    assert all(first.gain > other.gain for other in rest if "sampled" not in other.title)


def test_gains_within_the_noise_keep_the_rules_order():
    x = wb.placeholder((64, 64), name="X")
    outputs = [wb.compute((rows, 64), lambda i, j: x[i, j] + 1, f"Y{rows}") for rows in (8, 64, 16)]
    suggestions = wb.suggest(wb.Schedule(wb.program([x], outputs)), H100)
    assert [each.gain for each in suggestions] == pytest.approx([1, 1, 1])
    assert [each.title.split()[1] for each in suggestions] == ["Y8", "Y64", "Y16"]


def test_a_step_is_not_put_after_one_that_would_rule_it_out():
    split, tile, *_ = wb.suggest(wb.Schedule(wb.ops.conv2d(1, 7, 7, 512, 512)), H100)
    assert split.title.startswith("Split-K") and tile.title.startswith("Tile")


@pytest.mark.parametrize(
    "program",
    [wb.ops.conv2d(1, 14, 14, 256, 256), wb.ops.conv2d_winograd(8, 14, 14, 64, 64), wb.ops.matmul(1000, 999, 777)],
)
def test_the_top_suggestions_end_as_fast_as_autoschedule(program):
    sch = wb.Schedule(program)
    for _ in range(30):
        suggestions = wb.suggest(sch, H100)
        if not suggestions:
            break
        suggestions[0].apply(sch)
    assert not suggestions
    assert estimated_us(sch) < 1.05 * estimated_us(wb.autoschedule(program, H100))


@pytest.mark.parametrize("target", ["cpu", "opencl"])
def test_other_targets_have_no_gains(target):
    suggestions = wb.suggest(wb.Schedule(wb.ops.matmul(64, 64, 64)), target)
    assert suggestions and all(each.gain is None and "estimated" not in repr(each) for each in suggestions)


def test_a_schedule_that_cannot_be_built_yet_has_no_gains():
    sch = wb.Schedule(wb.ops.matmul(64, 64, 64))
    sch.bind("i", "blockIdx.x")
    sch.bind("j", "threadIdx.x")
    sch.cache_read("C", 0, "shared")
    suggestions = wb.suggest(sch, H100)
    assert any(each.title.startswith("Move A_shared") for each in suggestions)
    assert all(each.gain is None for each in suggestions)


@pytest.mark.parametrize(
    ("gain", "text"),
    [(2.04, "≈ 2.0× faster"), (1234, "≈ 1,200× faster"), (0.97, "about as fast"), (0.25, "≈ 4.0× slower by itself")],
)
def test_the_gain_is_shown_as_an_estimate(gain, text):
    suggestion = Suggestion("Tile <C>", "A < B.", wb.Schedule(wb.ops.matmul(8, 8, 8)).trace, gain)
    assert f"estimated: {text}" in repr(suggestion)
    html = suggestion._repr_html_()
    assert f"estimated: {text}" in html and "&lt;C&gt;" in html and "A &lt; B" in html


def test_a_gain_is_over_the_kernel_as_it_runs_now_even_on_one_thread():
    sch = wb.Schedule(wb.ops.matmul(256, 256, 256))
    sch.bind(sch.add_unit_loop("i"), "blockIdx.x")
    before = wb.build(sch, H100).estimate(quick=True).us

    best = wb.suggest(sch, H100)[0]
    best.apply(sch)

    assert best.gain == pytest.approx(before / wb.build(sch, H100).estimate(quick=True).us)
    assert best.gain > 1000
