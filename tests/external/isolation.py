"""Networks, machines and containers of a test's own. They need root."""

import contextlib
import ctypes
import json
import os
import shutil
import subprocess
import tarfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from harness import PATIENCE, Programs, run

CLONE_NEWNET = 0x40000000


@contextlib.contextmanager
def own_network() -> Iterator[None]:
    """Moves this thread, and all that it starts, to a new network, where every usual port is free."""
    libc = ctypes.CDLL(None, use_errno=True)
    with open("/proc/thread-self/ns/net") as usual:
        assert libc.unshare(CLONE_NEWNET) == 0, f"this test needs root: {os.strerror(ctypes.get_errno())}"
        try:
            run("ip", "link", "set", "lo", "up")
            yield
        finally:
            assert libc.setns(usual.fileno(), CLONE_NEWNET) == 0


class Root:
    """A Debian system in a folder, on the test's network. Commands run in it by chroot, with no systemd."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        mount = 'mount -t proc proc "$0/proc" && mount --rbind /dev "$0/dev" && exec chroot "$0" "$@"'
        self.entry: list[str | Path] = ["unshare", "--mount", "sh", "-c", mount, folder]

    def command(self, script: str) -> list[str | Path]:
        return [*self.entry, "env", "-i", "PATH=/usr/sbin:/usr/bin", "sh", "-ec", f"exec 2>&1; {script}"]

    def run(self, script: str) -> str:
        """Runs a script that must succeed, and returns both of its output streams."""
        return run(*self.command(script), timeout=4 * PATIENCE)

    def path(self, inside: str) -> Path:
        return self.folder / inside.lstrip("/")

    def install(self, deb: Path) -> str:
        shutil.copy(deb, self.path("/root/selvedge.deb"))
        return self.run("dpkg --install /root/selvedge.deb")

    @contextlib.contextmanager
    def booted(self, programs: Programs) -> Iterator[None]:
        """Runs its systemd. Commands then run beside that."""
        options = ["--register=no", "--keep-unit", "--link-journal=no", "--console=passive"]
        machine = programs.start("systemd-nspawn", *options, "--directory", self.folder, "--boot")
        children = Path(f"/proc/{machine.child.pid}/task/{machine.child.pid}/children")

        def systemd() -> str | None:
            with contextlib.suppress(OSError):
                for child in children.read_text().split():
                    if Path(f"/proc/{child}/root/run/systemd/private").exists():
                        return child
            return None

        self.entry = ["nsenter", "--all", "--target", machine.until("systemd starts", systemd)]
        try:
            self.run("systemctl is-system-running --wait || true")
            yield
        finally:
            machine.stop()


class Image:
    """An OCI archive, unpacked."""

    def __init__(self, archive: Path, name: str, folder: Path) -> None:
        with tarfile.open(archive) as packed:
            packed.extractall(folder / "layout", filter="data")
        run("umoci", "unpack", "--image", f"{folder / 'layout'}:{name}", folder / "bundle")
        self.files = folder / "bundle" / "rootfs"
        self.specification = (folder / "bundle" / "config.json").read_text()


class Container:
    """Runs an image by runc, as its own configuration says, with a read-only root and no capabilities."""

    def __init__(
        self,
        programs: Programs,
        image: Image,
        name: str,
        arguments: Sequence[str] | None = None,
        env: Mapping[str, str] | None = None,
        mounts: Mapping[str, tuple[Path, str]] | None = None,
        memory: int | None = None,
        network: str | None = None,
    ) -> None:
        """A mount has a path and "ro" or "rw". `network` is a namespace's path, by default the test's."""
        spec: dict[str, Any] = json.loads(image.specification)
        spec["root"] = {"path": str(image.files), "readonly": True}
        spec["hostname"] = name
        process = spec["process"]
        process |= {"terminal": False, "capabilities": {}, "noNewPrivileges": True, "rlimits": []}
        process["env"] += [f"{variable}={value}" for variable, value in (env or {}).items()]
        if arguments is not None:
            process["args"][1:] = arguments
        for target, (folder, access) in (mounts or {}).items():
            spec["mounts"].append({"destination": target, "source": str(folder), "options": ["bind", access]})
        namespaces = [space for space in spec["linux"]["namespaces"] if space["type"] != "network"]
        spec["linux"]["namespaces"] = namespaces + ([{"type": "network", "path": network}] if network else [])
        if memory:
            spec["linux"]["resources"]["memory"] = {"limit": memory}

        self.id = f"{name}-{os.getpid()}-{len(programs.started)}"
        bundle = programs.folder / self.id
        bundle.mkdir()
        (bundle / "config.json").write_text(json.dumps(spec))
        self.runc = ("runc", "--root", str(programs.folder / "runc"))
        self.process = programs.start(*self.runc, "run", "--bundle", bundle, self.id)
        programs.cleanups.callback(subprocess.run, [*self.runc, "delete", "--force", self.id])

    def run(self, *command: str) -> str:
        return run(*self.runc, "exec", self.id, *command)

    def terminate(self) -> None:
        run(*self.runc, "kill", self.id, "TERM")
