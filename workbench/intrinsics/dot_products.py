"""What the processors' byte dot products mean: each 32-bit lane adds the products of four pairs of bytes."""

from __future__ import annotations

from workbench.frontend.functions import sum as sum_over
from workbench.frontend.tensors import compute, placeholder, program, reduce_axis
from workbench.intrinsics.definition import form
from workbench.ir.intrinsic import Form, Operand

_TERMS = 4


def dot_product(
    function: str, lanes: int, types: tuple[str, str], body: str, preamble: str, kind: str, needs: tuple[str, ...]
) -> Form:
    """`c[j] += a[k] * b[j, k]`, with all of `b` adjacent in memory. `body` has the bytes of `a` as the int `word`."""
    a, b = placeholder((_TERMS,), types[0], name="a"), placeholder((lanes, _TERMS), types[1], name="b")
    k = reduce_axis(_TERMS, name="k")
    c = compute((lanes,), lambda j: sum_over(a[k].astype("int32") * b[j, k].astype("int32"), axis=k), name="c")
    code = f"int word;\n__builtin_memcpy(&word, a, {_TERMS});\n{body}"
    packed = {"b": Operand(strides=(_TERMS, 1))}
    return form(
        program([a, b], [c]), packed, f"intrinsic_{function}", kinds=(kind,), body=code, preamble=preamble, needs=needs
    )
