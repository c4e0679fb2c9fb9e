"""Whether a target has the instruction that an intrinsic needs."""

from __future__ import annotations

from workbench.ir.intrinsic import Form
from workbench.targets.target import Target


def lacking(form: Form, target: Target) -> str:
    """Why the target cannot run it, or nothing if it can."""
    if target.kind not in form.kinds:
        return f"is for {' or '.join(form.kinds)}"
    if target.is_gpu:
        features = {f"sm_{older}" for older in range(target.gpu.capability + 1)} | {target.arch}
    else:
        features = set(target.cpu.features)
    return " and ".join(f"needs {feature}" for feature in form.needs if feature not in features)
