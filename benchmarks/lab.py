"""A real Jupyter server on loopback, and notebooks opened in it by a browser. The widget's tests use it too."""

import json
import os
import secrets
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from playwright.sync_api import Locator, Page

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
_SERVER_OPTIONS = (
    "--no-browser",
    "--allow-root",
    "--ip=127.0.0.1",
    "--ServerApp.port_retries=0",
    "--LabApp.expose_app_in_browser=True",
    "--JupyterNotebookApp.expose_app_in_browser=True",
    "--LabApp.news_url=None",
    "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
    "--LabApp.extension_manager=readonly",
    "--LanguageServerManager.autodetect=False",
)
# The server and its kernels neither read nor change the user's own.
_PRIVATE_FOLDERS = (
    "JUPYTER_CONFIG_DIR",
    "JUPYTER_DATA_DIR",
    "JUPYTER_RUNTIME_DIR",
    "IPYTHONDIR",
    "WORKBENCH_CACHE_DIR",
    "WORKBENCH_HISTORIES",
)
_KERNEL_IS_IDLE = "window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel?.status == 'idle'"
_IMPORTS = "import workbench as wb\nfrom workbench_widgets import Workbench\n"


@dataclass(frozen=True)
class Lab:
    folder: Path
    origin: str
    token: str

    def open(self, page: Page, name: str, cells: Iterable[str] = ("", "")) -> None:
        """Write a notebook, open it in JupyterLab, and wait for its kernel."""
        self._write(name, cells)
        page.goto(f"{self.origin}/lab/tree/{name}?token={self.token}&reset")
        wait_for_kernel(page)
        command(page, "application:toggle-left-area")

    def open_in_notebook_7(self, page: Page, name: str, cells: Iterable[str] = ("", "")) -> None:
        """The same in Jupyter Notebook, which this server serves too if it is installed."""
        self._write(name, cells)
        page.goto(f"{self.origin}/notebooks/{name}?token={self.token}")
        wait_for_kernel(page)

    def _write(self, name: str, cells: Iterable[str]) -> None:
        blank: dict[str, object] = {"cell_type": "code", "metadata": {}, "outputs": [], "execution_count": None}
        notebook = {
            "nbformat": 4,
            "nbformat_minor": 5,
            "metadata": {"kernelspec": {"name": "python3", "display_name": "Python 3"}},
            "cells": [blank | {"id": f"cell-{number}", "source": cell} for number, cell in enumerate(cells)],
        }
        (self.folder / name).write_text(json.dumps(notebook))


def command(page: Page, name: str, **arguments: object) -> None:
    page.evaluate("async ([name, args]) => { await jupyterapp.commands.execute(name, args) }", [name, arguments])


def wait_for_kernel(page: Page) -> None:
    page.wait_for_function(_KERNEL_IS_IDLE, timeout=120_000)


def run_cell(page: Page, source: str, index: int = 0, wait: bool = True) -> Locator:
    """Type `source` into a cell, after the usual imports, and run it, by default to its end. Returns its output."""
    typing = """([source, index]) => {
        const notebook = jupyterapp.shell.currentWidget.content;
        notebook.widgets[index].model.sharedModel.setSource(source);
        notebook.activeCellIndex = index;
    }"""
    page.evaluate(typing, [_IMPORTS + source, index])
    if wait:
        command(page, "notebook:run-cell")
    else:
        page.evaluate("void jupyterapp.commands.execute('notebook:run-cell')")
    return page.locator(f".jp-Cell[data-windowed-list-index='{index}'] .jp-OutputArea")


def restart_kernel(page: Page) -> None:
    page.evaluate("async () => { await jupyterapp.shell.currentWidget.sessionContext.restartKernel() }")
    wait_for_kernel(page)


@contextmanager
def serve(folder: Path, python: str = sys.executable, checkout: Path | None = None) -> Iterator[Lab]:
    """The server and its kernels are those of the environment of `python`, with the workbench from any `checkout`."""
    token = secrets.token_hex(16)
    settings = folder / ".jupyter_config_dir/lab/user-settings/@jupyterlab/apputils-extension"
    settings.mkdir(parents=True)
    (settings / "notification.jupyterlab-settings").write_text('{"fetchNews": "false"}')  # its pop-up covers buttons
    variables = {"JUPYTER_TOKEN": token}
    if checkout:
        variables["PYTHONPATH"] = os.pathsep.join(map(str, (checkout, checkout / "widgets")))
    with server(folder, [python, "-m", "jupyterlab", *_SERVER_OPTIONS], variables) as origin:
        yield Lab(folder, origin, token)


@contextmanager
def server(folder: Path, arguments: list[str], variables: dict[str, str]) -> Iterator[str]:
    """Run a program that takes `--port`, in `folder`. Yields its origin, once it listens."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    environment = os.environ | variables
    for name in _PRIVATE_FOLDERS:
        environment[name] = str(folder / f".{name.lower()}")
    log = folder / ".log"
    with log.open("wb") as output:
        process = subprocess.Popen(
            [*arguments, f"--port={port}"], cwd=folder, env=environment, stdout=output, stderr=output
        )
    try:
        deadline = time.monotonic() + 90
        while not _listening(port):
            assert process.poll() is None and time.monotonic() < deadline, log.read_text()
            time.sleep(0.2)
        yield f"http://127.0.0.1:{port}"
    finally:
        process.terminate()
        try:
            process.wait(20)
        except subprocess.TimeoutExpired:
            process.kill()


def _listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
