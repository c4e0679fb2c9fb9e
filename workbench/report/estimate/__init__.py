"""How long a CUDA kernel takes, worked out with no GPU. `docs/estimate.md` has the method and its errors.

lowered statements, machine code  ->  `Work`  ->  `launch_times`  ->  `Estimate`
"""

from workbench.report.estimate.kernels import estimate, require_cuda, time_us
from workbench.report.estimate.model import Limit
from workbench.report.estimate.results import Estimate, LaunchEstimate

__all__ = ["Estimate", "LaunchEstimate", "Limit", "estimate", "require_cuda", "time_us"]
