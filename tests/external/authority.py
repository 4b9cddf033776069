"""A certificate authority on loopback."""

import contextlib
import http.client
import http.server
import json
import socket
import ssl
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from harness import PATIENCE, Edge, Programs, free_port, in_background, run

HOSTS = ("news.selvedge.test", "shop.selvedge.test")
# A status, headers, and a body for JSON.
Answer = tuple[int, Mapping[str, str], object]


@contextlib.contextmanager
def answering(answer: Callable[[str, bytes], Answer], tls: ssl.SSLContext | None = None) -> Iterator[str]:
    """A server whose `answer` gets each request's target and body. It gives its URL."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            status, headers, body = answer(
                self.path, self.rfile.read(int(self.headers["Content-Length"] or 0))
            )
            self.send_response(status)
            for name, value in {**headers, "Content-Length": str(len(json.dumps(body)))}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

        def do_POST(self) -> None:
            self.do_GET()

    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    if tls:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
    with in_background(server):
        yield f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}"


class Authority:
    """Pebble, a name server that gives it 127.0.0.1 for every name, and an origin for the edges."""

    def __init__(self, programs: Programs, validity: int = 90 * 86400, **more: object) -> None:
        """`more` is added to Pebble's own settings."""
        self.programs = programs
        folder = programs.folder
        self.challenge_port, self.port, management, dns = (free_port() for _ in range(4))
        self.tls_challenge_port = free_port()
        self.dns_api_port = free_port()
        self.directory = f"https://127.0.0.1:{self.port}/dir"
        self.nats_port: int | None = None
        run(
            *("openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"),
            *("-subj", "/CN=pebble", "-addext", "subjectAltName=IP:127.0.0.1"),
            *("-addext", "basicConstraints=critical,CA:FALSE"),
            *("-keyout", folder / "pebble.key", "-out", folder / "pebble.pem"),
        )
        settings = {
            "listenAddress": f"127.0.0.1:{self.port}",
            "managementListenAddress": f"127.0.0.1:{management}",
            "certificate": "pebble.pem",
            "privateKey": "pebble.key",
            "httpPort": self.challenge_port,
            "tlsPort": self.tls_challenge_port,
            "certificateValidityPeriod": validity,
            **more,
        }
        (folder / "pebble.json").write_text(json.dumps({"pebble": settings}))
        names = programs.start(
            *("pebble-challtestsrv", "-dns01", f"127.0.0.1:{dns}", "-defaultIPv6="),
            *("-management", f"127.0.0.1:{self.dns_api_port}", "-http01=", "-https01=", "-tlsalpn01="),
        )
        names.listens(dns)
        names.listens(self.dns_api_port)
        # By default pebble sleeps, refuses nonces and reuses authorizations at random.
        steady = {
            "PEBBLE_VA_NOSLEEP": "1",
            "PEBBLE_VA_ALWAYS_VALID": "0",
            "PEBBLE_WFE_NONCEREJECT": "0",
            "PEBBLE_AUTHZREUSE": "0",
        }
        self.pebble = programs.start(
            "pebble", "-config", "pebble.json", "-dnsserver", f"127.0.0.1:{dns}", env=steady
        )
        self.pebble.listens(self.port)
        self.pebble.listens(management)

        trust = ssl.create_default_context(cafile=folder / "pebble.pem")
        with contextlib.closing(http.client.HTTPSConnection("127.0.0.1", management, context=trust)) as api:
            api.request("GET", "/roots/0")
            self.trust = ssl.create_default_context(cadata=api.getresponse().read().decode())

        (folder / "site").mkdir()
        (folder / "site/index.html").write_text("from the origin")
        self.origin = programs.file_server(folder / "site")

    def edge(
        self, hosts: tuple[str, ...] = HOSTS, tls: str = "", acme: str = "", reachable: bool = True
    ) -> Edge:
        """An edge that is certified here. Unless `reachable`, pebble looks for it on the wrong port."""
        return self.programs.edge(
            self.settings(hosts, tls, acme), port=self.challenge_port if reachable else 0
        )

    def settings(
        self, hosts: tuple[str, ...] = HOSTS, tls: str = "", acme: str = "", tls_port: int = 0
    ) -> str:
        return f"""
            [tls]
            listen = "127.0.0.1:{tls_port}"
            refresh_interval = "100ms"
            {tls}

            [tls.acme]
            directory = "{self.directory}"
            ca = "pebble.pem"
            contact = "mailto:ops@selvedge.test"
            {acme}

            [[site]]
            hosts = {json.dumps(hosts)}
            origins = ["{self.origin}"]
        """

    def node_settings(self, node: int, hosts: tuple[str, ...], acme: str = "", tls_port: int = 0) -> str:
        """For one node of a fleet, with a state folder of its own."""
        if self.nats_port is None:
            self.nats_port = free_port()
            options = ("-js", "-sd", "nats", "-a", "127.0.0.1", "-p", str(self.nats_port))
            self.programs.start("nats-server", *options).prints("is ready")
        cluster = f"""
            [cluster]
            node = "node-{node}"
            nats = "nats://127.0.0.1:{self.nats_port}"
            listen = "127.0.0.1:0"
            secret = "a secret of this fleet alone"
        """
        return cluster + self.settings(hosts, acme=f'state_dir = "acme-{node}"\n{acme}', tls_port=tls_port)

    def take_over(self, entry: str, answer: Callable[[str, bytes], Answer]) -> None:
        """Gives later edges a directory in which one entry, such as `newOrder`, leads to `answer`."""
        folder = self.programs.folder
        trust = ssl.create_default_context(cafile=folder / "pebble.pem")
        with contextlib.closing(http.client.HTTPSConnection("127.0.0.1", self.port, context=trust)) as api:
            api.request("GET", "/dir")
            directory: dict[str, Any] = json.load(api.getresponse())

        def route(target: str, body: bytes) -> Answer:
            return (200, {}, directory) if target == "/dir" else answer(target, body)

        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(folder / "pebble.pem", folder / "pebble.key")
        url = self.programs.cleanups.enter_context(answering(route, context))
        directory[entry] = f"{url}/{entry}"
        self.directory = f"{url}/dir"

    def orders(self) -> int:
        return self.pebble.output().count("POST /order-plz")

    def accounts(self) -> int:
        return self.pebble.output().count("POST /sign-me-up")

    def connect(self, edge: Edge, host: str) -> ssl.SSLSocket:
        """A connection whose certificate is for `host` and leads to pebble's root."""
        plain = socket.create_connection(("127.0.0.1", edge.tls_port), PATIENCE)
        return self.trust.wrap_socket(plain, server_hostname=host)

    def served(self, edge: Edge, host: str) -> bytes | None:
        """The certificate of one handshake, if it is valid for `host`."""
        with contextlib.suppress(ssl.SSLError), self.connect(edge, host) as connection:
            return connection.getpeercert(binary_form=True)
        return None

    def certificate(self, edge: Edge, host: str) -> bytes:
        """Waits until the edge has a certificate for `host`."""
        return edge.process.until(f"{host} has a certificate", lambda: self.served(edge, host))
