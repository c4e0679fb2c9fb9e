"""Reads an index map from TVM's object graph: JSON `nodes` that refer to each other by position."""

from __future__ import annotations

import json
import operator
from typing import Any

from workbench.errors import WorkbenchError
from workbench.frontend.expressions.values import Value, as_value
from workbench.ir.index import Index, Var
from workbench.ir.names import Names, python_identifier
from workbench.primitives.storage import IndexMap

_OPERATORS = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "FloorDiv": operator.floordiv,
    "FloorMod": operator.mod,
}


def placeholder_axis(name: str) -> Var:
    """A parameter of an index map that is being read. The buffer's own axis replaces it when the map is applied."""
    return Var(name, 2)


def read_index_map(text: object) -> IndexMap:
    try:
        graph = json.loads(str(text))
        return _Graph(graph["nodes"]).index_map(graph["root_index"])
    except (LookupError, TypeError, ValueError, AttributeError, OverflowError, RecursionError, WorkbenchError):
        raise WorkbenchError(
            "Its index map is not integer arithmetic in the object format of TVM 0.27. Read the printed trace instead."
        ) from None


class _Graph:
    def __init__(self, nodes: list[dict[str, Any]]) -> None:
        self._nodes = nodes
        self._indices: dict[int, Index] = {}  # by position, so that a shared node is read once

    def index_map(self, root: int) -> IndexMap:
        fields = self._data(root)
        names = Names()
        axes = []
        for position in self._data(fields["initial_indices"]):
            name = self._data(self._data(position)["name"])
            axis = placeholder_axis(names.fresh(python_identifier(name)))
            axes.append(axis)
            self._indices[position] = axis.index
        indices = [self._index(position) for position in self._data(fields["final_indices"])]
        return IndexMap(tuple(axes), tuple(indices))

    def _data(self, position: int) -> Any:
        return self._nodes[position]["data"]

    def _index(self, position: int) -> Index:
        if position not in self._indices:
            index = self._computed(position).expr
            if not isinstance(index, Index):
                raise ValueError("it is not an index")
            self._indices[position] = index
        return self._indices[position]

    def _computed(self, position: int) -> Value:
        kind = self._nodes[position]["type"].rpartition(".")[2]
        data = self._data(position)
        if kind == "int":
            return as_value(int(data))
        if kind in ("IntImm", "Cast"):
            return self._operand(data["value"])
        result: Value = _OPERATORS[kind](self._operand(data["a"]), self._operand(data["b"]))
        return result

    def _operand(self, position: int) -> Value:
        return Value(self._index(position), weak=True)
