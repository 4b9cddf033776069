"""Files and PHP from a folder, beside nginx. php-fpm has the load's core, and its CPU is not counted."""

import getpass
import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from . import client, load, origin
from .process import Failure, find, spawn
from .report import Section, Target, spread
from .rig import BENCHES, Rig, progress
from .servers import Server
from .workloads import BROWSER, BROWSER_H2

STREAMS = 8
KEPT_OPEN = "nginx, files kept open"
"""It shows a changed file only when `open_file_cache_valid` has passed, so no target is set against it."""


@dataclass(frozen=True)
class Work:
    title: str
    path: str
    is_http2: bool

    @property
    def is_file(self) -> bool:
        return self.path.endswith(".css")


WORKS = [
    Work("1 KiB file over HTTP/2", origin.path("page", 0) + ".css", True),
    Work("20 KiB file over HTTP/2", origin.path("020k", 0) + ".css", True),
    Work("1 MiB file over HTTP/2", origin.path("001m", 0) + ".css", True),
    Work("1 KiB from PHP, plain", origin.path("page", 0), False),
    Work("20 KiB from PHP, plain", origin.path("020k", 0), False),
    Work("1 KiB from PHP over HTTP/2", origin.path("page", 0), True),
    Work("20 KiB from PHP over HTTP/2", origin.path("020k", 0), True),
]


@contextmanager
def site(rig: Rig) -> Iterator[Path]:
    """It is on a real file system, where a site would be."""
    with tempfile.TemporaryDirectory(prefix="selvedge-root-", dir=rig.disk) as folder:
        root = Path(folder)
        shutil.copy(BENCHES / "templates/root/index.php", root)
        for work in WORKS:
            file = root / (work.path[1:] if work.is_file else work.path.split("/")[1] + ".body")
            file.parent.mkdir(exist_ok=True)
            file.write_bytes(origin.body(work.path))
        yield root


def find_php_fpm() -> Path:
    """Its name may end in a version."""
    folders = map(Path, [*os.environ["PATH"].split(":"), "/usr/sbin"])
    program = next((program for folder in folders for program in folder.glob("php-fpm*")), None)
    if program is None:
        raise Failure("php-fpm is missing: apt-get install php-fpm")
    return program


@contextmanager
def php_fpm(rig: Rig) -> Iterator[Path]:
    """Gives its socket."""
    program = find_php_fpm()
    directory = rig.directory("php-fpm")
    socket = directory / "php.sock"
    command = [str(program), "-F", "-R", "-y", rig.configure("root/php-fpm.conf", directory, socket=socket)]
    with spawn(command, rig.load_core, directory) as process:
        while not socket.exists():
            process.require_alive()
            time.sleep(0.01)
        try:
            yield socket
        finally:
            # Its workers leave the process group, so only it can end them.
            process.child.terminate()
            process.child.wait(30)


@contextmanager
def start(rig: Rig, label: str, root: Path, socket: Path) -> Iterator[Server]:
    kind = "selvedge" if label == "Selvedge" else "nginx"
    directory = rig.directory(kind)
    port, tls_port, admin_port = (rig.free_port() for _ in range(3))
    config = rig.configure(
        "root/selvedge.toml" if kind == "selvedge" else "root/nginx.conf",
        directory,
        **rig.tls,
        port=port,
        tls_port=tls_port,
        admin_port=admin_port,
        root=root,
        socket=socket,
        user=getpass.getuser(),
        open_files="open_file_cache max=1000;" if label == KEPT_OPEN else "",
    )
    command = (
        [str(rig.binary), "serve", "--config"]
        if kind == "selvedge"
        else [find("nginx"), "-e", "stderr", "-c"]
    )
    with spawn([*command, config], rig.server_core, directory) as process:
        process.await_port(port)
        process.await_port(tls_port)
        process.pin({rig.server_core})
        yield Server(kind, process, port, tls_port, admin_port)


def generate(rig: Rig, work: Work, server: Server, seconds: int, rate: float) -> load.Load:
    """`rate` is the requests a second that are expected, from which h2load's count is set."""
    if work.is_http2:
        client.check_h2_bodies(rig, server, [work.path], BROWSER_H2)
        passes = max(STREAMS, round(rate * seconds / load.H2_CONNECTIONS))
        return load.h2load(rig, server.tls_port, [work.path], BROWSER_H2, passes, STREAMS)
    client.check_bodies(rig, server, [work.path], BROWSER)
    url = f"http://127.0.0.1:{server.port}{work.path}"
    return load.wrk(rig, url, seconds, len(origin.body(work.path)), BROWSER, [])


def measure(rig: Rig, work: Work, servers: dict[str, Server]) -> dict[str, list[float]]:
    """CPU microseconds for a request, in each round."""
    progress(f"  {work.title}")
    warmed = {label: generate(rig, work, server, 1, 1000) for label, server in servers.items()}
    micros: dict[str, list[float]] = {label: [] for label in servers}
    labels = list(servers)
    for number in range(rig.rounds):
        first = number % len(labels)
        for label in labels[first:] + labels[:first]:
            process, rate = servers[label].process, warmed[label].requests / warmed[label].seconds
            before = sum(process.cpu_nanos().values())
            done = generate(rig, work, servers[label], rig.seconds or 2, rate)
            micros[label].append((sum(process.cpu_nanos().values()) - before) / 1e3 / done.requests)
    return micros


def ratios_by_round(ours: list[float], theirs: list[float]) -> list[float]:
    """A shared machine changes speed during a run, so only times from the same round are compared."""
    return [our_time / their_time for our_time, their_time in zip(ours, theirs, strict=True)]


def run(rig: Rig) -> Section:
    labels = ["Selvedge", *(["nginx", KEPT_OPEN] if "nginx" in rig.servers else [])]
    note = "CPU µs for a request. HTTP/2 is over TLS. Every request for PHP reaches php-fpm, by `index.php`."
    has_nginx = "nginx" in labels
    section = Section(
        "Files and PHP", note, ["Work", *labels, *(["Selvedge over nginx"] if has_nginx else [])]
    )
    with site(rig) as root, php_fpm(rig) as socket, ExitStack() as stack:
        servers = {label: stack.enter_context(start(rig, label, root, socket)) for label in labels}
        for work in WORKS:
            micros = measure(rig, work, servers)
            row = [work.title, *(spread(micros[label], 1) for label in labels)]
            section.rows.append(row)
            if has_nginx:
                ratios = ratios_by_round(micros["Selvedge"], micros["nginx"])
                row.append(spread(ratios, 2))
                ratio = median(ratios)
                bound = 1.0 if work.is_file else 1.2
                goal = f"CPU: Selvedge ≤ {bound} × nginx"
                section.targets.append(Target(work.title, goal, f"{ratio:.2f}", ratio <= bound))
    return section
