"""Files on their way between machines that share no file system."""

from collections.abc import Iterable, Mapping
from pathlib import Path, PureWindowsPath

import numpy as np
from numpy.typing import NDArray

from tuneoff.errors import TuneoffError
from tuneoff.files import replacing

Files = Mapping[str, NDArray[np.uint8]]
"""Each file's bytes by its relative path. Ray passes arrays on without copying them."""


def pack(folder: Path, files: Iterable[Path] | None = None) -> Files:
    """These files of a folder, or all in and below it."""
    return {
        path.relative_to(folder).as_posix(): np.fromfile(path, dtype=np.uint8)
        for path in (folder.rglob("*") if files is None else files)
        if path.is_file() and path.name != ".lock"
    }


def unpack(files: Files, folder: Path) -> None:
    for name, content in files.items():
        # Windows's rules are the wider ones: they know drives, and both kinds of slash.
        if PureWindowsPath(name).anchor or ".." in PureWindowsPath(name).parts:
            raise TuneoffError(f"A file from the cluster, {name!r}, would lie outside its run's folder.")
        with replacing(folder / name) as scratch:
            scratch.write_bytes(content.data)
