"""annotate and unannotate."""

from support.checks import assert_keeps_meaning, refusal, two_stages


def test_annotations_go_on_blocks_loops_and_the_root():
    sch = two_stages(lambda p, q: p[q])
    for place, value in (("root", [1, 2.5]), ("P", 'say "so"'), ("q", True)):
        sch.annotate(block_or_loop=place, ann_key="note", ann_val=value)
    program = sch.program
    notes = [holder.annotations for holder in (program, program.sites[0].block, program.sites[1].loops[0])]
    assert notes == [{"note": [1, 2.5]}, {"note": 'say "so"'}, {"note": True}]
    assert_keeps_meaning(sch)

    sch.unannotate(block_or_loop="P", ann_key="note")
    assert "no annotation 'note'" in str(refusal(sch, "unannotate", "P", "note"))
