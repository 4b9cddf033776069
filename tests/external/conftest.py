"""Fixtures that the test files share."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

import pytest
from playwright.sync_api import Browser

from browser import chromium
from harness import ROOT, Edge, Process, Programs
from isolation import Image, own_network
from release import VERSION, Release
from scripted_origin import Origin
from status_page import Status, opened, settings


@pytest.fixture
def programs(tmp_path: Path) -> Iterator[Programs]:
    with contextlib.closing(Programs(tmp_path)) as started:
        yield started


@pytest.fixture
def newsroom(programs: Programs) -> Edge:
    return programs.newsroom()


@pytest.fixture
def scripted_origin() -> Iterator[Origin]:
    with contextlib.closing(Origin()) as origin:
        yield origin


@pytest.fixture(scope="module")
def shared_browser() -> Iterator[Browser]:
    with chromium() as browser:
        yield browser


@pytest.fixture
def status(shared_browser: Browser, programs: Programs, scripted_origin: Origin) -> Iterator[Status]:
    with opened(shared_browser, programs.edge(settings(scripted_origin))) as page:
        yield page


@pytest.fixture
def phone(shared_browser: Browser, programs: Programs, scripted_origin: Origin) -> Iterator[Status]:
    """The status page on a narrow touch screen."""
    with opened(shared_browser, programs.edge(settings(scripted_origin)), on_phone=True) as page:
        yield page


def needs_release(test: pytest.Item) -> bool:
    return "release" in getattr(test, "fixturenames", ())


def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    items.sort(key=needs_release)


@pytest.fixture(scope="session", autouse=True)
def release_build(
    request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory
) -> Iterator[Process | None]:
    """A quick release is built in the time that other tests leave idle; its own come last."""
    with contextlib.closing(Programs(tmp_path_factory.mktemp("release"))) as programs:
        is_needed = any(map(needs_release, request.session.items)) and "SELVEDGE_TEST_DIST" not in os.environ
        command = ("chrt", "--idle", "0", ROOT / "deploy/release", "--quick")
        yield programs.start(*command, env={"RELEASE_FOLDER": "test-dist"}) if is_needed else None


@pytest.fixture(scope="session")
def release(release_build: Process | None) -> Release:
    if release_build is None:
        return Release(ROOT / os.environ["SELVEDGE_TEST_DIST"])
    assert release_build.child.wait(3600) == 0, release_build.output()[-4000:]
    return Release(ROOT / "target/test-dist")


@pytest.fixture(scope="session")
def image(release: Release, tmp_path_factory: pytest.TempPathFactory) -> Image:
    return Image(release.image, f"selvedge:{VERSION}", tmp_path_factory.mktemp("image"))


@pytest.fixture
def network() -> Iterator[None]:
    with own_network():
        yield


@pytest.fixture
def private_origin(network: None) -> Iterator[Origin]:
    """The scripted origin, on the test's own network."""
    with contextlib.closing(Origin()) as origin:
        yield origin
