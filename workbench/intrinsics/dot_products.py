"""What the processors' byte dot products mean: each 32-bit lane adds the products of four pairs of bytes."""

from __future__ import annotations

from workbench.frontend.expressions.functions import sum as sum_over
from workbench.frontend.expressions.tensors import compute, placeholder, program, reduce_axis
from workbench.intrinsics.forms import form
from workbench.ir.intrinsic import Form, Operand

_K = 4  # the bytes in a lane


def dot_product(
    function: str, lanes: int, types: tuple[str, str], body: str, preamble: str, kind: str, needs: tuple[str, ...]
) -> Form:
    """`c[j] += a[k] * b[j, k]`, with all of `b` adjacent in memory. `body` has the bytes of `a` as the int `word`."""
    a = placeholder((_K,), types[0], name="a")
    b = placeholder((lanes, _K), types[1], name="b")
    k = reduce_axis(_K, name="k")
    c = compute((lanes,), lambda j: sum_over(a[k].astype("int32") * b[j, k].astype("int32"), axis=k), name="c")
    code = f"int word;\n__builtin_memcpy(&word, a, {_K});\n{body}"
    packed = {"b": Operand(strides=(_K, 1))}
    meaning = program([a, b], [c])
    return form(meaning, packed, f"intrinsic_{function}", kinds=(kind,), body=code, preamble=preamble, needs=needs)
