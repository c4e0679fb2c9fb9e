"""Puts files in a folder, all or none of them, or in a zip."""

from __future__ import annotations

import io
import os
import zipfile
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from workbench.errors import WorkbenchError


def checked_folder(folder: object) -> Path:
    if not isinstance(folder, str | os.PathLike) or not isinstance(os.fspath(folder), str):
        raise WorkbenchError(f"The folder to export to must be a path, not {folder!r:.80}.")
    if not os.fspath(folder) or "\0" in os.fspath(folder):
        raise WorkbenchError(f"{folder!r:.80} is not the name of a folder. The current one is '.'.")
    return Path(os.path.expanduser(folder))


def require_room(folder: Path, names: Iterable[str]) -> None:
    """Refuse a folder that has any of these files already."""
    if os.path.lexists(folder) and not os.path.isdir(folder):
        raise WorkbenchError(f"Cannot export to {folder}: it exists, and is not a folder.")
    taken = [name for name in names if os.path.lexists(folder / name)]
    if taken:
        raise WorkbenchError(
            f"{folder} already has {', '.join(taken)}, and existing files are not overwritten. Nothing was written. "
            "Remove what is there, or give another folder or another name=."
        )


def write_new(folder: Path, files: Mapping[str, bytes]) -> list[Path]:
    """Write `files`, and any folders that are missing. After a failure, none of them is left."""
    missing = [each for each in (folder, *folder.parents) if not os.path.lexists(each)]
    written: list[Path] = []
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for name, data in files.items():
            with (folder / name).open("xb") as file:
                written.append(folder / name)
                file.write(data)
    except BaseException as error:
        _remove(written, missing)
        if isinstance(error, OSError):
            raise WorkbenchError(f"Cannot export to {folder}: {error}. Nothing was written.") from None
        raise
    return written


def _remove(files: Iterable[Path], folders: Iterable[Path]) -> None:
    for file in files:
        with suppress(OSError):
            file.unlink()
    for folder in folders:
        with suppress(OSError):
            folder.rmdir()


def zipped(folder: str, files: Mapping[str, bytes]) -> bytes:
    """A zip that unpacks to one folder."""
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, content in files.items():
            archive.writestr(f"{folder}/{name}", content)
    return data.getvalue()
