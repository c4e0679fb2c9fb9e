"""Damages one good input at random and reads it. Anything but a WorkbenchError is a fault.

python -m robustness.fuzz 0 2000 [KIND ...]      # from tests/: the long run
"""

import json
import re
import sqlite3
import sys
from contextlib import closing
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory

import workbench as wb
from robustness import specimens
from schedule.tvm.test_traces import JSON, PRINTED
from search.lab import CPU, fake_cpu, tile_knobs, tune
from support.cases import long_run
from support.workloads import matmul
from workbench.primitives import PRIMITIVES
from workbench.schedule.autosave.file import HistoryFile

TESTS = Path(__file__).parents[1]
VALUES = [None, True, -1, 0, 1, 2, 3, 7, 2**47, 2**70, 1.5, float("nan"), float("inf"), "", "i", "C", "\0", "\ud800"]
VALUES += [[], {}, [[]], [0], ["i"], {"terms": []}]
WORDS = [
    *"()[]{},=*:.-'\"\\#\n\0\ufeffé",
    "None",
    "True",
    "-1",
    "0",
    "1",
    "2",
    "64",
    "1.5",
    "1e999",
    "2j",
    "b''",
    "...",
]
WORDS += [str(2**47), str(2**70), "0x" + "f" * 4000, "[]", "[[]]", "()", '"root"', '""', "sch", "lambda: 0", "// 0"]
WORDS += ["lambda i, j: (j, i)", "lambda i, i: i", "T.int64(2)", 'sch.get_loops("C")', 'f"{sch}"', "__class__"]
TARGETS = [
    "cuda -arch=sm_80 -max_threads_per_block=512 -keys=cuda,gpu",
    "llvm -mcpu=cascadelake -num-cores 4",
    "hexagon -mcpu=hexagonv68 -vtcm_capacity=4096",
    "opencl -thread_warp_size=16 -max_shared_memory_per_block=1024",
    '{"kind": "cuda", "arch": "sm_90a", "keys": ["cuda"], "host": {"kind": "llvm"}}',
]


def places(node):
    for key in node if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ():
        yield node, key
        yield from places(node[key])


def edited_text(text, rng, words=WORDS):
    """One or two words or lines are replaced, added or dropped."""
    for _ in range(rng.choice([1, 1, 2])):
        by_line = rng.random() < 0.25
        parts = text.splitlines(True) if by_line else re.findall(r'"[^"\n]*"|\w+|\W', text)
        parts = parts or [""]
        at = rng.choice([n for n, part in enumerate(parts) if re.match(r'[\w"]', part) or rng.random() < 0.1] or [0])
        like = [part for part in parts if part[:1].isalpha() == parts[at][:1].isalpha() and part.strip(" ,()[]=.")]
        new = rng.choice(list(PRIMITIVES) if parts[at] in PRIMITIVES else rng.choice([like or parts, words]))
        parts[at] = rng.choice([new, new, new, new, parts[at] + new, ""])
        text = "".join(parts)
    return text


def edited_json(text, rng):
    """One value is dropped, repeated or replaced, often by another of its type so that the result gets further."""
    document = json.loads(text)
    everywhere = list(places(document))
    parent, key = rng.choice(everywhere)
    old, chance = parent[key], rng.random()
    if chance < 0.1:
        del parent[key]
    elif chance < 0.2 and isinstance(parent, list):
        parent.insert(key, old)
    elif isinstance(old, str) and " " in old:
        parent[key] = edited_text(old, rng)
    elif chance < 0.6:
        parent[key] = json.loads(json.dumps(rng.choice([p[k] for p, k in everywhere if type(p[k]) is type(old)])))
    else:
        parent[key] = rng.choice(VALUES)
    return json.dumps(document)


def edited_bytes(data, rng):
    at = rng.randrange(len(data))
    return data[:at] + rng.choice([b"", rng.randbytes(rng.choice([1, 8])) + data[at + 1 :]])


def use(sch, rng):
    """What has been accepted must print, lower or be refused."""
    assert str(sch) and len(wb.Trace.from_python(str(sch.trace))) == len(sch.trace)
    wb.build(sch, rng.choice(["cpu", "cuda"]))


@cache
def schedules():
    released = wb.load(TESTS / "schedule" / "fixtures" / "schedule_v1.json")
    return [specimens.plain_loops(), specimens.tensor_cores(), specimens.sampled(), released]


def trace(rng, path):
    good = rng.choice(schedules())
    wb.Trace.from_python(edited_text(str(good.trace), rng)).apply(sch := wb.Schedule(good.original))
    use(sch, rng)


def tvm_trace(rng, path):
    text = f"from tvm import tir\ndef apply_trace(sch: tir.Schedule) -> None:\n{PRINTED}"
    wb.Trace.from_python(edited_text(text, rng)).apply(sch := wb.Schedule(matmul()))
    sch.trace.as_python(dialect="tvm")


def tvm_json(rng, path):
    read = wb.Trace.from_tvm_json(edited_json(json.dumps(JSON), rng))
    read.apply(wb.Schedule(matmul()))
    read.as_python(dialect="tvm")


def target(rng, path):
    words = [*WORDS, "sm_1", "sm_10", "sm_999", "sm_x", "c", "rocm", "metal", "native", "arch", "cores", "²"]
    text = rng.choice(TARGETS)
    made = wb.Target(edited_json(text, rng) if "{" in text else edited_text(text, rng, words))
    assert wb.Target(str(made)) == made
    assert made.gpu if made.is_gpu else made.cpu


def schedule_file(rng, path):
    sch = rng.choice(schedules())
    rng.choice([sch, specimens.restarted(sch)]).save(path)
    whole = rng.random() < 0.9
    path.write_bytes(edited_json(path.read_text(), rng).encode() if whole else edited_bytes(path.read_bytes(), rng))
    loaded = wb.load(path)
    loaded.save(path)
    use(loaded, rng)


def history_file(rng, path):
    document = json.loads((TESTS / "schedule" / "fixtures" / "history_v2.json").read_text())
    program = document.pop("program")  # the schedules' files try that part
    damaged = json.dumps({"program": program, **json.loads(edited_json(json.dumps(document), rng))})
    path.write_text(damaged)
    try:
        file = HistoryFile(path, wb.Schedule(specimens.relax))
    except wb.WorkbenchError:
        assert path.read_text() == damaged
        raise
    for step in range(len(file.history)):
        file.history.jump(step)
    file.save()


def records_file(rng, path):
    with closing(sqlite3.connect(path, isolation_level=None)) as database:
        database.executescript("PRAGMA synchronous = OFF;" + (TESTS / "search/fixtures/records_v1.sql").read_text())
        table = rng.choice(["trials"] * 3 + ["configurations"])
        cursor = database.execute(f"SELECT * FROM {table} ORDER BY rowid DESC")
        cells = [(name, old) for (name, *_), old in zip(cursor.description, cursor.fetchall()[0], strict=True)]
        column, old = rng.choice([cell for cell in cells if cell[0] != "id"])
        new = rng.choice([-1.0, 0, float("inf"), "", "ok", "quick", b"\xff"])
        if column in ("search", "configuration", "trace") and rng.random() < 0.8:
            new = (edited_text if column == "trace" else edited_json)(old, rng)
        database.execute(f"UPDATE {table} SET {column} = ? WHERE rowid = (SELECT max(rowid) FROM {table})", [new])
    if rng.random() < 0.15:
        path.write_bytes(edited_bytes(path.read_bytes(), rng))
    records, device = wb.Records(path), fake_cpu()
    records.configuration("mm", device.target, device.name)
    records.best(wb.ops.matmul(32, 32, 32), device.target, device.name)
    tuning = tune(tile_knobs(key="mm"), CPU, 3, records=records, executor=device)
    assert str(tuning) and str(tuning.best) and all(map(str, tuning.trials))


KINDS = {f.__name__: f for f in (trace, tvm_trace, tvm_json, target, schedule_file, history_file, records_file)}


def is_accepted(kind, rng):
    try:
        with TemporaryDirectory() as folder:
            KINDS[kind](rng, Path(folder, kind))
    except wb.WorkbenchError as refusal:
        assert len(str(refusal).split()) > 3
        return False
    return True


def _labels(kind, seed, rng):
    return ["accepted" if is_accepted(kind, rng) else "refused"]


def main(first, last, *kinds):
    failures = 0
    for kind in kinds or KINDS:
        print(kind, flush=True)
        failures += long_run(partial(_labels, kind), range(int(first), int(last)))
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
