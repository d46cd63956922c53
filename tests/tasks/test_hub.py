"""The real Hub clients, against a stand-in for the Hub on loopback."""

import hashlib
import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import pytest

from tuneoff.errors import InputError
from tuneoff.spec import Source
from tuneoff.tasks.reading import Request, read_rows

COMMIT = "c0ffee" + "0" * 34
README = """---
configs:
- config_name: main
  data_files:
  - {split: train, path: train.jsonl}
---
"""
FILES = {
    "README.md": README.encode(),
    "train.jsonl": "".join(
        json.dumps({"text": f"row {at}", "label": "a"}) + "\n" for at in range(30)
    ).encode(),
}
SET_UP = """
import json, sys
import datasets
from tuneoff.errors import InputError
from tuneoff.spec import DataSettings
from tuneoff.tasks import load_task
from tuneoff.tasks.reading import Request, read_rows

# These two would call services beside the Hub, which the stand-in does not play.
datasets.config.USE_PARQUET_EXPORT = datasets.config.HF_UPDATE_DOWNLOAD_COUNTS = False
"""
PRINT_PROVENANCE = """
for source in json.loads(sys.argv[1]):
    try:
        print(json.dumps(load_task(DataSettings(train=source)).sources["train"]))
    except InputError as error:
        print(json.dumps(str(error)))
"""
PRINT_TEXTS = """
for source in json.loads(sys.argv[1]):
    rows = read_rows(Request(DataSettings(train=source).train, "train"))
    print(json.dumps([row.value("text") for row in rows]))
"""


class Hub(BaseHTTPRequestHandler):
    def answer(self):
        path = urlsplit(self.path).path
        self.server.paths.append(path)
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        entries = [
            {"type": "file", "path": name, "size": len(body), "oid": COMMIT} for name, body in FILES.items()
        ]
        name, body = path.rpartition("/")[2], None
        if path.startswith("/datasets/acme/tickets/resolve/"):
            body = FILES.get(name)
        elif path.startswith("/api/datasets/acme/tickets"):
            info = {"id": "acme/tickets", "sha": COMMIT, "createdAt": "2024-05-06T07:08:09.000Z"}
            info["siblings"] = [{"rfilename": name} for name in FILES]
            body = json.dumps(entries if "/tree/" in path or "/paths-info/" in path else info).encode()
        self.send_response(404 if body is None else 200)
        if body is None:
            self.send_header("X-Error-Code", "EntryNotFound" if "acme/tickets" in path else "RepoNotFound")
        body = body or b""
        self.send_header("X-Repo-Commit", COMMIT)
        self.send_header("ETag", hashlib.sha1(body).hexdigest())
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    do_GET = do_HEAD = do_POST = answer

    def log_message(self, *_):
        """Keeps requests out of the test's output."""


@pytest.fixture
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.paths = []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def load(sources, server, home, program=PRINT_PROVENANCE):
    """In a new process, because the clients read their address as they are imported."""
    address = f"http://127.0.0.1:{server.server_port}"
    kept = {key: value for key, value in os.environ.items() if not key.startswith("HF_")}
    ours = {
        "HF_ENDPOINT": address,
        "HF_HOME": str(home),
        "NO_PROXY": "127.0.0.1",
        "HF_HUB_DISABLE_TELEMETRY": "1",
    }
    command = [sys.executable, "-c", SET_UP + program, json.dumps(sources)]
    return [
        json.loads(line)
        for line in subprocess.check_output(command, env=kept | ours, timeout=120).splitlines()
    ]


@pytest.mark.slow
def test_a_hub_data_set_loads_with_its_provenance_and_then_offline(server, tmp_path):
    whole = {"path": "hf:acme/tickets/main:train", "revision": "v1"}
    streamed = {"path": "hf:acme/tickets/main:train", "first": 10}
    online = load([whole, streamed, "hf:acme/tickets/main:tset", "hf:acme/absent:train"], server, tmp_path)
    server.shutdown()
    server.server_close()
    assert "/api/datasets/acme/tickets/revision/v1" in server.paths
    assert (online[0]["commit"], online[0]["created_at"]) == (COMMIT, "2024-05-06T07:08:09+00:00")
    assert [each["rows_read"] for each in online[:2]] == [30, 10]
    assert "tset" in online[2]
    assert "Check its configuration and split" in online[2]
    assert "Check its name" in online[3]

    cached, first_rows, absent = load([whole, streamed, "hf:acme/absent:train"], server, tmp_path)
    assert cached == online[0] | {"commit": None, "created_at": None}
    assert first_rows["rows_read"] == 10
    assert "the cache has no copy" in absent


@pytest.mark.slow
@pytest.mark.parametrize(
    ("streamed", "rows_by_split"),
    [
        (True, {"train[:5]": [0, 1, 2], "train[7:9]": [7, 8], "train[29:]": [29], "train+train": [0, 1, 2]}),
        (False, {"train[50%:]": [15, 16, 17], "train[-2:]": [28, 29], "train[:1]+train[9:]": [0, 9, 10]}),
    ],
)
def test_first_counts_from_the_start_of_a_slice(server, tmp_path, streamed, rows_by_split):
    sources = [{"path": f"hf:acme/tickets/main:{split}", "first": 3} for split in rows_by_split]
    expected = [[f"row {at}" for at in rows] for rows in rows_by_split.values()]
    assert load(sources, server, tmp_path, PRINT_TEXTS) == expected
    assert any(tmp_path.rglob("*.arrow")) != streamed


def test_the_hub_is_asked_again_after_a_data_set_failed_to_load(monkeypatch):
    import datasets
    from huggingface_hub import HfApi, constants

    logged_in = False

    def dataset_info(*_, **__):
        if not logged_in:
            raise PermissionError
        return object()

    def load_dataset(*_, **__):
        if constants.HF_HUB_OFFLINE:
            raise ConnectionError
        return datasets.Dataset.from_list([{"text": "a row"}])

    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(HfApi, "dataset_info", dataset_info)
    monkeypatch.setattr(datasets, "load_dataset", load_dataset)
    request = Request(Source(path="hf:acme/private:train"))
    with pytest.raises(InputError, match="hf auth login"):
        list(read_rows(request))
    logged_in = True
    assert [row.text("text") for row in read_rows(request)] == ["a row"]


def test_a_hub_address_needs_its_split(load_whole):
    with pytest.raises(InputError, match=r"hf:OWNER/NAME\[/CONFIG\]:SPLIT"):
        load_whole("hf:acme/tickets")
