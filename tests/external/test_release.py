"""The files of a release, and the tarball's binary on the oldest glibc that it is built for."""

import json
import re
import shutil
import tarfile
import zipfile
from pathlib import Path

import yaml

from harness import APPS, ROOT, Programs, fetch, run
from release import MACHINE, VERSION, Release
from scripted_origin import Origin


def test_every_part_has_the_crates_version() -> None:
    plugin = (ROOT / "integrations/wordpress/selvedge/selvedge.php").read_text()
    package = json.loads((ROOT / "integrations/nextjs/package.json").read_text())
    chart = yaml.safe_load((ROOT / "deploy/helm/selvedge/Chart.yaml").read_text())
    versions = [
        *re.findall(r"\* Version: (\S+)", plugin),
        package["version"],
        chart["version"],
        chart["appVersion"],
    ]
    assert versions == [VERSION] * 4


def test_the_workflow_runs_every_stage_of_ci() -> None:
    workflow = yaml.safe_load((ROOT / ".github/workflows/ci.yml").read_text())
    stages = re.findall(r"^stage_(\w+)\(\)", (ROOT / ".ci/run").read_text(), re.MULTILINE)
    assert workflow["jobs"]["stage"]["strategy"]["matrix"]["stage"] == stages


def test_the_checksums_cover_every_file(release: Release) -> None:
    files = [release.tarball, release.deb, release.image, release.wordpress, release.nextjs]
    checked = run("sh", "-c", 'cd "$0" && sha256sum --check --strict SHA256SUMS', release.folder)
    assert sorted(checked.splitlines()) == sorted(f"{file.name}: OK" for file in files)
    assert set(release.folder.iterdir()) == {*files, release.folder / "SHA256SUMS"}


def test_the_plugin_and_the_package_hold_what_is_loaded(release: Release) -> None:
    source = ROOT / "integrations/wordpress"
    with zipfile.ZipFile(release.wordpress) as plugin:
        assert {str(file.relative_to(source)) for file in source.rglob("*.php")} <= set(plugin.namelist())
    with tarfile.open(release.nextjs) as package:
        assert {"package/dist/index.js", "package/dist/index.d.ts"} <= set(package.getnames())


def test_the_tarballs_binary_serves_in_a_root_that_has_only_glibc_2_28(
    release: Release, private_origin: Origin, programs: Programs, tmp_path: Path
) -> None:
    root = tmp_path / "root"
    shutil.copytree(
        APPS / f"glibc-2.28/{MACHINE}-conda-linux-gnu/sysroot/lib64", root / "lib64", symlinks=True
    )
    (root / "lib").symlink_to("lib64")
    assert "release version 2.28" in run("chroot", root, "/lib64/libc.so.6")
    (root / "etc").mkdir()
    (root / "etc/hosts").write_text("127.0.0.1 web\n")
    (root / "etc/nsswitch.conf").write_text("hosts: files\n")
    run("tar", "--extract", "--file", release.tarball, "--directory", root, "--strip-components=1")
    assert ".symtab" not in run("readelf", "--sections", root / "selvedge")
    assert "==== hyper " in (root / "THIRD-PARTY-NOTICES").read_text()

    selvedge = ("chroot", root, "/selvedge")
    programs.start(*selvedge, "serve", "--origin", f"web:{private_origin.port}").prints("admin API on")
    assert [fetch("http://127.0.0.1:8080/news").outcome for _ in range(2)] == ["200 MISS", "200 HIT"]
    run(*selvedge, "purge", "--tag", "news")
    assert fetch("http://127.0.0.1:8080/news").outcome == "200 MISS"
