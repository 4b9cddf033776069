"""Fixtures that the test files share."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import pytest
from playwright.sync_api import Browser

from browser import chromium
from harness import Edge, Programs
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
