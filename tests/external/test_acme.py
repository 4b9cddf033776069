"""Certificates by ACME from pebble, which really tries each challenge. All of it is on loopback."""

import base64
import http.client
import re
import ssl
import stat
from pathlib import Path

import pytest

from authority import HOSTS, Answer, Authority
from harness import PATIENCE, ROOT, Edge, Programs, binary, fetch, free_port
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

    # All hosts are looked at together, so once the new one is certified the old ones have been passed over.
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
    programs = authority.programs

    def settings(node: int, certified: bool) -> str:
        return authority.node_settings(node, HOSTS if certified else ("wiki.selvedge.test",))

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
    assert len({authority.certificate(edge, host) for host in (*HOSTS, host)}) == 2
    edge.process.prints("the certificate is in use, but a restart will lose it")
    assert authority.orders() == 2


def test_a_certificate_is_renewed_when_the_authority_asks(authority: Authority) -> None:
    host, asked = HOSTS[0], []

    def advise(target: str, _: bytes) -> Answer:
        """The renewal information that this version of Pebble lacks."""
        asked.append(target)
        window = {"start": "2020-01-01T00:00:00Z", "end": "2020-01-02T00:00:00Z"}
        return 200, {"Retry-After": "21600"}, {"suggestedWindow": window}

    authority.take_over("renewalInfo", advise)
    edge = authority.edge((host,))
    first = authority.certificate(edge, host)
    assert edge.process.stop() == 0
    edge = authority.edge((host,))
    edge.process.until("it is renewed", lambda: authority.certificate(edge, host) != first)
    assert re.fullmatch(r"/renewalInfo/[\w-]+\.[\w-]+", asked[0])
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


def test_tls_alpn_is_used_when_there_is_no_plain_listener(authority: Authority, tmp_path: Path) -> None:
    settings = authority.settings(tls_port=authority.tls_challenge_port)
    (tmp_path / "edge.toml").write_text("server.listen = []\n" + settings)
    process = authority.programs.start(binary("selvedge"), "serve", "--admin", "0")
    edge = Edge(process, "", "", process.prints(r"listening on (https://\S+)")[1])
    for host in HOSTS:
        authority.certificate(edge, host)
        with authority.connect(edge, host) as connection:
            assert front_page(connection) == (200, b"from the origin")
    assert authority.orders() == len(HOSTS)


def test_tls_alpn_follows_a_failed_http_challenge_and_is_then_tried_first(authority: Authority) -> None:
    edge = authority.programs.edge(authority.settings(HOSTS[:1], tls_port=authority.tls_challenge_port))
    authority.certificate(edge, HOSTS[0])
    edge.process.prints("has passed the TLS-ALPN challenge, after the HTTP challenge failed")
    assert authority.orders() == 2

    assert edge.config
    edge.config.write_text(authority.settings(HOSTS, tls_port=authority.tls_challenge_port))
    assert fetch(f"{edge.admin}/reload", method="POST").status == 200
    authority.certificate(edge, HOSTS[1])
    assert authority.orders() == 3


def test_in_a_fleet_any_node_answers_tls_alpn(authority: Authority) -> None:
    # Pebble reaches only the TLS port of the first node, which does not know the other's name.
    first = authority.programs.edge(
        authority.node_settings(0, HOSTS[:1], tls_port=authority.tls_challenge_port)
    )
    second = authority.programs.edge(authority.node_settings(1, HOSTS[1:]))
    authority.certificate(second, HOSTS[1])
    assert authority.served(first, HOSTS[1]) is None


def test_an_external_account_is_bound_on_each_node_and_its_key_is_never_logged(programs: Programs) -> None:
    key, wrong = (base64.urlsafe_b64encode(bytes(range(n, n + 32))).decode() for n in (220, 0))
    authority = Authority(
        programs, externalAccountBindingRequired=True, externalAccountMACKeys={"customer": key.rstrip("=")}
    )
    eab = 'eab = { key_id = "customer", hmac = { env = "EAB_HMAC" } }'
    for acme, hmac, advice in (("", key, "set `tls.acme.eab`"), (eab, wrong, "check `key_id` and `hmac`")):
        edge = programs.edge(authority.settings(acme=acme), env={"EAB_HMAC": hmac})
        edge.process.prints(f"cannot make an account: the authority says .*{advice}")
        edge.process.kill()
    assert authority.orders() == 0

    for node, port in enumerate((authority.challenge_port, 0)):
        settings = authority.node_settings(node, HOSTS[: node + 1], eab)
        authority.certificate(programs.edge(settings, port, env={"EAB_HMAC": key}), HOSTS[node])
    logs = "".join(process.output() for process in programs.started if process.name == "selvedge")
    assert key[:20] not in logs
    assert wrong[:20] not in logs


def test_a_refused_name_gets_the_authoritys_words_and_holds_up_no_other(programs: Programs) -> None:
    authority = Authority(programs, domainBlocklist=[HOSTS[0]])
    edge = authority.edge()
    authority.certificate(edge, HOSTS[1])
    line = edge.process.prints(f"cannot get a certificate for {HOSTS[0]}: (.*)")[1]
    assert re.fullmatch(
        r'the authority says ".*forbidden.*" \(rejectedIdentifier\); trying again in 10m', line
    )


def test_a_rate_limit_holds_for_the_fleet_and_across_a_reload_and_a_restart(authority: Authority) -> None:
    programs, orders = authority.programs, []

    def limit(target: str, _: bytes) -> Answer:
        orders.append(target)
        problem = {"type": "urn:ietf:params:acme:error:rateLimited", "detail": "too many certificates"}
        return 429, {"Retry-After": "86400"}, problem

    def start(node: int) -> Edge:
        return programs.edge(authority.node_settings(node, HOSTS[:1]))

    def has_saved(node: int) -> bool:
        return any(
            HOSTS[0] in file.read_text() for file in programs.folder.glob(f"acme-{node}/*/limits.json")
        )

    authority.take_over("newOrder", limit)
    words = r'the authority says "too many certificates" \(rateLimited\)'
    # This node does not know the name, so it never asks about it. It has to be told.
    on_demand = f'on_demand.ask = "{authority.origin}/nobody"'
    told = programs.edge(authority.node_settings(0, (), on_demand))
    assert authority.served(told, "stranger.test") is None
    limited = start(1)
    limited.process.prints(f"{words}; trying again in 1day")
    told.process.until("it has saved the wait", lambda: has_saved(0))

    # A change to [tls.acme] makes a node forget its own failures, and look at the name again.
    assert limited.config
    limited.config.write_text(authority.node_settings(1, HOSTS[:1], 'renew_before = "10d"'))
    assert fetch(f"{limited.admin}/reload", method="POST").status == 200
    limited.process.prints(f"{words}; waiting until")

    late = start(2)
    late.process.prints(f"{words}; waiting until")
    assert [edge.process.stop() for edge in (told, limited, late)] == [0, 0, 0]
    start(0).process.prints(f"{words}; waiting until")
    assert len(orders) == 1


def test_an_account_that_the_authority_has_lost_is_replaced_once(
    authority: Authority, tmp_path: Path
) -> None:
    edge = authority.edge(("wiki.selvedge.test",))
    authority.certificate(edge, "wiki.selvedge.test")
    assert edge.process.stop() == 0
    (file,) = tmp_path.glob("acme/*/account.json")
    file.write_text(re.sub(r"/my-account/\w+", "/my-account/ffff", file.read_text()))
    edge = authority.edge()
    for host in HOSTS:
        edge.process.prints(f"for {host}(: the authority no longer knows the account|, valid until)")
    assert edge.config
    edge.config.write_text(authority.settings(acme='renew_before = "10d"'))
    assert fetch(f"{edge.admin}/reload", method="POST").status == 200
    for host in HOSTS:
        authority.certificate(edge, host)
    assert authority.accounts() == 2


def test_tls_and_acme_can_appear_by_a_reload(authority: Authority) -> None:
    edge = authority.programs.edge_for(authority.origin)
    assert edge.config
    edge.config.write_text(authority.settings(HOSTS[:1], tls_port=authority.tls_challenge_port))
    assert fetch(f"{edge.admin}/reload", method="POST").status == 200
    edge.tls_url = f"https://127.0.0.1:{authority.tls_challenge_port}"
    authority.certificate(edge, HOSTS[0])
