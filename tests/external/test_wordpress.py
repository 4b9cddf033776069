"""The plugin in real WordPress: after any edit no page is stale, and most are still hits."""

import contextlib
import json
import os
import re
import shutil
from collections.abc import Iterator
from http.client import HTTPConnection
from random import Random

import pytest

import wordpress_actions as edits
from editing import Action, Page
from harness import Programs, init
from wordpress import SCRIPTS, WordPress
from wordpress_alone import WordPressAlone

SEED = int(os.environ.get("EDIT_SEED", "1"))


@contextlib.contextmanager
def running(
    programs: Programs, version: str, theme: str, kind: type[WordPress] = WordPress
) -> Iterator[WordPress]:
    site = kind(programs, version, theme)
    for seed in range(3):
        edits.set_a_featured_image(site, Random(seed))
    yield site
    assert site.complaints() == []


@pytest.mark.parametrize(
    ("version", "theme", "own", "kind"),
    [
        ("6.1", "twentytwentyone", edits.CLASSIC_THEME_ACTIONS, WordPress),
        ("6.8", "twentytwentyfive", edits.BLOCK_THEME_ACTIONS, WordPressAlone),
    ],
    ids=["6.1 classic behind nginx", "6.8 blocks with no other server"],
)
def test_no_page_is_stale_and_most_stay_hits(
    programs: Programs, version: str, theme: str, own: list[Action[WordPress]], kind: type[WordPress]
) -> None:
    with running(programs, version, theme, kind) as site:
        site.activate()
        trial = site.trial()
        trial.run(edits.ACTIONS + own, site, SEED)
        assert trial.stale == {}
        assert trial.kept >= 0.8


@pytest.mark.parametrize(("version", "first"), [("6.1", 0), ("6.8", 1)])
def test_nor_with_a_persistent_object_cache(programs: Programs, version: str, first: int) -> None:
    """Hardly any SQL is sent then. Each version takes half of the actions."""
    with running(programs, version, "twentytwentythree") as site:
        shutil.copy(SCRIPTS / "object-cache.php", site.content)
        site.activate()
        trial = site.trial()
        trial.run(edits.ACTIONS[first::2] + edits.BLOCK_THEME_ACTIONS, site, SEED, with_readers=False)
        assert (site.content / "object-cache.data").stat().st_size > 100_000
        assert trial.stale == {}
        assert trial.kept >= 0.8


def test_without_the_plugin_pages_are_stale_and_an_audit_names_them(programs: Programs) -> None:
    with running(programs, "6.8", "twentytwentyfive") as site:
        preset, report = init(programs.folder, site.origin)
        assert (preset, "/ will be cached for 3600 s" in report) == ("wordpress", True), report
        # Each page has a nonce and the time, as many plugins add.
        footer = "printf('<i data-n=\"%s\">%s</i>', wp_generate_uuid4(), gmdate('r'))"
        (site.content / "mu-plugins" / "footer.php").write_text(
            f"<?php add_action('wp_footer', fn() => {footer});"
        )
        trial = site.trial()
        trial.settled = lambda body: re.sub(rb"<i data-n=.*?</i>", b"", body)
        trial.fill()
        stale = trial.step(Action("change a title", edits.change_a_title), site, Random(SEED)).stale
        assert len(stale) > 3
        admin = {"Authorization": "Bearer admin-token"}
        with contextlib.closing(HTTPConnection(f"127.0.0.1:{site.admin_port}", timeout=300)) as connection:
            connection.request("POST", "/audit", json.dumps({"rate": 100}), admin)
            found = json.load(connection.getresponse())["stale"]
        assert {Page(page["url"].removeprefix(site.url)) for page in found} == set(stale)
