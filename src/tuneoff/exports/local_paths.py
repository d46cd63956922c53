"""Keep absolute paths out of an export, while an adapter still finds its local base model."""

import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from tuneoff.files import digest, write_text
from tuneoff.redaction import file_name, is_absolute, is_system_folder

_PATH_KEYS = ("_path", "_file", "_dir")
_BASE_KEY = "base_model_name_or_path"


def redact_configs(folder: Path) -> None:
    """Cut each absolute path in the folder's configurations to its last part."""
    for path in folder.glob("*config.json"):
        if (redacted := json.loads(path.read_bytes(), object_hook=_redacted)) != _read(path):
            write_text(path, _as_json(redacted))


def name_base(folder: Path, base: Path, out: Path) -> str:
    """Write `base` into the adapter in `folder`, which will move to `out`. Returns its path from `out`.

    PEFT reads that name from the working directory, so it is written from the present one if the export or
    the model lies there. A path that would climb to the root goes through a link beside the export instead.
    """
    from_export = _relative(base, out)
    if from_export is None:
        link = out.with_name(f"base-model-{digest(str(base))[:8]}")
        with suppress(OSError):  # It is there already, or Windows allows no links.
            link.symlink_to(base, target_is_directory=True)
        base, from_export = link, f"../{link.name}"
    here = Path.cwd()
    from_here = _relative(base, here) if here in (*out.parents, *base.parents) else None
    config = folder / "adapter_config.json"
    write_text(config, _as_json(_read(config) | {_BASE_KEY: from_here or from_export}))
    return from_export


def for_upload(path: Path) -> Path | bytes:
    """A file of an export as the Hub gets it, where a local base model goes by its name alone."""
    key = {"adapter_config.json": _BASE_KEY, "tuneoff.json": "base_path"}.get(path.name)
    if not key or not (base := _read(path)[key] or "").startswith("."):
        return path
    return _as_json(_read(path) | {key: file_name(base)}).encode()


def _relative(path: Path, start: Path) -> str | None:
    """The path from `start`, unless it would spell out the absolute one."""
    common = next((folder for folder in (start, *start.parents) if path.is_relative_to(folder)), None)
    if common is None or (is_system_folder(common) and path.parent != common):
        return None
    relative = Path(os.path.relpath(path, start)).as_posix()
    # Without the dot, a folder that is not found would be looked up on the Hub, where anyone may own it.
    return relative if relative.startswith("..") else f"./{relative}"


def _redacted(mapping: dict[str, Any]) -> dict[str, Any]:
    return mapping | {
        key: file_name(value)
        for key, value in mapping.items()
        if key.endswith(_PATH_KEYS) and isinstance(value, str) and is_absolute(value)
    }


def _read(path: Path) -> Any:
    return json.loads(path.read_bytes())


def _as_json(config: Any) -> str:
    return json.dumps(config, indent=2) + "\n"
