"""The annotations of plain loops' arguments, such as `wb.float32[64, 64]`."""

from __future__ import annotations

from dataclasses import dataclass

from workbench.frontend.expressions.tensors import checked_shape


@dataclass(frozen=True, slots=True)
class ArrayType:
    """An element type. Subscript it with a shape, as in `wb.float32[64, 64]`, for an argument of `@wb.loops`."""

    dtype: str
    shape: tuple[int, ...] = ()

    def __getitem__(self, shape: object) -> ArrayType:
        return ArrayType(self.dtype, self.shape + checked_shape(shape, f"a {self.dtype} array"))

    def __repr__(self) -> str:
        return f"{self.dtype}{list(self.shape)}" if self.shape else self.dtype


float16 = ArrayType("float16")
bfloat16 = ArrayType("bfloat16")
float32 = ArrayType("float32")
float64 = ArrayType("float64")
int8 = ArrayType("int8")
uint8 = ArrayType("uint8")
int16 = ArrayType("int16")
int32 = ArrayType("int32")
uint32 = ArrayType("uint32")
int64 = ArrayType("int64")
