"""Adds a user's intrinsic."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from workbench.errors import WorkbenchError, did_you_mean
from workbench.intrinsics import registry
from workbench.intrinsics.forms import form, is_c_identifier
from workbench.ir.intrinsic import Intrinsic, Operand
from workbench.ir.program import Program

_KINDS = ("cuda", "opencl", "cpu", "c", "hexagon")


def define(
    name: str,
    meaning: Program,
    code: str,
    *,
    target: str | Sequence[str] = _KINDS,
    operands: Mapping[str, Operand] | None = None,
    needs: str | Sequence[str] = (),
    preamble: str = "",
) -> str:
    """Add an intrinsic, or replace one that was added before, and return its name.

    `meaning` is a program of one statement; if that is a reduction, the intrinsic adds to what its output holds.
    `code` is the body of a C function whose parameters are pointers named as the program's arrays. It is trusted to
    do what `meaning` does, which `kernel.check()` tests. `target` lists the kinds that can compile it, and `needs`
    the features that they must have, such as "sm_80" or "avx2". `operands` has an `Operand` for each array that needs
    a certain scope, strides or alignment. `preamble` goes at the top of the source, for an `#include`.

    A built-in name, or a description that cannot be matched against loops, raises a `WorkbenchError`.
    """
    if not is_c_identifier(name):
        raise WorkbenchError(f"An intrinsic's name is made of letters, digits and underscores, unlike {name!r:.80}.")
    if name in registry.built_in():
        raise WorkbenchError(f"{name} is a built-in intrinsic. Choose another name.")
    if not isinstance(code, str) or not code.strip() or not isinstance(preamble, str):
        raise WorkbenchError(f"The code and the preamble of {name} must be text, and the code cannot be empty.")
    kinds = _words(target, "target")
    features = _words(needs, "needs")
    for kind in kinds:
        if kind not in _KINDS:
            raise WorkbenchError(f"{name} cannot be for the target kind {kind!r:.80}. {did_you_mean(kind, _KINDS)}")
    own = form(meaning, operands or {}, f"intrinsic_{name}", body=code, preamble=preamble, kinds=kinds, needs=features)
    registry.defined[name] = Intrinsic(name, (own,), "Defined with wb.intrinsics.define.")
    return name


def _words(given: str | Sequence[str], what: str) -> tuple[str, ...]:
    words = [given] if isinstance(given, str) else given
    if not isinstance(words, list | tuple) or not all(isinstance(word, str) for word in words):
        raise WorkbenchError(f"An intrinsic's `{what}` is a name or a list of names, not {given!r:.80}.")
    return tuple(words)
