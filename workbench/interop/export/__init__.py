"""A kernel as files for a C, C++ or CUDA program, which then needs nothing of ours."""

from workbench.interop.export.files import default_name, export, exported_files, why_not_exported
from workbench.interop.export.folders import zipped

__all__ = ["default_name", "export", "exported_files", "why_not_exported", "zipped"]
