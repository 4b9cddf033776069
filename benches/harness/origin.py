"""The origin (nginx, on the load's core), and what each of its paths must return."""

import itertools
import random
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import cache
from http.client import HTTPConnection

from .process import find, spawn
from .rig import MIB, Rig

FILES = {
    "020k": 20 << 10,
    "100k": 100 << 10,
    "200k": 200 << 10,
    "001m": MIB,
    "005m": 5 * MIB,
    "020m": 20 * MIB,
}


def path(kind: str, number: int) -> str:
    """`kind` is a location in templates/origin.conf. All paths are of one length."""
    return f"/{kind}/{number:010}"


PADDING = "x" * (1024 - len(path("page", 0)))
FRAGMENTS = [path("page", number) for number in range(5)]


@cache
def file(kind: str) -> bytes:
    return random.Random(kind).randbytes(FILES[kind])


def body(target: str) -> bytes:
    kind = target.split("/")[1]
    if kind in FILES:
        return file(kind)
    if kind == "five":
        return f"<p>{target}{PADDING}".encode() + b"".join(map(body, FRAGMENTS))
    if kind == "long":
        return (target + PADDING).encode() * 100
    return (target if kind == "tiny" else target + PADDING).encode()


def zipf(objects: int, draws: int) -> list[int]:
    """The same draws in every run, with exponent 1."""
    weights = list(itertools.accumulate(1 / rank for rank in range(1, objects + 1)))
    return random.Random(0).choices(range(objects), cum_weights=weights, k=draws)


class Origin:
    def __init__(self, port: int) -> None:
        self.port = port
        self._own_requests = 0

    def fetches(self) -> int:
        """Requests received so far. They tell hits from misses without trusting any cache's word."""
        self._own_requests += 1
        with closing(HTTPConnection("127.0.0.1", self.port, timeout=10)) as connection:
            connection.request("GET", "/status")
            return int(connection.getresponse().read().splitlines()[2].split()[2]) - self._own_requests


@contextmanager
def start_origin(rig: Rig, held_port: int = 1) -> Iterator[Origin]:
    """`held_port` is where the siege serves the paths under /held/."""
    directory, port = rig.directory("origin"), rig.free_port()
    for kind in FILES:
        (directory / kind).write_bytes(file(kind))
    tags = [f"t{number}" for number in range(1000)]
    halves = {"first_tags": " ".join(tags[:500]), "second_tags": " ".join(tags[500:])}
    config = rig.configure(
        "origin.conf",
        directory,
        port=port,
        held_port=held_port,
        padding=PADDING,
        includes="".join(f"<esi:include src='{part}'/>" for part in FRAGMENTS),
        **halves,
    )
    with spawn([find("nginx"), "-e", "stderr", "-c", config], rig.load_core, directory) as process:
        process.await_port(port)
        yield Origin(port)
