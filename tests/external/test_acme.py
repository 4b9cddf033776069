"""Certificates by ACME from pebble, which really fetches the HTTP challenge. All of it is on loopback."""

import contextlib
import http.client
import http.server
import json
import re
import ssl
import stat
from pathlib import Path

import pytest

from authority import HOSTS, Authority
from harness import PATIENCE, ROOT, Edge, Programs, binary, fetch, free_port, in_background
from release import health_check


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


def test_in_a_fleet_one_node_orders_and_all_answer_the_challenge(authority: Authority) -> None:
    programs, nats = authority.programs, free_port()
    programs.start("nats-server", "-js", "-sd", "nats", "-a", "127.0.0.1", "-p", str(nats)).prints("is ready")

    def settings(node: int, certified: bool) -> str:
        cluster = f"""
            [cluster]
            node = "node-{node}"
            nats = "nats://127.0.0.1:{nats}"
            listen = "127.0.0.1:0"
            secret = "a secret of this fleet alone"
        """
        hosts = HOSTS if certified else ("wiki.selvedge.test",)
        return cluster + authority.settings(hosts, acme=f'state_dir = "acme-{node}"')

    # Pebble reaches only the first node, which does not know the names until they are certified.
    first = programs.edge(settings(0, certified=False), port=authority.challenge_port)
    authority.certificate(first, "wiki.selvedge.test")
    others = [programs.edge(settings(node, certified=True)) for node in (1, 2)]
    issued = [authority.certificate(others[0], host) for host in HOSTS]
    (programs.folder / "edge.toml").write_text(settings(0, certified=True))
    assert fetch(f"{first.admin}/reload", method="POST").status == 200
    for node, edge in enumerate((first, *others)):
        assert [authority.certificate(edge, host) for host in HOSTS] == issued
        assert all(list(programs.folder.glob(f"acme-{node}/*/{host}.pem")) for host in HOSTS)
    assert authority.orders() == 1 + len(HOSTS)


def test_a_state_folder_that_cannot_be_written_is_refused_at_start(authority: Authority) -> None:
    programs = authority.programs
    (programs.folder / "edge.toml").write_text(authority.settings(acme='state_dir = "pebble.json/acme"'))
    edge = programs.start(binary("selvedge"), "serve", "--listen", "0", "--admin", "0")
    assert edge.child.wait(PATIENCE) != 0
    assert "set tls.acme.state_dir to a folder that the edge can write" in edge.output()
    assert authority.orders() == 0


def test_a_certificate_that_cannot_be_saved_is_used(authority: Authority, tmp_path: Path) -> None:
    host = HOSTS[0]
    (tmp_path / f"acme/127.0.0.1_{authority.port}_dir/{host}.pem").mkdir(parents=True)
    edge = authority.edge()
    # Hosts are taken in order, and again from the first.
    assert len({authority.certificate(edge, host) for host in (*HOSTS, host)}) == 2
    edge.process.prints("the certificate is in use, but a restart will lose it")
    assert authority.orders() == 2


def test_a_certificate_is_renewed_when_the_authority_asks(authority: Authority, tmp_path: Path) -> None:
    host, asked = HOSTS[0], []
    trust = ssl.create_default_context(cafile=tmp_path / "pebble.pem")
    with contextlib.closing(http.client.HTTPSConnection("127.0.0.1", authority.port, context=trust)) as api:
        api.request("GET", "/dir")
        directory = json.load(api.getresponse())

    class Advice(http.server.BaseHTTPRequestHandler):
        """Pebble's directory, with the renewal information that this version of it lacks."""

        def do_GET(self) -> None:
            answer = {**directory, "renewalInfo": f"https://127.0.0.1:{server.server_port}/renewal"}
            if self.path.startswith("/renewal/"):
                asked.append(self.path)
                answer = {"suggestedWindow": {"start": "2020-01-01T00:00:00Z", "end": "2020-01-02T00:00:00Z"}}
            self.send_response(200)
            self.send_header("Retry-After", "21600")
            self.send_header("Content-Length", str(len(json.dumps(answer))))
            self.end_headers()
            self.wfile.write(json.dumps(answer).encode())

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "pebble.pem", tmp_path / "pebble.key")
    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Advice)
    server.socket = context.wrap_socket(server.socket, server_side=True)
    with in_background(server):
        settings = authority.settings((host,)).replace(f":{authority.port}/", f":{server.server_port}/")
        edge = authority.programs.edge(settings, port=authority.challenge_port)
        first = authority.certificate(edge, host)
        assert edge.process.stop() == 0
        edge = authority.programs.edge(settings, port=authority.challenge_port)
        edge.process.until("it is renewed", lambda: authority.certificate(edge, host) != first)
    assert re.fullmatch(r"/renewal/[\w-]+\.[\w-]+", asked[0])
    assert authority.pebble.output().count("POST /finalize-order") == 2


def test_the_images_settings_suit_a_mounted_file(authority: Authority, tmp_path: Path) -> None:
    """The Dockerfile's variables and health check around the binary, with its folders moved into ours."""
    image, host = (ROOT / "Dockerfile").read_text().replace("\\\n", ""), HOSTS[0]
    variables = dict(re.findall(r"(\w+)=(\S+)", re.findall(r"^ENV (.*)", image, re.MULTILINE)[0]))
    assert variables["STATE_DIRECTORY"] in re.findall(r"--chown=65532:65532 \S+ (\S+)/", image)
    variables["STATE_DIRECTORY"] = str(tmp_path / "state")
    admin = free_port()
    mounted = f"""
        server.listen = "127.0.0.1:{authority.challenge_port}"
        admin.listen = "127.0.0.1:{admin}"
        disk = {{ path = "{tmp_path / "cache"}", size = "1MiB" }}
    """
    (tmp_path / "edge.toml").write_text(mounted + authority.settings((host,)))
    process = authority.programs.start(binary("selvedge"), "serve", env=variables)
    secure = process.prints(r"listening on (https://\S+)")[1]
    authority.certificate(Edge(process, "", "", secure), host)
    assert list(tmp_path.glob("state/acme/*/*.pem"))
    assert not (tmp_path / "acme").exists()

    program, *arguments = health_check()
    check = (binary(program), *arguments)
    assert authority.programs.start(*check).child.wait(PATIENCE) == 0
    assert process.stop() == 0
    assert authority.programs.start(*check).child.wait(PATIENCE) == 1
