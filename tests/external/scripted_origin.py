"""An origin in this process, which a test can break, hang, stop and start again."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from harness import PATIENCE, free_port


class Handler(BaseHTTPRequestHandler):
    """A page lives for ten minutes, and its tag is the last part of its path."""

    server: "Server"

    def do_GET(self) -> None:
        if self.path.startswith("/slow"):
            self.server.origin.is_holding.set()
            self.server.origin.released.wait(4 * PATIENCE)
        self.send_response(500 if self.path.startswith("/broken") else 200)
        if not self.path.startswith("/broken"):
            self.send_header(
                "Cache-Control", "private" if self.path.startswith("/private") else "max-age=600"
            )
            self.send_header("Surrogate-Key", self.path.partition("?")[0].rpartition("/")[2])
        self.send_header("X-Version", str(self.server.origin.version))
        body = b"page" * (10_000 if self.path.startswith("/large") else 1)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def do_POST(self) -> None:
        self.rfile.read(int(self.headers.get("Content-Length", "0")))
        self.send_response(204)
        self.end_headers()

    def log_message(self, format: str, *args: object) -> None:
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 128
    origin: "Origin"


class Origin:
    """Under /broken it answers 500, under /private nothing is stored, and /slow waits for `release`.

    A page under /large has 40 kB.
    """

    def __init__(self, host: str = "127.0.0.1") -> None:
        self.host, self.port, self.released = host, free_port(), threading.Event()
        self.url = f"http://{host}:{self.port}"
        self.is_holding = threading.Event()
        self.version = 1
        self.start()

    def start(self) -> None:
        self.server = Server((self.host, self.port), Handler)
        self.server.origin = self
        threading.Thread(target=self.server.serve_forever, args=[0.02], daemon=True).start()

    def stop(self) -> None:
        self.server.shutdown()
        self.server.server_close()

    def release(self) -> None:
        self.released.set()

    def close(self) -> None:
        self.release()
        self.stop()
