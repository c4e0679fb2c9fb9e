"""HVX's `vrmpy`: 32 sums of four products of bytes, signed or not."""

from __future__ import annotations

from workbench.intrinsics.dot_products import dot_product
from workbench.ir.intrinsic import Form, Intrinsic

_HEADERS = "#include <hexagon_types.h>\n#include <hvx_hexagon_protos.h>"
_CALLS = {
    ("uint8", "int8"): "Q6_Vw_vrmpyacc_VwVubVb(sums, left, right)",
    ("int8", "uint8"): "Q6_Vw_vrmpyacc_VwVubVb(sums, right, left)",
    ("int8", "int8"): "Q6_Vw_vrmpyacc_VwVbVb(sums, left, right)",
    ("uint8", "uint8"): "Q6_Vuw_vrmpyacc_VuwVubVub(sums, left, right)",
}


def _dot_32x4(types: tuple[str, str]) -> Form:
    body = (
        "const HVX_Vector left = Q6_V_vsplat_R(word), right = *(const HVX_UVector*)b, sums = *(HVX_UVector*)c;\n"
        f"*(HVX_UVector*)c = {_CALLS[types]};"
    )
    function = f"dot_32x4_vrmpy_{'_'.join(types)}"
    return dot_product(function, 32, types, body, _HEADERS, "hexagon", ("hvx",))


INTRINSICS = (
    Intrinsic(
        "dot_32x4_vrmpy",
        tuple(map(_dot_32x4, _CALLS)),
        "32 int32 sums of 4 products of int8 or uint8 values: one HVX `vrmpy`.",
    ),
)
