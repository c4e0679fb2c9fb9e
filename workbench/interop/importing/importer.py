"""A model's arguments, weights and results, as those of a program."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch.export.graph_signature import InputKind, OutputKind
from torch.utils import _pytree as pytree

from workbench.arrays import Values
from workbench.errors import WorkbenchError
from workbench.frontend.expressions.tensors import Tensor, placeholder, program_with_weights
from workbench.interop.importing.capture import as_module, copy_of_modules, exported, refusal
from workbench.interop.importing.options import Options
from workbench.interop.importing.translation import Translation, dtype_name
from workbench.interop.importing.views import View, of_indices, of_tensor, stored_type
from workbench.interop.models import Model, Shapes, models
from workbench.ir.dtypes import numpy_dtype
from workbench.ir.names import Names
from workbench.ir.program import Program

_WEIGHTS = (InputKind.PARAMETER, InputKind.BUFFER, InputKind.CONSTANT_TENSOR)
_LITERAL = "lifted_tensor"  # how export's names begin for the tensors that a model makes as it runs


class Importer:
    """Makes a model's program, and makes it again for other shapes from the model and the weights as they were."""

    def __init__(self, model: Callable[..., Any], examples: tuple[Any, ...], options: Options) -> None:
        if not callable(model) or isinstance(model, type):
            raise WorkbenchError(f"wb.from_torch needs a torch.nn.Module or a function, not {model!r:.80}.")
        self._module = as_module(model)
        self._frozen = copy_of_modules(self._module)  # so that later edits change nothing
        self._name = getattr(model, "__name__", type(self._module).__name__)
        function = self._module.forward if isinstance(model, torch.nn.Module) else model
        if len(examples) == 1 and type(examples[0]) is tuple and not _takes(function, examples):
            examples = examples[0]  # as torch.export wants them
        self._options = options
        self._input_names = _tensor_names(function, examples)
        leaves, self._structure = pytree.tree_flatten(examples)
        if not self._input_names:
            raise WorkbenchError("wb.from_torch needs an example of each argument, with at least one tensor.")
        # Only the shapes and the types are kept.
        self._examples = [(x.shape, x.dtype, x.device) if torch.is_tensor(x) else None for x in leaves]
        self._leaves = [None if torch.is_tensor(leaf) else leaf for leaf in leaves]
        self._snapshots: dict[object, tuple[Any, Values]] = {}
        self._first: _Capture | None = None

    def program(self) -> Program:
        graph = self._exported()
        if _reads_originals(graph, self._module):
            self._frozen = None
            graph = self._exported()
        self._first = self._capture(graph)
        return self._translated(graph)

    def _resized(self, shapes: Shapes) -> Program:
        """A copy of the modules does not hold the globals and closures that they read, so those may have changed."""
        assert self._first
        if not self._first.matches(self._capture(self._exported())):
            raise WorkbenchError(
                f"{self._name} no longer computes what wb.from_torch captured: a variable that it reads has changed. "
                "Call wb.from_torch again."
            )
        return self._translated(self._exported(shapes))

    def _exported(self, shapes: Shapes | None = None) -> Any:
        """Of a fresh copy, since a module that caches tensors would be left with fake ones."""
        module = self._module if self._frozen is None else copy_of_modules(self._frozen)
        return exported(module, self._arguments(shapes))

    def _capture(self, graph: Any) -> _Capture:
        return _Capture(graph.graph_module.code, [self._snapshot(graph, spec) for spec in _used_weights(graph)])

    def _translated(self, graph: Any) -> Program:
        nodes = {node.name: node for node in graph.graph.nodes}
        inputs = _Inputs()
        specs = graph.graph_signature.input_specs
        given = [nodes[spec.arg.name] for spec in specs if spec.kind == InputKind.USER_INPUT]
        given = [node for node in given if torch.is_tensor(node.meta.get("val"))]
        names = {node.name: name for node, name in zip(given, self._input_names, strict=True)}
        _refuse_updates(graph, names)
        for node in given:
            inputs.add(node, names[node.name])
        for spec in _used_weights(graph):
            inputs.add(nodes[spec.arg.name], spec.target, self._snapshot(graph, spec))

        translation = Translation(graph.graph, inputs.views, self._options, [x.name for x in inputs.tensors])
        (results,) = graph.graph.output_node().args
        computed = [result for result in results if isinstance(result, torch.fx.Node)]
        if not computed:
            raise WorkbenchError("The model returns no tensor.")
        program = program_with_weights(inputs.tensors, list(map(translation.output, computed)), inputs.weights)
        fixed = {at: result for at, result in enumerate(results) if not isinstance(result, torch.fx.Node)}
        models[program] = Model(
            self._name,
            inputs=tuple(dtype_name(node.meta["val"].dtype) for node in given),
            outputs=tuple(dtype_name(node.meta["val"].dtype) for node in computed),
            flatten=self._flatten,
            unflatten=partial(_unflatten, graph.call_spec.out_spec, fixed),
            is_flat=self._is_flat(graph.call_spec.out_spec, len(computed)),
            resized=self._resized,
        )
        return program

    def _is_flat(self, results: Any, count: int) -> bool:
        arguments = pytree.tree_structure((0,) * len(self._input_names))
        return bool(self._structure == arguments and results == pytree.tree_structure((0,) * count if count > 1 else 0))

    def _arguments(self, shapes: Shapes | None) -> tuple[Any, ...]:
        """A fresh tensor for each example: export would take one that is given twice for a single input."""
        others = iter(shapes or ())
        leaves = list(self._leaves)
        for position, example in enumerate(self._examples):
            if example:
                shape, dtype, device = example
                leaves[position] = torch.empty(tuple(next(others, shape)), dtype=dtype, device=device)
        return tuple(pytree.tree_unflatten(leaves, self._structure))

    def _snapshot(self, graph: Any, spec: Any) -> Values:
        tensor = graph.state_dict[spec.target] if spec.target in graph.state_dict else graph.constants[spec.target]
        if tensor.is_meta:
            raise WorkbenchError(f"{spec.target} is on the meta device, and has no values. Load the weights first.")
        is_named = spec.kind != InputKind.CONSTANT_TENSOR
        key = spec.target if is_named else (tensor.data_ptr(), tensor.shape, tensor.stride(), tensor.dtype)
        if key not in self._snapshots:
            # The tensor is kept so that no other can take its address.
            self._snapshots[key] = None if is_named else tensor, _copied(tensor, spec.target)
        return self._snapshots[key][1]

    def _flatten(self, arguments: tuple[Any, ...]) -> list[Any]:
        if len(arguments) == len(self._input_names) and all(map(torch.is_tensor, arguments)):
            return list(arguments)
        try:
            leaves = self._structure.flatten_up_to(arguments)  # a dict's keys may come in any order
        except ValueError:
            advice = f"Call {self._name} with arguments like its examples, or with the tensors"
            raise WorkbenchError(f"{advice} {', '.join(self._input_names)}.") from None
        for leaf, example, fixed in zip(leaves, self._examples, self._leaves, strict=True):
            if not example and (torch.is_tensor(leaf) or leaf != fixed):
                raise WorkbenchError(f"The argument {fixed!r:.80} is part of the program, and cannot be {leaf!r:.80}.")
        return [leaf for leaf, example in zip(leaves, self._examples, strict=True) if example]


class _Capture(NamedTuple):
    """What a model computes for the examples."""

    code: str
    weights: list[Values]

    def matches(self, other: _Capture) -> bool:
        pairs = zip(self.weights, other.weights, strict=True)
        return self.code == other.code and all(a is b or a.tobytes() == b.tobytes() for a, b in pairs)


class _Inputs:
    """The program's inputs, and the view for each of the graph's placeholders."""

    def __init__(self) -> None:
        self.tensors: list[Tensor] = []
        self.views: dict[str, View] = {}
        self.weights: dict[str, Values] = {}
        self._names = Names(["root"])

    def add(self, node: Any, wanted: str, values: Values | None = None) -> None:
        shape = tuple(node.meta["val"].shape)
        dtype = _checked_type(node.meta["val"], wanted)
        if values is not None and not shape and _LITERAL in wanted:
            self.views[node.name] = of_indices((), dtype, lambda at: values.item())
            return
        name = self._names.fresh(wanted.replace(_LITERAL, "constant"))
        tensor = placeholder(shape, stored_type(dtype), name, constant=values is not None)
        self.tensors.append(tensor)
        self.views[node.name] = of_tensor(tensor, dtype=dtype)
        if values is not None:
            self.weights[name] = values


def _used_weights(graph: Any) -> list[Any]:
    used = {node.name for node in graph.graph.nodes if node.users}
    return [spec for spec in graph.graph_signature.input_specs if spec.kind in _WEIGHTS and spec.arg.name in used]


def _reads_originals(graph: Any, module: Any) -> bool:
    """A closure in a copy of `module` still calls the original layers, whose weights then have no names."""
    originals = set(map(id, (*module.parameters(), *module.buffers())))
    return any(id(constant) in originals for constant in graph.constants.values())


def _checked_type(tensor: Any, name: str) -> str:
    if tensor.layout != torch.strided:
        raise WorkbenchError(f"{name} is a sparse tensor. Convert it with .to_dense().")
    try:
        return dtype_name(tensor.dtype)
    except WorkbenchError as error:
        raise WorkbenchError(f"{name} has the type {tensor.dtype}, which a program cannot hold. {error}") from None


def _copied(tensor: Any, name: str) -> Values:
    dtype = stored_type(_checked_type(tensor, name))
    copy = torch.empty(tensor.shape, dtype=tensor.dtype, device="cpu").copy_(tensor.detach())
    values: Values = copy.reshape(-1).view(torch.uint8).numpy().view(numpy_dtype(dtype)).reshape(tuple(tensor.shape))
    values.flags.writeable = False
    return values


def _takes(function: Callable[..., Any], arguments: tuple[Any, ...]) -> bool:
    try:
        inspect.signature(function).bind(*arguments)
    except TypeError:
        return False
    except ValueError:  # a built-in function, which has no signature
        pass
    return True


def _tensor_names(function: Callable[..., Any], examples: tuple[Any, ...]) -> list[str]:
    """After the parameters: x, or pair.0 and pair.1, or batch.mask."""
    try:
        by_name = dict(inspect.signature(function).bind(*examples).arguments)
    except TypeError as error:
        raise WorkbenchError(f"The examples do not fit the model's arguments: {error}.") from None
    except ValueError:
        by_name = {"input": examples[0] if len(examples) == 1 else examples}
    names = []
    for path, leaf in pytree.tree_flatten_with_path(by_name)[0]:
        name = ".".join(str(key).strip(".[]'") for key in path)
        if torch.is_tensor(leaf):
            _checked_type(leaf, name)
            names.append(name)
        elif not isinstance(leaf, int | float | str | None):
            advice = " Convert it with torch.from_numpy." if hasattr(leaf, "__array__") else ""
            raise WorkbenchError(f"The example {name} must be a tensor or a number, not {type(leaf).__name__}.{advice}")
    return names


def _refuse_updates(graph: Any, names: dict[str, str]) -> None:
    """`names` has the user's name for each of the graph's tensor arguments."""
    (results,) = graph.graph.output_node().args
    for spec, result in zip(graph.graph_signature.output_specs, results, strict=True):
        if spec.kind != OutputKind.USER_OUTPUT:
            changed = names.get(spec.target, spec.target)
            raise refusal(
                result,
                f"It changes {changed} in place, and a program changes neither its inputs nor its weights. "
                "Work on a clone, or use the operator that returns a new tensor, as with inplace=False.",
            )


def _unflatten(structure: Any, fixed: dict[int, object], tensors: Sequence[Any]) -> Any:
    """`fixed` has the results that are no tensors, such as None, by position."""
    if structure.is_leaf():
        return tensors[0]
    given = iter(tensors)
    leaves = [fixed[at] if at in fixed else next(given) for at in range(structure.num_leaves)]
    return pytree.tree_unflatten(leaves, structure)
