"""The Helm chart, installed on a real kube-apiserver. Its pods are run from the release's image."""

import contextlib
import json
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import Programs, fetch, until
from isolation import Image
from kubernetes import NODE_ADDRESS, ControlPlane, Node, Pod
from scripted_origin import Origin

# The Prometheus Operator's own definition is not at hand, so this one takes any fields.
ANY_FIELDS = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
SERVICE_MONITORS = {
    "apiVersion": "apiextensions.k8s.io/v1",
    "kind": "CustomResourceDefinition",
    "metadata": {"name": "servicemonitors.monitoring.coreos.com"},
    "spec": {
        "group": "monitoring.coreos.com",
        "scope": "Namespaced",
        "names": {"kind": "ServiceMonitor", "plural": "servicemonitors"},
        "versions": [{"name": "v1", "served": True, "storage": True, "schema": ANY_FIELDS}],
    },
}


@pytest.fixture
def control(network: None, programs: Programs) -> ControlPlane:
    return ControlPlane(programs)


@pytest.fixture
def node(image: Image, control: ControlPlane, programs: Programs) -> Node:
    return Node(programs, control, image)


@pytest.fixture
def web(node: Node) -> Iterator[Origin]:
    with contextlib.closing(Origin(NODE_ADDRESS)) as origin:
        yield origin


def start_pods(control: ControlPlane, node: Node, count: int) -> list[Pod]:
    until("the controller has made the pods", lambda: len(control.pods_of_service()) == count)
    return [node.start(pod) for pod in control.pods_of_service()]


def see(pod: Pod, path: str, headers: dict[str, str] | None = None) -> str:
    return fetch(pod.url("http") + path, {"Host": "example.com"} | (headers or {})).outcome


def test_one_replica_takes_up_a_change_keeps_its_cache_and_drains(
    control: ControlPlane, node: Node, web: Origin
) -> None:
    values = {
        "origin": web.url,
        "persistence": {"enabled": True, "size": "1Gi"},
        "drain": {"delaySeconds": 5},
    }
    control.deploy(values)
    (pod,) = start_pods(control, node, 1)
    assert [see(pod, "/news"), see(pod, "/news")] == ["200 MISS", "200 HIT"]
    assert see(pod, "/news", {"X-Forwarded-Proto": "https"}) == "200 MISS"
    assert fetch(f"{pod.url('admin')}/purge?all=true", method="POST").status == 401
    token, generation = control.secret("admin-token"), control.get("statefulset")["metadata"]["generation"]

    config = f"""
        [[site]]
        origins = "{web.url}"
        [[site.rule]]
        path = "/office"
        allow = "10.0.0.0/8"
        response_headers.set.X-Word = {{ file = "word" }}
    """
    control.deploy(values | {"origin": "", "config": config, "secrets": {"word": "hello"}})
    assert control.get("statefulset")["metadata"]["generation"] == generation
    assert control.secret("admin-token") == token
    node.project(pod.spec, pod.config)
    until("it has reloaded", lambda: fetch(f"{pod.url('http')}/office").headers["x-word"] == "hello")
    assert see(pod, "/news") == "200 HIT"
    # The ingress is inside `allow`, and does not bring its visitors in with it.
    assert see(pod, "/office", {"X-Forwarded-For": "10.0.0.7, 203.0.113.9"}).startswith("403")

    control.kubectl("scale", "statefulset", "edge-selvedge", "--replicas=2")
    until("there is a second pod", lambda: len(control.objects("pods")) == 2)
    (first,) = control.pods_of_service()

    with ThreadPoolExecutor() as threads:
        slow = threads.submit(see, pod, "/slow")
        assert web.is_holding.wait(30)
        pod.container.terminate()
        until("it is not ready", lambda: not pod.passes("readinessProbe"))
        assert (pod.passes("livenessProbe"), see(pod, "/news")) == (True, "200 HIT")
        until("it has let go of its ports", lambda: not pod.passes("livenessProbe"))
        web.release()
        assert slow.result() == "200 MISS"
    assert pod.container.process.child.wait(pod.spec["terminationGracePeriodSeconds"]) == 0
    assert see(node.start(first), "/news") == "200 HIT"


def test_one_purge_reaches_every_replica(
    control: ControlPlane, node: Node, web: Origin, programs: Programs
) -> None:
    programs.start("nats-server", "-js", "-sd", "nats", "-a", NODE_ADDRESS).prints("Server is ready")
    control.kubectl("create", "--filename", control.file("monitors.json", SERVICE_MONITORS))
    control.kubectl("wait", "--for=condition=established", "crd", "--all")
    control.deploy(
        {
            "config": f'cluster.confirm_timeout = "20s"\n[[site]]\norigins = "{web.url}"',
            "replicaCount": 3,
            "nats": {"urls": [f"nats://{NODE_ADDRESS}:4222"]},
            "serviceMonitor": {"enabled": True},
            "persistence": {"enabled": True},
        }
    )
    pods = start_pods(control, node, 3)
    authorised = {"Authorization": f"Bearer {control.secret('admin-token')}"}

    def members(pod: Pod) -> list[str]:
        view = json.loads(fetch(f"{pod.url('admin')}/cluster", authorised).body)
        return sorted(member["node"] for member in view["members"])

    names = [f"edge-selvedge-{number}" for number in range(3)]
    until("each knows the others", lambda: all(members(pod) == names for pod in pods))

    def versions() -> set[str]:
        """Asks often enough that each pod keeps a copy of its own."""
        replies = [fetch(f"{pod.url('http')}/news", {"Host": "example.com"}) for pod in pods * 5]
        assert {reply.outcome for reply in replies[-3:]} == {"200 HIT"}
        return {reply.headers["x-version"] for reply in replies}

    # A Service may hand a purge to any of its pods.
    for pod in pods:
        old = versions()
        web.version += 1
        assert versions() == old
        assert fetch(f"{pod.url('admin')}/purge?tag=news", authorised, "POST").status == 200
        assert versions() == {str(web.version)}

    assert len(control.objects("pods", control.get("pdb")["spec"]["selector"]["matchLabels"])) == 3
    monitor = control.get("servicemonitor")["spec"]
    (endpoint,) = monitor["endpoints"]
    services = control.objects("services", monitor["selector"]["matchLabels"])
    (port,) = (
        port for found in services for port in found["spec"]["ports"] if port["name"] == endpoint["port"]
    )
    token = {"Authorization": f"Bearer {control.secret(endpoint['authorization']['credentials']['key'])}"}
    assert (
        b"\nselvedge_cluster_current 1\n"
        in fetch(pods[0].url(port["targetPort"]) + endpoint["path"], token).body
    )

    # Pods of a cluster would not hear of the purges of a replica that is alone.
    control.deploy({"origin": web.url, "persistence": {"enabled": True}})
    assert "peers" not in json.dumps(control.pods_of_service())
    # Nor would the volumes that they leave.
    until("one volume is left", lambda: len(control.objects("pvc")) == 1, timeout=120)
    control.helm("uninstall", "edge")
    assert control.objects("statefulsets,services,configmaps,secrets,pdb,servicemonitors") == []
