"""The release's image, unpacked and run as its configuration says."""

import json
import os
import re
import shlex
from pathlib import Path

from harness import Programs, fetch, run
from isolation import Container, Image
from release import Release, health_check
from scripted_origin import Origin

PAGE = "http://127.0.0.1:8080/news"


def test_it_holds_the_tarballs_binary_and_little_else(release: Release, image: Image) -> None:
    binary = image.files / "usr/local/bin/selvedge"
    member = f"{release.tarball.name.removesuffix('.tar.gz')}/selvedge"
    run("sh", "-c", f"tar -xOf {shlex.join([str(release.tarball), member])} | cmp - {binary}")
    others = [file for file in image.files.rglob("*") if file.is_file() and file != binary]
    assert sum(file.stat().st_size for file in others) < 6 << 20
    assert (image.files / "etc/ssl/certs/ca-certificates.crt").read_text().count("BEGIN CERTIFICATE") > 100
    owned = {str(path.relative_to(image.files)) for path in image.files.rglob("*") if path.stat().st_uid != 0}
    assert owned == {"var/cache/selvedge", "var/lib/selvedge"}


def test_it_serves_with_one_variable_as_its_user_and_plans_by_its_limit(
    image: Image, private_origin: Origin, programs: Programs
) -> None:
    hosts = programs.folder / "hosts"
    hosts.write_text("127.0.0.1 web\n")
    edge = Container(
        programs,
        image,
        "edge",
        env={"SELVEDGE_ORIGIN": f"http://web:{private_origin.port}"},
        mounts={"/etc/hosts": (hosts, "ro")},
        memory=200 << 20,
    )
    edge.process.prints("admin API on")
    assert re.search(r"memory: up to 1\d\d\.\d MiB.* 200.0 MiB", edge.process.output())
    pid = json.loads(run(*edge.runc, "state", edge.id))["pid"]
    assert re.search(r"Uid:(\t65532){4}\nGid:(\t65532){4}", Path(f"/proc/{pid}/status").read_text())
    assert os.statvfs(f"/proc/{pid}/root/var/lib/selvedge").f_flag & os.ST_RDONLY

    assert [fetch(PAGE).outcome for _ in range(2)] == ["200 MISS", "200 HIT"]
    edge.run("selvedge", "purge", "--tag", "news")
    assert fetch(PAGE).outcome == "200 MISS"
    assert edge.run(*health_check()) == "The edge is ready.\n"
    edge.terminate()
    assert edge.process.child.wait(30) == 0


def test_with_a_mounted_file_and_a_volume_its_cache_outlasts_it(
    image: Image, private_origin: Origin, programs: Programs
) -> None:
    settings, volume = programs.folder / "edge.toml", programs.folder / "volume"
    settings.write_text(f"""
        admin.listen = 9000
        disk = {{ path = "/var/cache/selvedge", size = "16MiB" }}
        site = [{{ origins = "{private_origin.url}" }}]
    """)
    # An engine makes a new volume from the image's own folder.
    run("cp", "--archive", image.files / "var/cache/selvedge", volume)
    mounts = {"/etc/selvedge/edge.toml": (settings, "ro"), "/var/cache/selvedge": (volume, "rw")}
    for outcome in ("200 MISS", "200 HIT"):
        edge = Container(programs, image, "edge", mounts=mounts)
        edge.process.prints("admin API on")
        assert fetch(PAGE).outcome == outcome
        edge.run(*health_check())
        edge.terminate()
        assert edge.process.child.wait(30) == 0
