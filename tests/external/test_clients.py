"""Real clients that depend on details which a proxy may lose."""

import base64
import contextlib
import csv
import hashlib
import hmac
import re
import struct
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import ClassVar

import boto3
import pytest
from botocore.config import Config
from botocore.exceptions import ClientError

from harness import Edge, Programs, fetch, free_port, in_background, run


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def answer(self, status: int, body: bytes = b"", headers: dict[str, str] | None = None) -> None:
        self.send_response(status)
        for name, value in {"Content-Length": str(len(body)), **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body)


@contextlib.contextmanager
def edge_before(programs: Programs, handler: type[Handler], site: str = "") -> Iterator[Edge]:
    with in_background(ThreadingHTTPServer(("127.0.0.1", 0), handler)) as origin:
        yield programs.edge(f'[[site]]\norigins = ["http://127.0.0.1:{origin.server_port}"]\n{site}')


class Bucket(Handler):
    """Stores objects, and verifies Signature Version 4 without the client's library."""

    objects: ClassVar[dict[str, bytes]] = {}

    def is_signed(self, body: bytes) -> bool:
        fields = dict(re.findall(r"(\w+)=([^,]+)", self.headers.get("authorization", "")))
        if not fields:
            return False
        scope, names = fields["Credential"].partition("/")[2], fields["SignedHeaders"]
        path, _, query = self.path.partition("?")
        pairs = sorted(pair.partition("=")[::2] for pair in query.split("&") if pair)
        lines = "".join(f"{name}:{self.headers.get(name, '')}\n" for name in names.split(";"))
        sorted_query = "&".join("=".join(pair) for pair in pairs)
        request = "\n".join(
            (self.command, path, sorted_query, lines, names, hashlib.sha256(body).hexdigest())
        )
        digest = hashlib.sha256(request.encode()).hexdigest()
        key = b"AWS4secret"
        for part in (*scope.split("/"), f"AWS4-HMAC-SHA256\n{self.headers['x-amz-date']}\n{scope}\n{digest}"):
            key = hmac.digest(key, part.encode(), "sha256")
        return key.hex() == fields["Signature"]

    def serve(self) -> None:
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        path = self.path.partition("?")[0]
        if not self.is_signed(body):
            return self.answer(403)
        if self.command == "PUT":
            self.objects[path] = body
        if self.command == "DELETE":
            del self.objects[path]
            return self.answer(204)
        if (stored := self.objects.get(path)) is None:
            return self.answer(404)
        headers = {"ETag": '"v"', "Cache-Control": "max-age=600", "x-amz-meta-MixedCase": "kept"}
        if self.headers.get("if-none-match") == '"v"':
            return self.answer(304)
        if wanted := re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("range", "")):
            headers["Content-Range"] = f"bytes {wanted[1]}-{wanted[2]}/{len(stored)}"
            return self.answer(206, stored[int(wanted[1]) : int(wanted[2]) + 1], headers)
        return self.answer(200, b"" if self.command == "PUT" else stored, headers)

    do_GET = do_HEAD = do_PUT = do_DELETE = serve


@pytest.mark.parametrize("site", ["", 'sort_query = true\nstrip_query = ["version*"]\ncompress = true'])
def test_boto3s_signatures_hold(programs: Programs, site: str) -> None:
    with edge_before(programs, Bucket, site) as edge:

        def client(secret: str):
            config = Config(s3={"addressing_style": "path"}, retries={"total_max_attempts": 1}, proxies={})
            session = boto3.Session("key", secret, region_name="eu-west-1")
            return session.client("s3", endpoint_url=edge.url, config=config)

        s3, content = client("secret"), bytes(range(256)) * 4000
        for key in ("plain.bin", "a b+c/é~(1)//x"):
            at = {"Bucket": "bucket", "Key": key}
            s3.put_object(**at, Body=content, ContentType="text/plain", Metadata={"note": "one"})
            assert s3.head_object(**at)["ContentLength"] == len(content)
            assert s3.get_object(**at, VersionId="1", ResponseContentType="a/b")["Body"].read() == content
            assert s3.get_object(**at, Range="bytes=10-19")["Body"].read() == content[10:20]
            with pytest.raises(ClientError, match="304"):
                s3.get_object(**at, IfNoneMatch='"v"')
            with pytest.raises(ClientError, match="403"):
                client("wrong").get_object(**at)
            s3.delete_object(**at)
            with pytest.raises(ClientError, match="404"):
                s3.head_object(**at)


class Intranet(Handler):
    """Logs a connection in by NTLM's three messages, as IIS does. It believes any password."""

    challenged = False
    user = b""

    def do_GET(self) -> None:
        self.rfile.read(int(self.headers.get("content-length", 0)))
        message = base64.b64decode(self.headers.get("authorization", "").removeprefix("NTLM "))
        if message[8:9] == b"\x01":
            self.challenged = True
            challenge = b"NTLMSSP\0" + struct.pack("<IHHII", 2, 0, 0, 48, 0x202) + b"12345678" + bytes(16)
            return self.answer(
                401, headers={"WWW-Authenticate": f"NTLM {base64.b64encode(challenge).decode()}"}
            )
        if message[8:9] == b"\x03" and self.challenged:
            length, _, offset = struct.unpack_from("<HHI", message, 36)
            self.user = message[offset : offset + length]
        if not self.user:
            return self.answer(401, b"Who are you?", {"WWW-Authenticate": "NTLM"})
        return self.answer(200, b"[%s]" % self.user, {"Cache-Control": "max-age=600"})

    do_POST = do_GET


def test_curl_logs_in_by_ntlm_and_nobody_inherits_the_login(programs: Programs) -> None:
    with edge_before(programs, Intranet) as edge:
        for user in ("one", "two"):
            curl = ("curl", "--silent", "--ntlm", "--user", f"{user}:password")
            # The second URL is asked for on the same connection, with no credentials.
            assert run(*curl, f"{edge.url}/a", f"{edge.url}/b") == f"[{user}]" * 2
            assert run(*curl, "--data", "a=1", f"{edge.url}/form") == f"[{user}]"
            assert [fetch(f"{edge.url}/{path}").status for path in "abc"] == [401] * 3


class Pages(Handler):
    def do_GET(self) -> None:
        self.answer(200, b"a page", {"Cache-Control": self.path.removeprefix("/")})

    do_OPTIONS = do_GET


@pytest.mark.parametrize("lifetime", ["max-age=600", "no-store"])
def test_apache_bench_keeps_its_connections(programs: Programs, lifetime: str) -> None:
    with edge_before(programs, Pages) as edge:
        report = run("ab", "-k", "-n", "100", "-c", "4", f"{edge.url}/{lifetime}")
    counts = dict(re.findall(r"^([\w-]+) (?:requests|responses): +(\d+)", report, re.MULTILINE))
    assert counts == {"Complete": "100", "Failed": "0", "Keep-Alive": "100"}


@pytest.mark.parametrize("check", ["", "GET /.selvedge/readyz"], ids=["default", "readiness"])
def test_haproxys_health_check_passes(programs: Programs, check: str) -> None:
    with edge_before(programs, Pages) as edge:
        port = free_port()
        (programs.folder / "haproxy.cfg").write_text(
            f"""
            listen front
                mode http
                bind 127.0.0.1:{port}
                stats uri /stats
                option httpchk {check}
                server edge {edge.url.removeprefix("http://")} check inter 50ms
            """.rstrip()
            + "\n"
        )
        haproxy = programs.start("haproxy", "-db", "-f", "haproxy.cfg")
        haproxy.listens(port)

        def verdict() -> str | None:
            rows = csv.DictReader(fetch(f"http://127.0.0.1:{port}/stats;csv").body.decode().splitlines())
            status = next(row["check_status"] for row in rows if row["svname"] == "edge").removeprefix("* ")
            return None if status in ("", "INI") else status

        assert haproxy.until("the check has run", verdict) == "L7OK"
        assert fetch(f"http://127.0.0.1:{port}/no-store").body == b"a page"
