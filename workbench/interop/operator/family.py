"""An operator's kernels: one for each batch size and device that it has met."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from typing import Any, TypeVar

import torch

from workbench.errors import WorkbenchError
from workbench.interop.models import models
from workbench.interop.operator.batches import Shapes, input_shapes, rebuilt, resized_program, shapes_of_another_batch
from workbench.interop.operator.calls import DirectCalls, PlainCalls, Tensors, calls_for
from workbench.interop.operator.scaling import Scaling
from workbench.ir.program import Program
from workbench.runtime.kernel import Kernel, parts_of

T = TypeVar("T")


class Family:
    """`run` and `fake` are the operator's two implementations.

    It has no lock, which a fork could leave held. Threads that meet a new batch size together may each build it.
    """

    def __init__(self, kernel: Kernel) -> None:
        self._kernel = kernel
        model = models.get(kernel.reference)
        self._is_model = model is not None
        free = parts_of(kernel).free
        inputs = [model.inputs[at] if model else buffer.dtype for at, buffer in free.items()]
        outputs = model.outputs if model else [buffer.dtype for buffer in kernel.reference.outputs]
        self._input_types = [getattr(torch, name) for name in inputs]
        self._output_types = [getattr(torch, name) for name in outputs]
        self._has_bools = torch.bool in (*self._input_types, *self._output_types)
        self._own_shapes = input_shapes(kernel, kernel.reference)
        self._programs: dict[Shapes, Program] = {self._own_shapes: kernel.reference}
        self._kernels: dict[Shapes, Kernel] = {self._own_shapes: kernel}
        self._calls: dict[tuple[object, ...], DirectCalls | PlainCalls] = {}
        self._scalings: set[Scaling] = set()  # those that compiled code relies on

    def run(self, *tensors: torch.Tensor) -> Any:
        signature = tuple([(tensor.shape, tensor.dtype, tensor.device, tensor.layout) for tensor in tensors])
        calls = self._calls.get(signature) or self._calls.setdefault(signature, self._new_calls(tensors))
        if self._has_bools:
            as_bytes = [tensor.view(torch.uint8) if tensor.dtype == torch.bool else tensor for tensor in tensors]
            results = calls(as_bytes)
            outputs = [result.to(dtype) for result, dtype in zip(results, self._output_types, strict=True)]
        else:
            outputs = calls(tensors)
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def fake(self, *tensors: torch.Tensor) -> Any:
        """Results with the right shapes and no values. Sizes may be symbols."""
        device = self._checked_device(tensors)
        pairs = zip(self._output_shapes([tensor.shape for tensor in tensors]), self._output_types, strict=True)
        outputs = [torch.empty(shape, dtype=dtype, device=device) for shape, dtype in pairs]
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def _new_calls(self, tensors: Tensors) -> DirectCalls | PlainCalls:
        device = self._checked_device(tensors)
        shapes = tuple(tuple(tensor.shape) for tensor in tensors)
        if shapes not in self._kernels:
            self._kernels.setdefault(shapes, rebuilt(self._kernel, self._program(shapes)))
        return calls_for(self._kernels[shapes], device)

    def _checked_device(self, tensors: Tensors) -> torch.device:
        """The device of all the tensors, once it is known that they have the right types."""
        for buffer, dtype, tensor in zip(self._kernel.inputs, self._input_types, tensors, strict=True):
            if tensor.layout != torch.strided:
                raise WorkbenchError(f"The input {buffer.name} must be a dense tensor, not a sparse one.")
            if tensor.dtype != dtype:
                raise WorkbenchError(
                    f"The input {buffer.name} must have dtype {dtype}, but has dtype {tensor.dtype}. "
                    f"Convert it with .to({dtype})."
                )
        device, *others = dict.fromkeys(tensor.device for tensor in tensors) or [torch.device("cpu")]
        if others:
            raise WorkbenchError(f"The inputs are on both '{device}' and '{others[0]}'. Move them to one device.")
        return device

    def _program(self, shapes: Shapes) -> Program:
        if shapes not in self._programs:
            if self._is_model and torch.compiler.is_exporting():
                raise WorkbenchError(
                    f"Inputs of {shapes} are new to this operator, and torch.export cannot run inside itself to trace "
                    "the model for them. Call the operator once on such inputs before exporting."
                )
            program = _apart(resized_program, self._kernel, shapes)
            if not all(scaling.holds(shapes, _outputs(program)) for scaling in tuple(self._scalings)):
                raise WorkbenchError(
                    f"For inputs of {shapes}, the outputs do not grow with the batch as they have so far, which "
                    "compiled code relies on. Make the operator again, and compile with dynamic=False."
                )
            self._programs.setdefault(shapes, program)
        return self._programs[shapes]

    def _output_shapes(self, given: Sequence[Sequence[Any]]) -> Sequence[Sequence[Any]]:
        """The batch stays a symbol if it can. `int` fixes a size, and `torch.compile` then traces again for another."""
        if any(isinstance(size, torch.SymInt) for size in chain(*given)):
            scaling = self._scaling(tuple(tuple(map(_example, shape)) for shape in given))
            if scaling:
                self._scalings.add(scaling)
                batch = scaling.batch_of(given)
                for size, needed in zip(chain(*given), chain(*scaling.inputs_at(batch)), strict=True):
                    torch._check(size == needed)
                return scaling.outputs_at(batch)
        return _outputs(self._program(tuple(tuple(map(int, shape)) for shape in given)))

    def _scaling(self, shapes: Shapes) -> Scaling | None:
        """How sizes follow the batch, as far as the kernel's own program and one for another batch size show."""
        try:
            others = [each for each in (shapes, *self._programs) if each != self._own_shapes]
            other = others[0] if others else shapes_of_another_batch(self._kernel)
            if other == self._own_shapes:
                return None
            outputs = _outputs(self._program(other))
        except WorkbenchError:
            return None
        scaling = Scaling.between(self._own_shapes, _outputs(self._kernel.reference), other, outputs)
        known = tuple(self._programs.items())
        return scaling if scaling and all(scaling.holds(each, _outputs(program)) for each, program in known) else None


def _outputs(program: Program) -> Shapes:
    return tuple(buffer.shape for buffer in program.outputs)


def _example(size: Any) -> int:
    """A symbol's value in the call that is being traced. Unlike `int`, this does not fix it."""
    return int(size.node.hint if isinstance(size, torch.SymInt) and size.node.has_hint() else size)


def _apart(function: Callable[..., T], *arguments: object) -> T:
    """`function(*arguments)` on a fresh thread. Inside an operator, this one has modes that would upset a tracer."""
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(function, *arguments).result()
