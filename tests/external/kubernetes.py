"""A real kube-apiserver with its StatefulSet controller, and a stand-in for a node."""

import base64
import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness import APPS, ROOT, Programs, fetch, run, until
from isolation import Container, Image

BIN = APPS / "kubernetes" / "bin"
CHART = ROOT / "deploy/helm/selvedge"
NODE_ADDRESS = "10.244.0.1"
Object = dict[str, Any]


class ControlPlane:
    """Its namespace `web` admits only pods that meet the restricted Pod Security Standard."""

    def __init__(self, programs: Programs) -> None:
        self.folder = folder = programs.folder
        run("openssl", "genrsa", "-out", folder / "accounts.key", "2048")
        (folder / "tokens.csv").write_text("token,admin,admin,system:masters\n")
        cluster = {"server": "https://127.0.0.1:6443", "insecure-skip-tls-verify": True}
        context = {"cluster": "test", "user": "admin", "namespace": "web"}
        self.kubeconfig = self.file(
            "kubeconfig",
            {
                "clusters": [{"name": "test", "cluster": cluster}],
                "users": [{"name": "admin", "user": {"token": "token"}}],
                "contexts": [{"name": "test", "context": context}],
                "current-context": "test",
            },
        )
        self.env = {"KUBECONFIG": str(self.kubeconfig), "HOME": str(folder)}

        programs.start(BIN / "etcd", "--data-dir=etcd").listens(2379)
        flags = """--etcd-servers=http://127.0.0.1:2379 --bind-address=127.0.0.1 --advertise-address=127.0.0.1
            --endpoint-reconciler-type=none --service-cluster-ip-range=10.96.0.0/24 --cert-dir=certs
            --token-auth-file=tokens.csv --service-account-issuer=test --service-account-key-file=accounts.key
            --service-account-signing-key-file=accounts.key"""
        server = programs.start(BIN / "kube-apiserver", *flags.split())
        probe = f"{BIN / 'kubectl'} get --raw /readyz || true"
        server.until("it is ready", lambda: run("sh", "-c", probe, env=self.env) == "ok", timeout=120)
        controllers = "statefulset,serviceaccount,garbagecollector,pvc-protection"
        flags = f"--controllers={controllers} --leader-elect=false --secure-port=0"
        programs.start(BIN / "kube-controller-manager", f"--kubeconfig={self.kubeconfig}", *flags.split())
        self.kubectl("create", "namespace", "web")
        self.kubectl("label", "namespace", "web", "pod-security.kubernetes.io/enforce=restricted")
        until("pods have an account", lambda: self.objects("serviceaccounts"))

    def file(self, name: str, content: Object) -> Path:
        (self.folder / name).write_text(json.dumps(content))
        return self.folder / name

    def kubectl(self, *arguments: str | Path) -> str:
        return run(BIN / "kubectl", *arguments, env=self.env)

    def helm(self, *arguments: str | Path) -> str:
        return run(BIN / "helm", *arguments, env=self.env, timeout=120)

    def deploy(self, values: Object) -> None:
        """Installs or upgrades the release `edge`."""
        self.helm("upgrade", "--install", "edge", CHART, "--values", self.file("values.json", values))

    def get(self, kind: str, name: str = "edge-selvedge") -> Object:
        return json.loads(self.kubectl("get", kind, name, "--output=json"))

    def objects(self, kind: str, labels: dict[str, str] | None = None) -> list[Object]:
        selector = ",".join(f"{name}={value}" for name, value in (labels or {}).items())
        return json.loads(self.kubectl("get", kind, f"--selector={selector}", "--output=json"))["items"]

    def secret(self, name: str) -> str:
        return base64.b64decode(self.get("secret")["data"][name]).decode()

    def pods_of_service(self) -> list[Object]:
        return self.objects("pods", self.get("service")["spec"]["selector"])


@dataclass
class Pod:
    spec: Object
    address: str
    config: Path
    container: Container

    def url(self, port_name: str) -> str:
        ports = {port["name"]: port["containerPort"] for port in self.spec["containers"][0]["ports"]}
        return f"http://{self.address}:{ports[port_name]}"

    def passes(self, probe: str) -> bool:
        request = self.spec["containers"][0][probe]["httpGet"]
        try:
            return fetch(self.url(request["port"]) + request["path"]).status == 200
        except ConnectionError:
            return False


class Node:
    """Does a kubelet's work for this chart's pods: an address, the volumes, and the container."""

    def __init__(self, programs: Programs, control: ControlPlane, image: Image) -> None:
        self.programs, self.control, self.image = programs, control, image
        self.started = 0
        run("ip", "link", "add", "pods", "up", "type", "bridge")
        run("ip", "address", "add", f"{NODE_ADDRESS}/24", "dev", "pods")

    def start(self, pod: Object) -> Pod:
        self.started += 1
        name, spec, address = pod["metadata"]["name"], pod["spec"], f"10.244.0.{10 + self.started}"
        (container,) = spec["containers"]
        mounts = {}
        for mount in container["volumeMounts"]:
            folder = self.programs.folder / f"{name}-{mount['name']}"
            folder.mkdir(exist_ok=True)
            os.chown(folder, 0, spec["securityContext"]["fsGroup"])
            folder.chmod(0o2775)
            mounts[mount["mountPath"]] = (folder, "ro" if mount.get("readOnly") else "rw")
        config = mounts["/etc/selvedge"][0]
        self.project(spec, config)
        memory = int(run("numfmt", "--from=auto", container["resources"]["limits"]["memory"]))
        network = self.network(address)
        running = Container(self.programs, self.image, name, container["args"], {}, mounts, memory, network)
        started = Pod(spec, address, config, running)
        running.process.until(
            "it is ready", lambda: started.passes("startupProbe") and started.passes("readinessProbe")
        )
        return started

    def network(self, address: str) -> str:
        holder = self.programs.start("unshare", "--net", "sh", "-c", "echo made; exec sleep infinity")
        holder.prints("made")
        pid, link = str(holder.child.pid), f"pod{self.started}"
        run("ip", "link", "add", link, "up", "master", "pods", "type", "veth", "peer", "eth0", "netns", pid)
        script = f"ip link set lo up && ip link set eth0 up && ip address add {address}/24 dev eth0"
        run("nsenter", "--net", "--target", pid, "sh", "-c", script)
        return f"/proc/{pid}/ns/net"

    def project(self, spec: Object, folder: Path) -> None:
        """Writes the volume `config` as a kubelet does: a new folder, and one link that is moved to it."""
        (volume,) = (volume for volume in spec["volumes"] if volume["name"] == "config")
        config_map, secret = volume["projected"]["sources"]
        texts = self.control.get("configmap", config_map["configMap"]["name"])["data"]
        secrets = self.control.get("secret", secret["secret"]["name"])["data"]
        files = {name: text.encode() for name, text in texts.items()}
        files |= {name: base64.b64decode(encoded) for name, encoded in secrets.items()}
        version = folder / f"..{len(list(folder.iterdir()))}"
        version.mkdir()
        for name, content in files.items():
            (version / name).write_bytes(content)
        (folder / "..next").symlink_to(version.name)
        (folder / "..next").rename(folder / "..data")
        for name in files:
            if not (folder / name).is_symlink():
                (folder / name).symlink_to(f"..data/{name}")
