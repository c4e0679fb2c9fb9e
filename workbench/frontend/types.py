"""The annotations of plain loops' arguments, such as `wb.float32[64, 64]`."""

from __future__ import annotations

from dataclasses import dataclass

from workbench.frontend.tensors import checked_shape


@dataclass(frozen=True, slots=True)
class ArrayType:
    """An element type. Subscript it with a shape for an array of such elements."""

    dtype: str
    shape: tuple[int, ...] = ()

    def __getitem__(self, shape: object) -> ArrayType:
        return ArrayType(self.dtype, self.shape + checked_shape(shape, f"a {self.dtype} array"))

    def __repr__(self) -> str:
        return f"{self.dtype}{list(self.shape) or ''}"


float16, bfloat16, float32, float64 = map(ArrayType, ("float16", "bfloat16", "float32", "float64"))
int8, uint8, int32 = map(ArrayType, ("int8", "uint8", "int32"))
