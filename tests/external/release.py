"""The files that deploy/release makes."""

import json
import platform
import re
import tomllib
from dataclasses import dataclass
from pathlib import Path

from harness import ROOT

VERSION = tomllib.loads((ROOT / "Cargo.toml").read_text())["package"]["version"]
MACHINE = platform.machine()


@dataclass
class Release:
    folder: Path

    @property
    def tarball(self) -> Path:
        return self.folder / f"selvedge-{VERSION}-{MACHINE}-linux.tar.gz"

    @property
    def deb(self) -> Path:
        architecture = {"x86_64": "amd64", "aarch64": "arm64"}[MACHINE]
        return self.folder / f"selvedge_{VERSION.replace('-', '~')}_{architecture}.deb"

    @property
    def image(self) -> Path:
        return self.folder / f"selvedge-{VERSION}{'' if MACHINE == 'x86_64' else f'-{MACHINE}'}.oci.tar"

    @property
    def wordpress(self) -> Path:
        return self.folder / f"selvedge-wordpress-{VERSION}.zip"

    @property
    def nextjs(self) -> Path:
        return self.folder / f"selvedge-next-{VERSION}.tgz"


def health_check() -> list[str]:
    """The image's. The OCI format has no place for it, so it is read from the Dockerfile."""
    dockerfile = (ROOT / "Dockerfile").read_text()
    return json.loads(re.findall(r"^HEALTHCHECK CMD (.*)", dockerfile, re.MULTILINE)[0])
