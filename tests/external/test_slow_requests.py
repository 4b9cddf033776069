"""docs/slow-requests.md. Spans are read with OpenTelemetry's own protobuf definitions for Python."""

import time
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import Span

from harness import Programs, in_background, until
from manual import Terminal

TRACE = "4bf92f3577b34da6a3ce929d0e0e4736"


class Server(ThreadingHTTPServer):
    """Both the application and the collector."""

    traceparent: str
    exports: list[tuple[str, str, ExportTraceServiceRequest]]


class Handler(BaseHTTPRequestHandler):
    server: Server

    def do_GET(self) -> None:
        self.server.traceparent = self.headers.get("traceparent", "")
        if self.path == "/report":
            time.sleep(0.5)
        self.answer()

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["Content-Length"]))
        export = ExportTraceServiceRequest.FromString(body)
        self.server.exports.append((self.path, self.headers["Content-Type"], export))
        self.answer()

    def answer(self) -> None:
        self.send_response(200)
        self.send_header("Cache-Control", "max-age=600")
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, format: str, *args: object) -> None:
        pass


@pytest.fixture
def server() -> Iterator[Server]:
    made = Server(("127.0.0.1", 0), Handler)
    made.exports = []
    with in_background(made):
        yield made


def attributes(owner) -> dict[str, object]:
    return {pair.key: getattr(pair.value, pair.value.WhichOneof("value")) for pair in owner.attributes}


def test_the_guide_and_its_spans(programs: Programs, server: Server) -> None:
    port = str(server.server_port)
    with Terminal(programs, "slow-requests.md", {"3000": port, "4318": port}) as terminal:
        terminal.serve(terminal.example("toml", "server_timing"))
        terminal.run("/slow")
        terminal.run("server-timing")

        terminal.serve(terminal.example("toml", "[tracing]"))
        before = time.time_ns()
        terminal.run("traceparent")
        until("the spans arrive", lambda: server.exports)
        until("the log has the trace", lambda: f"trace_id={TRACE}" in terminal.edge_log.read_text())

    [(path, content_type, export)] = server.exports
    assert (path, content_type) == ("/v1/traces", "application/x-protobuf")
    [resource] = export.resource_spans
    assert attributes(resource.resource)["service.name"] == "selvedge"
    spans = {span.name: span for span in resource.scope_spans[0].spans}
    request, call = spans["GET"], spans["origin"]
    assert (request.kind, call.kind) == (Span.SPAN_KIND_SERVER, Span.SPAN_KIND_CLIENT)
    assert (request.parent_span_id.hex(), call.parent_span_id) == ("00f067aa0ba902b7", request.span_id)
    assert server.traceparent == f"00-{call.trace_id.hex()}-{call.span_id.hex()}-01"
    assert request.trace_id.hex() == call.trace_id.hex() == TRACE
    expected = {"url.path": "/report", "http.response.status_code": 200, "selvedge.cache": "MISS"}
    assert expected.items() <= attributes(request).items()
    assert attributes(call)["selvedge.origin"] == f"http://127.0.0.1:{port}"

    times = [request.start_time_unix_nano, call.start_time_unix_nano]
    times += [call.end_time_unix_nano, request.end_time_unix_nano]
    assert times == sorted(times)
    assert times[2] - times[1] >= 0.5e9
    assert before - 1e9 < times[0] < time.time_ns()
