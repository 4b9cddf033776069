"""Fixtures that the test files share."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import pytest

from harness import Edge, Programs


@pytest.fixture
def programs(tmp_path: Path) -> Iterator[Programs]:
    with contextlib.closing(Programs(tmp_path)) as started:
        yield started


@pytest.fixture
def newsroom(programs: Programs) -> Edge:
    return programs.newsroom()
