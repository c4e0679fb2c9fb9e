"""The comparison of Winograd's tiles and points."""

import pytest

import workbench as wb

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


def test_a_named_set_of_points_must_be_a_list():
    with pytest.raises(wb.WorkbenchError, match="a list of points"):
        wb.winograd.compare(1, 8, 8, 4, 4, points={"mine": 3}, measure=False)
