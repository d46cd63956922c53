"""llama.cpp's own programs, for tests that need a real server on loopback."""

import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryFile
from urllib.request import urlopen

_START_SECONDS = 120


@dataclass(frozen=True)
class LlamaCpp:
    folder: Path

    @property
    def converter(self):
        return self.folder / "convert_hf_to_gguf.py"

    def convert(self, model, gguf, weights="f32"):
        """Convert the folder of a transformers model, and return the GGUF file."""
        command = [sys.executable, self.converter, model, "--outfile", gguf, "--outtype", weights]
        done = subprocess.run(command, capture_output=True, text=True, timeout=600)
        assert done.returncode == 0, done.stderr[-2000:]
        return gguf

    @contextmanager
    def serve(self, gguf, *options):
        """Serve a GGUF file. Yields the address of its OpenAI API, which ends in `/v1`."""
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        command = [self.folder / "bin/llama-server", "--model", gguf, "--host", "127.0.0.1", "--port", port]
        command += ["--offline", "--threads", 1, "--ctx-size", 2048, *options]
        with (
            TemporaryFile("w+") as log,
            subprocess.Popen(list(map(str, command)), stdout=log, stderr=log) as server,
        ):
            try:
                _wait_for(f"http://127.0.0.1:{port}/health", server, log)
                yield f"http://127.0.0.1:{port}/v1"
            finally:
                server.kill()


def _wait_for(url, server, log):
    deadline = time.monotonic() + _START_SECONDS
    while server.poll() is None and time.monotonic() < deadline:
        with suppress(OSError), urlopen(url, timeout=5):
            return
        time.sleep(0.1)
    log.seek(0)
    raise AssertionError(f"llama-server did not start:\n{log.read()[-2000:]}")
