"""A chat's webhook and a heartbeat's monitor, on loopback."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

ADDRESSES = {"notify": {"url_env": "HOOK"}, "heartbeat": {"url_env": "MONITOR", "every_s": 1}}


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.beats += 1
        self.answer()

    def do_POST(self):
        text = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["text"]
        if self.server.status == 200:
            self.server.posts.append(text)
        self.answer()

    def answer(self):
        self.send_response(self.server.status)
        self.end_headers()

    def log_message(self, *_):
        pass


class Listener(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.posts, self.beats, self.status = [], 0, 200
        self.url = f"http://127.0.0.1:{self.server_port}/s3cr3t"

    def saying(self, words):
        return [text for text in self.posts if words in text]


@contextmanager
def listening(monkeypatch):
    with Listener() as listener:
        threading.Thread(target=listener.serve_forever, args=(0.02,), daemon=True).start()
        for variable in ("HOOK", "MONITOR"):
            monkeypatch.setenv(variable, listener.url)
        try:
            yield listener
        finally:
            listener.shutdown()
