"""A model's graph from `torch.export`, with no writes in place, and with the user's line for every operator."""

from __future__ import annotations

import inspect
import linecache
import operator
import sys
import traceback
import warnings
from collections.abc import Callable, Iterable
from copy import deepcopy
from types import FrameType
from typing import Any

import torch
from torch.fx.traceback import annotate, preserve_node_meta

from workbench.errors import WorkbenchError
from workbench.interop.importing.table import conversion_of

_LINE, _OPERATOR = "workbench_line", "workbench_operator"
_LIBRARIES = {"torch", "workbench", *sys.stdlib_module_names}
_TRAINING_FLAGS = ("train", "training")


def _users_line(frames: Iterable[tuple[FrameType, int]]) -> str:
    """The innermost of `frames` that is in no library. For one of PyTorch's own layers, that calls `wb.from_torch`."""
    for frame, number in frames:
        path = frame.f_code.co_filename
        package = frame.f_globals.get("__name__", "").partition(".")[0]
        is_generated = frame.f_code.co_name == "<lambda>" and not package  # by export, around the model
        if package not in _LIBRARIES and not is_generated:
            text = linecache.getline(path, number).strip()
            return f"line {number} of {path}" + (f": {text:.200}" if text else "")
    return ""


class _NotingLines(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    """Export's own stack traces keep only the functions that are called `forward`."""

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        with annotate({_LINE: _users_line(traceback.walk_stack(inspect.currentframe()))}):
            return function(*args, **(kwargs or {}))


def as_module(model: Callable[..., Any]) -> Any:
    """A module as it is, and one around a function. A module's method keeps the names of that module's layers."""
    if isinstance(model, torch.nn.Module):
        return getattr(model, "_orig_mod", model)  # from inside torch.compile's wrapper

    class Function(torch.nn.Module):  # type: ignore[misc]
        def forward(self, *arguments: Any) -> Any:
            return vars(self).get("_method", model)(*arguments)

    module = Function()
    owner = getattr(model, "__self__", None)
    if isinstance(owner, torch.nn.Module):
        module._modules, module._parameters, module._buffers = owner._modules, owner._parameters, owner._buffers
        module._method = model  # a copy of the module then calls a copy of the owner
    return module


def copy_of_modules(module: Any) -> Any:
    """A copy that shares their tensors' memory, or the module itself if it holds what cannot be copied."""
    held = [value for each in module.modules() for value in (*vars(each).values(), *each.parameters(recurse=False))]
    shared = {id(value): _alias(value) for value in (*held, *module.buffers()) if torch.is_tensor(value)}
    try:
        return deepcopy(module, shared)
    except Exception:  # such as an open file
        return module


def _alias(tensor: Any) -> Any:
    """Another tensor over the same memory. `model.half()` and `model.cuda()` change a Parameter itself."""
    if type(tensor) is torch.nn.Parameter:
        return torch.nn.Parameter(tensor.detach(), requires_grad=False)
    return tensor.detach() if type(tensor) is torch.Tensor else tensor


def exported(module: Any, examples: tuple[Any, ...]) -> Any:
    """An `ExportedProgram`. Operators with no conversion are decomposed into others, where PyTorch can do that."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)  # PyTorch's, about its own code
        try:
            with torch.no_grad(), preserve_node_meta(), _NotingLines():
                program = torch.export.export(module, examples, strict=False)
            return _decomposed(program)
        except WorkbenchError:
            raise
        except Exception as error:
            line = _users_line(reversed(list(traceback.walk_tb(error.__traceback__))))
            cause = str(error).strip().partition("\n")[0]
            raise WorkbenchError(
                f"torch.export cannot capture the model. {type(error).__name__}: {cause:.400}{_at(line)}"
            ) from error


def _decomposed(program: Any) -> Any:
    for node in program.graph.nodes:
        node.meta["custom"] = {**node.meta.get("custom", {}), _OPERATOR: str(node.target)}
        _refuse_training(node)
    program = program.run_decompositions({})
    if any(_lacks_conversion(node) for node in program.graph.nodes):
        table = torch.export.default_decompositions()
        program = program.run_decompositions({op: table[op] for op in list(table) if not conversion_of(op)})
    return program


def _lacks_conversion(node: Any) -> bool:
    return node.op == "call_function" and node.target is not operator.getitem and not conversion_of(node.target)


def arguments_of(node: Any) -> dict[str, Any]:
    """All that an ATen operator takes, by the names in its schema."""
    arguments = {}
    for position, parameter in enumerate(node.target._schema.arguments):
        if position < len(node.args):
            arguments[parameter.name] = node.args[position]
        else:
            arguments[parameter.name] = node.kwargs.get(parameter.name, parameter.default_value)
    return arguments


def _refuse_training(node: Any) -> None:
    if not hasattr(node.target, "_schema"):
        return
    arguments = arguments_of(node)
    is_training = any(arguments.get(flag) for flag in _TRAINING_FLAGS)
    if arguments.get("dropout_p") or (is_training and "dropout" in str(node.target) and arguments["p"]):
        why = "Dropout in training mode is random."
    elif (is_training or arguments.get("use_input_stats")) and arguments.get("running_mean") is not None:
        why = "In training mode it uses the batch's own statistics, and updates the running ones."
    else:
        return
    raise refusal(node, f"{why} Call model.eval() first, or turn that off in the call.")


def layer_of(node: Any) -> tuple[str, str]:
    """The name and the class of the innermost module that calls it."""
    stack = node.meta.get("nn_module_stack") or {}
    name, kind = list(stack.values())[-1] if stack else ("", "")
    return name, kind


def operator_of(node: Any) -> str:
    """As the model called it, before any decomposition: aten.relu_.default   ->   relu"""
    whole: str = node.meta.get("custom", {}).get(_OPERATOR, str(node.target))
    return (whole.split(".")[1] if "." in whole else whole).strip("_")


def _at(line: str) -> str:
    return f"\n  at {line}" if line else ""


def refusal(node: Any, reason: str) -> WorkbenchError:
    notes = node.meta.get("custom", {})
    layer, kind = layer_of(node)
    inside = f" in {layer} ({kind.rpartition('.')[2]})" if layer else ""
    name = notes.get(_OPERATOR, node.target)
    return WorkbenchError(f"wb.from_torch cannot take {name}{inside}. {reason}{_at(notes.get(_LINE, ''))}")
