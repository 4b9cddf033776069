"""Certificates on demand from Pebble. The bounds on strangers' names are in tests/scenarios/tls."""

import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from authority import Answer, Authority, answering
from harness import PATIENCE, Programs, fetch

ONE, TWO, THREE = "one.customer.test", "two.customer.test", "three.customer.test"


class Customers:
    """The application that `ask` leads to."""

    def __init__(self, programs: Programs) -> None:
        self.approved = {ONE, TWO, THREE}
        self.asked: list[str] = []
        self.gates: dict[str, threading.Event] = {}
        self.url = programs.cleanups.enter_context(answering(self.answer))

    def answer(self, target: str, _: bytes) -> Answer:
        name = target.removeprefix("/is-customer?domain=")
        self.asked.append(name)
        if name in self.gates:
            self.gates[name].wait()
        return 200 if name in self.approved else 404, {}, ""

    def setting(self, more: str = "") -> str:
        return f'on_demand = {{ {more} ask = "{self.url}/is-customer" }}'


@pytest.fixture
def authority(programs: Programs) -> Authority:
    return Authority(programs)


@pytest.fixture
def customers(programs: Programs) -> Customers:
    return Customers(programs)


@pytest.mark.parametrize("hosts", [(), ("*.customer.test",)])
def test_the_first_handshakes_share_one_order_and_a_restart_needs_none(
    authority: Authority, customers: Customers, hosts: tuple[str, ...]
) -> None:
    edge = authority.edge(hosts, acme=customers.setting())
    with ThreadPoolExecutor(8) as pool:
        (issued,) = set(pool.map(lambda _: authority.served(edge, ONE), range(8)))
    assert issued
    assert authority.served(edge, "stranger.customer.test") is None
    assert (customers.asked, authority.orders()) == ([ONE, "stranger.customer.test"], 1)

    assert edge.process.stop() == 0
    edge = authority.edge(hosts, acme=customers.setting())
    assert authority.served(edge, ONE) == issued
    assert (len(customers.asked), authority.orders()) == (2, 1)


def test_the_hold_is_not_the_clients_time_and_holds_up_no_other_name(
    authority: Authority, customers: Customers
) -> None:
    # No plain port is reached, so TLS-ALPN proves each name while its own handshake is held.
    settings = authority.settings((), acme=customers.setting(), tls_port=authority.tls_challenge_port)
    edge = authority.programs.edge('limits.handshake_timeout = "2s"\n' + settings)
    customers.gates[ONE] = threading.Event()
    with ThreadPoolExecutor(1) as pool:
        held = pool.submit(authority.served, edge, ONE)
        edge.process.until("it has asked", lambda: customers.asked)
        assert authority.served(edge, TWO)
        # A later client that says nothing is dropped, so the timeout has passed for the first too.
        with socket.create_connection(("127.0.0.1", edge.tls_port), PATIENCE) as silent:
            assert silent.recv(1) == b""
        customers.gates[ONE].set()
        assert held.result()


def test_a_certificate_is_renewed_only_while_ask_approves_and_is_then_dropped(
    programs: Programs, customers: Customers, tmp_path: Path
) -> None:
    authority = Authority(programs, validity=8)
    edge = authority.edge((), acme=customers.setting() + '\nrenew_before = "4s"')
    assert authority.served(edge, TWO)
    customers.approved.remove(TWO)
    first = authority.served(edge, ONE)
    assert first
    # It is renewed with no handshake, though another process got it.
    assert edge.process.stop() == 0
    edge = authority.edge((), acme=customers.setting() + '\nrenew_before = "4s"')
    edge.process.prints(f"got a certificate for {ONE}")
    assert authority.served(edge, ONE) not in (first, None)
    edge.process.prints(f"the certificate for {TWO} is not renewed.*`ask` answers 404")
    edge.process.until("its file is removed", lambda: not list(tmp_path.glob(f"acme/*/{TWO}.pem")))
    assert f"got a certificate for {TWO}" not in edge.process.output()


def test_a_reload_turns_it_on(authority: Authority, customers: Customers) -> None:
    hosts = ("www.selvedge.test", "*.customer.test")
    edge = authority.edge(hosts)
    edge.process.prints(r"\*\.customer\.test gets no certificate; set `dns_hook` or `on_demand`")
    assert authority.served(edge, ONE) is None
    assert edge.config
    edge.config.write_text(authority.settings(hosts, acme=customers.setting()))
    assert fetch(f"{edge.admin}/reload", method="POST").status == 200
    assert authority.served(edge, ONE)


def test_in_a_fleet_one_node_orders_and_orders_per_hour_is_shared(
    authority: Authority, customers: Customers
) -> None:
    edges = [
        authority.programs.edge(
            authority.node_settings(node, (), customers.setting("orders_per_hour = 2,")), port
        )
        for node, port in enumerate((authority.challenge_port, 0, 0))
    ]
    with ThreadPoolExecutor(3) as pool:
        (issued,) = set(pool.map(lambda edge: authority.served(edge, ONE), edges))
    assert issued
    assert authority.served(edges[1], TWO)
    assert authority.served(edges[2], THREE) is None
    edges[2].process.prints("`on_demand.orders_per_hour`, 2, is used up")
    assert authority.served(edges[2], TWO) == authority.served(edges[1], TWO)
    assert authority.orders() == 2
