"""An HTTP server that asks weir about each request, by the calls in proto/openapi.yaml."""

import json
import os
from http.client import HTTPConnection, HTTPResponse
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NotRequired, TypedDict

WEIR = os.environ.get("WEIR", "127.0.0.1:8080")


class Decision(TypedDict):
    allowed: bool
    ticket: NotRequired[str]


def post(path: str, call: dict[str, object]) -> HTTPResponse:
    connection = HTTPConnection(WEIR, timeout=1)
    connection.request("POST", path, json.dumps(call), {"Connection": "close"})
    return connection.getresponse()


class Handler(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        attributes = {
            "method": self.command,
            "path": self.path,
            "remote_address": self.client_address[0],
            "api_key": self.headers.get("X-Api-Key"),
        }
        # A `max_delay_ms` of 0 turns down shaping, so there is never a delay to wait out.
        call = {"domain": "api", "attributes": attributes, "max_delay_ms": 0}
        try:
            answer = post("/v1/check", call)
            body = answer.read()
        except OSError:
            self.send_error(503, "Limits cannot be checked just now")
            return
        decision: Decision = json.loads(body)

        self.send_response(answer.status)
        for name, value in answer.getheaders():
            if "ratelimit" in name or name in ("retry-after", "content-type"):
                self.send_header(name, value)
        self.end_headers()
        try:
            self.wfile.write(b'"hello"' if answer.status == 200 else body)
        finally:
            if "ticket" in decision:
                facts = {"status": 200, "tokens": 42}
                post("/v1/finish", {"ticket": decision["ticket"], "attributes": facts}).read()


if __name__ == "__main__":
    ThreadingHTTPServer(("127.0.0.1", int(os.environ.get("PORT", "8000"))), Handler).serve_forever()
