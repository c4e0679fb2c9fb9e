import copy
import json

import pytest

import workbench as wb
from support.workloads import CPU, GPU, matmul, nests, softmax

PRINTED = """\
b0 = sch.get_sblock(name="C", func_name="main")
l1, l2, l3 = sch.get_loops(block=b0)
v4, v5 = sch.sample_perfect_tile(loop=l1, n=2, max_innermost_factor=64, decision=[16, 4])
l6, l7 = sch.split(loop=l1, factors=[v4, v5], preserve_unit_iters=True, disable_predication=False)
l8 = sch.fuse(l7, l2, preserve_unit_iters=True)
b9 = sch.cache_read(block=b0, read_buffer_index=0, storage_scope="shared", consumer_blocks=[b0])
sch.compute_at(block=b9, loop=l6, preserve_unit_loops=True, index=-1)
l10, l11 = sch.split(loop=l8, factors=[None, 32], preserve_unit_iters=True, disable_predication=False)
sch.bind(loop=l11, thread_axis="threadIdx.x")
sch.annotate(block_or_loop=b0, ann_key="note", ann_val="None")
sch.enter_postproc()"""

JSON = [
    [
        ["GetSBlock", [], ["C", "main"], ["b0"]],
        ["GetLoops", ["b0"], [], ["l1", "l2", "l3"]],
        ["SamplePerfectTile", ["l1"], [2, 64], ["v4", "v5"]],
        ["Split", ["l1", "v4", "v5"], [True, False], ["l6", "l7"]],
        ["Fuse", ["l7", "l2"], [1], ["l8"]],
        ["CacheRead", ["b0", ["b0"]], [0, "shared"], ["b9"]],
        ["ComputeAt", ["b9", "l6"], [1, -1], []],
        ["Split", ["l8", "None", 32], [True, False], ["l10", "l11"]],
        ["Bind", ["l11"], ["threadIdx.x"], []],
        ["Annotate", ["b0", '"None"'], ["note"], []],
        ["EnterPostproc", [], [], []],
    ],
    [[2, [16, 4]]],
]


def replayed(trace, program=None):
    sch = wb.Schedule(program or matmul())
    trace.apply(sch)
    return sch


def read(text):
    return str(replayed(wb.Trace.from_python(text)))


def indented(text, prefix):
    return "\n".join(prefix + line for line in text.splitlines())


def test_a_printed_trace_gives_its_nest_and_is_written_back_as_it_came():
    sch = replayed(wb.Trace.from_python(PRINTED))
    assert nests(sch) == {
        "A_shared": [(16, "serial"), (4, "serial"), (48, "serial")],
        "C": [(16, "serial"), (12, "serial"), (32, "threadIdx.x"), (48, "serial")],
    }
    assert sch.trace.as_python(dialect="tvm") == PRINTED
    assert wb.Trace.from_tvm_json(JSON).as_python(dialect="tvm") == PRINTED


@pytest.mark.parametrize(
    "text",
    [
        PRINTED.replace("get_sblock", "get_block").replace(", disable_predication=False", ""),
        "\ufeff" + PRINTED.replace("\n", "  # a comment\r\n\r\n"),
        indented(PRINTED, "    ").lstrip(),
        "# from tvm import tir\ndef apply_trace(sch: tir.Schedule) -> None:\n" + indented(PRINTED, "  "),
        "from tvm import tir\ndef apply_trace(\n    sch,\n):\n" + indented(PRINTED, "\t") + "\napply_trace(sch)",
        f"```python\n{PRINTED}\n```\n",
        indented(PRINTED, ">>> "),
        PRINTED.replace("sch.split(", "sch.split(\n        ").replace(", preserve", ",\n  preserve"),
        PRINTED.replace("[16, 4]", '[T.int64(16), tir.IntImm("int32", 4)]').replace("True", "T.bool(True)"),
        'sch.work_on("main")\n' + PRINTED.replace("index=-1", "index=T.int32(-1)"),
    ],
)
def test_pasted_text_reads_the_same(text):
    assert read(text) == read(PRINTED)


def test_an_index_map_is_read_as_tvm_prints_it():
    lead = 'b0 = sch.cache_read("C", 1, "global")\nsch.transform_layout(block=b0, buffer=("write", 0), index_map='
    printed = "tvm.tir.IndexMap.from_func(lambda i0, i1: (i1 // T.int64(8), i0, T.floormod(i1, 8),), inverse=None)"
    rest = ", pad_value=None, assume_injective_transform=False)"
    assert read(lead + printed + rest) == read(lead + "lambda i0, i1: [i1 // 8, i0, i1 % 8])")


def test_json_reads_like_the_text_in_its_new_and_old_forms():
    old = copy.deepcopy(JSON)
    old[0][0][0] = "GetBlock"
    old[0][3][2] = old[0][4][2] = []
    old[0][5][1], old[0][6][2] = ["b0"], [1]
    for form in (JSON, old, json.dumps(JSON)):
        assert str(replayed(wb.Trace.from_tvm_json(form))) == read(PRINTED)


@pytest.mark.parametrize(
    "line",
    [
        "b20 = sch.blockize(target=l10)",
        "for loop in [l10]:\n    sch.unroll(loop)",
        "import os",
        "sch.unroll(loop=open('made', 'w'))",
        "sch.unroll(loop=l10",
        "sch.unroll(loop=l99)",
        "sch.parallel(loop=l3)",
    ],
)
def test_a_bad_line_is_named_by_its_number_and_changes_nothing(line, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    sch = wb.Schedule(matmul())
    with pytest.raises(wb.WorkbenchError, match="Line 14 "):
        wb.Trace.from_python(f"```\ndef apply_trace(sch):\n{indented(PRINTED, '  ')}\n  {line}\n```").apply(sch)
    assert (len(sch.trace), list(tmp_path.iterdir())) == (0, [])


@pytest.mark.parametrize(
    ("obj", "message"),
    [
        ("[[", "not valid JSON"),
        ({"trace": []}, "pair of lists"),
        ([[["Blockize", ["l0"], [], ["b1"]]], []], "Instruction 1 .*Blockize is not a primitive"),
        ([[["EnterPostproc", [], [], []], ["Split", "l0"]], []], r"Instruction 2 .*not \[kind"),
        ([[["Unroll", [{}], [], []]], []], "not a number"),
        ([[["TransformLayout", [], [], []]], []], "printed trace"),
        ([[], [[3, 1]]], "A decision is"),
        ([[["Split", [], [], []]], []], "Line 1 .*do not fit"),
    ],
)
def test_bad_json_is_refused_with_the_cause(obj, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        replayed(wb.Trace.from_tvm_json(obj))


@pytest.mark.parametrize("target", [GPU, CPU])
@pytest.mark.parametrize("make", [matmul, softmax])
def test_a_candidate_survives_the_tvm_dialect(make, target):
    (sch,) = wb.rules.candidates(wb.design_space(make(), target), target)
    text = sch.trace.as_python(dialect="tvm")
    assert "*" not in text and 'block="' not in text
    assert str(replayed(wb.Trace.from_python(text), sch.original)) == str(sch)


def test_a_step_that_tvm_lacks_is_named():
    sch = wb.Schedule(matmul())
    sch.compute_at(sch.cache_read("C", 0, "shared"), "i")
    sch.pipeline("i", 2)
    with pytest.raises(wb.WorkbenchError, match=r"Line 4, `sch.pipeline\(i, stages=2\)`, has no TVM form"):
        sch.trace.as_python(dialect="tvm")
    with pytest.raises(wb.WorkbenchError, match="cannot find i by name"):
        wb.Trace.from_python('sch.unroll("i")').as_python(dialect="tvm")
    with pytest.raises(wb.WorkbenchError, match="not 'halide'"):
        sch.trace.as_python(dialect="halide")


TWO_FUNCTIONS = "def a(sch):\n  sch.unroll('i')\n  return sch\ndef b(sch):\n  sch.unroll('j')\n"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (TWO_FUNCTIONS, "defines a, b and calls none"),
        (f"{TWO_FUNCTIONS}b(sch)", "defines a, b and calls b,"),
        (f"{TWO_FUNCTIONS}b(sch)\na(sch)", "calls b, a,"),
        ("def a(sch):\n  sch.unroll('i')\na(sch)\na(sch)", "calls a, a,"),
        ("def a(sch):\n  sch.unroll('i')\n  return\n  sch.unroll('j')", "Line 4 of the trace follows a `return`"),
    ],
)
def test_text_that_python_would_not_run_from_top_to_bottom_is_refused(text, cause):
    with pytest.raises(wb.WorkbenchError, match=cause):
        wb.Trace.from_python(text)


def test_functions_that_are_called_in_their_order_are_one_trace():
    trace = wb.Trace.from_python(f"{TWO_FUNCTIONS}a(sch)\nb(sch)")
    assert [step.arguments for step in trace] == [("i",), ("j",)]
