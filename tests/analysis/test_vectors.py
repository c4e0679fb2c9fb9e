"""`dependences()` asks each distinct question once, and still gives every pair its own answer."""

import runpy

import workbench as wb
from workbench.analysis import vectors


def test_fifty_updates_of_one_array_take_few_queries(tmp_path, monkeypatch):
    loops = [f"    for i{n} in range(8):\n        A[i{n} + {n}] += 1\n" for n in range(50)]
    path = tmp_path / "updates.py"
    path.write_text(f"def updates(A: wb.float32[60]):\n{''.join(loops)}")
    sch = wb.Schedule(wb.loops(runpy.run_path(str(path), {"wb": wb})["updates"]))
    queries, find_conflict = [], vectors.find_conflict
    monkeypatch.setattr(vectors, "find_conflict", lambda *a, **k: queries.append(a) or find_conflict(*a, **k))

    flows = [one for one in sch.dependences() if one.kind == "flow"]

    names = [block.name for block in sch.blocks()]
    pairs = [(first, second) for first in range(50) for second in range(first + 1, min(first + 8, 50))]
    assert [(one.source, one.sink, str(one.example.element)) for one in flows] == [
        (names[first], names[second], f"A[{second}]") for first, second in pairs
    ]
    assert len(queries) < 200  # of 7,500 pairs
