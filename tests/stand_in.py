"""A stand-in for a server that speaks OpenAI's protocol, on loopback."""

import json
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Event, Lock, Thread


@dataclass(frozen=True)
class Request:
    path: str
    headers: dict
    body: dict
    at: float

    @property
    def prompt(self):
        return self.body.get("prompt") or self.body["messages"][-1]["content"]


def said(content, finish="stop", **message):
    """The status, document and headers of an ordinary reply."""
    return 200, {"choices": [{"finish_reason": finish, "message": {"content": content} | message}]}, {}


def error(status, message="no", headers=None, **fields):
    return status, {"error": {"message": message} | fields}, headers or {}


class StandIn(ThreadingHTTPServer):
    """Keeps its `requests`. `respond` gives the response to each, by default the prompt's first word."""

    request_queue_size = 64

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.requests, self.respond = [], self.first_word
        self.lock, self.closing = Lock(), Event()
        self.under_way = self.most_under_way = 0

    @staticmethod
    def first_word(request):
        return said(request.prompt.split()[0])

    def times_asked(self, request):
        return sum(each.prompt == request.prompt for each in self.requests)

    def hang(self, _):
        self.closing.wait()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        server, body = self.server, json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        headers = {name.lower(): value for name, value in self.headers.items()}
        request = Request(self.path, headers, body, time.monotonic())
        with server.lock:
            server.requests.append(request)
            server.under_way += 1
            server.most_under_way = max(server.most_under_way, server.under_way)
        response = server.respond(request)
        with server.lock:
            server.under_way -= 1
        if response is None:
            return
        status, document, headers = response
        content = document if isinstance(document, bytes) else json.dumps(document).encode()
        with suppress(ConnectionError):
            self.send_response(status)
            for name, value in {"Content-Type": "application/json", "Content-Length": len(content)}.items():
                self.send_header(name, value)
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(content)

    def log_message(self, *_):
        pass


@contextmanager
def serving():
    with StandIn() as server:
        Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.closing.set()
            server.shutdown()
