"""What the Helm chart renders, read by the real binary."""

import base64
import json
import re
import subprocess
from pathlib import Path

import pytest
import yaml

from harness import ROOT, binary, run
from kubernetes import BIN, CHART, Object

SITE = '[[site]]\norigins = "http://web:3000"\n'
NATS = {"nats": {"urls": ["nats://nats:4222"]}}


def template(folder: Path, values: Object) -> subprocess.CompletedProcess[str]:
    (folder / "values.json").write_text(json.dumps(values))
    command = [BIN / "helm", "template", "edge", CHART, "--values", folder / "values.json"]
    return subprocess.run(command, capture_output=True, text=True)


def render(folder: Path, values: Object) -> dict[str, Object]:
    """The first object of each kind. The pod's files are written to `folder`."""
    rendered = template(folder, values)
    assert rendered.returncode == 0, rendered.stderr
    objects = {found["kind"]: found for found in reversed(list(yaml.safe_load_all(rendered.stdout)))}
    for name, text in objects["ConfigMap"]["data"].items():
        (folder / name).write_text(text)
    for name, encoded in objects.get("Secret", {"data": {}})["data"].items():
        (folder / name).write_bytes(base64.b64decode(encoded))
    return objects


def check(file: Path, *flags: str) -> Object:
    names = re.findall(r'env = "(\w+)"', file.read_text())
    return json.loads(
        run(binary("selvedge"), "check", file, "--json", *flags, env=dict.fromkeys(names, "x" * 64))
    )


@pytest.mark.parametrize("recipe", sorted((ROOT / "examples/recipes").iterdir()), ids=lambda file: file.stem)
def test_a_recipe_means_the_same_after_the_chart_even_as_windows_saves_it(
    recipe: Path, tmp_path: Path
) -> None:
    text = recipe.read_text().replace("127.0.0.1:6081", ":6081") + "\n[limits]\nconnections = 5000000\n"
    (tmp_path / "own.toml").write_text(text)
    objects = render(tmp_path, {"config": "\ufeff" + text.replace("\n", "\r\n")})
    own, rendered = (check(tmp_path / name, "--print") for name in ("own.toml", "edge.toml"))
    assert {key: rendered[key] for key in own} == own
    assert (6081 in [port["port"] for port in objects["Service"]["spec"]["ports"]]) == ("compat" in own)


def test_the_manuals_values_give_a_valid_file(tmp_path: Path) -> None:
    blocks = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs/kubernetes.md").read_text(), re.DOTALL)
    examples = [values for values in map(yaml.safe_load, blocks) if "kind" not in values]
    assert len(examples) >= 2
    for values in examples:
        render(tmp_path, values)
        assert check(tmp_path / "edge.toml")["valid"]


@pytest.mark.parametrize(
    ("limit", "size"), [("256Mi", 256 << 20), ("1.5G", 1.5e9), (2**33, 2**33), ("1Ti", 2**40)]
)
def test_the_memory_plan_follows_the_limit(limit: str | int, size: float, tmp_path: Path) -> None:
    render(tmp_path, {"config": SITE, "resources": {"limits": {"memory": limit}}})
    plan = check(tmp_path / "edge.toml")["memory"]
    assert 0.39 < plan["cache"] / size < 0.41
    assert 0.69 < plan["total"] / size < 0.875


@pytest.mark.parametrize(
    ("values", "restarts"),
    [
        ({"config": SITE + "default_ttl = 60\n[limits]\nconnections = 9000"}, False),
        ({"config": SITE + SITE + "hosts = 'b.test'"}, False),
        ({"trustedProxies": ["10.0.0.0/8"], "secrets": {"admin-token": "new"}, "files": {"a": "b"}}, False),
        ({"config": SITE + "memory = '10MiB'"}, True),
        ({"config": "server.threads = 3\n" + SITE}, True),
        ({"config": "cache.eviction = 'lru'\n" + SITE}, True),
        ({"config": SITE + "[[compat]]\ndialect = 'varnish'\nlisten = ':6081'\ntoken = 'a'"}, True),
        ({"service": {"ipv6": True}}, True),
        (NATS, True),
    ],
)
def test_pods_are_replaced_only_for_what_a_reload_cannot_change(
    values: Object, restarts: bool, tmp_path: Path
) -> None:
    before, after = (render(tmp_path, {"config": SITE} | change)["StatefulSet"] for change in ({}, values))
    assert (before["spec"]["template"] != after["spec"]["template"]) == restarts
    assert check(tmp_path / "edge.toml")["valid"]


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"config": ""}, "there is no site to serve"),
        ({"config": "[[site]\n"}, "config is not TOML"),
        ({"origin": "http://web"}, "leave out origin"),
        ({"replicaCount": 2}, "needs nats.urls"),
        ({"replicas": 2}, "'replicas' not allowed"),
        ({"config": "server.listen = ':80'\n" + SITE}, "remove server.listen from config"),
        ({"config": "cluster.node = 'a'\n" + SITE} | NATS, "remove cluster.node from config"),
        ({"config": "disk.size = '1GiB'\n" + SITE}, "needs persistence.enabled"),
        ({"config": "tls.listen = ':443'\n" + SITE}, "the ingress ends TLS"),
        ({"config": SITE + "[[compat]]\nlisten = 6081"}, "other pods could not reach"),
        ({"config": "include = 'a.toml'"}, "put the included files' text in config"),
        ({"nats": {"urls": ["nats://ann:hunter2@nats"]}}, "would land in a ConfigMap"),
        ({"existingSecret": "own", "secrets": {"a": "b"}}, "not both"),
        ({"files": {"admin-token": "a"}}, "two files called admin-token"),
        ({"resources": {"limits": {"memory": "1GB"}}}, "1GB is not a size"),
    ],
)
def test_a_mistake_is_refused_with_its_cause(values: Object, message: str, tmp_path: Path) -> None:
    refused = template(tmp_path, {"config": SITE} | values)
    assert (refused.returncode, message in refused.stderr) == (1, True), refused.stderr


def test_the_service_leaves_pods_that_are_on_another_log_of_purges(tmp_path: Path) -> None:
    def selector(*urls: str, config: str = "") -> str:
        values = {"config": config + SITE, "nats": {"urls": urls}}
        return render(tmp_path, values)["Service"]["spec"]["selector"]["selvedge/purge-group"]

    assert selector("nats://a") == selector("nats://a", "nats://b")
    renamed = selector("nats://a", config="cluster.name = 'other'\n")
    assert len({selector(), selector("nats://a"), selector("nats://b"), renamed}) == 4


def test_the_schema_knows_every_preset() -> None:
    known = json.loads((CHART / "values.schema.json").read_text())["properties"]["preset"]["enum"]
    assert known == ["", *sorted(file.stem for file in (ROOT / "src/config/read/presets").iterdir())]
