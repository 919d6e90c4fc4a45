"""Serves /RULE/PATH on 127.0.0.1, with ranges and Last-Modified but no ETag. Prints its port."""

import base64
import itertools
import tempfile
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote

LOGIN = "Basic " + base64.b64encode(b"ann:SECRET").decode()
requests = itertools.count()


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *arguments):
        pass

    def refusal(self, rule, query):
        is_allowed = {
            "signed": query.endswith("/SECRET%2B"),
            "login": self.headers["Authorization"] == LOGIN,
            "bearer": self.headers["Authorization"] == "Bearer SECRET",
            "payer": self.headers["x-amz-request-payer"] == "requester",
        }
        if rule == "down" or (rule == "flaky" and next(requests) % 3 == 0):
            return 503
        return None if is_allowed.get(rule, True) else 403

    def do_GET(self):
        path, _, query = self.path.partition("?")
        rule, _, name = unquote(path[1:]).partition("/")
        file, body, headers = Path("/", name), b"", {}
        is_there = file.is_relative_to(Path(tempfile.gettempdir()).resolve()) and file.is_file()
        status = self.refusal(rule, query) or (200 if is_there else 404)
        if status == 200:
            body = file.read_bytes()
            headers = {"Last-Modified": formatdate(file.stat().st_mtime, usegmt=True)}
            if span := self.headers["Range"]:
                first, last = span.removeprefix("bytes=").split("-")
                first, last = int(first), min(int(last or len(body)), len(body) - 1)
                headers["Content-Range"] = f"bytes {first}-{last}/{len(body)}"
                status, body = 206, body[first : last + 1]
        self.send_response(status)
        for key, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(key, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET


if __name__ == "__main__":
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    print(server.server_port, flush=True)
    server.serve_forever()
