"""examples/three-sites.toml, before nginx on a Unix socket, a file server, and MinIO."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote

import boto3
import pytest

from harness import APPS, ROOT, Edge, Programs, fetch, free_port, run

KEYS = {"AWS_ACCESS_KEY_ID": "edge-reader", "AWS_SECRET_ACCESS_KEY": "a/secret+key"}
NAMES = ["a b+c.txt", "café (1)&=@:,.txt", "100%.txt", "what?#.txt", "~tilde/[x]*'.txt"]
LARGE = bytes(range(256)) * 20_000


@dataclass
class Bucket:
    url: str
    client: Any


@pytest.fixture
def bucket(programs: Programs) -> Bucket:
    """The edge is given the keys to everything, so that only the edge keeps visitors in."""
    port = free_port()
    settings = {
        "MINIO_ROOT_USER": KEYS["AWS_ACCESS_KEY_ID"],
        "MINIO_ROOT_PASSWORD": KEYS["AWS_SECRET_ACCESS_KEY"],
        "MINIO_SITE_REGION": "eu-west-1",
        "MINIO_BROWSER": "off",
        "MINIO_UPDATE": "off",
        "HOME": str(programs.folder),
    }
    server = programs.start(
        APPS / "minio/bin/minio", "server", "objects", f"--address=127.0.0.1:{port}", env=settings
    )
    server.prints("API: ")
    url = f"http://127.0.0.1:{port}"
    client = boto3.client(
        "s3", "eu-west-1", endpoint_url=url, **{name.lower(): key for name, key in KEYS.items()}
    )
    client.create_bucket(Bucket="my-bucket")
    objects = {"public/index.html": b"files", "public/large.bin": LARGE, "private/pay.txt": b"classified"}
    for name, body in {**objects, **{f"public/{name}": name.encode() for name in NAMES}}.items():
        client.put_object(Bucket="my-bucket", Key=name, Body=body)
    assert fetch(f"{url}/my-bucket/public/index.html").status == 403
    return Bucket(url, client)


def folder_with(path: Path, page: str) -> Path:
    path.mkdir()
    (path / "index.html").write_text(page)
    return path


def test_the_example_serves_all_three(programs: Programs, bucket: Bucket) -> None:
    here = programs.folder
    programs.nginx(f"listen unix:{here}/app.sock; root {folder_with(here / 'live', 'live')};")
    nginx = programs.started[-1]
    (here / "down.html").write_text("<h1>Back soon</h1>")
    run("htpasswd", "-B", "-b", "-c", here / "staging.htpasswd", "ada", "secret")
    programs.certificate("example.com", "*.example.com")
    settings = (ROOT / "examples/three-sites.toml").read_text()
    for theirs, ours in {
        '":443"': "0",
        'acme = { contact = "ops@example.com" }': 'certs = [{ cert = "site.pem", key = "site.key" }]',
        "/var/cache/selvedge": "cache",
        "/run/app/": "",
        "http://127.0.0.1:3001": programs.file_server(folder_with(here / "staging", "draft")),
        "https://s3.eu-west-1.amazonaws.com": bucket.url,
    }.items():
        assert theirs in settings
        settings = settings.replace(theirs, ours)
    edge = programs.edge(settings, env=KEYS)

    def curl(url: str, *more: str) -> str:
        route = ("--cacert", here / "site.pem", "--connect-to", f":443:127.0.0.1:{edge.tls_port}")
        return run("curl", "-sS", *route, "-w", " %{http_code} %header{x-cache}", *more, f"https://{url}")

    assert fetch(edge.url, {"Host": "staging.example.com"}).status == 308
    assert [curl("example.com/") for _ in range(2)] == ["live 200 MISS", "live 200 HIT"]
    assert curl("example.com/%41dmin/").endswith(" 403 BYPASS")

    assert [curl("staging.example.com/", "-u", "ada:secret") for _ in range(2)] == [
        "draft 200 MISS",
        "draft 200 HIT",
    ]
    assert curl("staging.example.com/", "-u", "ada:wrong").endswith(" 401 BYPASS")
    assert "Disallow: /\n 200" in curl("staging.example.com/robots.txt", "--anyauth", "-u", "ada:secret")

    assert [curl("files.example.com/") for _ in range(2)] == ["files 200 MISS", "files 200 HIT"]
    assert [curl("files.example.com/gone") for _ in range(2)][1] == "<h1>No such file</h1> 404 HIT"

    nginx.kill()
    assert curl("example.com/new") == "<h1>Back soon</h1> 502 MISS"
    assert not any(key in edge.process.output() for key in KEYS.values())


def edge_for(programs: Programs, bucket: Bucket, more: str, keys: dict[str, str] = KEYS) -> Edge:
    s3 = re.findall(r"^s3 = .*", (ROOT / "examples/three-sites.toml").read_text(), re.M)[0]
    return programs.edge(f'[[site]]\norigins = "{bucket.url}"\n{s3}\ndefault_ttl = 600\n{more}', env=keys)


def test_the_bucket_accepts_the_signature_on_every_kind_of_read(programs: Programs, bucket: Bucket) -> None:
    more = 'rewrite = "/my-bucket/public/*"\nhealth_check = "/my-bucket/public/index.html"\n'
    edge = edge_for(
        programs, bucket, more + '[cache]\nmax_object = "2MiB"\n[disk]\npath = "c"\nsize = "64MiB"'
    )
    for name in NAMES:
        for spelling in (quote(name), quote(name, safe="/+()&=@:,*'[]~")):
            assert fetch(f"{edge.url}/{spelling}").body == name.encode(), spelling
    assert fetch(f"{edge.url}/large.bin", {"Range": "bytes=4000000-4000009"}).body == LARGE[4000000:4000010]
    assert [fetch(f"{edge.url}/large.bin").body == LARGE for _ in range(2)] == [True, True]
    assert fetch(f"{edge.url}/index.html", method="HEAD").headers["content-length"] == "5"
    assert fetch(f"{edge.url}/index.html").outcome == "200 MISS"
    edge.command("purge", "--soft", "--url", "/index.html")
    assert fetch(f"{edge.url}/index.html").outcome == "200 REVALIDATED"
    assert "health check" not in edge.process.output()


@pytest.mark.parametrize("prefix", ["", "/*", "/my-bucket/*", "/my-bucket/public/*"])
def test_a_visitor_can_do_nothing_else_with_it(programs: Programs, bucket: Bucket, prefix: str) -> None:
    edge = edge_for(programs, bucket, f'rewrite = "{prefix}"' if prefix else "")
    page = "/my-bucket/public/index.html".removeprefix(prefix.removesuffix("/*"))
    for query in ("acl", "tagging", "attributes", "uploadId=1", "versionId=1", "response-content-type=a/b"):
        reply = fetch(f"{edge.url}{page}?{query}")
        assert (reply.body, reply.headers["content-type"]) == (b"files", "binary/octet-stream"), query
    listings = [
        "/",
        "/?list-type=2",
        "/my-bucket",
        "/my-bucket?versions",
        "/my-bucket/",
        "/my-bucket/.",
        "/%20",
    ]
    climbs = [f"{page}/{up}/{up}/private/pay.txt" for up in ("..", "%2e%2e", "%252e%252e", ".%2E", "..;")]
    others = [
        "/..%2Fprivate/pay.txt",
        "/..%5Cprivate/pay.txt",
        "/minio/admin/v3/info",
        "/%6dinio/admin/v3/info",
    ]
    for path in [*listings, *climbs, *others]:
        reply = fetch(edge.url + path)
        assert reply.status in (400, 404), path
        assert not re.search(rb"classified|pay\.txt|<", reply.body), path
    for method in ("PUT", "DELETE", "POST"):
        assert fetch(edge.url + page, method=method, body=b"defaced").status == 405
    assert bucket.client.get_object(Bucket="my-bucket", Key="public/index.html")["Body"].read() == b"files"


def test_a_wrong_key_is_a_failure_of_the_origin(programs: Programs, bucket: Bucket) -> None:
    edge = edge_for(programs, bucket, "", {**KEYS, "AWS_SECRET_ACCESS_KEY": "wrong"})
    assert fetch(f"{edge.url}/my-bucket/public/index.html").status == 502


@pytest.mark.parametrize("flag", ["-B", "-2", "-5"])
def test_each_strong_hash_of_htpasswd_is_read(programs: Programs, flag: str) -> None:
    line = run("htpasswd", "-n", "-b", flag, "zoë", "pass:wörd")
    edge = programs.edge(
        '[[site]]\nbasic_auth = { env = "USERS" }\nrespond = { body = "in" }', env={"USERS": line}
    )
    assert run("curl", "-s", "-u", "zoë:pass:wörd", edge.url) == "in"
    assert run("curl", "-s", "-u", "zoë:pass", edge.url).startswith("401")
