"""Whatever Python accepts as a function, `wb.loops` gives what Python gives or an error that shows the line."""

import ast
import codecs
import math
import re
import runpy
import warnings

import numpy as np
import pytest

import workbench as wb
from support.checks import as_tuple, inputs_for
from support.random_loops import define, run_in_python

ORIGINAL = """def f(A: wb.float32[6], B: wb.int32[4, 4]):
    for i in range(1, 4):
        t0 = A[i - 1] * 2
        for j in range(i):
            if j != 1:
                B[i, j] += 3
        A[i] = t0 + 1
"""
EXPRESSIONS = """
i; j; t0; A; B; A[i]; A[i][j]; A[()]; A[...]; A[None]; A[i:]; A[True]; A.shape; A.shape[i]; A.shape[9]; A.name; A.dtype
0; -1; 2.5; 1e999; 1j; 10**30; 2**1000; True; None; ...; ''; 'inf'; b''; (); (1, 2); (i, j); [i]; {}; {1}; f'{i}'; f; wb
range; math; table; table[0]; table[9]; table[0.5]; table[0, 0]; math.nan; np.float32; np.int64(1); np.str_(1)
np.bool_(1); wb.float32; wb.int8(X); wb.int32[X]; X.astype(X); X.real; (lambda: X); (t0 := X); [X for q in X]; (yield)
(*X,); X[X]; X(X); -X; ~X; +X; not X; X + X; X - X; X * X; X / X; X // X; X % X; X ** X; X << X; X >> X; X & X; X | X
X ^ X; X @ X; X < X; X == X; X is X; X in X; X < X <= X; X and X; X or X; X if X else X; min(X); min(X, X); max(X, X, X)
abs(X); abs(); len(X); int(X); float(X); pow(X, X); math.sqrt(X); math.log(X, X); wb.all(X, X); wb.if_then_else(X, X, X)
range(X); reversed(X)
"""
STATEMENTS = """
pass; X; break; return; return X; del t0; t0 = X; t0 += X; t0: int; t0, t1 = X; t0, *t1 = X; [t0] = X; t0 = t1 = X
A = X; A += X; A[X] = X; A[X] **= X; A.shape = X; A.shape += X; table[0] = X; table[0] += X; global q; import math
class A: pass; if X: A[0] = X; for q in X: pass; for q in range(X, X, X): A[X] = q; for q, r in X: pass; while X: pass
def i(): pass
"""


def filled(rng, patterns, depth=2):
    options = [part for part in re.split(r"; |\n", patterns) if part and (depth or "X" not in part)]
    return re.sub("X", lambda _: f"({filled(rng, EXPRESSIONS, rng.randrange(depth))})", rng.choice(options))


def mutated(rng):
    lines = ORIGINAL.splitlines()
    at = rng.randrange(1, len(lines))
    indent, line = re.match("( *)(.*)", lines[at]).groups()
    if rng.random() < 0.3:
        lines.insert(at, indent + filled(rng, STATEMENTS))
    else:
        nodes = [n for n in ast.walk(ast.parse("\n".join(lines))) if isinstance(n, ast.expr) and n.lineno > 1]
        node = rng.choice(nodes)
        line = lines[node.lineno - 1]
        lines[node.lineno - 1] = f"{line[: node.col_offset]}({filled(rng, EXPRESSIONS)}){line[node.end_col_offset :]}"
    return "\n".join(lines) + "\n"


def try_mutation(rng):
    """Whether the mutant was accepted."""
    source = mutated(rng)
    with warnings.catch_warnings(action="ignore"):
        try:
            function = define(source, math=math, np=np, table=np.arange(3.0))
        except SyntaxError:
            return False
        try:
            program = wb.loops(function)
        except wb.WorkbenchError as error:
            assert re.search(r", line \d+, in f\n.*\n +\^+$", str(error)), source
            return False
        arrays = inputs_for(program)
        outputs = as_tuple(wb.evaluate(program, *arrays))
        try:
            expected = run_in_python(function, program, arrays)
        except (ArithmeticError, ValueError, TypeError, AttributeError, wb.WorkbenchError):
            return True  # Python cannot run our own functions, and stops where a kernel gives inf or NaN
    for got, want in zip(outputs, expected, strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-4, err_msg=source)
    return True


def test_mutated_functions_are_translated_or_pointed_at(cases):
    assert sum(try_mutation(rng) for _, rng in cases.each(range(250))) > 10


@pytest.mark.parametrize(
    ("start", "encoding", "newline", "indent"),
    [
        (codecs.BOM_UTF8, "utf-8", "\r\n", "\t"),
        (b"# coding: latin-1\n", "latin-1", "\n", "  "),
        (b"\f\n", "utf-8", "\r", "    "),
    ],
)
def test_files_as_other_editors_save_them(tmp_path, start, encoding, newline, indent):
    def run(index):
        lines = ["@wb.loops", "def f(données: wb.float32[4]):", "\tfor é in range(1, 4):  # déjà vu"]
        lines += ["\t\tgröße = données[é - 1]", f"\t\tdonnées[é] += größe * données[{index}]"]
        path = tmp_path / f"{len(index)}.py"
        path.write_bytes(start + newline.join(lines).replace("\t", indent).encode(encoding))
        return runpy.run_path(str(path), {"wb": wb})["f"]

    np.testing.assert_array_equal(wb.build(run("é"), "cpu")(np.float32([1, 2, 3, 4])), [1, 4, 15, 64])
    with pytest.raises(wb.WorkbenchError) as refused:
        run("é + inconnu")
    line, marks = str(refused.value).splitlines()[-2:]
    assert line[marks.index("^") : len(marks)] == "inconnu"
