"""Behind HAProxy by the PROXY protocol, before a gRPC server, and on sockets from systemd."""

import json
import queue
import re
import signal
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

from harness import PATIENCE, Edge, Programs, binary, fetch, free_port, run, until, upgrade


@pytest.mark.parametrize("version", ["send-proxy", "send-proxy-v2"])
def test_haproxy_names_the_client(programs: Programs, version: str) -> None:
    here, (plain, by_socket, secure) = programs.folder, (free_port() for _ in range(3))
    programs.certificate("site.test")
    origin = programs.nginx('return 200 "$http_x_forwarded_for $http_x_forwarded_proto";')
    (here / "edge.toml").write_text(f"""
        server = {{ listen = [0, "unix:edge.sock"], proxy_protocol = true, trusted_proxies = "127.0.0.1" }}
        tls = {{ listen = 0, certs = [{{ cert = "site.pem", key = "site.key" }}] }}
        admin.listen = 0
        site = [{{ origins = "127.0.0.1:{origin}", deny = "127.0.0.66" }}]
    """)
    edge = programs.start(binary("selvedge"), "serve")
    servers = {
        plain: edge.prints(r"listening on http://(\S+)")[1],
        by_socket: f"unix@{here}/edge.sock",
        secure: edge.prints(r"listening on https://(\S+)")[1],
    }
    check = "option httpchk GET /.selvedge/readyz"
    (here / "haproxy.cfg").write_text(
        "".join(
            f"listen p{port}\n mode tcp\n bind 127.0.0.1:{port}\n {check * (port != secure)}\n"
            f" server edge {server} {version} check inter 20ms\n"
            for port, server in servers.items()
        )
    )
    haproxy = programs.start("haproxy", "-db", "-f", "haproxy.cfg")
    for port in servers:
        haproxy.listens(port)
        scheme = "https" if port == secure else "http"
        curl = (
            "curl",
            "-sSk",
            "-H",
            "X-Forwarded-For: 10.0.0.1",
            f"{scheme}://127.0.0.1:{port}/",
            "--interface",
        )
        assert run(*curl, "127.0.0.5") == f"127.0.0.5 {scheme}"
        assert run(*curl, "127.0.0.66").startswith("403")
    assert "DOWN" not in haproxy.output()
    assert "WARN" not in edge.output()


def test_no_post_is_lost_when_an_http2_origin_closes_its_connections(programs: Programs) -> None:
    programs.nginx(f"listen unix:{programs.folder}/h2.sock http2; keepalive_requests 20; return 200 ok;")
    edge = programs.edge('[[site]]\norigins = "unix:h2.sock"\norigin_http2 = true')
    (programs.folder / "form").write_text("a=1")
    report = run("ab", "-q", "-n1500", "-c40", "-p", programs.folder / "form", f"{edge.url}/", timeout=120)
    assert re.findall(r"(?:Failed requests|Non-2xx responses): +(\d+)", report) == ["0"], report
    assert (programs.folder / "access.log").read_text().count("POST") == 1500


def shout(message: bytes, context: grpc.ServicerContext) -> bytes:
    if not message:
        context.abort(grpc.StatusCode.INVALID_ARGUMENT, "nothing to shout")
    context.set_trailing_metadata([("length", str(len(message)))])
    return message.upper()


WATCHES: queue.SimpleQueue[str] = queue.SimpleQueue()


def watch(_: object, context: grpc.ServicerContext) -> Iterator[bytes]:
    """A stream that has no first message for as long as its call lasts."""
    ended = threading.Event()
    context.add_callback(ended.set)
    WATCHES.put("began")
    WATCHES.put("cancelled" if ended.wait(PATIENCE) else "ran on")
    yield from ()


@pytest.fixture
def before_grpc(programs: Programs) -> Iterator[tuple[Edge, grpc.Channel]]:
    server = grpc.server(ThreadPoolExecutor(8))
    methods = {
        "Shout": grpc.unary_unary_rpc_method_handler(shout),
        "Watch": grpc.unary_stream_rpc_method_handler(watch),
        "Talk": grpc.stream_stream_rpc_method_handler(lambda heard, _: (line.upper() for line in heard)),
    }
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("Echo", methods)])
    server.add_insecure_port(f"unix:{programs.folder}/grpc.sock")
    server.start()
    edge = programs.edge('[[site]]\norigins = "unix:grpc.sock"\norigin_http2 = true')
    with grpc.insecure_channel(edge.url.removeprefix("http://"), [("grpc.enable_http_proxy", 0)]) as channel:
        yield edge, channel
    server.stop(0).wait()


def test_grpc_calls_pass_with_their_status_and_trailers(before_grpc: tuple[Edge, grpc.Channel]) -> None:
    call = before_grpc[1].unary_unary("/Echo/Shout")
    reply, details = call.with_call(b"a" * 3_000_000, PATIENCE)
    assert (reply == b"A" * 3_000_000, dict(details.trailing_metadata())) == (True, {"length": "3000000"})
    with pytest.raises(grpc.RpcError) as refused:
        call(b"", PATIENCE)
    assert (refused.value.code(), refused.value.details()) == (
        grpc.StatusCode.INVALID_ARGUMENT,
        "nothing to shout",
    )
    at_once = [call.future(b"%d" % number, PATIENCE) for number in range(300)]
    assert [future.result() for future in at_once] == [b"%d" % number for number in range(300)]


def test_cancelled_grpc_calls_end_at_the_origin(before_grpc: tuple[Edge, grpc.Channel]) -> None:
    channel = before_grpc[1]
    for _ in range(260):
        call = channel.unary_stream("/Echo/Watch")(b"changes")
        assert WATCHES.get(timeout=PATIENCE) == "began"
        call.cancel()
        assert WATCHES.get(timeout=2 * PATIENCE) == "cancelled"
    assert channel.unary_unary("/Echo/Shout")(b"a", PATIENCE) == b"A"


def test_a_grpc_dialogue_goes_on_through_an_upgrade(before_grpc: tuple[Edge, grpc.Channel]) -> None:
    (edge, channel), lines = before_grpc, queue.SimpleQueue()
    replies = channel.stream_stream("/Echo/Talk")(iter(lines.get, None), PATIENCE)
    try:
        for line in (b"one", b"two", b"three"):
            lines.put(line)
            assert next(replies) == line.upper()
            upgrade(edge)
            assert channel.unary_unary("/Echo/Shout")(line, PATIENCE) == line.upper()
    finally:
        lines.put(None)
    assert (list(replies), replies.code()) == ([], grpc.StatusCode.OK)


def test_sockets_from_systemd_are_served_and_handed_on(programs: Programs) -> None:
    named, admin, unnamed = (free_port() for _ in range(3))
    (programs.folder / "edge.toml").write_text(
        f'server.listen = {named}\nadmin.listen = {admin}\nsite = [{{ respond = {{ body = "up" }} }}]'
    )
    sockets = [f"--listen=127.0.0.1:{port}" for port in (admin, unnamed, named)]
    sockets.append(f"--listen={programs.folder}/edge.sock")
    process = programs.start("systemd-socket-activate", *sockets, binary("selvedge"), "serve")
    process.prints(r"Listening on \S+edge.sock")
    edge = Edge(process, f"http://127.0.0.1:{named}", f"http://127.0.0.1:{admin}", None)
    for _ in range(2):
        assert [fetch(url).body for url in (edge.url, f"http://127.0.0.1:{unnamed}")] == [b"up", b"up"]
        assert run("curl", "-sS", "--unix-socket", programs.folder / "edge.sock", "http://a/") == "up"
        upgrade(edge)


def test_wrk_sees_no_error_across_upgrades(programs: Programs) -> None:
    edge = programs.edge_for(f"http://127.0.0.1:{programs.nginx('expires 1h; return 200 page;')}")
    load = programs.start("wrk", "-t1", "-c32", "-d120", "--timeout", "30", edge.url)
    for _ in range(10):
        until("the load has come", lambda: json.loads(fetch(f"{edge.admin}/stats").body)["hits"] > 100)
        upgrade(edge)
    load.child.send_signal(signal.SIGINT)
    load.prints("Transfer/sec")
    assert not re.search("Socket errors|Non-2xx", load.output()), load.output()
