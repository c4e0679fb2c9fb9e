"""Reads an index map from TVM's object graph: JSON `nodes` that refer to each other by position."""

from __future__ import annotations

import json
from typing import Any

from workbench.errors import WorkbenchError
from workbench.ir.names import Names, python_identifier
from workbench.schedule.formats.python_text import parse

_SIGNS = {"Add": "+", "Sub": "-", "Mul": "*", "FloorDiv": "//", "FloorMod": "%"}
_LONGEST_INDEX = 10_000  # in characters: shared nodes can double the text at each level


def read_index_map(text: object) -> Any:
    try:
        graph = json.loads(str(text))
        source = _Graph(graph["nodes"]).as_lambda(graph["root_index"])
        (call,) = parse(f"sch.transform_layout({source})")
    except (LookupError, TypeError, ValueError, AttributeError, RecursionError, WorkbenchError):
        raise WorkbenchError(
            "Its index map is not integer arithmetic in the object format of TVM 0.27. Read the printed trace instead."
        ) from None
    return call.arguments[0]


class _Graph:
    def __init__(self, nodes: list[dict[str, Any]]) -> None:
        self._nodes = nodes
        self._sources: dict[int, str] = {}

    def as_lambda(self, root: int) -> str:
        index_map, names = self._data(root), Names()
        for axis in self._data(index_map["initial_indices"]):
            name = self._data(self._data(axis)["name"])
            self._sources[axis] = names.fresh(python_identifier(name))
        parameters = ", ".join(self._sources.values())
        indices = [self._source(index) for index in self._data(index_map["final_indices"])]
        return f"lambda {parameters}: [{', '.join(indices)}]"

    def _data(self, position: int) -> Any:
        return self._nodes[position]["data"]

    def _source(self, position: int) -> str:
        if position in self._sources:
            return self._sources[position]
        kind, data = self._nodes[position]["type"].rpartition(".")[2], self._data(position)
        if kind == "int":
            source = f"({int(data)})"
        elif kind in ("IntImm", "Cast"):
            source = self._source(data["value"])
        else:
            source = f"({self._source(data['a'])} {_SIGNS[kind]} {self._source(data['b'])})"
        if len(source) > _LONGEST_INDEX:
            raise ValueError("the index is too long")
        self._sources[position] = source
        return source
