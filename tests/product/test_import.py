"""Importing the package loads only what scheduling by hand needs."""

import subprocess
import sys

import workbench as wb


def test_slow_libraries_and_the_rules_are_loaded_on_first_use():
    script = "import sys, workbench; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    slow = {"islpy", "cupy", "cuda", "ml_dtypes", "matplotlib", "torch", "workbench.rules", "workbench.winograd"}
    assert "workbench.schedule" in loaded and slow.isdisjoint(loaded)


def test_every_public_name_exists():
    assert [name for name in wb.__all__ if not hasattr(wb, name)] == []
    assert not hasattr(wb, "no_such_name")
