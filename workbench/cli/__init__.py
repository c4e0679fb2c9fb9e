"""The `workbench` command."""

from __future__ import annotations

import argparse
import re
import sys
from importlib.metadata import version
from pathlib import Path

from workbench.cli import doctor, lab
from workbench.errors import WorkbenchError

# JupyterLab's options that take a value: these, and any --Class.trait.
_WITH_VALUE = re.compile(
    r"--(ip|port|port-retries|browser|config|log-level|(key|cert)file|client-ca|(notebook|app)-dir|\w+\.\w+)"
)


def _values_attached(arguments: list[str]) -> list[str]:
    """`--port 8899` as `--port=8899`, or the value would be taken for the folder."""
    words: list[str] = []
    for word in arguments:
        words.append(f"{words.pop()}={word}" if words and _WITH_VALUE.fullmatch(words[-1]) else word)
    return words


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="workbench", description="Loop Workbench: schedule tensor programs in Jupyter."
    )
    parser.add_argument("--version", action="version", version=version(lab.DISTRIBUTION))
    commands = parser.add_subparsers(dest="command", required=True)
    opening = commands.add_parser(
        "lab",
        help="copy the notebooks to a folder, and open them in JupyterLab",
        description="Files that the folder already has are left as they are.",
        epilog="Other options, such as --no-browser or --port 8899, go to JupyterLab.",
        allow_abbrev=False,
    )
    opening.add_argument(
        "folder", nargs="?", type=Path, default=Path("workbench-notebooks"), help="default: %(default)s"
    )
    opening.add_argument("--copy-only", action="store_true", help="do not start JupyterLab")
    commands.add_parser("doctor", help="say which compilers, GPUs and runtimes were found, and how to get the others")
    given, others = parser.parse_known_args(_values_attached(sys.argv[1:] if arguments is None else arguments))
    if others and (given.command != "lab" or given.copy_only):
        parser.error(f"unrecognized arguments: {' '.join(others)}")
    try:
        if given.command == "doctor":
            return doctor.examine()
        lab.copy_notebooks(given.folder.expanduser())
        if not given.copy_only:
            lab.open_lab(given.folder.expanduser(), others)
    except WorkbenchError as error:
        print(f"workbench: {error}", file=sys.stderr)
        return 1
    return 0
