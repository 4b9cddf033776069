"""The release's .deb in a fresh Debian 12, under its systemd and without one."""

import json
import re
import signal
import socket
from collections.abc import Iterator
from pathlib import Path

import pytest

from harness import APPS, Programs, fetch, run, until
from isolation import Root
from release import Release
from scripted_origin import Origin

EDGE, ADMIN = "http://127.0.0.1:8080", "http://127.0.0.1:8081"
SITE = "/etc/selvedge/sites/default.toml"


@pytest.fixture(scope="module")
def next_version(release: Release, tmp_path_factory: pytest.TempPathFactory) -> Path:
    """The same package, under a later number."""
    folder = tmp_path_factory.mktemp("next-version")
    run("dpkg-deb", "--raw-extract", release.deb, folder / "files")
    control = folder / "files/DEBIAN/control"
    control.write_text(re.sub(r"(?m)^Version: .*", "Version: 999.0.0", control.read_text()))
    run("dpkg-deb", "-Znone", "--build", folder / "files", folder / "next.deb")
    return folder / "next.deb"


@pytest.fixture
def debian(network: None, tmp_path: Path) -> Iterator[Root]:
    root = Root(tmp_path / "debian")
    root.folder.mkdir()
    run("tar", "--extract", "--file", APPS / "debian-12.tar", "--directory", root.folder, timeout=120)
    yield root
    run("rm", "-rf", "--one-file-system", root.folder)


@pytest.fixture
def booted(debian: Root, programs: Programs) -> Iterator[Root]:
    with debian.booted(programs):
        yield debian


def outcomes(path: str, times: int = 1) -> list[str]:
    return [fetch(EDGE + path).outcome for _ in range(times)]


def process_id() -> int:
    return json.loads(fetch(f"{ADMIN}/stats").body)["pid"]


def upgrade_under_load(debian: Root, deb: Path, programs: Programs) -> str:
    """Hits on connections that are kept, and requests for the origin on new ones. Returns what dpkg says."""
    before = process_id()
    loads = [
        programs.start("wrk", "-t1", "-c8", "-d100s", "--timeout", "30s", *request)
        for request in ([f"{EDGE}/news"], ["-H", "Connection: close", f"{EDGE}/private"])
    ]
    until("the load has begun", lambda: json.loads(fetch(f"{ADMIN}/stats").body)["requests"] > 500)
    said = debian.install(deb)
    until("the new process serves", lambda: process_id() != before)
    until(
        "the old one has ended", lambda: debian.run(f"cat /proc/{before}/cmdline 2>/dev/null || true") == ""
    )
    for load in loads:
        assert load.child.poll() is None, "the load ended before the upgrade did"
        load.child.send_signal(signal.SIGINT)
        load.child.wait(30)
        assert re.search(r"\d\d+ requests in", load.output())
        assert not re.search("Socket errors|Non-2xx", load.output())
    return said


def test_lintian_finds_no_error(release: Release) -> None:
    run("lintian", "--allow-root", "--fail-on", "error", release.deb, timeout=300)


def test_it_asks_for_no_newer_glibc_than_the_tarball(release: Release) -> None:
    assert run("dpkg-deb", "--field", release.deb, "Depends") == "libc6 (>= 2.28), passwd\n"


def test_it_installs_serves_upgrades_under_load_and_is_removed_and_purged(
    booted: Root, release: Release, next_version: Path, private_origin: Origin, programs: Programs
) -> None:
    assert booted.run("command -v cargo rustc cc || true") == ""
    booted.install(release.deb)
    assert b"has no site yet" in fetch(EDGE).body
    status = booted.run(f"cat /proc/{process_id()}/status")
    assert f"Uid:\t{booted.run('id -u selvedge').strip()}\t" in status
    assert "NoNewPrivs:\t1\nSeccomp:\t2" in status
    assert "OK" in booted.run("systemd-analyze security selvedge.service | tail -1")
    assert "purge" in booted.run("zcat /usr/share/man/man1/selvedge.1.gz")
    assert "_selvedge" in booted.run(
        "bash -c '. /usr/share/bash-completion/completions/selvedge; complete -p'"
    )

    # The steps of the manual, and then a port that needs a privilege, and the disk.
    init = f"umask 077; selvedge init {private_origin.url} --output"
    assert "only one site may serve any host" in booted.run(f"{init} /etc/selvedge/sites/blog.toml")
    booted.run("rm /etc/selvedge/sites/*")
    assert "systemctl reload" in booted.run(f"{init} {SITE}")
    booted.run("selvedge check; systemctl reload-or-restart selvedge")
    until("the site is served", lambda: fetch(f"{EDGE}/private").body == b"page")
    settings = booted.path("/etc/selvedge/edge.toml")
    edited = settings.read_text().replace('8080"]', '8080", ":80"]')
    settings.write_text(edited := re.sub(r"(?m)^# (\[disk\]|path =|size =)", r"\1", edited))
    booted.run("systemctl restart selvedge")
    assert fetch("http://127.0.0.1/private").body == b"page"
    assert outcomes("/about", 2) == ["200 MISS", "200 HIT"]
    booted.run("selvedge purge --tag about")
    assert outcomes("/about") == ["200 MISS"]

    site = booted.path(SITE).read_text()
    assert "has not taken over" not in upgrade_under_load(booted, next_version, programs)
    assert booted.run("systemctl show -P MainPID -P NRestarts selvedge").split() == [str(process_id()), "0"]
    assert (settings.read_text(), booted.path(SITE).read_text()) == (edited, site)
    assert outcomes("/about") == ["200 HIT"]

    booted.run("dpkg --remove selvedge")
    with pytest.raises(ConnectionRefusedError):
        fetch(EDGE)
    booted.install(next_version)
    assert outcomes("/about") == ["200 HIT"]

    booted.run("dpkg --purge selvedge")
    assert booted.run("find /etc /run /usr /var -iname '*selvedge*'") == ""


def test_an_upgrade_with_a_mistake_in_the_file_leaves_the_old_version_serving(
    booted: Root, release: Release, next_version: Path
) -> None:
    booted.install(release.deb)
    before, mistake = process_id(), booted.path("/etc/selvedge/sites/new.toml")
    mistake.write_text("[[site]]\norigin = 'web'\n")
    assert "has not taken over" in booted.install(next_version)
    assert process_id() == before
    assert "new.toml:2" in booted.run("journalctl --sync; journalctl --unit selvedge")

    # The unit's check sees a new variable. The successor, which has the old process's, does not.
    booted.path("/etc/selvedge/environment").write_text("ORIGIN=web\n")
    mistake.write_text("[[site]]\nhosts = 'new.test'\norigins = { env = 'ORIGIN' }\n")
    assert "A changed variable needs" in booted.install(next_version)
    assert process_id() == before

    mistake.unlink()
    booted.run("systemctl reload selvedge")
    assert process_id() != before

    # With no new binary too, `systemctl reload` has the edge's verdict and not only the check's.
    mistake.write_text("[[site]]\nhosts = 'new.test'\norigins = { env = 'ORIGIN' }\n")
    assert "failed" in booted.run("! systemctl reload selvedge")
    assert "restart it for ORIGIN" in booted.run("journalctl --sync; journalctl --unit selvedge | tail -5")
    booted.run("systemctl restart selvedge; systemctl reload selvedge")


def test_the_manuals_steps_for_a_token(booted: Root, release: Release) -> None:
    booted.install(release.deb)
    with booted.path("/etc/selvedge/edge.toml").open("a") as settings:
        settings.write('[admin]\ntoken = { file = "admin-token" }\n')
    booted.run("echo secret | install -m 640 -g selvedge /dev/stdin /etc/selvedge/admin-token")
    booted.run("systemctl reload selvedge")
    until("it wants the token", lambda: fetch(f"{ADMIN}/stats").status == 401)
    assert "Purged" in booted.run("selvedge purge --config /etc/selvedge/edge.toml --url /about")


def test_if_its_port_is_taken_it_installs_and_stays_off(booted: Root, release: Release) -> None:
    with socket.create_server(("127.0.0.1", 8080)):
        assert "systemctl enable --now selvedge" in booted.install(release.deb)
    assert booted.run("systemctl is-enabled selvedge || true") == "disabled\n"
    booted.run("systemctl enable --now selvedge")
    assert fetch(EDGE).status == 200


def test_without_systemd_an_edge_that_was_started_by_hand_is_upgraded(
    debian: Root, release: Release, next_version: Path, private_origin: Origin, programs: Programs
) -> None:
    debian.install(release.deb)
    debian.run(f"selvedge init {private_origin.url} --output {SITE} --force")
    serve = "exec setpriv --reuid selvedge selvedge serve --config /etc/selvedge/edge.toml >/dev/null"
    edge = programs.start(*debian.command(serve))
    edge.prints("admin API on")
    tail = programs.start(*debian.command("exec selvedge tail --json --path /about"))
    assert outcomes("/about", 2) == ["200 MISS", "200 HIT"]
    assert upgrade_under_load(debian, next_version, programs).count("is handing over") == 1
    assert tail.child.poll() != -signal.SIGUSR2
    assert outcomes("/about") == ["200 HIT"]
