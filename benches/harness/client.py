"""Untimed requests: filling a cache, and checking what it returns."""

import itertools
import selectors
import shutil
import socket
import ssl
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack, closing
from http.client import HTTPConnection, HTTPSConnection

from . import origin
from .load import header_options
from .process import Failure, find, output
from .rig import TLS_CIPHER, Rig
from .servers import Server

OK = b"HTTP/1.1 200 "
CONNECTIONS = 16
PIPELINE = 32


def check_bodies(
    rig: Rig, server: Server, paths: Iterable[str], headers: Mapping[str, str] = {}, tls: bool = False
) -> None:
    connection = HTTPConnection("127.0.0.1", server.port, timeout=30)
    if tls:
        context = ssl.create_default_context(cafile=rig.tls["cert"])
        connection = HTTPSConnection("127.0.0.1", server.tls_port, timeout=30, context=context)
    with closing(connection):
        connection.connect()
        if isinstance(connection.sock, ssl.SSLSocket):
            agreed = connection.sock.cipher()
            if agreed is None or agreed[0] != TLS_CIPHER:
                raise Failure(f"{server.kind} chose {agreed}, not {TLS_CIPHER}")
        for path in paths:
            connection.request("GET", path, headers=headers)
            response = connection.getresponse()
            if response.status != 200 or response.read() != origin.body(path):
                raise Failure(f"{server.kind} gave a wrong answer (status {response.status}) for {path}")


def check_h2_bodies(rig: Rig, server: Server, paths: Sequence[str], headers: Mapping[str, str]) -> None:
    """One after another on one connection. With `--parallel`, curl 7.88 sometimes never finishes."""
    folder = rig.directory("bodies")
    command = [find("curl"), "--silent", "--show-error", "--noproxy", "*", "--http2"]
    command += ["--cacert", rig.tls["cert"], "--write-out", "%{http_version} %{http_code}\n"]
    command += header_options(headers)
    for number, path in enumerate(paths):
        command += ["--output", str(folder / str(number)), f"https://127.0.0.1:{server.tls_port}{path}"]
    if (said := output(command)) != "2 200\n" * len(paths):
        raise Failure(f"{server.kind} did not answer 200 over HTTP/2:\n{said}")
    for number, path in enumerate(paths):
        if (folder / str(number)).read_bytes() != origin.body(path):
            raise Failure(f"{server.kind} gave a wrong answer over HTTP/2 for {path}")
    shutil.rmtree(folder)


def request_all(server: Server, paths: Iterable[str]) -> None:
    """Requests each path once. Bodies must be the origin's small ones, which end in a known way."""
    remaining = iter(paths)

    def send_batch(connection: socket.socket) -> list[str]:
        batch = list(itertools.islice(remaining, PIPELINE))
        requests = (f"GET {path} HTTP/1.1\r\nHost: 127.0.0.1:{server.port}\r\n\r\n" for path in batch)
        connection.sendall("".join(requests).encode())
        return batch

    with ExitStack() as stack, selectors.DefaultSelector() as selector:
        for _ in range(CONNECTIONS):
            connection = stack.enter_context(socket.create_connection(("127.0.0.1", server.port), 30))
            if batch := send_batch(connection):
                selector.register(connection, selectors.EVENT_READ, (connection, batch, bytearray()))
        while selector.get_map():
            ready = selector.select(30)
            if not ready:
                raise Failure(f"{server.kind} left requests unanswered for 30 s, or refused them")
            for key, _ in ready:
                connection, batch, received = key.data
                data = connection.recv(1 << 16)
                if not data:
                    raise Failure(f"{server.kind} closed a connection after {bytes(received[-300:])!r}")
                received += data
                if received.endswith(origin.body(batch[-1])) and received.count(OK) == len(batch):
                    received.clear()
                    batch[:] = send_batch(connection)
                    if not batch:
                        selector.unregister(connection)


def fill(server: Server, kind: str, count: int, first: int = 0) -> None:
    request_all(server, (origin.path(kind, number) for number in range(first, first + count)))


def sample(kind: str, count: int, first: int = 0) -> list[str]:
    """About twenty paths, spread evenly over `count` objects."""
    return [origin.path(kind, first + number) for number in range(0, count, max(1, count // 20))]


def require_fetches(rig: Rig, source: origin.Origin, server: Server, paths: list[str], expected: int) -> None:
    before = source.fetches()
    check_bodies(rig, server, paths)
    if (fetched := source.fetches() - before) != expected:
        raise Failure(f"{server.kind} fetched {fetched} of {len(paths)} sampled objects, not {expected}")
