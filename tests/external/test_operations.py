"""The admin API against promtool and schemathesis, and the examples as their readers run them."""

import json
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlencode, urlsplit

import pytest

from harness import HERE, ROOT, Edge, Programs, binary, fetch, free_port, run, until

TOKEN = "operations-token"
AUTHORISED = {"Authorization": f"Bearer {TOKEN}"}


@pytest.fixture
def edge(programs: Programs, tmp_path: Path) -> Edge:
    """With a disk, a cluster and a webhook, so that every route and metric is live."""
    port = free_port()
    programs.start("nats-server", "-js", "-sd", "nats", "-a", "127.0.0.1", "-p", str(port)).listens(port)
    (tmp_path / "site").mkdir()
    edge = programs.edge(f"""
        admin.token = "{TOKEN}"
        disk = {{ path = "store", size = "16MiB" }}
        cluster = {{ node = "edge-1", nats = "127.0.0.1:{port}", listen = 0, secret = "shared" }}
        site = [{{ origins = "{programs.file_server(tmp_path / "site")}", ttl = 600, tags = "all" }}]
        webhook = [{{ name = "cms", provider = "token", secret = "hook-secret" }}]
    """)
    assert [fetch(edge.url).outcome for _ in range(2)] == ["200 MISS", "200 HIT"]
    return edge


def test_promtool_accepts_the_metrics(edge: Edge) -> None:
    metrics = fetch(f"{edge.admin}/metrics", AUTHORISED).body
    checked = subprocess.run(["promtool", "check", "metrics"], input=metrics, capture_output=True)
    assert (checked.returncode, checked.stdout + checked.stderr) == (0, b"")
    assert b"\nselvedge_cluster_current 1\n" in metrics
    manual = (ROOT / "docs/monitoring.md").read_text()
    assert [n for n in re.findall(r"# TYPE selvedge_(\w+)", metrics.decode()) if f"`{n}`" not in manual] == []


def test_promtool_passes_a_test_of_every_alert() -> None:
    folder = ROOT / "deploy/prometheus"
    run("promtool", "test", "rules", folder / "alerts.test.yml")
    alerts = re.findall(r"- alert: (\w+)", (folder / "alerts.yml").read_text())
    assert re.findall(r"- alertname: (\w+)", (folder / "alerts.test.yml").read_text()) == alerts


def test_prometheus_has_data_for_every_alert_and_every_query_of_the_dashboard(
    edge: Edge, programs: Programs
) -> None:
    folder, port = shutil.copytree(ROOT / "deploy/prometheus", programs.folder / "prometheus"), free_port()
    (folder / "admin-token").write_text(TOKEN)
    settings = folder / "prometheus.yml"
    settings.write_text(
        settings.read_text().replace("127.0.0.1:8081", urlsplit(edge.admin).netloc).replace("15s", "1s")
    )
    flags = [
        f"--config.file={settings}",
        f"--web.listen-address=127.0.0.1:{port}",
        "--storage.tsdb.path=data",
    ]
    programs.start("prometheus", *flags).prints("ready to receive web requests")

    def has_data(query: str) -> bool:
        query = re.sub(r"\$(instance|site)", ".*", query).replace("$__rate_interval", "1m")
        reply = fetch(f"http://127.0.0.1:{port}/api/v1/query?{urlencode({'query': query})}")
        assert reply.status == 200, (query, reply.body)
        return bool(json.loads(reply.body)["data"]["result"])

    until("it has two samples", lambda: has_data("rate(selvedge_purges_total[1m])"))
    dashboard = (ROOT / "deploy/grafana/dashboard.json").read_text()
    queries = [
        target["expr"] for panel in json.loads(dashboard)["panels"] for target in panel.get("targets", [])
    ]
    named = re.findall(r"selvedge_\w+", (folder / "alerts.yml").read_text() + dashboard)
    assert len(queries) > 20
    assert [query for query in queries + named if not has_data(query)] == []


def test_the_routes_keep_to_their_openapi_document(edge: Edge, programs: Programs) -> None:
    command = f"""run {edge.admin}/openapi.json --header "Authorization: Bearer {TOKEN}" --checks all
        --max-examples 25 --seed 1 --generation-database none --phases examples,coverage,fuzzing"""
    # No schema can say which hosts and sites are served, so a valid request may rightly get 400.
    command += " --exclude-checks positive_data_acceptance"
    # Its answer has no end.
    command += " --exclude-path /tail"
    hooks = {"SCHEMATHESIS_HOOKS": "schemathesis_hooks", "PYTHONPATH": str(HERE)}
    tester = programs.start(Path(sys.executable).with_name("schemathesis"), *shlex.split(command), env=hooks)
    assert tester.child.wait(120) == 0, tester.output()
    documented = set(re.findall(r'^    "(/[^"]*)"', (ROOT / "src/admin/openapi.json").read_text(), re.M))
    routed = re.findall(r'\.route\("(/[^"]*)"', (ROOT / "src/admin/mod.rs").read_text())
    assert {path.rstrip("/") or "/" for path in routed if not path.startswith("/.selvedge")} == documented


def test_the_fleet_example_does_what_it_prints(programs: Programs) -> None:
    fleet = programs.start(binary("fleet"), env={"TMPDIR": str(programs.folder)})
    fleet.prints("Ctrl-C stops")
    steps = re.findall(r"^  (curl .*?) +# (\w+)", fleet.output(), re.M)
    answers = [run(*shlex.split(command), "--silent", "--include") for command, _ in steps]
    assert [expected for _, expected in steps] == ["MISS", "HIT", "HIT", "200", "MISS"]
    for (_, expected), answer in zip(steps, answers, strict=True):
        assert f"x-cache: {expected}" in answer or answer.startswith(f"HTTP/1.1 {expected}")
    assert "fetch number 2" in answers[-1]
    assert fleet.stop() == 0


def test_the_embedding_example_purges_by_a_call() -> None:
    assert run(binary("embed")) == "MISS: It costs 10\nHIT: It costs 10\nMISS: It costs 12\n"


def test_bash_completes_a_flag() -> None:
    script = """source <("$0" completions bash); COMP_WORDS=(selvedge purge --ta); COMP_CWORD=2
        _selvedge selvedge --ta purge; echo "${COMPREPLY[@]}" """
    assert run("bash", "-c", script, binary("selvedge")) == "--tag\n"
