"""The comparison of Winograd's tiles and points."""

import pytest

import workbench as wb
from workbench.targets.devices import installed_gpu

PAIRED = [0, 1, -1, 2, -2]


def test_the_comparison_trades_multiplications_for_error():
    table = wb.winograd.compare(1, 7, 7, 16, 8, tiles=[2], points={"<paired>": PAIRED}, target="cpu")
    direct_row, small, paired = table.methods
    assert [(m.name, m.saving) for m in (small, paired)] == [("F(2, 3)", 2.25), ("F(4, 3) <paired>", 4)]
    assert paired.saving_here == pytest.approx(7 * 7 * 9 / (4 * 36))
    assert small.error_fp32 < paired.error_fp32 < 1e-5 < small.error_fp16 < paired.error_fp16 < 0.05
    assert list(paired.stages_us) == ["data_pack", "bgemm", "inverse"]
    assert direct_row.median_us > 0
    assert "&lt;paired&gt;" in table._repr_html_()
    assert "on the CPU" in repr(table)
    assert [label.get_text() for label in table.plot().axes[0].get_yticklabels()] == [m.name for m in table.methods]


@pytest.mark.skipif(installed_gpu() is not None, reason="needs a machine with no GPU")
def test_with_no_gpu_a_cuda_target_gets_estimates_that_are_marked_as_such():
    target = "cuda -card=A100"
    table = wb.winograd.compare(1, 8, 8, 16, 8, tiles=[2], target=target)

    layer = wb.ops.conv2d_winograd(1, 8, 8, 16, 8, tile=2, constant_weights=True)
    assert table.methods[1].estimate == wb.build(wb.autoschedule(layer, target), target).estimate()
    assert table.timed_on is None
    assert [(m.median_us, m.stages_us, m.setup_us) for m in table.methods] == [(None, {}, 0)] * 2
    for text in (repr(table), table._repr_html_()):
        assert "estimated for A100" in text and text.count("≈") == text.count("µs") == 5
    latency = table.plot().axes[2]
    assert "estimated" in latency.get_xlabel() and [text.get_text()[0] for text in latency.texts] == ["≈", "≈"]


def test_a_named_set_of_points_must_be_a_list():
    with pytest.raises(wb.WorkbenchError, match="a list of points"):
        wb.winograd.compare(1, 8, 8, 4, 4, points={"mine": 3}, measure=False)
