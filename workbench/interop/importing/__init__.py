"""From a PyTorch model to a program. PyTorch is imported only when one is given."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from importlib.util import find_spec
from typing import Any

from workbench.errors import WorkbenchError
from workbench.interop.importing.options import Options
from workbench.ir.program import Program
from workbench.ops.convolution import Pair
from workbench.ops.winograd.algorithms import Points


def from_torch(
    model: Callable[..., Any],
    *examples: Any,
    winograd: Pair | Mapping[str, Pair | None] | None = None,
    points: Points | Mapping[str, Points | None] | None = None,
    channels_last: bool = True,
) -> Program:
    """The program of a PyTorch module or function, for arguments with the shapes and types of `examples`.

    Its inputs are the tensors among the examples, and then the model's weights, which are constant. The program keeps
    copies of those in `weights`, and its kernels have them bound. Inputs and stages have the model's own names. An
    operator that it cannot express is refused, with the line that calls it, and so is training mode.

    `winograd` is a tile, with which every 3×3 convolution of stride 1 is taken as `wb.ops.conv2d_winograd`, with
    `points` if they are given. Either may be a mapping from the name of a layer, or of a module around it, where "" is
    the whole model and the longest name wins. A layer that is named itself may have another kernel, or stride 2.

    Between convolutions, images are stored as NHWC unless `channels_last` is false. The program's inputs and outputs
    have PyTorch's shapes either way.
    """
    options = Options(winograd, points, channels_last)
    if find_spec("torch") is None:
        raise WorkbenchError("wb.from_torch needs PyTorch. Install it with: pip install 'loop-workbench[torch]'")
    from workbench.interop.importing.importer import Importer

    return Importer(model, examples, options).program()
