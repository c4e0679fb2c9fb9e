"""Registers a kernel with PyTorch's dispatcher."""

from __future__ import annotations

import keyword
import re
from collections import Counter
from functools import cache
from hashlib import sha256
from threading import Lock
from typing import Any

import torch
from torch.autograd import forward_ad

from workbench.errors import WorkbenchError
from workbench.interop.models import models
from workbench.interop.operator.family import Family
from workbench.ir.definitions import program_name
from workbench.runtime.kernel import Kernel, parts_of
from workbench.runtime.steps import positions

_NAMESPACE = "workbench"
_NO_GRADIENT = (
    "The operator {} has no gradient: a kernel computes only the forward pass. Call it under torch.no_grad(), or on "
    "detached tensors. To train through it, write a torch.autograd.Function with a kernel for the backward pass."
)

_library = torch.library.Library(_NAMESPACE, "FRAGMENT")
_uses_of_name: Counter[str] = Counter()
_registering = Lock()


@cache
def operator_of(kernel: Kernel) -> Any:
    """The kernel's operator, or a function around it if its model has arguments or results that no operator can."""
    operator = _registered(kernel)
    model = models.get(kernel.reference)
    if model is None or model.is_flat:
        return operator
    flatten = model.flatten if len(kernel.inputs) == len(model.inputs) else list  # some may be bound
    unflatten = model.unflatten

    def like_the_model(*arguments: Any) -> Any:
        results = operator(*flatten(arguments))
        return unflatten(results if isinstance(results, tuple) else [results])

    vars(like_the_model)["operator"] = operator
    return like_the_model


def _registered(kernel: Kernel) -> Any:
    """Like any operator that is registered, it lasts as long as the process."""
    family = Family(kernel)
    inputs = ", ".join(f"Tensor {name}" for name in _argument_names(kernel))
    outputs = ", ".join(["Tensor"] * len(kernel.reference.outputs))
    with _registering:
        name = _new_name(kernel)
        _library.define(f"{name}({inputs}) -> ({outputs})", tags=_tags(kernel))
    operator = getattr(getattr(torch.ops, _NAMESPACE), name).default
    _library.impl(name, family.run, "CompositeExplicitAutograd")
    torch.library.register_fake(operator, family.fake, lib=_library)
    _library.impl(name, _without_gradient(operator), "Autograd", with_keyset=True)
    return operator


def _new_name(kernel: Kernel) -> str:
    """`torch.compile` keeps graphs on disk by their operators' names, so a name must stand for one kernel."""
    model = models.get(kernel.reference)
    stem = re.sub(r"[^A-Za-z0-9]+", "_", model.name if model else program_name(kernel.reference))[:40].strip("_")
    arrays = [(array.shape, array.dtype, array.role) for array in kernel.module.arrays]
    types = (model.inputs, model.outputs) if model else None
    digest = sha256(repr((kernel.source, arrays, types, list(parts_of(kernel).free))).encode()).hexdigest()[:8]
    name = f"{stem if stem[:1].isalpha() else 'kernel'}_{digest}"
    _uses_of_name[name] += 1
    return name if _uses_of_name[name] == 1 else f"{name}_{_uses_of_name[name]}"


def _argument_names(kernel: Kernel) -> list[str]:
    """The inputs' own, unless a schema cannot have one of them."""
    names = [buffer.name for buffer in kernel.inputs]
    if all(name.isascii() and name.isidentifier() and not keyword.iskeyword(name) for name in names):
        try:
            torch._C.parse_schema(f"f({', '.join(f'Tensor {name}' for name in names)}) -> ()")
        except RuntimeError:
            pass
        else:
            return names
    return [f"input{number}" for number in range(len(names))]


def _tags(kernel: Kernel) -> list[torch.Tag]:
    """`torch.compile` must keep out of its CUDA graphs a kernel that may have to raise, or fills constant memory."""
    tags = [torch.Tag.pt2_compliant_tag]
    fills_symbols = kernel.module.symbols and any(buffer.constant for buffer in kernel.inputs)
    if fills_symbols or positions(kernel.module, "alarm"):
        tags.append(torch.Tag.cudagraph_unsafe)
    return tags


def _without_gradient(operator: Any) -> Any:
    """The operator's autograd kernel. Tensors may need gradients, as Parameters do. Only computing one is an error."""

    def below_autograd(keys: Any, *tensors: torch.Tensor) -> Any:
        with torch._C._AutoDispatchBelowAutograd():
            return operator.redispatch(keys & torch._C._after_autograd_keyset, *tensors)

    class NoGradient(torch.autograd.Function):  # type: ignore[misc, unused-ignore]
        @staticmethod
        def forward(context: Any, keys: Any, *tensors: torch.Tensor) -> Any:
            context.likes = [(tensor.shape, tensor.dtype) for tensor in tensors]
            return below_autograd(keys, *tensors)

        @staticmethod
        def backward(context: Any, *gradients: torch.Tensor) -> Any:
            needs = zip(context.needs_input_grad[1:], context.likes, strict=True)
            return None, *(_refuse(gradients[0], operator.name(), *like) if needed else None for needed, like in needs)

    def record(keys: Any, *tensors: torch.Tensor) -> Any:
        if forward_ad._current_level >= 0 and any(forward_ad.unpack_dual(each).tangent is not None for each in tensors):
            raise WorkbenchError(_NO_GRADIENT.format(operator.name()))
        if torch.is_grad_enabled() and torch._C._any_requires_grad(*tensors):
            if torch._C._are_functorch_transforms_active():
                raise WorkbenchError(_NO_GRADIENT.format(operator.name()))
            return NoGradient.apply(keys, *tensors)
        return below_autograd(keys, *tensors)

    return record


def _raise_for_gradient(gradient: torch.Tensor, name: str, shape: list[int], dtype: torch.dtype) -> torch.Tensor:
    """`torch.compile` traces the backward pass whether or not it will run, so the error has to be an operator."""
    raise WorkbenchError(_NO_GRADIENT.format(name))


def _fake_gradient(gradient: torch.Tensor, name: str, shape: list[int], dtype: torch.dtype) -> torch.Tensor:
    return gradient.new_empty(shape, dtype=dtype)


_refuse = torch.library.custom_op(f"{_NAMESPACE}::refuse_gradient", _raise_for_gradient, mutates_args=())
_refuse.register_fake(_fake_gradient)
