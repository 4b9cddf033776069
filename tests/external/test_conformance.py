"""The public suite http-cache-tests, against the real binary on default settings and with two keys set."""

import json
import tomllib
from dataclasses import dataclass

import pytest

from harness import HERE, Programs, run

SUITE = HERE / "node_modules/http-cache-tests"
OURS = HERE / "conformance"
LATITUDE = "share_personal = true\nguess_lifetime = true\n"


@dataclass
class Case:
    kind: str
    name: str
    depends_on: list[str]
    failure: str | None


def run_suite(programs: Programs, site_keys: str) -> dict[str, Case]:
    settings = {"npm_config_protocol": "http", "npm_config_port": "0", "npm_config_pidfile": "origin.pid"}
    preload = (OURS / "loopback.js").as_uri()
    origin = programs.start("node", "--import", preload, SUITE / "server/server.mjs", env=settings)
    url = origin.prints(r"Listening on (http://127\.0\.0\.1:\d+)/")[1]
    edge = programs.edge(f'[[site]]\norigins = ["{url}"]\n{site_keys}')
    # An empty id selects every case.
    settings = {"npm_config_base": edge.url, "npm_config_id": "", "npm_package_config_id": ""}
    output = run("node", "--no-warnings", SUITE / "cli.mjs", env=settings, timeout=300)
    (programs.folder / "results.json").write_text(output)
    results = json.loads(output)
    return {
        case["id"]: Case(
            kind=case.get("kind", "required"),
            name=case["name"],
            depends_on=case.get("depends_on", []),
            failure=None if results[case["id"]] is True else str(results[case["id"]]),
        )
        for case in json.loads(run("node", OURS / "cases.js"))
    }


def failure(cases: dict[str, Case], name: str) -> str | None:
    """As the suite scores it: a case passes only if those it depends on do too."""
    broken = [other for other in cases[name].depends_on if other not in cases or failure(cases, other)]
    return f"depends on {', '.join(broken)}" if broken else cases[name].failure


@pytest.mark.parametrize("site_keys", ["", LATITUDE], ids=["defaults", "latitude"])
def test_exactly_the_listed_cases_fail(
    site_keys: str, programs: Programs, capsys: pytest.CaptureFixture[str]
) -> None:
    groups = tomllib.loads((OURS / "expected-failures.toml").read_text()).get("failure", [])
    assert all(group["reason"].strip() for group in groups)
    groups = [group for group in groups if not (site_keys and group.get("only_by_default"))]
    expected = {name for group in groups for name in group["cases"]}

    cases = run_suite(programs, site_keys)
    with capsys.disabled():
        print()
        for kind in ("required", "optimal", "check"):
            passed = [not failure(cases, name) for name, case in cases.items() if case.kind == kind]
            print(f"http-cache-tests: {sum(passed)} of {len(passed)} {kind} cases pass")

    # A `check` case only records a choice that the RFCs leave open.
    failed = {name for name, case in cases.items() if case.kind != "check" and failure(cases, name)}
    surprises = [
        f"{name} ({cases[name].kind}) fails: {cases[name].name}: {failure(cases, name)}"
        for name in sorted(failed - expected)
    ]
    surprises += [f"{name} is listed as failing, but does not" for name in sorted(expected - failed)]
    if surprises:
        pytest.fail("\n".join(surprises), pytrace=False)
