"""An exported graph as stages, one node after another."""

from __future__ import annotations

import operator
from collections.abc import Mapping
from typing import Any

import torch

from workbench.errors import WorkbenchError
from workbench.frontend.expressions.tensors import Tensor
from workbench.interop.importing import operators  # noqa: F401  (it fills the table)
from workbench.interop.importing.capture import arguments_of, layer_of, operator_of, refusal
from workbench.interop.importing.options import Options
from workbench.interop.importing.table import Call, conversion_of
from workbench.interop.importing.views import View, cast, copy_of, row_major, stored
from workbench.ir.dtypes import tensor_dtype
from workbench.ir.names import Names

_COVERED = (
    "It is none of those that are covered: linear layers, matmul and einsum, convolutions, pooling, the norms, "
    "softmax, attention, embeddings, reductions, elementwise functions, reshapes, slices and concatenation."
)
# The result's shape and type are known already, and the rest means nothing to a program.
_IGNORED_KEYWORDS = ("dtype", "layout", "device", "pin_memory", "memory_format", "non_blocking", "implicit")
_LARGEST_WAITING = 40  # nodes of an expression, which its reader may repeat
_LONGEST_NAME = 140
_LAYERS_OF_MANY = ("Transformer", "MultiheadAttention", ".rnn.", ".container.")


def dtype_name(dtype: Any) -> str:
    name = str(dtype).removeprefix("torch.")
    return name if name == "bool" else tensor_dtype(name)


class Translation:
    """The view of each node of a graph, given those of its `placeholders`."""

    def __init__(self, graph: Any, placeholders: Mapping[str, View], options: Options, taken: list[str]) -> None:
        self._options = options
        self._names = Names(["root", *taken])
        self._convolutions: dict[str, bool] = {}
        self._views: dict[Any, Any] = {}
        self._stage_names: dict[View, str] = {}  # of the views that are still to be stored
        self._arguments_so_far = {view.tensor for view in placeholders.values()}
        for node in graph.nodes:
            if node.op == "placeholder":
                self._views[node] = placeholders.get(node.name)
            elif node.op == "call_function" and node.users:
                self._views[node] = self._translated(node)
        options.require_all_used(self._convolutions)

    def output(self, node: Any) -> Tensor:
        """A stage of its own that holds the node in row-major order."""
        view = self._views[node]
        if 0 in view.shape:
            raise refusal(node, "Its result is empty, and a program's outputs have at least one element.")
        order = row_major(view.rank)
        tensor = view.tensor if view.order == order else None
        if not tensor or tensor in self._arguments_so_far:
            tensor = copy_of(view, self._stage_names.get(view) or self._names.fresh("output"), order)
        self._arguments_so_far.add(tensor)
        return tensor

    def _translated(self, node: Any) -> Any:
        if node.target is operator.getitem:
            return self._one_result(node)
        conversion = conversion_of(node.target)
        if not conversion:
            raise refusal(node, _COVERED)
        try:
            call = self._call(node)
            positional, keywords = self._arguments(node)
            result = conversion.function(call, *positional, **keywords)
            if isinstance(result, list):
                pairs = zip(result, call.dtypes, strict=False)
                return [self._kept(cast(view, dtype), call, may_wait=False) for view, dtype in pairs]
            view = self._kept(cast(result, call.dtype), call, self._may_wait(node))
        except WorkbenchError as error:
            raise refusal(node, str(error)) from None
        assert view.shape == call.shape, (node.target, view.shape, call.shape)
        return view

    def _one_result(self, node: Any) -> View:
        source, position = node.args
        if position >= len(self._views[source]):
            raise refusal(source, "Only its values are covered, and the model also uses its indices or statistics.")
        view: View = self._views[source][position]
        return view

    def _kept(self, view: View, call: Call, may_wait: bool) -> View:
        """Stored if it computes, unless that may be left to its reader."""
        if not view.computes:
            return view
        name = call.name_of_result()
        if may_wait and view.read([0] * view.rank).nodes <= _LARGEST_WAITING:
            self._stage_names[view] = name
            return view
        return stored(view, name)

    def _may_wait(self, node: Any) -> bool:
        """Whether its one reader is the output, or the next elementwise operator of the same layer."""
        if len(node.users) > 1:
            return False
        (user,) = node.users
        if user.op == "output":
            return True
        conversion = conversion_of(user.target)
        if not conversion or not conversion.is_pointwise:
            return False
        is_read_once = [*user.args, *user.kwargs.values()].count(node) == 1
        is_whole = user.meta["val"].shape == node.meta["val"].shape
        return is_read_once and is_whole and layer_of(user) == layer_of(node)

    def _call(self, node: Any) -> Call:
        value = node.meta["val"]
        results = [each for each in (value if isinstance(value, list | tuple) else [value]) if torch.is_tensor(each)]
        if not results or not all(isinstance(size, int) for result in results for size in result.shape):
            raise WorkbenchError("Its result is no tensor, or has a shape that depends on data.")

        def operand_type() -> str:
            return dtype_name(torch.result_type(*torch.fx.map_arg(node.args[:2], lambda arg: arg.meta["val"])))

        shapes = tuple(tuple(result.shape) for result in results)
        dtypes = tuple(dtype_name(result.dtype) for result in results)
        layer, kind = layer_of(node)
        is_own_layer = kind.startswith("torch.nn.") and not any(part in kind for part in _LAYERS_OF_MANY)
        is_telling = is_own_layer and layer[:1].isidentifier()  # a Sequential's "0" would look like a number
        name = layer if is_telling else f"{layer}.{operator_of(node)}".removeprefix(".")
        return Call(
            name[-_LONGEST_NAME:],
            self._names,
            layer,
            is_own_layer,
            shapes,
            dtypes,
            operand_type,
            self._options,
            self._convolutions,
        )

    def _arguments(self, node: Any) -> tuple[list[Any], dict[str, Any]]:
        arguments = torch.fx.map_arg(arguments_of(node), self._views.__getitem__)
        positional, keywords = [], {}
        for parameter in node.target._schema.arguments:
            if not parameter.kwarg_only:
                positional.append(arguments[parameter.name])
            elif parameter.name not in _IGNORED_KEYWORDS:
                keywords[parameter.name] = arguments[parameter.name]
        return positional, keywords
