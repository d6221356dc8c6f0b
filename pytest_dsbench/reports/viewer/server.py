"""Serves the page and its documents on loopback."""

from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote

from pytest_dsbench.core.errors import DataError
from pytest_dsbench.reports.page import to_json
from pytest_dsbench.reports.viewer.catalog import Catalog
from pytest_dsbench.reports.viewer.documents import Documents, NotFound
from pytest_dsbench.util.peers import PeerCheck

_ITEM_CHARACTERS = 4_000_000
_OWN_NAMES = ("127.0.0.1", "localhost", "[::1]")
_OTHER_USER = "Only the user who started dsbench view may read these runs. With --all-users, everyone may."


class Viewer(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self, root: Path, port: int, admits: PeerCheck | None = None) -> None:
        """``admits`` decides which connections get answers. Without it, all do."""
        super().__init__(("127.0.0.1", port), _Handler)
        self.admits = admits
        self.documents = Documents(Catalog(root), _ITEM_CHARACTERS)
        self.documents.catalog.scan()
        self.page = self.documents.page(live=True)
        self.url = f"http://127.0.0.1:{self.server_port}/"


class _Handler(BaseHTTPRequestHandler):
    server: Viewer

    def do_GET(self) -> None:
        host = self.headers.get("Host", "").lower()
        path = [unquote(part) for part in self.path.partition("?")[0].split("/")[1:]]
        if self.server.admits and not self.server.admits(self.client_address, self.connection.getsockname()):
            self._send_json(HTTPStatus.FORBIDDEN, {"problem": _OTHER_USER})
        # Another site can point its own name at this address, and would then be allowed to read the replies.
        elif host not in _OWN_NAMES and host.rpartition(":")[0] not in _OWN_NAMES:
            self._send_json(HTTPStatus.FORBIDDEN, {"problem": f"Open this page as {self.server.url}"})
        elif path == [""]:
            self._send(HTTPStatus.OK, "text/html; charset=utf-8", self.server.page)
        elif path[:1] == ["data"]:
            self._send_document(path[1:])
        else:
            self._send_json(HTTPStatus.NOT_FOUND, {"problem": f"The page is at {self.server.url}"})

    def log_message(self, format: str, *arguments: object) -> None:
        """An open page asks every second."""

    def _send_document(self, path: list[str]) -> None:
        documents = self.server.documents
        if path == ["index"]:
            documents.catalog.scan()
        try:
            self._send_json(HTTPStatus.OK, documents.get(path))
        except (NotFound, DataError) as problem:
            self._send_json(HTTPStatus.NOT_FOUND, {"problem": str(problem)})

    def _send_json(self, status: HTTPStatus, document: object) -> None:
        self._send(status, "application/json", to_json(document).encode())

    def _send(self, status: HTTPStatus, media_type: str, body: bytes) -> None:
        with suppress(ConnectionError):
            self.send_response(status)
            self.send_header("Content-Type", media_type)
            self.send_header("Content-Length", str(len(body)))
            self.send_header("Cache-Control", "no-store")
            self.send_header("X-Content-Type-Options", "nosniff")
            self.send_header("Cross-Origin-Resource-Policy", "same-origin")
            self.end_headers()
            self.wfile.write(body)
