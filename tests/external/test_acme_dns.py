"""Wildcards through `dns_hook`, with a hook that writes to the name server which Pebble reads."""

import re
import sys
from pathlib import Path

import pytest

from authority import Authority
from harness import Programs, until

APEX, WILDCARD, BELOW = "selvedge.test", "*.selvedge.test", "any.selvedge.test"
RECORD = "_acme-challenge.selvedge.test."
# Like many real ones, its cleanup removes every value of the record.
HOOK = """#!{python} -IS
import http.client, json, os, subprocess, sys
action, name, value = sys.argv[1:]
if action == "present":
    {before_present}
with open("calls", "a") as calls:
    print(action, name, value, file=calls)
api = http.client.HTTPConnection("127.0.0.1", {port})
path = "/set-txt" if action == "present" else "/clear-txt"
api.request("POST", path, json.dumps(dict(host=name, value=value)))
assert api.getresponse().status == 200
"""
HANG = 'sleep = subprocess.Popen(["sleep", "600"]); os.symlink(f"/proc/{sleep.pid}", "child"); sleep.wait()'


@pytest.fixture
def authority(programs: Programs) -> Authority:
    return Authority(programs)


def hook(authority: Authority, before_present: str = "pass") -> str:
    """Writes the hook, and returns its setting. A shell would not find a program of this name."""
    path = authority.programs.folder / "set txt; $HOME"
    path.write_text(
        HOOK.format(python=sys.executable, port=authority.dns_api_port, before_present=before_present)
    )
    path.chmod(0o755)
    return f'dns_hook = "{path.name}"'


def calls(folder: Path) -> list[list[str]]:
    file = folder / "calls"
    return [line.split() for line in file.read_text().splitlines()] if file.exists() else []


def has_ended(process: Path) -> bool:
    try:
        return ") Z " in (process / "stat").read_text()
    except OSError:
        return True


def test_a_wildcard_and_its_apex_are_proved_with_no_port_open(authority: Authority, tmp_path: Path) -> None:
    hosts = (APEX, WILDCARD, "www.selvedge.test")
    edge = authority.edge(hosts, acme=hook(authority), reachable=False)
    issued = [authority.certificate(edge, host) for host in (APEX, BELOW, "www.selvedge.test")]
    assert issued[0] != issued[1] == issued[2]
    first, second = calls(tmp_path)[0][2], calls(tmp_path)[2][2]
    assert first != second
    assert calls(tmp_path) == [
        [action, RECORD, value] for value in (first, second) for action in ("present", "cleanup")
    ]

    assert edge.process.stop() == 0
    edge = authority.edge(hosts, acme=hook(authority), reachable=False)
    assert [authority.served(edge, host) for host in (APEX, BELOW)] == issued[:2]
    assert authority.orders() == 2


def test_in_a_fleet_one_node_runs_the_hook(authority: Authority, tmp_path: Path) -> None:
    acme = hook(authority)
    edges = [authority.programs.edge(authority.node_settings(node, (WILDCARD,), acme)) for node in range(3)]
    assert len({authority.certificate(edge, BELOW) for edge in edges}) == 1
    assert (authority.orders(), len(calls(tmp_path))) == (1, 2)


def test_a_failing_hook_is_quoted_and_cleaned_up_after_and_listed_names_do_without(
    authority: Authority, tmp_path: Path
) -> None:
    acme = hook(authority, 'print("x" * 200_000, flush=True); sys.exit("no such zone")')
    edge = authority.edge((WILDCARD, "www.selvedge.test"), acme=acme)
    edge.process.prints(r'present` failed: exit status: 1, and said "x{1,500} no such zone"; trying again')
    assert calls(tmp_path)[0][:2] == ["cleanup", RECORD]
    authority.certificate(edge, "www.selvedge.test")


def test_a_record_that_the_authority_does_not_see_is_explained_and_cleaned_up(
    authority: Authority, tmp_path: Path
) -> None:
    edge = authority.edge((WILDCARD,), acme=hook(authority, 'value = "other"'))
    edge.process.prints('the DNS challenge failed: the authority says "Correct value not found.*name server')
    assert [call[0] for call in calls(tmp_path)[:2]] == ["present", "cleanup"]


def test_a_hook_that_hangs_is_killed_with_its_children(authority: Authority, tmp_path: Path) -> None:
    edge = authority.edge((WILDCARD,), acme=hook(authority, HANG) + '\ndns_hook_timeout = "2s"')
    edge.process.prints(re.escape("did not end within `dns_hook_timeout`, 2s"))
    assert calls(tmp_path)[0][:2] == ["cleanup", RECORD]
    assert (tmp_path / "child").is_symlink()
    until("its child has ended", lambda: has_ended(tmp_path / "child"))


def test_a_slow_hook_holds_up_no_other_name_and_is_cleaned_up_after_at_a_stop(
    authority: Authority, tmp_path: Path
) -> None:
    edge = authority.edge((WILDCARD, "other.test"), acme=hook(authority, HANG))
    edge.process.until("the hook runs", (tmp_path / "child").is_symlink)
    authority.certificate(edge, "other.test")
    assert edge.process.stop() == 0
    assert until("it is cleaned up", lambda: calls(tmp_path))[0][:2] == ["cleanup", RECORD]
    until("its child has ended", lambda: has_ended(tmp_path / "child"))


def test_a_record_that_a_crash_left_is_cleaned_up_at_the_next_start(
    authority: Authority, tmp_path: Path
) -> None:
    edge = authority.edge((WILDCARD,), acme=hook(authority, "os.kill(os.getppid(), 9)"))
    (presented,) = until("the record is present", lambda: calls(tmp_path))
    assert edge.process.child.wait() == -9

    edge = authority.edge((WILDCARD,), acme=hook(authority))
    authority.certificate(edge, BELOW)
    assert calls(tmp_path)[1] == ["cleanup", RECORD, presented[2]]
    assert not list(tmp_path.glob("acme/*/dns/*"))
