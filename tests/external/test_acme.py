"""Certificates by ACME from pebble, which really fetches the HTTP challenge. All of it is on loopback."""

import contextlib
import http.client
import json
import socket
import ssl
import stat
from pathlib import Path

import pytest

from harness import PATIENCE, Edge, Programs, fetch, free_port, run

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
        settings = f"""
            [tls]
            listen = "127.0.0.1:0"
            refresh_interval = "100ms"
            {tls}

            [tls.acme]
            directory = "https://127.0.0.1:{self.port}/dir"
            ca = "pebble.pem"
            contact = "mailto:ops@selvedge.test"
            state_dir = "acme"
            {acme}

            [[site]]
            hosts = {json.dumps(hosts)}
            origins = ["{self.origin}"]
        """
        return self.programs.edge(settings, port=self.challenge_port if reachable else 0)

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


def front_page(connection: ssl.SSLSocket) -> tuple[int, bytes]:
    connection.sendall(f"GET / HTTP/1.1\r\nHost: {connection.server_hostname}\r\n\r\n".encode())
    with http.client.HTTPResponse(connection) as response:
        response.begin()
        return response.status, response.read()


@pytest.fixture
def authority(programs: Programs) -> Authority:
    return Authority(programs)


def test_each_host_gets_its_own_certificate_and_the_keys_are_private(
    authority: Authority, tmp_path: Path
) -> None:
    edge = authority.edge()
    for host in HOSTS:
        authority.certificate(edge, host)
        with authority.connect(edge, host) as connection:
            assert (connection.getpeercert() or {})["subjectAltName"] == (("DNS", host),)
            assert front_page(connection) == (200, b"from the origin")
        challenge = f"http://{host}:{authority.challenge_port}/.well-known/acme-challenge/"
        assert challenge in authority.pebble.output()
    assert (authority.accounts(), authority.orders()) == (1, 2)

    modes = {path.name: stat.S_IMODE(path.stat().st_mode) for path in tmp_path.glob("acme/*/*")}
    for secret in ("account.json", *(f"{host}.pem" for host in HOSTS)):
        assert modes[secret] == 0o600, secret


def test_a_restart_reuses_the_account_and_the_certificates(authority: Authority) -> None:
    edge = authority.edge()
    before = [authority.certificate(edge, host) for host in HOSTS]
    assert edge.process.stop() == 0

    # Hosts are taken in order, so once the new one is certified the old ones have been passed over.
    added = "wiki.selvedge.test"
    edge = authority.edge((*HOSTS, added))
    authority.certificate(edge, added)
    assert [authority.certificate(edge, host) for host in HOSTS] == before
    assert (authority.accounts(), authority.orders()) == (1, 3)


def test_stored_certificates_are_served_while_the_authority_is_down(authority: Authority) -> None:
    edge = authority.edge()
    before = [authority.certificate(edge, host) for host in HOSTS]
    assert edge.process.stop() == 0
    authority.pebble.kill()
    edge = authority.edge()
    assert [authority.certificate(edge, host) for host in HOSTS] == before


def test_renewal_swaps_the_certificate_and_drops_no_connection(programs: Programs) -> None:
    host = HOSTS[0]
    authority = Authority(programs, validity=120)
    edge = authority.edge((host,), acme='renew_before = "116s"')
    authority.certificate(edge, host)
    with authority.connect(edge, host) as kept:
        first = kept.getpeercert(binary_form=True)
        assert front_page(kept) == (200, b"from the origin")

        def renewed() -> bool:
            # A handshake that fails during the swap fails the test.
            with authority.connect(edge, host) as connection:
                return connection.getpeercert(binary_form=True) != first

        edge.process.until("the certificate is renewed", renewed)
        assert front_page(kept) == (200, b"from the origin")
    assert authority.accounts() == 1


def test_redirecting_to_https_spares_the_challenge(authority: Authority) -> None:
    host = HOSTS[0]
    edge = authority.edge((host,), tls="redirect_http = true")
    authority.certificate(edge, host)
    # Pebble would follow a redirect, so see that none was needed.
    edge.process.prints(r"/\.well-known/acme-challenge/\S+ 200 ")
    # A request that names no port came to port 80, so it is sent to 443.
    for asked, sent_to in ((host, host), (f"{host}:{authority.challenge_port}", f"{host}:{edge.tls_port}")):
        reply = fetch(f"{edge.url}/page?a=1", {"Host": asked})
        assert (reply.status, reply.headers["location"]) == (308, f"https://{sent_to}/page?a=1")


def test_a_failed_challenge_is_explained_and_plain_http_goes_on(authority: Authority, tmp_path: Path) -> None:
    host = HOSTS[0]
    edge = authority.edge((host,), reachable=False)
    edge.process.prints(f"cannot get a certificate for {host}: .*challenge.*trying again")
    assert not list(tmp_path.glob("acme/*/*.pem"))
    assert fetch(edge.url, {"Host": host}).body == b"from the origin"
