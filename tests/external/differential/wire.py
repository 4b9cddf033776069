"""A lenient client and origin, which record what arrives byte for byte."""

import contextlib
import re
import socket
import socketserver
from dataclasses import dataclass
from typing import BinaryIO, cast
from urllib.parse import unquote_to_bytes

from .cases import Case, Line

NEXT_REQUEST = b"GET /next HTTP/1.1\r\nHost: site.test\r\nConnection: close\r\n\r\n"
NEXT_RESPONSE = b"HTTP/1.1 200 OK\r\nContent-Length: 4\r\nConnection: close\r\n\r\nnext"


@dataclass
class Message:
    first: list[bytes]
    lines: list[Line]
    body: bytes = b""

    def value(self, name: bytes) -> bytes:
        return next((value.lower() for own, value in self.lines if own.lower() == name), b"")


def read_head(stream: BinaryIO) -> Message:
    while not (first := stream.readline()).strip():
        if not first:
            raise EOFError
    lines: list[Line] = []
    while line := stream.readline().rstrip(b"\r\n"):
        if line[:1] in b" \t":
            lines[-1] = (lines[-1][0], lines[-1][1] + b" " + line.strip())
        else:
            name, _, value = line.partition(b":")
            lines.append((name.strip(), value.strip()))
    return Message([*first.rstrip(b"\r\n").split(b" ", 2), b""], lines)


def read_body(stream: BinaryIO, message: Message, until_close: bool) -> None:
    if message.value(b"transfer-encoding"):
        while size := int(stream.readline().partition(b";")[0], 16):
            message.body += stream.read(size + 2)[:-2]
        while stream.readline().strip():
            pass
    elif length := message.value(b"content-length"):
        message.body = stream.read(int(length))
    elif until_close:
        message.body = stream.read()


class Origin(socketserver.ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, cases: list[Case]) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.cases = cases
        self.seen: dict[int, Message] = {}


class Handler(socketserver.StreamRequestHandler):
    def handle(self) -> None:
        origin, stream = cast(Origin, self.server), cast(BinaryIO, self.rfile)
        with contextlib.suppress(EOFError, OSError, ValueError):
            request = read_head(stream)
            read_body(stream, request, until_close=False)
            if found := re.search(rb"/case/(\d+)", request.first[1]):
                origin.seen[int(found[1])] = request
                self.wfile.write(origin.cases[int(found[1])].response(request.first[0]))
            else:
                self.wfile.write(NEXT_RESPONSE)


def header_facts(side: str, sent: list[Line], message: Message) -> dict[str, object]:
    names = {name.strip().lower() for name, _ in sent}
    lines = [(name, b" ".join(value.split())) for name, value in message.lines if name.lower() in names]
    return {
        f"{side} header values": sorted((name.lower(), value) for name, value in lines),
        f"{side} header order": [name.lower() for name, _ in lines],
        f"{side} header spelling": sorted(name for name, _ in lines),
    }


def observe(case: Case, port: int, origin: Origin) -> dict[str, object]:
    """Plays a case against `port`, and names each thing that the origin and the client saw."""
    facts: dict[str, object] = {}
    with socket.create_connection(("127.0.0.1", port), 10) as client, client.makefile("rb") as raw:
        stream = cast(BinaryIO, raw)
        with contextlib.suppress(EOFError, OSError, ValueError):
            client.sendall(case.request() + (NEXT_REQUEST if case.pipelined else b""))
            if case.half_close:
                client.shutdown(socket.SHUT_WR)
            while (reply := read_head(stream)).first[1].startswith(b"1"):
                pass
            facts |= {"status": reply.first[1], "reason": reply.first[2]}
            facts |= header_facts("reply", case.reply_lines, reply)
            if case.method != b"HEAD" and reply.first[1] not in (b"204", b"304"):
                read_body(stream, reply, until_close=True)
            facts["reply body"] = reply.body
            if not case.pipelined and not case.half_close:
                client.sendall(NEXT_REQUEST)
            following = read_head(stream)
            read_body(stream, following, until_close=True)
            facts["keep-alive"] = following.body == b"next"
    if request := origin.seen.pop(case.number, None):
        target = request.first[1].removeprefix(b"http://site.test")
        facts |= {"method": request.first[0], "target": target, "upload": request.body}
        facts |= {"decoded target": unquote_to_bytes(target), "host": request.value(b"host")}
        facts |= header_facts("request", case.lines, request)
    return facts
