"""Building and running exported kernels. CUDA runs on a stand-in for the runtime API, over the emulator."""

import re
import subprocess
from pathlib import Path

from workbench.runtime import emulator
from workbench.toolchain.cache import cached

STAND_IN = Path(__file__).with_name("cuda_stand_in")
EMULATOR = Path(emulator.__file__).parent
INCLUDES = [f"-I{STAND_IN}", f"-I{EMULATOR}"]


def compile_in(folder, *command):
    done = subprocess.run(list(map(str, command)), cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[:4000]


def run(program, *arguments):
    return subprocess.run([program, *arguments], capture_output=True, text=True, timeout=100)


def stand_in_runtime():
    def produce(folder):
        compile_in(folder, "gcc", "-O1", "-w", "-U_FORTIFY_SOURCE", *INCLUDES, "-c", STAND_IN / "runtime.c")

    sources = sorted([*STAND_IN.iterdir(), *EMULATOR.glob("*.[ch]")])
    return cached([path.read_text() for path in sources], produce) / "runtime.o"


def built(folder, *flags, main=None):
    """The program of the one kernel in `folder`, with its own main or with the C++ text `main`."""
    (source,) = folder.glob("*_kernel.c*")
    (entry,) = folder.glob("*_main.c*")
    if main:
        entry = folder / "user.cpp"
        entry.write_text(main)
    if source.suffix == ".cu":
        flags = ("-std=c++17", "-w", "-fno-strict-aliasing", *INCLUDES, *flags)
        compile_in(folder, "g++", *flags, "-x", "c++", source, entry, "-x", "none", stand_in_runtime(), "-o", "program")
    else:
        compile_in(folder, "gcc", *flags, "-c", source, "-o", "kernel.o")
        compile_in(folder, "g++", "-x", "c++", entry, "-x", "none", "kernel.o", "-pthread", "-o", "program")
    return folder / "program"


def assert_passes(program):
    done = run(program, "--check")
    assert done.returncode == 0 and "PASSED" in done.stdout, done.stdout + done.stderr


def plant(folder, old, new):
    """Change the kernel's source where the pattern `old` first matches."""
    (source,) = folder.glob("*_kernel.c*")
    text, count = re.subn(old, new, source.read_text(), count=1)
    assert count
    source.write_text(text)
