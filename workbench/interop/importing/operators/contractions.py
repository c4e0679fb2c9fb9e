"""Linear layers, matmul and einsum, all through `wb.einsum`."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from string import ascii_letters

from workbench.interop.importing.table import Call, converts
from workbench.interop.importing.views import View, mapped, of_tensor, permuted, tensor_of
from workbench.ops.einsum import einsum

_BATCH_LETTERS = "bhgfedca" + ascii_letters[26:]


def contracted(name: str, terms: Sequence[str], operands: Sequence[View], result: str, stored_as: str = "") -> View:
    """`terms` and `result` have a letter for each dimension. `stored_as` is `result` in the order of memory."""
    stored_as = stored_as or result
    subscripts = ",".join("".join(term[dim] for dim in x.order) for term, x in zip(terms, operands, strict=True))
    tensors = [tensor_of(x, f"{name}.operand{position}") for position, x in enumerate(operands)]
    return of_tensor(einsum(f"{subscripts}->{stored_as}", *tensors, name=name), tuple(map(result.index, stored_as)))


def matmul_of(name: str, a: View, b: View) -> View:
    """With PyTorch's rules for vectors and batches. The result has the type that the products are summed in."""
    batch = _BATCH_LETTERS[: max(a.rank, b.rank, 2) - 2]
    row, column = "i" * (a.rank > 1), "j" * (b.rank > 1)
    left = batch[len(batch) - max(a.rank - 2, 0) :] + row + "k"
    right = batch[len(batch) - max(b.rank - 2, 0) :] + "k" + column
    # Against one matrix all other dimensions are rows, and may keep the order that they have.
    rows = "".join(left[dim] for dim in a.order if left[dim] != "k") if b.rank <= 2 else batch + row
    return contracted(name, [left, right], [a, b], batch + row + column, rows + column)


@converts("matmul mm.default bmm.default mv dot linalg_matmul")
def matmul(call: Call, a: View, b: View) -> View:
    return matmul_of(call.name, a, b)


@converts("linear")
def linear(call: Call, x: View, weight: View, bias: View | None) -> View:
    product = matmul_of(call.name, x, permuted(weight, range(weight.rank)[::-1]))
    return mapped(operator.add, product, bias) if bias else product


@converts("addmm.default baddbmm.default addmv")
def add_product(call: Call, start: View, a: View, b: View, beta: float = 1, alpha: float = 1) -> View:
    product = matmul_of(call.name, a, b)
    if alpha != 1:
        product = mapped(lambda value: value * alpha, product)
    if beta == 0:  # then even a NaN in `start` is ignored
        return product
    return mapped(lambda value, first: value + (first if beta == 1 else first * beta), product, start)


@converts("einsum")
def contract(call: Call, equation: str, operands: Sequence[View], path: object = None) -> View:
    given, arrow, result = equation.replace(" ", "").partition("->")
    terms = given.split(",")
    counts = [x.rank - len(term.replace("...", "")) for term, x in zip(terms, operands, strict=True)]
    dotted = "".join(letter for letter in ascii_letters if letter not in equation)[: max(counts)]
    if not arrow:
        result = "..." + "".join(sorted(letter for letter in given if letter.isalpha() and given.count(letter) == 1))
    terms = [term.replace("...", dotted[len(dotted) - count :]) for term, count in zip(terms, counts, strict=True)]
    return contracted(call.name, terms, operands, result.replace("...", dotted))
