"""`python -m tuneoff.worker RUN_DIR`: turn one run's spec into its result, alone or under torchrun."""

import gc
import os
import signal
import sys
import threading
from pathlib import Path

from tuneoff.errors import InputError
from tuneoff.store import RunFolder

_WITH_PARENT = "--end-with-stdin"


def main(arguments: list[str]) -> int:
    paths = [argument for argument in arguments if argument != _WITH_PARENT]
    if len(paths) != 1 or not (folder := RunFolder(Path(paths[0]))).exists():
        print("Usage: python -m tuneoff.worker RUN_DIR, where RUN_DIR holds a spec.json.", file=sys.stderr)
        return 2
    if _WITH_PARENT in arguments:
        threading.Thread(target=_end_with_stdin, daemon=True).start()
    try:
        gc.disable()  # Imports make millions of objects and no garbage.
        from tuneoff.engine import execute

        gc.freeze()
        gc.enable()
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        status = execute(folder).status
    except InputError as error:
        print(error, file=sys.stderr)
        return 2
    return {"done": 0, "canceled": 130}.get(status, 1)


def _end_with_stdin() -> None:
    """The study holds the other end of the pipe, which closes however the study dies."""
    while os.read(sys.stdin.fileno(), 1):
        pass
    os._exit(130)


if __name__ == "__main__":
    status = main(sys.argv[1:])
    gc.freeze()  # The last collection would walk through every module and tensor, only to exit.
    sys.exit(status)
