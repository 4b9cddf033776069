"""The real binaries and outside programs, as child processes that end with the test."""

import contextlib
import http.client
import json
import os
import re
import signal
import socket
import socketserver
import subprocess
import sys
import threading
import time
import tomllib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar
from urllib.parse import urlsplit

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent.parent
APPS = ROOT / "target" / "apps"
PATIENCE = 30.0
T = TypeVar("T")
AnyServer = TypeVar("AnyServer", bound=socketserver.BaseServer)


def binary(name: str) -> Path:
    """The build of `selvedge`, or of an example, that is under test."""
    folder = os.environ.get("SELVEDGE_TEST_BIN_DIR")
    assert folder, "use tests/external/run, or set SELVEDGE_TEST_BIN_DIR"
    return Path(folder) / name


def environment(extra: Mapping[str, str] | None = None) -> dict[str, str]:
    """Ours, without the variables that would configure the edge or send a client through a proxy."""
    kept = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("SELVEDGE_") and not name.lower().endswith("_proxy")
    }
    return {**kept, **(extra or {})}


def until(what: str, condition: Callable[[], T | None], timeout: float = PATIENCE) -> T:
    """Waits for `condition` to return something true, and returns that."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, f"waited {timeout:g} s until {what}"
        time.sleep(0.02)
    return result


@contextlib.contextmanager
def in_background(server: AnyServer) -> Iterator[AnyServer]:
    """Serves on a thread of its own until the block ends, and then closes the server."""
    with server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def run(*command: str | Path, env: Mapping[str, str] | None = None, timeout: float = PATIENCE) -> str:
    """Runs a command that must succeed, and returns its standard output."""
    done = subprocess.run(
        command,
        env=environment(env),
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=timeout,
    )
    assert done.returncode == 0, f"{command} exited with {done.returncode}:\n{done.stdout}{done.stderr}"
    return done.stdout


_given_ports: set[int] = set()


def free_port() -> int:
    """A port for a program that cannot take port 0.

    It lies below the range that the kernel hands out, so no other socket takes it by chance before use.
    """
    for step in range(10_000):
        port = 20_000 + (os.getpid() * 97 + step) % 10_000
        if port in _given_ports:
            continue
        with socket.socket() as tcp, socket.socket(type=socket.SOCK_DGRAM) as udp:
            try:
                tcp.bind(("127.0.0.1", port))
                udp.bind(("127.0.0.1", port))
            except OSError:
                continue
        _given_ports.add(port)
        return port
    raise AssertionError("no port is free")


class Process:
    """A child in its own process group, with both output streams in the file `log`."""

    def __init__(self, command: tuple[str | Path, ...], log: Path, env: Mapping[str, str] | None) -> None:
        self.name = Path(command[0]).name
        self.log = log
        with log.open("wb") as output:
            self.child = subprocess.Popen(
                command,
                cwd=log.parent,
                env=environment(env),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                process_group=0,
            )

    def output(self) -> str:
        return self.log.read_text(errors="replace")

    def until(self, what: str, condition: Callable[[], T | None], timeout: float = PATIENCE) -> T:
        """Like `until`, but fails at once if the process has ended."""

        def check() -> T | None:
            ended = self.child.poll() is not None
            result = condition()
            assert result or not ended, f"{self.name} ended before {what}:\n{self.output()}"
            return result

        return until(what, check, timeout)

    def prints(self, pattern: str) -> re.Match[str]:
        """Waits for `pattern` to match in the complete lines of its output."""
        return self.until(
            f"it prints {pattern!r}", lambda: re.search(pattern, self.output().rpartition("\n")[0] + "\n")
        )

    def listens(self, port: int) -> None:
        def accepts() -> bool:
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", port)) == 0

        self.until(f"it listens on port {port}", accepts)

    def stop(self) -> int:
        """Asks it to end, and returns its exit code."""
        self.child.terminate()
        return self.child.wait(PATIENCE)

    def kill(self) -> None:
        # Once it has been waited for, its id may be another's.
        if self.child.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.child.pid, signal.SIGKILL)
            self.child.wait()


@dataclass
class Edge:
    """A running edge. The URLs have no final slash."""

    process: Process
    url: str
    admin: str
    tls_url: str | None
    config: Path | None = None

    @property
    def tls_port(self) -> int:
        port = urlsplit(self.tls_url or "").port
        assert port, "this edge has no TLS listener"
        return port

    def command(self, *arguments: str) -> str:
        """Runs an admin command, such as `purge`, against this edge."""
        file = ("--config", self.config) if self.config else ()
        return run(binary("selvedge"), *arguments, "--admin", urlsplit(self.admin).netloc, *file)


class Programs:
    """Starts processes in `folder`, and ends them all in `close`."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.started: list[Process] = []
        # For what outlives a process that is killed, such as a container.
        self.cleanups = contextlib.ExitStack()

    def start(self, *command: str | Path, env: Mapping[str, str] | None = None) -> Process:
        log = self.folder / f"{len(self.started)}-{Path(command[0]).name}.log"
        self.started.append(Process(command, log, env))
        return self.started[-1]

    def edge(
        self, settings: str, port: int = 0, env: Mapping[str, str] | None = None, admin_port: int = 0
    ) -> Edge:
        """Serves `settings` as edge.toml. Flags choose the plain and admin ports."""
        config = self.folder / "edge.toml"
        config.write_text(settings)
        ports = ("--listen", f"127.0.0.1:{port}", "--admin", f"127.0.0.1:{admin_port}")
        process = self.start(binary("selvedge"), "serve", "--config", config, *ports, env=env)
        admin = process.prints(r"admin API on (http://\S+)")[1]
        secure = re.search(r"listening on (https://\S+)", process.output())
        url = process.prints(r"listening on (http://\S+)")[1]
        return Edge(process, url, admin, secure[1] if secure else None, config)

    def edge_for(self, origin: str) -> Edge:
        """An edge on default settings in front of the URL `origin`."""
        return self.edge(f'[[site]]\norigins = ["{origin}"]\n')

    def file_server(self, folder: Path) -> str:
        """Starts Python's `http.server` on `folder`, and returns its URL."""
        server = self.start(sys.executable, "-um", "http.server", "-b", "127.0.0.1", "-d", folder, "0")
        return server.prints(r"\((http://[\d.:]+)/\)")[1]

    def nginx(self, server: str) -> int:
        """Starts nginx with these lines in its one `server`, and returns its port."""
        port = free_port()
        self.nginx_with(f"server {{ listen 127.0.0.1:{port}; {server} }}").listens(port)
        return port

    def nginx_with(self, http: str) -> Process:
        """Starts nginx with these lines in its `http`."""
        spools = "".join(
            f"{name}_temp_path spool;" for name in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        )
        # With no master process it keeps our user, who can read the folder.
        (self.folder / "nginx.conf").write_text(
            f"""
            daemon off; master_process off; pid nginx.pid;
            events {{}}
            http {{
                {spools}
                access_log access.log;
                {http}
            }}
            """
        )
        return self.start("nginx", "-p", self.folder, "-c", "nginx.conf", "-e", "stderr")

    def certificate(self, *hosts: str) -> None:
        """Writes a self-signed site.pem, and its site.key."""
        names = ",".join(f"DNS:{host}" for host in hosts)
        options = f"-x509 -newkey rsa:2048 -noenc -subj /CN=test -addext subjectAltName={names}".split()
        run("openssl", "req", *options, "-keyout", self.folder / "site.key", "-out", self.folder / "site.pem")

    def mariadb(self, database: str) -> int:
        """Starts MariaDB with an empty database and no passwords, and returns its port."""
        port, options = free_port(), ["--no-defaults", f"--datadir={self.folder / 'mariadb'}"]
        # A server that starts deletes the temporary tables that it finds, which might be another test's.
        options += [f"--tmpdir={self.folder}"]
        options += ["--user=root"] * (os.geteuid() == 0)
        options += ["--innodb-log-file-size=8M", "--innodb-flush-log-at-trx-commit=0", "--debug-no-sync"]
        run("mariadb-install-db", *options, "--skip-test-db", timeout=120)
        options += ["--skip-grant-tables", "--socket=socket", "--bind-address=127.0.0.1", f"--port={port}"]
        self.start("mariadbd", *options).prints("ready for connections")
        run("mariadb", "--no-defaults", "-h127.0.0.1", f"-P{port}", "-e", f"CREATE DATABASE {database}")
        return port

    def newsroom(self) -> Edge:
        # It is killed, so its temporary folder goes where ours are cleared.
        process = self.start(binary("newsroom"), "--any-port", env={"TMPDIR": str(self.folder)})
        url, secure, admin = (
            process.prints(pattern)[1]
            for pattern in (r"is at (http://[\d.:]+)", r"(https://[\d.:]+)", r"(http://[\d.:]+)/purge")
        )
        return Edge(process, url, admin, secure)

    def close(self) -> None:
        self.cleanups.close()
        for process in reversed(self.started):
            process.kill()
            # pytest shows this only for a test that failed.
            print(f"--- {process.log}\n{process.output()[-4000:]}")


@dataclass
class Reply:
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @property
    def outcome(self) -> str:
        """The status and `X-Cache`, such as "200 HIT"."""
        return f"{self.status} {self.headers.get('x-cache', '')}".strip()


def fetch(
    url: str,
    headers: Mapping[str, str] | None = None,
    method: str = "GET",
    body: bytes | None = None,
    source: str | None = None,
) -> Reply:
    """One plain HTTP request on a new connection, from the address `source`. Redirects are not followed."""
    parts = urlsplit(url)
    connection = http.client.HTTPConnection(
        parts.netloc, timeout=PATIENCE, source_address=(source, 0) if source else None
    )
    with contextlib.closing(connection):
        target = (parts.path or "/") + (f"?{parts.query}" if parts.query else "")
        connection.request(method, target, body, dict(headers or {}))
        response = connection.getresponse()
        return Reply(response.status, response.headers, response.read())


def upgrade(edge: Edge) -> None:
    before = edge.process.output().count("serves now")
    os.kill(json.loads(fetch(f"{edge.admin}/stats").body)["pid"], signal.SIGUSR2)
    until("it has upgraded", lambda: edge.process.output().count("serves now") > before)


def init(folder: Path, origin: str) -> tuple[str | None, str]:
    """The preset that `selvedge init` writes for an origin, and what it says."""
    report = run(binary("selvedge"), "init", origin, "--output", folder / "init.toml", timeout=4 * PATIENCE)
    return tomllib.loads((folder / "init.toml").read_text())["site"][0].get("preset"), report
