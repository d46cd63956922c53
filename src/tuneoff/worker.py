"""`python -m tuneoff.worker RUN_DIR`: turn one run's spec into its result."""

import signal
import sys
from pathlib import Path

from tuneoff.errors import InputError
from tuneoff.store import RunFolder


def main(arguments: list[str]) -> int:
    if len(arguments) != 1 or not (folder := RunFolder(Path(arguments[0]))).exists():
        print("Usage: python -m tuneoff.worker RUN_DIR, where RUN_DIR holds a spec.json.", file=sys.stderr)
        return 2
    try:
        status = folder.read_result().status
        if status == "pending":
            from tuneoff.engine import execute

            signal.signal(signal.SIGTERM, signal.default_int_handler)
            status = execute(folder).status
    except InputError as error:
        print(error, file=sys.stderr)
        return 2
    return {"done": 0, "canceled": 130}.get(status, 1)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
