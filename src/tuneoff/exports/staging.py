"""A hidden folder in which an export is made and checked, and which no crash leaves behind for good."""

import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from tuneoff.files import remove, rename

_PREFIX = ".tuneoff-export-"


@contextmanager
def staged(out: Path) -> Iterator[Path]:
    """Yield a path for a folder that replaces `out` if the block ends well. Its parent is scratch space too.

    What killed exports left beside `out` is deleted first. A running one holds its lock, and is left alone.
    """
    out.parent.mkdir(parents=True, exist_ok=True)
    for left in out.parent.glob(_PREFIX + "[0-9a-f]" * 12):
        with suppress(Timeout, OSError), _deleted_after(left):
            pass
    with _deleted_after(out.with_name(_PREFIX + uuid.uuid4().hex[:12])) as stage:
        stage.mkdir()
        yield stage / "export"
        remove(out)
        rename(stage / "export", out)


@contextmanager
def _deleted_after(stage: Path) -> Iterator[Path]:
    """Hold a stage's lock, or raise Timeout at once. The lock lies beside it, so as to be there first."""
    lock = FileLock(f"{stage}.lock", timeout=0)
    lock.acquire()
    try:
        yield stage
    finally:
        # Windows cannot delete a file that is still mapped. The next export will.
        shutil.rmtree(stage, ignore_errors=True)
        lock.release()
        Path(lock.lock_file).unlink(missing_ok=True)
