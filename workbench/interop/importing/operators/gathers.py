"""Reading by indices that come from data."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from workbench.errors import WorkbenchError
from workbench.frontend.expressions import functions
from workbench.interop.importing.table import Call, converts
from workbench.interop.importing.views import Element, View, combined, row_major, stored, with_index
from workbench.ops.named_axes import Index


def _gathered(call: Call, table: View, indices: Sequence[View], source: Callable[[Element], Element]) -> View:
    """An index from data is checked against one dimension of a tensor, so the table must be stored as it is seen."""
    whole = stored(table, call.part("table")) if not table.tensor else table
    view = combined([whole, *indices], call.shape, call.dtype, lambda at: whole.read(source(at)))
    return view if table.rank == view.rank else replace(view, order=row_major(view.rank))


@converts("embedding")
def embedding(call: Call, table: View, ids: View, *_: object) -> View:
    return _gathered(call, table, [ids], lambda at: [ids.read(at[:-1]), at[-1]])


@converts("index_select")
def index_select(call: Call, x: View, dim: int, ids: View) -> View:
    dim = x.dimension(dim)
    return _gathered(call, x, [ids], lambda at: with_index(at, dim, ids[[at[dim]]]))


@converts("gather")
def gather(call: Call, x: View, dim: int, ids: View, sparse_grad: bool = False) -> View:
    return _gathered(call, x, [ids], lambda at: with_index(at, x.dimension(dim), ids.read(at)))


@converts("index.Tensor _unsafe_index.Tensor")
def index(call: Call, x: View, indices: Sequence[View | None]) -> View:
    """NumPy's advanced indexing. The indices' dimensions stand where they do if they are neighbours, or else first."""
    given = {dim: ids for dim, ids in enumerate(indices) if ids}
    if any(ids.dtype in ("bool", "uint8") for ids in given.values()):
        raise WorkbenchError("Indexing by a mask gives a shape that depends on data. Use torch.where.")
    first = min(given) if max(given) - min(given) < len(given) else 0
    stop = first + max(ids.rank for ids in given.values())

    def source(at: Element) -> Element:
        others = iter([*at[:first], *at[stop:]])
        result: list[Index] = []
        for dim, size in enumerate(x.shape):
            if dim in given:
                position = given[dim][at[first:stop]]
                result.append(functions.if_then_else(position < 0, position + size, position))
            else:
                result.append(next(others))
        return result

    return _gathered(call, x, list(given.values()), source)
