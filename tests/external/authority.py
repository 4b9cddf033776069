"""A certificate authority on loopback."""

import contextlib
import http.client
import json
import socket
import ssl

from harness import PATIENCE, Edge, Programs, free_port, run

HOSTS = ("news.selvedge.test", "shop.selvedge.test")


class Authority:
    """Pebble, a name server that gives it 127.0.0.1 for every name, and an origin for the edges."""

    def __init__(self, programs: Programs, validity: int = 90 * 86400) -> None:
        self.programs = programs
        folder = programs.folder
        self.challenge_port, self.port, management, dns = (free_port() for _ in range(4))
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
            "tlsPort": free_port(),
            "certificateValidityPeriod": validity,
        }
        (folder / "pebble.json").write_text(json.dumps({"pebble": settings}))
        programs.start(
            *("pebble-challtestsrv", "-dns01", f"127.0.0.1:{dns}", "-defaultIPv6="),
            *("-management", f"127.0.0.1:{free_port()}", "-http01=", "-https01=", "-tlsalpn01="),
        ).listens(dns)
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

    def settings(self, hosts: tuple[str, ...] = HOSTS, tls: str = "", acme: str = "") -> str:
        return f"""
            [tls]
            listen = "127.0.0.1:0"
            refresh_interval = "100ms"
            {tls}

            [tls.acme]
            directory = "https://127.0.0.1:{self.port}/dir"
            ca = "pebble.pem"
            contact = "mailto:ops@selvedge.test"
            {acme}

            [[site]]
            hosts = {json.dumps(hosts)}
            origins = ["{self.origin}"]
        """

    def orders(self) -> int:
        return self.pebble.output().count("POST /order-plz")

    def accounts(self) -> int:
        return self.pebble.output().count("POST /sign-me-up")

    def connect(self, edge: Edge, host: str) -> ssl.SSLSocket:
        """A connection whose certificate is for `host` and leads to pebble's root."""
        plain = socket.create_connection(("127.0.0.1", edge.tls_port), PATIENCE)
        return self.trust.wrap_socket(plain, server_hostname=host)

    def certificate(self, edge: Edge, host: str) -> bytes:
        """Waits until the edge has a certificate for `host`."""

        def served() -> bytes | None:
            with contextlib.suppress(ssl.SSLError), self.connect(edge, host) as connection:
                return connection.getpeercert(binary_form=True)
            return None

        return edge.process.until(f"{host} has a certificate", served)
