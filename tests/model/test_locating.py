"""Which weights a name stands for. The real Hub client meets a stand-in for the Hub on loopback."""

import hashlib
import json
import os
import shutil
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import huggingface_hub
import pytest

from tuneoff.errors import InputError
from tuneoff.model import locate_model
from tuneoff.spec import ModelSettings

import tiny

OLD, NEW = "a" * 40, "b" * 40
CLIENT = """
import json, sys
import huggingface_hub, torch
from tuneoff.model.loading import load_model, load_skeleton, load_tokenizer
from tuneoff.model.locating import locate_model
from tuneoff.errors import InputError
from tuneoff.spec import ModelSettings

for line in sys.stdin:
    name, revision, huggingface_hub.constants.HF_HUB_OFFLINE = json.loads(line)
    try:
        commit = locate_model(ModelSettings(name=name, revision=revision)).commit
        pinned = ModelSettings(name=name, revision=commit, dtype="float32")
        load_skeleton(pinned), load_tokenizer(pinned), load_model(pinned, torch.device("cpu"))
        print(commit, flush=True)
    except InputError as error:
        print(error, flush=True)
"""


class Hub(BaseHTTPRequestHandler):
    """Holds `acme/open`, whose tag `v1` is an older commit, and describes `acme/gated` too."""

    def answer(self):
        path = urlsplit(self.path).path
        self.server.paths.append(path)
        commit = OLD if "/v1" in path or OLD in path else NEW
        status, error, body = (429, "", b"") if self.server.busy else self.route(path, commit)
        self.send_response(status)
        self.send_header("X-Error-Code", error)
        self.send_header("X-Repo-Commit", commit)
        self.send_header("ETag", hashlib.sha1(body).hexdigest())
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    do_GET = do_HEAD = answer

    def route(self, path, commit):
        match path.split("/")[1:]:
            case ["api", "models", "acme", "open" | "gated", "tree", *_]:
                return 404, "EntryNotFound", b""
            case ["api", "models", "acme", "open" | "gated" as name, *_]:
                return 200, "", json.dumps({"id": f"acme/{name}", "sha": commit}).encode()
            case ["acme", "gated", *_]:
                return 401, "GatedRepo", b""
            case ["acme", "open", "resolve", _, name]:
                file = self.server.files / name
                return (200, "", file.read_bytes()) if file.is_file() else (404, "EntryNotFound", b"")
        return 401, "RepoNotFound", b""

    def log_message(self, *_):
        """Keeps requests out of the test's output."""


@pytest.fixture
def hub(llama):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.files, server.busy, server.paths = llama, False, []
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def load(hub, tmp_path):
    """Gives the commit that loaded, or the error. The client reads its address as it is imported."""
    kept = {key: value for key, value in os.environ.items() if not key.startswith("HF_")}
    ours = {
        "HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}",
        "HF_HOME": str(tmp_path),
        "NO_PROXY": "127.0.0.1",
        "HF_HUB_DISABLE_TELEMETRY": "1",
    }
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", CLIENT], env=kept | ours, **pipes) as client:

        def load(name, revision=None, offline=False):
            print(json.dumps([name, revision, offline]), file=client.stdin, flush=True)
            return client.stdout.readline().strip()

        yield load


@pytest.mark.slow
def test_a_downloaded_model_loads_without_the_hub_and_others_get_the_reason(hub, load, tmp_path):
    assert "Check the spelling" in load("acme/absent")
    assert "it is gated. Ask for access on its page on the Hub, then log in" in load("acme/gated")
    assert (load("acme/open"), load("acme/open", "v1")) == (NEW, OLD)
    assert list(tmp_path.glob("hub/*/refs/*")) == [], "other programs trust these to name what is there"

    hub.busy = True
    hub.paths.clear()
    assert load("acme/open", "v1") == OLD
    assert len(hub.paths) == len(set(hub.paths)), "no request is repeated, which would mean waiting"
    assert load("acme/open") == NEW
    assert "the Hub is busy (HTTP 429)" in load("acme/absent")
    assert (load("acme/open", offline=True), load("acme/open", OLD, offline=True)) == (NEW, OLD)

    hub.shutdown()
    hub.server_close()
    assert load("acme/open") == NEW


def test_a_cache_that_does_not_name_its_latest_commit_serves_only_if_it_has_one(monkeypatch, tmp_path):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    settings, cached = ModelSettings(name="some/model"), tmp_path / "models--some--model"
    with pytest.raises(InputError, match=r"cannot find 'some/model'.*Check the spelling"):
        locate_model(settings)
    with pytest.raises(InputError, match=r"cannot find .*absent' as a folder"):
        locate_model(ModelSettings(name=str(tmp_path / "absent")))
    tiny.config().save_pretrained(cached / "snapshots" / OLD)
    assert locate_model(settings).commit == OLD
    with pytest.raises(InputError, match="at revision 'v2'"):
        locate_model(ModelSettings(name="some/model", revision="v2"))

    tiny.config().save_pretrained(cached / "snapshots" / NEW)
    with pytest.raises(InputError, match=rf"has {OLD} and {NEW}\. Name one as model\.revision"):
        locate_model(settings)
    (cached / "refs").mkdir()
    (cached / "refs/main").write_text(NEW)
    assert locate_model(settings).commit == NEW


def test_a_folder_is_identified_by_its_content_and_not_its_path(llama, tmp_path):
    def digest(folder):
        return locate_model(ModelSettings(name=str(folder))).digest

    copy = shutil.copytree(llama, tmp_path / "copy")
    (copy / "README.md").write_text("Notes")
    assert digest(copy) == digest(llama)
    tiny.model(seed=1).save_pretrained(copy)
    assert digest(copy) != digest(llama)
