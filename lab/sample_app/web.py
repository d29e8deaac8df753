"""The HTTP server of every program in the shop: `/healthz`, `/metrics`, and the program's own answer to the rest."""

import logging
import os
import threading
from collections.abc import Callable
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from . import metrics

Answer = tuple[HTTPStatus, str]


def _not_found(_: str) -> Answer:
    return HTTPStatus.NOT_FOUND, "not found"


def serve(answer: Callable[[str], Answer] = _not_found) -> None:
    own: dict[str, Callable[[], Answer]] = {
        "/healthz": lambda: (HTTPStatus.OK, "ok"),
        "/metrics": lambda: (HTTPStatus.OK, metrics.render()),
    }

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            respond = answer if self.server is server else _not_found
            status, text = own[self.path]() if self.path in own else respond(self.path)
            body = text.encode()
            # A probe hangs up once it has the status, and a traceback for that would read as a fault.
            with suppress(ConnectionError):
                self.send_response_only(status)
                self.send_header("Content-Type", "text/plain; charset=utf-8")
                self.send_header("Content-Length", str(len(body)))
                self.end_headers()
                self.wfile.write(body)

    with ThreadingHTTPServer(("", int(os.environ.get("PORT", "8080"))), Handler) as server:
        # As many frameworks can, it answers probes on a second port. It then names only that one.
        second = os.environ.get("MANAGEMENT_PORT")
        named = ThreadingHTTPServer(("", int(second)), Handler) if second else server
        if second:
            threading.Thread(target=named.serve_forever, daemon=True).start()
        logging.info("listening on port %d", named.server_port)
        server.serve_forever()
