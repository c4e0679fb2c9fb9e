"""TVM counts a decomposed reduction's sum as input 0. The expected buffers are those that TVM 0.27 picks."""

import json

import numpy as np
import pytest

import workbench as wb

DECOMPOSED = """\
b0 = sch.get_sblock(name="C", func_name="main")
l1, l2, l3 = sch.get_loops(block=b0)
b4 = sch.decompose_reduction(block=b0, loop=l3)
"""
PACKED = f"""{DECOMPOSED}\
b5 = sch.cache_read(block=b0, read_buffer_index=2, storage_scope="global")
sch.transform_layout(block=b0, buffer=("read", 2), index_map=lambda k, j: [j // 4, k, j % 4])"""

NODES = [
    {"type": "ffi.String", "data": "k"},
    {"type": "ir.Var", "data": {"name": 0}},
    {"type": "ffi.String", "data": "j"},
    {"type": "ir.Var", "data": {"name": 2}},
    {"type": "ffi.Array", "data": [1, 3]},
    {"type": "int", "data": 4},
    {"type": "ir.IntImm", "data": {"value": 5}},
    {"type": "prim.FloorDiv", "data": {"a": 3, "b": 6}},
    {"type": "prim.FloorMod", "data": {"a": 3, "b": 6}},
    {"type": "ffi.Array", "data": [7, 1, 8]},
    {"type": "tirx.IndexMap", "data": {"initial_indices": 4, "final_indices": 9}},
]


def packed_json(nodes=NODES):
    instructions = [
        ["GetSBlock", [], ["C", "main"], ["b0"]],
        ["GetLoops", ["b0"], [], ["l1", "l2", "l3"]],
        ["DecomposeReduction", ["b0", "l3"], [], ["b4"]],
        ["CacheRead", ["b0", []], [2, "global"], ["b5"]],
        [
            "TransformLayout",
            ["b0", json.dumps({"root_index": len(nodes) - 1, "nodes": nodes})],
            [2, 0, None, False],
            [],
        ],
    ]
    return [instructions, []]


RECORD = [packed_json(), [0.001], {"kind": "llvm"}, [["TENSOR", "float32", [8, 8]]] * 3]


def replayed(trace):
    sch = wb.Schedule(wb.ops.matmul(8, 8, 8))
    trace.apply(sch)
    return sch


def cached(text, **options):
    return replayed(wb.Trace.from_python(text, **options)).blocks()[0].name


@pytest.mark.parametrize(("index", "copy"), [(1, "A_global"), (2, "B_global")])
@pytest.mark.parametrize(
    "lookup",
    [
        "b5 = b0",
        'b5 = sch.get_sblock("C_update")',
        "b6, b5 = sch.get_child_blocks(l2)",
        "(b5,) = sch.get_consumers(b4)",
    ],
)
def test_the_sum_is_input_0_however_the_block_is_found(lookup, index, copy):
    lead, block = (DECOMPOSED, "b0") if lookup == "b5 = b0" else (f"{DECOMPOSED}{lookup}\n", "b5")
    trace = wb.Trace.from_python(f'{lead}sch.cache_read({block}, {index}, "global")')
    sch, executed = replayed(trace), wb.Schedule(wb.ops.matmul(8, 8, 8))
    exec(trace.as_python(), {"sch": executed})

    assert sch.blocks()[0].name == executed.blocks()[0].name == cached(trace.as_python()) == copy
    assert f'cache_read("C_update", {index - 1}, ' in sch.trace.as_python()
    for written in (trace, sch.trace):
        assert f"read_buffer_index={index}," in written.as_python(dialect="tvm")


@pytest.mark.parametrize("form", [PACKED, packed_json(), RECORD, [3, RECORD], json.dumps([0, RECORD]) + "\n"])
def test_a_packed_operand_is_read_from_text_json_and_a_database_line(form, tmp_path):
    sch = replayed(wb.Trace.from_python(form) if form is PACKED else wb.Trace.from_tvm_json(form))
    a, b = np.random.default_rng(0).integers(-3, 4, (2, 8, 8)).astype("float32")
    sch.save(tmp_path / "packed.json")

    assert [buffer.name for buffer in sch.program.buffers if buffer.layout] == ["B_global"]
    assert sch.trace.as_python(dialect="tvm") == PACKED
    assert str(wb.load(tmp_path / "packed.json")) == str(sch)
    np.testing.assert_array_equal(wb.build(sch, "cpu")(a, b), a @ b)


def test_our_own_text_keeps_our_numbers():
    ours = 'sch.decompose_reduction("C", "k")\nsch.cache_read("C_update", read_buffer_index=1, storage_scope="global")'

    assert cached(ours) == "B_global"
    assert cached(ours, dialect="tvm") == cached(f"import tvm\n{ours}") == "A_global"
    assert cached(f'{DECOMPOSED}sch.cache_read(b0, 1, "global")', dialect="workbench") == "B_global"
    with pytest.raises(wb.WorkbenchError, match="depends on the program"):
        wb.Trace.from_python('sch.cache_read("C_update", 1, "global")').as_python(dialect="tvm")


def test_a_block_that_is_not_decomposed_counts_alike():
    assert cached('(b0,) = sch.get_child_blocks(sch.get_sblock("root"))\nsch.cache_read(b0, 1, "local")') == "B_local"


@pytest.mark.parametrize(("index", "cause"), [(0, "its own sum"), (3, "0 is C, 1 is A, 2 is B")])
def test_an_input_that_cannot_be_cached_is_explained_in_tvms_numbers(index, cause):
    with pytest.raises(wb.ScheduleError, match=f"Line 4 .*{cause}"):
        cached(f'{DECOMPOSED}sch.cache_read(b0, {index}, "global")')


def test_the_layout_of_input_0_is_that_of_the_sum():
    lead = 'b0 = sch.get_sblock("C")\nsch.cache_write(b0, 0, "local")\nsch.decompose_reduction(b0, "k")\n'
    sch = replayed(wb.Trace.from_python(lead + 'sch.transform_layout(b0, ("read", 0), lambda i, j: (j, i))'))

    assert [buffer.name for buffer in sch.program.buffers if buffer.layout] == ["C_local"]


def test_a_buffer_given_by_name_is_written_as_tvms_index():
    sch = wb.Schedule(wb.ops.matmul(8, 8, 8))
    sch.decompose_reduction("C", "k")
    sch.set_scope(sch.cache_read("C_update", "B", "global"), "B_global", "local")
    sch.transform_layout("C_update", "B_global", lambda k, j: (j, k))
    text = sch.trace.as_python(dialect="tvm")

    assert all(part in text for part in ("read_buffer_index=2,", " buffer_index=0,", 'buffer=("read", 2)'))
    assert str(replayed(wb.Trace.from_python(text))) == str(sch)


@pytest.mark.parametrize(
    ("obj", "cause"),
    [
        (f"{json.dumps([0, RECORD])}\n{json.dumps([0, RECORD])}", "Pass one line"),
        ('["1102", "E0cA"]', "database_tuning_record.json"),
        (packed_json([*NODES[:7], {"type": "prim.Add", "data": {"a": 7, "b": 7}}, *NODES[8:]]), "printed trace"),
    ],
)
def test_what_is_not_one_record_is_refused_with_the_cause(obj, cause):
    with pytest.raises(wb.WorkbenchError, match=cause):
        wb.Trace.from_tvm_json(obj)


def test_show_prints_and_is_no_step(capsys):
    sch = replayed(wb.Trace.from_python(f"{DECOMPOSED}sch.mod.show()\nsch.trace.show()\nsch.show(black_format=False)"))
    sch.show()
    sch.trace.show(black_format=False)

    assert capsys.readouterr().out == f"{sch}\n\n{sch.trace}\n{sch.trace}\n"
    assert sch.get_sblock("C_update", func_name="main") == sch.get_block("C_update")


def test_an_index_map_that_doubles_at_every_node_is_refused():
    nodes = NODES[:7]
    operand = 3
    for _ in range(60):
        nodes.append({"type": "prim.FloorDiv", "data": {"a": operand, "b": 6}})
        nodes.append({"type": "prim.FloorMod", "data": {"a": operand, "b": 6}})
        nodes.append({"type": "prim.Add", "data": {"a": len(nodes) - 2, "b": len(nodes) - 1}})
        nodes.append({"type": "prim.Add", "data": {"a": len(nodes) - 1, "b": 1}})
        operand = len(nodes) - 1
    nodes.append({"type": "ffi.Array", "data": [operand]})
    nodes.append({"type": "tirx.IndexMap", "data": {"initial_indices": 4, "final_indices": len(nodes) - 1}})

    with pytest.raises(wb.WorkbenchError, match="printed trace"):
        wb.Trace.from_tvm_json(packed_json(nodes))
