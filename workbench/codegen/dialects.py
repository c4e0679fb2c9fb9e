"""How the languages of the C family differ in types, literals and declarations."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

_COMMON_TYPES = {
    "float32": "float",
    "float64": "double",
    "int8": "signed char",
    "uint8": "unsigned char",
    "int32": "int",
    "int64": "long long",
    "bool": "int",
}


@dataclass(frozen=True, slots=True)
class Half:
    """A 16-bit float is only stored; arithmetic widens it to float and rounds each result."""

    type: str
    widen: str
    narrow: str
    narrow_double: str
    preamble: str = ""


@dataclass(frozen=True, slots=True)
class Dialect:
    halves: Mapping[str, Half]
    inline: str
    table: str
    restrict: str
    aligned: str
    unroll: str
    infinity: str
    nan: str
    math_header: str
    wraps_signed: bool

    def type(self, dtype: str) -> str:
        return self.halves[dtype].type if dtype in self.halves else _COMMON_TYPES[dtype]
